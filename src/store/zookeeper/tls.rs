//! TLS for `zks://`.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConfig, ClientConnection, Stream};
use zookeeper_client::TlsOptions;

use crate::store::Fault;
use crate::store::tls::{SslMode, TlsFiles, refusal};

const DIAGNOSIS_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Tls {
    pub options: TlsOptions,
    config: Arc<ClientConfig>,
}

impl Tls {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let config = Arc::new(files.for_rustls(SslMode::VerifyFull)?);
        let pem = |der| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let roots: String = files.load_roots()?.into_iter().map(pem).collect();
        let mut options = TlsOptions::new().with_pem_ca(&roots)?;
        if let Some((cert, key)) = &files.identity {
            options = options.with_pem_identity(&fs::read_to_string(cert)?, &fs::read_to_string(key)?)?;
        }
        Ok(Self { options, config })
    }

    /// The driver does not say why a connection failed, so this shakes hands again to find out.
    /// It blocks the thread of that connection.
    pub fn refusal(&self, address: &str) -> Option<Fault> {
        let name = address.rsplit_once(':')?.0.trim_matches(['[', ']']).to_owned();
        let mut tls = ClientConnection::new(self.config.clone(), name.try_into().ok()?).ok()?;
        let mut socket = TcpStream::connect(address).ok()?;
        socket.set_read_timeout(Some(DIAGNOSIS_LIMIT)).ok()?;
        // In TLS 1.3 a server's verdict on our certificate comes after the handshake.
        refusal(&Stream::new(&mut tls, &mut socket).read(&mut [0]).err()?)
    }
}
