//! TLS settings, which every backend and `--ping` spell and load alike.

use std::error::Error;
use std::io::Read;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::Fault;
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

/// For a backend whose port speaks either TLS or plaintext. `None` means plaintext.
///
/// A TLS scheme stands for `sslmode=verify-full`, and the other modes mean what they do to libpq.
pub fn take_settings(url: &mut Url, has_tls_scheme: bool) -> Result<Option<(SslMode, TlsFiles)>> {
    let roots = url.take("sslrootcert").filter(|path| path != "system").map(PathBuf::from);
    let identity = match (url.take("sslcert"), url.take("sslkey")) {
        (Some(cert), Some(key)) => Some((cert.into(), key.into())),
        (None, None) => None,
        _ => bail!("a client certificate needs both sslcert and sslkey"),
    };
    let (files, scheme) = (TlsFiles { roots, identity }, url.scheme.clone());
    let usual = if has_tls_scheme { SslMode::VerifyFull } else { SslMode::Disable };
    let mode = match url.take("sslmode").map_or(Ok(usual), |mode| mode.parse())? {
        SslMode::Disable => {
            ensure!(
                !has_tls_scheme,
                "{scheme}:// asks for TLS and an option turns it off; remove one of them"
            );
            ensure!(
                files == TlsFiles::default(),
                "{scheme}:// is not encrypted, so it has no use for certificates; use its TLS scheme"
            );
            return Ok(None);
        }
        SslMode::Allow | SslMode::Prefer => bail!(
            "this server does not offer TLS and plaintext on one port, so sslmode is one of disable, \
             require, verify-ca and verify-full"
        ),
        SslMode::Require if files.roots.is_some() => SslMode::VerifyCa,
        mode => mode,
    };
    // Anyone can have a certificate that the system trusts, so only its name proves anything.
    ensure!(
        mode != SslMode::VerifyCa || files.roots.is_some(),
        "sslmode=verify-ca needs a file in sslrootcert"
    );
    Ok(Some((mode, files)))
}

/// For a driver whose connections we make ourselves.
pub type ClientTls = Reloading<Arc<ClientConfig>>;

impl ClientTls {
    pub fn load((mode, files): (SslMode, TlsFiles)) -> Result<Arc<Self>> {
        Self::new(files, move |files| files.for_rustls(mode).map(Arc::new)).map(Arc::new)
    }
}

impl TlsFiles {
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

