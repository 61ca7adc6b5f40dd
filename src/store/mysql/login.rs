//! Logs in, with as much TLS as `sslmode` asks.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mysql::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};

use super::settings::{MysqlAddress, MysqlSettings};
use super::tls_note::TlsNote;
use super::{fault, tunnel};
use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::Secret;

/// The driver takes authorities only from a file. These hold the system's, by distribution.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The protocol's own limit. Giving one saves asking the server for its own.
const MAX_PACKET: usize = 1 << 30;

pub struct MysqlLogin {
    settings: MysqlSettings,
    tls: Option<SslOpts>,
    /// The server offers TLS and has turned a plaintext login down, so later logins begin with TLS.
    plaintext_failed: AtomicBool,
    /// The server's certificate does not list its host, and need not.
    needs_tunnel: AtomicBool,
}

impl MysqlLogin {
    pub fn new(settings: MysqlSettings) -> anyhow::Result<Self> {
        let MysqlSettings { mode, files, .. } = &settings;
        let tls = (*mode != SslMode::Disable).then(|| ssl_options(*mode, files.clone())).transpose()?;
        Ok(Self { settings, tls, plaintext_failed: false.into(), needs_tunnel: false.into() })
    }

    /// With a `timeout`, the connection gives up on a server that is silent for so long.
    pub fn log_in(&self, timeout: Option<Duration>) -> mysql::Result<Conn> {
        let options = self.options(timeout);
        let plain = || Conn::new(options.clone());
        let lacks_tls = |error: &_| matches!(error, mysql::Error::DriverError(DriverError::TlsNotSupported));
        let encrypts_first = match self.settings.mode {
            SslMode::Disable => return plain(),
            SslMode::Allow => self.plaintext_failed.load(Ordering::Relaxed),
            SslMode::Prefer => true,
            _ => return self.encrypted(&options),
        };
        if encrypts_first {
            return self
                .encrypted(&options)
                .or_else(|error| if lacks_tls(&error) { plain() } else { Err(error) });
        }
        if let Some(result) = self.try_tls_first(&options) {
            return result;
        }
        match plain() {
            Err(first) if fault::may_want_tls(&first) => {
                let second = self.encrypted(&options);
                if second.as_ref().is_err_and(lacks_tls) {
                    return Err(first);
                }
                self.plaintext_failed.store(true, Ordering::Relaxed);
                if let MysqlAddress::Tcp(host, port) = &self.settings.address {
                    TlsNote::forget(host, *port);
                }
                second
            }
            result => result,
        }
    }

    /// An account that needs TLS is refused in plaintext just as a wrong password is. To begin with
    /// plaintext is so to try a wrong password twice, which can lock the account. `None` if the
    /// server has no TLS that we can use.
    fn try_tls_first(&self, options: &OptsBuilder) -> Option<mysql::Result<Conn>> {
        let MysqlAddress::Tcp(host, port) = &self.settings.address else { return None };
        let note = TlsNote::of(host, *port).filter(|note| !note.says_plain())?;
        let result = self.encrypted(options);
        match &result {
            Ok(_) | Err(mysql::Error::MySqlError(_)) => note.write(true),
            Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) => {
                note.write(false);
                return None;
            }
            // Its TLS may be too old for us. No password has been sent.
            Err(_) => return None,
        }
        Some(result)
    }

    fn options(&self, timeout: Option<Duration>) -> OptsBuilder {
        let MysqlSettings { address, user, password, database, .. } = &self.settings;
        let options = OptsBuilder::new()
            .user(user.as_ref())
            .pass(password.as_ref().map(Secret::current))
            .db_name(Some(database))
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_PACKET))
            .tcp_connect_timeout(timeout)
            .read_timeout(timeout)
            // This ends the thread of a call that was given up on a dead link.
            .tcp_keepalive_time_ms(Some(60_000));
        match address {
            MysqlAddress::Socket(path) => options.socket(Some(path)),
            MysqlAddress::Tcp(host, port) => options.ip_or_hostname(Some(host)).tcp_port(*port),
        }
    }

    /// The driver trusts Mozilla's authorities beside ours, and anyone can have a certificate from
    /// one of them. So it must always check the host's name. Where only the authority was to be
    /// checked and the name is wrong, the tunnel takes over, which trusts ours alone.
    fn encrypted(&self, options: &OptsBuilder) -> mysql::Result<Conn> {
        let MysqlSettings { address, mode, files, .. } = &self.settings;
        let direct = || Conn::new(options.clone().ssl_opts(self.tls.clone()));
        let MysqlAddress::Tcp(host, port) = address else { return direct() };
        if *mode == SslMode::VerifyFull || files.roots.is_none() {
            return direct();
        }
        if !self.needs_tunnel.load(Ordering::Relaxed) {
            match direct() {
                Err(error) if fault::is_bad_certificate(&error) => {
                    self.needs_tunnel.store(true, Ordering::Relaxed)
                }
                result => return result,
            }
        }
        tunnel::log_in(options.clone(), host, *port, files)
    }
}

fn ssl_options(mode: SslMode, files: TlsFiles) -> anyhow::Result<SslOpts> {
    // The driver reads the files at each connection. This finds what is wrong with them now.
    files.for_rustls(if files.roots.is_some() { SslMode::VerifyFull } else { SslMode::Require })?;
    let verifies = mode >= SslMode::VerifyCa || files.roots.is_some();
    let system_roots = || {
        let named = std::env::var_os("SSL_CERT_FILE").map(PathBuf::from);
        named.into_iter().chain(SYSTEM_ROOTS.map(PathBuf::from)).find(|path| path.is_file())
    };
    Ok(SslOpts::default()
        .with_danger_accept_invalid_certs(!verifies)
        .with_root_cert_path(files.roots.or_else(|| verifies.then(system_roots)?))
        .with_client_identity(files.identity.map(|(cert, key)| ClientIdentity::new(cert, key))))
}
