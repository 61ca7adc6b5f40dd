//! What a URL means.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::store::sql_options;
use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::{Secret, Url};
use crate::users::User;

/// Options of other MySQL clients that neither choose a server nor add security.
const IGNORED: &str = "allowMultiQueries allowPublicKeyRetrieval autoReconnect cachePrepStmts collation \
    connectionTimeZone encoding interpolateParams loc multiStatements multipleStatements parseTime \
    readTimeout rewriteBatchedStatements serverTimezone serverVersion useLegacyDatetimeCode \
    useServerPrepStmts useUnicode writeTimeout zeroDateTimeBehavior";

pub struct MysqlSettings {
    pub address: MysqlAddress,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: String,
    /// `Allow` also stands for a URL that names no mode.
    pub mode: SslMode,
    pub files: TlsFiles,
    pub single_writer: bool,
}

pub enum MysqlAddress {
    Socket(String),
    Tcp(String, u16),
}

impl MysqlSettings {
    pub fn resolve(mut url: Url) -> Result<Self> {
        let socket = take_any(&mut url, &["socket", "unix_socket", "socketPath"]);
        let user = url.take("user");
        let (mode, files) = take_tls(&mut url)?;
        let single_writer = sql_options::take_single_writer(&mut url)?;
        sql_options::ignore(&mut url, IGNORED);
        url.refuse_other_options()?;

        let database = url.path.strip_prefix('/').filter(|name| !name.is_empty());
        let database =
            database.context("the URL names no database; write it as mysql://USER@HOST/DATABASE")?;
        let (address, mode) = match (socket, &url.hosts[..]) {
            (Some(socket), [] | [_]) => (MysqlAddress::Socket(socket), SslMode::Disable),
            (None, [host]) if !host.name.is_empty() => {
                (MysqlAddress::Tcp(host.name.clone(), host.port.unwrap_or(3306)), mode)
            }
            _ => bail!(
                "a {}:// URL names one host, or a socket as in ?socket=/run/mysqld/mysqld.sock",
                url.scheme
            ),
        };
        Ok(Self {
            address,
            user: user.or(url.user).or_else(|| Some(User::own()?.name.clone())),
            password: url.password,
            database: database.into(),
            mode,
            files,
            single_writer,
        })
    }
}

/// One option that has several spellings. If two are there, the second is left to be refused.
fn take_any(url: &mut Url, spellings: &[&str]) -> Option<String> {
    spellings.iter().find_map(|name| url.take(name))
}

fn take_tls(url: &mut Url) -> Result<(SslMode, TlsFiles)> {
    let requested = sql_options::take_tls_request(url)?;
    let named = take_any(url, &["sslmode", "ssl-mode", "ssl_mode", "sslMode"]);
    let named = named.map(|mode| mode.parse::<SslMode>()).transpose()?;
    let mut roots = take_any(url, &["sslrootcert", "ssl-ca", "ssl_ca", "sslca"]);
    let cert = take_any(url, &["sslcert", "ssl-cert", "ssl_cert"]);
    let identity = match (cert, take_any(url, &["sslkey", "ssl-key", "ssl_key"])) {
        (Some(cert), Some(key)) => Some((cert.into(), key.into())),
        // Beside its `sslaccept`, Prisma's `sslcert` is the authority.
        (Some(authority), None) if requested.is_some() && roots.is_none() => {
            roots = Some(authority);
            None
        }
        (None, None) => None,
        _ => bail!("a client certificate needs both sslcert and sslkey"),
    };
    let default = match (&roots, &identity) {
        (Some(_), _) => SslMode::VerifyFull,
        (None, Some(_)) => SslMode::Require,
        (None, None) => SslMode::Allow,
    };
    let mode = match (named, requested) {
        (None, Some(SslMode::Disable)) if default == SslMode::Allow => SslMode::Disable,
        _ => named.unwrap_or(default).max(requested.unwrap_or(SslMode::Disable)),
    };
    let system = roots.as_deref() == Some("system");
    ensure!(!system || mode >= SslMode::VerifyCa, "sslrootcert=system needs sslmode=verify-full");
    Ok((mode, TlsFiles { roots: roots.filter(|_| !system).map(PathBuf::from), identity }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_urls_of_consoles_ask_for_as_much_tls_as_they_do_elsewhere() {
        for (options, mode) in [
            ("ssl-mode=REQUIRED", SslMode::Require),
            ("reconnect=true", SslMode::Allow),
            ("sslaccept=strict&connection_limit=5&pool_timeout=2", SslMode::VerifyFull),
            ("sslaccept=strict&sslcert=/ca.pem", SslMode::VerifyFull),
            (r#"ssl={"rejectUnauthorized":true}"#, SslMode::VerifyFull),
            ("tls=true&interpolateParams=true&parseTime=True", SslMode::VerifyFull),
            ("sslMode=VERIFY_IDENTITY&serverTimezone=UTC", SslMode::VerifyFull),
            ("useSSL=true&requireSSL=false", SslMode::Require),
            ("useSSL=false&allowPublicKeyRetrieval=true", SslMode::Disable),
            ("sslmode=require&useSSL=false", SslMode::Require),
            ("sslmode=disable&tls=true", SslMode::VerifyFull),
            ("ssl_ca=/ca.pem&useSSL=false", SslMode::VerifyFull),
            ("unix_socket=/cloudsql/project:region:instance", SslMode::Disable),
        ] {
            let url = Url::parse(&format!("mysql://h/d?user=me&{options}"), None).unwrap();
            let settings = MysqlSettings::resolve(url).expect(options);
            assert_eq!((settings.mode, settings.user.as_deref()), (mode, Some("me")), "{options}");
        }
    }
}
