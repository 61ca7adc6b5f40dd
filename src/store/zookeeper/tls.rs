//! TLS for `zks://`.

use std::fs;
use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConfig, ClientConnection, RootCertStore, Stream};
use zookeeper_client::TlsOptions;

use crate::store::Fault;
use crate::store::tls::{TlsFiles, provider};

const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(1);

pub struct Tls {
    pub options: TlsOptions,
    config: Arc<ClientConfig>,
}

impl Tls {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let certs = files.load_roots()?;
        let pem = certs.iter().map(|der| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        });
        let mut options = TlsOptions::new().with_pem_ca(&pem.collect::<String>())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certs);
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match files.load_identity()?.zip(files.identity.as_ref()) {
            Some(((chain, der), (cert, key))) => {
                options = options.with_pem_identity(&fs::read_to_string(cert)?, &fs::read_to_string(key)?)?;
                config.with_client_auth_cert(chain, der)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Self { options, config: Arc::new(config) })
    }

    /// The driver does not say why a connection failed, so this shakes hands again to find out.
    /// It blocks the thread of that connection.
    pub fn refusal(&self, address: &str) -> Option<Fault> {
        let name = address.rsplit_once(':')?.0.trim_matches(['[', ']']).to_owned();
        let mut tls = ClientConnection::new(self.config.clone(), name.try_into().ok()?).ok()?;
        let mut socket = TcpStream::connect(address).ok()?;
        socket.set_read_timeout(Some(DIAGNOSIS_LIMIT)).ok()?;
        // In TLS 1.3 a server's verdict on our certificate comes after the handshake.
        let error: io::Error = Stream::new(&mut tls, &mut socket).read(&mut [0]).err()?;
        let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        Some(Fault::refused(format!(
            "TLS with ZooKeeper at {address} failed: {cause}; check the host name, sslrootcert and sslcert"
        )))
    }
}
