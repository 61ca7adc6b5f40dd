//! A private certificate authority.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

pub struct Authority {
    /// The authority's own certificate.
    pub cert: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// Two PEM files.
pub struct Issued {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn new(folder: &Path, name: &str) -> Self {
        let mut params = params(Some(name), &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let cert = folder.join(format!("{name}.crt"));
        fs::write(&cert, issuer.pem()).unwrap();
        Self { cert, issuer }
    }

    /// A certificate for the host names or addresses in `hosts`.
    pub fn issue(&self, common_name: Option<&str>, hosts: &[&str]) -> Issued {
        let key = KeyPair::generate().unwrap();
        let cert = params(common_name, hosts).signed_by(&key, &self.issuer).unwrap();
        let base = self.cert.with_file_name(super::unique());
        let issued = Issued { cert: base.with_extension("crt"), key: base.with_extension("key") };
        fs::write(&issued.cert, cert.pem()).unwrap();
        fs::write(&issued.key, key.serialize_pem()).unwrap();
        issued
    }
}

fn params(common_name: Option<&str>, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(|host| host.to_string()).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "cronlock tests");
    if let Some(name) = common_name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    params
}

/// What `openssl req -x509` makes for 127.0.0.1: a certificate that is marked as an authority.
pub fn self_signed(folder: &Path, name: &str) -> Issued {
    let (mut params, key) = (params(Some(name), &["127.0.0.1"]), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issued = Issued { cert: folder.join(format!("{name}.crt")), key: folder.join(format!("{name}.key")) };
    fs::write(&issued.cert, params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(&issued.key, key.serialize_pem()).unwrap();
    issued
}