    /// The same settings for a driver that takes them from rustls. Only a `mode` that verifies
    /// the server loads any roots.
    pub fn for_rustls(&self, mode: SslMode) -> Result<ClientConfig> {
        let provider = provider();
        let trusted = if mode >= SslMode::VerifyCa { self.load_roots()? } else { Vec::new() };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier =
            Verifier { mode, roots, trusted, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match self.load_identity()? {
            Some((chain, key)) => {
                config.with_client_auth_cert(chain, key).context("cannot use sslcert with sslkey")
            }
            None => Ok(config.with_no_client_auth()),
        }
    }

    /// The same settings for an HTTP client.
    pub fn for_http(&self) -> Result<TlsConfig> {
        let convert = |certs: Vec<CertificateDer>| -> Vec<_> {
            certs.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let client_cert = match self.load_identity()?.zip(self.identity.as_ref()) {
            Some(((chain, _), (_, key))) => {
                let key = PrivateKey::from_pem(&fs::read(key)?)?;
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

/// A driver's TLS settings, which are built again when the files have changed, so that a renewed
/// certificate is used from the next login on.
pub struct Reloading<T> {
    files: TlsFiles,
    build: Box<Build<T>>,
    /// What the files held, and what was built from that.
    latest: Mutex<(Vec<u8>, T)>,
}

type Build<T> = dyn Fn(&TlsFiles) -> Result<T> + Send + Sync;

impl<T: Clone> Reloading<T> {
    pub fn new(
        files: TlsFiles,
        build: impl Fn(&TlsFiles) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let latest = Mutex::new((contents(&files), build(&files)?));
        Ok(Self { files, build: Box::new(build), latest })
    }

    /// Files that do not fit together are probably half replaced, so then the old settings stay.
    pub fn current(&self) -> T {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let contents = contents(&self.files);
        if contents != latest.0
            && let Ok(built) = (self.build)(&self.files)
        {
            *latest = (contents, built);
        }
        latest.1.clone()
    }
}

/// A pipe is left out, as it can be read only once.
fn contents(files: &TlsFiles) -> Vec<u8> {
    let paths = files.roots.iter().chain(files.identity.iter().flat_map(|(cert, key)| [cert, key]));
    paths.filter(|path| path.is_file()).flat_map(|path| fs::read(path).unwrap_or_default()).collect()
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

/// `sslmode`, with libpq's meanings. The weakest is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    /// Plaintext, unless the server refuses it.
    Allow,
    /// TLS, unless the server refuses it.
    Prefer,
    /// TLS with any certificate.
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for SslMode {
    type Err = anyhow::Error;

    /// PostgreSQL's words, or MySQL's.
    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "disable" | "disabled" => Self::Disable,
            "allow" => Self::Allow,
            "prefer" | "preferred" => Self::Prefer,
            "require" | "required" => Self::Require,
            "verify-ca" | "verify_ca" => Self::VerifyCa,
            "verify-full" | "verify_identity" => Self::VerifyFull,
            _ => bail!("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full"),
        })
    }
}

/// Checks as much of a server's certificate as `mode` asks.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    trusted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.mode >= SslMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(cert)?;
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            ) {
                // `openssl req -x509` marks a self-signed certificate as an authority, which rustls
                // takes for no server's. It has checked the dates by then.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(cert) => {}
                verdict => verdict?,
            }
            if self.mode == SslMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn session(config: Arc<ClientConfig>, host: &str) -> Result<ClientConnection, Fault> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| Fault::refused(format!("no certificate can list the name {host:?}; check the URL")))?;
    ClientConnection::new(config, name).map_err(|error| Fault::refused(format!("TLS failed: {error}")))
}

/// How long each step of a look into a failure may take.
pub const DIAGNOSIS_LIMIT: Duration = Duration::from_millis(500);

/// A connection to the first address that takes one. No step on it blocks for longer than `limit`.
pub fn connect(server: impl ToSocketAddrs, limit: Duration) -> io::Result<TcpStream> {
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in server.to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, limit));
    }
    let socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(limit))?;
    socket.set_write_timeout(Some(limit))?;
    Ok(socket)
}

/// Whether a server that failed us in plaintext answers the start of a handshake. If so, the URL
/// is wrong, and that must not pass for an outage.
pub fn is_spoken_at(server: (&str, u16)) -> bool {
    let first_bytes = || {
        let config = TlsFiles::default().for_rustls(SslMode::Require).ok()?;
        let (mut socket, mut start) = (connect(server, DIAGNOSIS_LIMIT).ok()?, [0; 2]);
        session(Arc::new(config), server.0).ok()?.write_tls(&mut socket).ok()?;
        socket.read_exact(&mut start).ok().map(|()| start)
    };
    // A record of the type alert or handshake, and the major version of every TLS.
    matches!(first_bytes(), Some([21 | 22, 3]))
}

/// The refusal that a driver's error amounts to, if TLS is at the bottom of it.
pub fn refusal(error: &(dyn Error + 'static)) -> Option<Fault> {
    use CertificateError::{NotValidForName, NotValidForNameContext, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    let Some(cause) = error.downcast_ref::<rustls::Error>() else {
        // The `source` of an I/O error skips the error that it wraps.
        return match error.downcast_ref::<io::Error>() {
            Some(error) => refusal(error.get_ref()?),
            None => refusal(error.source()?),
        };
    };
    let remedy = match cause {
        InvalidCertificate(UnknownIssuer) => {
            "name the server's certificate authority in sslrootcert, or say sslmode=require to check nothing"
        }
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "use a host name that the server's certificate lists, or sslrootcert with sslmode=verify-ca"
        }
        // Among these is a self-signed certificate that we were not given.
        InvalidCertificate(CertificateError::Other(_)) => {
            "check that the server's certificate is X.509 v3; if it is self-signed, name it in sslrootcert"
        }
        InvalidCertificate(_) => {
            "check sslrootcert, and that the server's certificate is X.509 v3 and in date"
        }
        AlertReceived(_) => "check sslcert and sslkey, and that the server allows TLS 1.2 or later",
        _ => "check the port and the server's TLS settings",
    };
    Some(Fault::refused(format!("TLS failed: {cause}; {remedy}")))
}
