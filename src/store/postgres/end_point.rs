//! The digest of a certificate that binds a SCRAM login to its TLS connection (RFC 5929, section 4.1).

use ring::digest::{SHA256, SHA384, SHA512, digest};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as oid;

/// `None` if the certificate's signature names no hash that we know.
pub fn of(certificate: &[u8]) -> Option<Vec<u8>> {
    let hash = match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        oid::SHA_1_WITH_RSA_ENCRYPTION | oid::SHA_256_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_256 => {
            &SHA256
        }
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => &SHA384,
        oid::SHA_512_WITH_RSA_ENCRYPTION => &SHA512,
        _ => return None,
    };
    Some(digest(hash, certificate).as_ref().into())
}
