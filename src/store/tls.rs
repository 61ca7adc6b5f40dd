//! TLS settings, which every backend and `--ping` spell and load alike.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::url::Url;

/// The PEM files that a URL names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// `sslrootcert`: the only authorities to trust. Without it, the system's are trusted.
    pub roots: Option<PathBuf>,
    /// `sslcert` and `sslkey`.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl TlsFiles {
    pub fn take_from(url: &mut Url) -> Result<Self> {
        let roots = url.take("sslrootcert").filter(|path| path != "system").map(PathBuf::from);
        let identity = match (url.take("sslcert"), url.take("sslkey")) {
            (Some(cert), Some(key)) => Some((cert.into(), key.into())),
            (None, None) => None,
            _ => bail!("a client certificate needs both sslcert and sslkey"),
        };
        Ok(Self { roots, identity })
    }

    /// For a backend whose scheme says whether it uses TLS: `None` means plaintext.
    pub fn take_if(url: &mut Url, encrypted: bool) -> Result<Option<Self>> {
        let files = Self::take_from(url)?;
        ensure!(
            encrypted || files == Self::default(),
            "{}:// is not encrypted, so it has no use for certificates; use its TLS scheme",
            url.scheme
        );
        Ok(encrypted.then_some(files))
    }

    pub fn load_roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.roots {
            Some(path) => load_certificates(path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    pub fn load_identity(&self) -> Result<Option<Identity>> {
        let Some((cert, key)) = &self.identity else { return Ok(None) };
        let key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
        Ok(Some((load_certificates(cert)?, key)))
    }

    /// The same settings for an HTTP client.
    pub fn for_http(&self) -> Result<TlsConfig> {
        let convert = |certs: Vec<CertificateDer>| -> Vec<_> {
            certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let client_cert = match self.load_identity()?.zip(self.identity.as_ref()) {
            Some(((chain, _), (_, key))) => {
                let key = PrivateKey::from_pem(&std::fs::read(key)?)?;
                Some(ClientCert::new_with_certs(&convert(chain), key))
            }
            None => None,
        };
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(RootCerts::from(convert(self.load_roots()?)))
            .client_cert(client_cert)
            .build())
    }
}

fn load_certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let certs = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certs = certs.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!certs.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(certs)
}

/// The cryptography for TLS. It also becomes the default, for drivers that take no other.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "aws-lc adds about 55 ms to each process's first handshake")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if an earlier call has installed the same.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}
