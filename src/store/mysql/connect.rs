//! From a URL to a connection.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use mysql::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use nix::unistd::{User, geteuid};

use super::driver::Mysql;
use super::fault;
use crate::store::blocking::{self, Server};
use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::{Secret, Url};
use crate::store::{Access, Opener, Result};

/// The driver takes authorities only from a file. These hold the system's, by distribution.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// The protocol's own limit. Giving one saves asking the server for its own.
const MAX_PACKET: usize = 1 << 30;

pub fn opener(url: Url, access: &Access) -> anyhow::Result<Opener> {
    Ok(blocking::opener(MysqlServer::new(url, &access.namespace)?, access))
}

struct MysqlServer {
    plain: OptsBuilder,
    password: Option<Secret>,
    mode: SslMode,
    tls: Option<SslOpts>,
    namespace: String,
}

impl MysqlServer {
    fn new(mut url: Url, namespace: &str) -> anyhow::Result<Self> {
        let socket = url.take("socket");
        let (mode, files) = take_tls(&mut url)?;
        url.refuse_other_options()?;
        let database = url.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database =
            database.context("the URL names no database; write it as mysql://USER@HOST/DATABASE")?;
        let user = url.user.or_else(|| Some(User::from_uid(geteuid()).ok()??.name));
        let plain = OptsBuilder::new()
            .user(user)
            .db_name(Some(database))
            .prefer_socket(false)
            .max_allowed_packet(Some(MAX_PACKET))
            // This ends the thread of a call that was given up on a dead link.
            .tcp_keepalive_time_ms(Some(60_000));
        let (plain, mode) = match (socket, &url.hosts[..]) {
            (Some(socket), [] | [_]) => (plain.socket(Some(socket)), SslMode::Disable),
            (None, [host]) if !host.name.is_empty() => {
                (plain.ip_or_hostname(Some(&host.name)).tcp_port(host.port.unwrap_or(3306)), mode)
            }
            _ => bail!(
                "a {}:// URL names one host, or a socket as in ?socket=/run/mysqld/mysqld.sock",
                url.scheme
            ),
        };
        let tls = (mode != SslMode::Disable).then(|| ssl_options(mode, files)).transpose()?;
        Ok(Self { plain, password: url.password, mode, tls, namespace: namespace.into() })
    }

    fn log_in(&self) -> mysql::Result<Conn> {
        let options = self.plain.clone().pass(self.password.as_ref().map(Secret::current));
        let plain = || Conn::new(options.clone());
        let encrypted = || Conn::new(options.clone().ssl_opts(self.tls.clone()));
        let lacks_tls = |error: &_| matches!(error, mysql::Error::DriverError(DriverError::TlsNotSupported));
        match self.mode {
            SslMode::Allow => match plain() {
                Err(first) if fault::may_want_tls(&first) => {
                    encrypted().map_err(|second| if lacks_tls(&second) { first } else { second })
                }
                result => result,
            },
            SslMode::Prefer => {
                encrypted().or_else(|error| if lacks_tls(&error) { plain() } else { Err(error) })
            }
            _ => encrypted(),
        }
    }
}

impl Server for MysqlServer {
    type Driver = Mysql;

    const IDLE_LIMIT: Option<Duration> = Some(Duration::from_secs(1));

    fn connect(&self, _attempt: usize) -> Result<Mysql> {
        Ok(Mysql::new(self.log_in()?, &self.namespace))
    }
}

fn take_tls(url: &mut Url) -> anyhow::Result<(SslMode, TlsFiles)> {
    // If both spellings are there, the second is left to be refused.
    let mut take = |name, mysql_name| url.take(name).or_else(|| url.take(mysql_name));
    let roots = take("sslrootcert", "ssl-ca");
    let identity = match (take("sslcert", "ssl-cert"), take("sslkey", "ssl-key")) {
        (Some(cert), Some(key)) => Some((cert.into(), key.into())),
        (None, None) => None,
        _ => bail!("a client certificate needs both sslcert and sslkey"),
    };
    let mode = match take("sslmode", "ssl-mode") {
        Some(mode) => mode.parse()?,
        None if roots.is_some() => SslMode::VerifyFull,
        None if identity.is_some() => SslMode::Require,
        // Under `prefer` the driver hangs up on a server that lacks TLS, which logs each such
        // connection and counts it towards blocking the host.
        None => SslMode::Allow,
    };
    let system = roots.as_deref() == Some("system");
    ensure!(!system || mode >= SslMode::VerifyCa, "sslrootcert=system needs sslmode=verify-full");
    Ok((mode, TlsFiles { roots: roots.filter(|_| !system).map(PathBuf::from), identity }))
}

/// The driver trusts Mozilla's authorities beside those it is given. Anyone can have a certificate
/// from one of them, so the host's name is checked whenever the authority is, also in `verify-ca`.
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
