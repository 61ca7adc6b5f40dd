//! What a URL means to libpq: its own options first, then a service file, then the environment.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{User, geteuid};
use postgres::config::ChannelBinding;

use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::{Secret, Url, UrlHost};

/// Each option that has an effect, and the variable that stands in for it.
const OPTIONS: [(&str, &str); 19] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("dbname", "PGDATABASE"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("gssencmode", "PGGSSENCMODE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
];

/// cronlock has deadlines of its own and always wants the primary. None of these adds security.
const IGNORED: &str = "client_encoding connect_timeout fallback_application_name gsslib keepalives \
    keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts sslcompression \
    sslnegotiation sslsni target_session_attrs tcp_user_timeout";

/// Where distributions put the socket. PostgreSQL's own builds use `/tmp`.
const PACKAGED_SOCKETS: &str = "/var/run/postgresql";

type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug)]
pub struct PostgresSettings {
    /// At least one.
    pub targets: Vec<PostgresHost>,
    pub user: String,
    pub database: String,
    pub application: String,
    pub options: Option<String>,
    pub channel_binding: ChannelBinding,
    pub mode: SslMode,
    pub files: TlsFiles,
}

#[derive(Debug)]
pub struct PostgresHost {
    /// A name, an address or the folder of a socket.
    pub host: String,
    pub address: Option<IpAddr>,
    pub port: u16,
    pub password: Option<Secret>,
}

impl PostgresHost {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }
}

impl PostgresSettings {
    pub fn resolve(url: Url, env: VariableLookup) -> Result<Self> {
        let account = || User::from_uid(geteuid()).ok().flatten();
        let home = env("HOME").map(PathBuf::from).or_else(|| Some(account()?.dir));
        let given = LibpqOptions::gather(url, env, home)?;
        let user = given.get("user").map(String::from).or_else(|| Some(account()?.name));
        let user = user.context("this account has no name; give a user, as in postgres://USER@HOST/DB")?;
        let database = given.get("dbname").unwrap_or(&user).to_owned();
        let (mode, files) = given.tls()?;
        Ok(Self {
            targets: given.targets(&database, &user)?,
            application: given.get("application_name").unwrap_or("cronlock").into(),
            options: given.get("options").map(String::from),
            channel_binding: match given.get("channel_binding") {
                Some("disable") => ChannelBinding::Disable,
                Some("prefer") | None => ChannelBinding::Prefer,
                Some("require") => ChannelBinding::Require,
                Some(_) => bail!("channel_binding is one of disable, prefer and require"),
            },
            user,
            database,
            mode,
            files,
        })
    }
}

/// The options as text, from wherever each was given.
struct LibpqOptions {
    values: BTreeMap<String, String>,
    /// The URL's own, which may follow a file.
    password: Option<Secret>,
    home: Option<PathBuf>,
}

impl LibpqOptions {
    fn gather(mut url: Url, env: VariableLookup, home: Option<PathBuf>) -> Result<Self> {
        let mut given = Self { values: BTreeMap::new(), password: url.password.take(), home };
        for (name, _) in OPTIONS {
            given.fall_back(name, url.take(name));
        }
        if let Some(value) = url.take("ssl") {
            ensure!(value == "true", "ssl can only be `true`; use sslmode");
            given.fall_back("sslmode", Some("require".into()));
        }
        IGNORED.split(' ').for_each(|name| drop(url.take(name)));
        url.refuse_other_options()?;

        let each_host =
            |part: fn(&UrlHost) -> String| url.hosts.iter().map(part).collect::<Vec<_>>().join(",");
        given.fall_back("host", Some(each_host(|host| host.name.clone())));
        given.fall_back(
            "port",
            Some(each_host(|host| host.port.map(|port| port.to_string()).unwrap_or_default())),
        );
        given.fall_back("user", url.user);
        given.fall_back("dbname", url.path.strip_prefix('/').map(String::from));
        if let Some(service) = given.get("service").map(String::from).or_else(|| env("PGSERVICE")) {
            given.add_service(&service, env)?;
        }
        for (name, variable) in OPTIONS {
            given.fall_back(name, env(variable));
        }
        Ok(given)
    }

    fn fall_back(&mut self, name: &str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.values.entry(name.into()).or_insert(value);
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The file that an option names, or else its default in the home folder if that is there.
    fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(self.home.as_ref()?.join(default)).filter(|path| path.exists());
        self.get(name).map(PathBuf::from).or_else(default)
    }

    fn add_service(&mut self, service: &str, env: VariableLookup) -> Result<()> {
        let own = env("PGSERVICEFILE")
            .map(PathBuf::from)
            .or_else(|| Some(self.home.as_ref()?.join(".pg_service.conf")));
        let shared = Path::new(&env("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()))
            .join("pg_service.conf");
        let heading = format!("[{service}]");
        for text in own.into_iter().chain([shared]).filter_map(|path| fs::read_to_string(path).ok()) {
            let mut lines =
                text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            if lines.any(|line| line == heading) {
                for line in lines.take_while(|line| !line.starts_with('[')) {
                    let known = |name| {
                        OPTIONS.iter().map(|(name, _)| *name).chain(IGNORED.split(' ')).any(|it| it == name)
                    };
                    let option = line.split_once('=').filter(|(name, _)| known(*name));
                    let (name, value) = option.with_context(|| {
                        format!("the service {heading} has a line that is no known NAME=VALUE")
                    })?;
                    self.fall_back(name, Some(value.into()));
                }
                return Ok(());
            }
        }
        bail!("no readable service file has {heading}; check PGSERVICE and PGSERVICEFILE")
    }

    fn tls(&self) -> Result<(SslMode, TlsFiles)> {
        ensure!(
            self.get("sslcrl").is_none(),
            "revocation lists are not supported; remove sslcrl or PGSSLCRL"
        );
        ensure!(
            self.get("gssencmode") != Some("require"),
            "GSSAPI is not supported; use sslmode, not gssencmode"
        );
        ensure!(
            !self.get("ssl_min_protocol_version").is_some_and(|version| version.ends_with("1.3")),
            "TLS 1.2 cannot be turned off here; set ssl_min_protocol_version in the server"
        );
        let system = self.get("sslrootcert") == Some("system");
        let mode = match self.get("sslmode") {
            Some(mode) => mode.parse()?,
            None if system => SslMode::VerifyFull,
            None if self.get("requiressl") == Some("1") => SslMode::Require,
            None => SslMode::Prefer,
        };
        let roots = self.file("sslrootcert", ".postgresql/root.crt").filter(|_| !system);
        // Anyone can have a certificate that the system trusts, so only its name proves anything.
        ensure!(!system || mode == SslMode::VerifyFull, "sslrootcert=system needs sslmode=verify-full");
        ensure!(
            mode != SslMode::VerifyCa || roots.is_some(),
            "sslmode=verify-ca needs a file in sslrootcert"
        );
        let cert = self.file("sslcert", ".postgresql/postgresql.crt");
        let key = self.file("sslkey", ".postgresql/postgresql.key");
        let incomplete = if cert.is_some() { key.is_none() } else { self.get("sslkey").is_some() };
        ensure!(!incomplete, "a client certificate needs both sslcert and sslkey");
        Ok((mode, TlsFiles { roots, identity: cert.zip(key) }))
    }

    fn targets(&self, database: &str, user: &str) -> Result<Vec<PostgresHost>> {
        let list = |name| self.get(name).map(|list| list.split(',').collect::<Vec<_>>()).unwrap_or_default();
        let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        ensure!([0, 1, count].contains(&ports.len()), "give one port, or one for each host");
        ensure!(
            hosts.is_empty() || addresses.is_empty() || hosts.len() == addresses.len(),
            "give one hostaddr for each host"
        );
        let sockets = if Path::new(PACKAGED_SOCKETS).is_dir() { PACKAGED_SOCKETS } else { "/tmp" };
        let passfile = self.file("passfile", ".pgpass").and_then(read_private).unwrap_or_default();
        let target = |index| {
            let port = nth(&ports, if ports.len() == 1 { 0 } else { index }).unwrap_or("5432");
            let address = nth(&addresses, index);
            let host = nth(&hosts, index).or(address).unwrap_or(sockets);
            let login = [if host == sockets { "localhost" } else { host }, port, database, user];
            Ok(PostgresHost {
                host: host.into(),
                address: address.map(str::parse).transpose().context("hostaddr is not an IP address")?,
                port: port.parse().context("a port is not a number up to 65535")?,
                password: self
                    .password
                    .clone()
                    .or_else(|| self.get("password").map(Secret::new))
                    .or_else(|| passfile.lines().find_map(|line| password_for(line, login))),
            })
        };
        (0..count).map(target).collect()
    }
}

fn nth<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|item| !item.is_empty())
}

/// libpq ignores a password file that others may use.
fn read_private(path: PathBuf) -> Option<String> {
    fs::metadata(&path).ok().filter(|found| found.is_file() && found.mode() & 0o077 == 0)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

/// The password in a line `host:port:database:user:password`, if the line is for this login.
fn password_for(line: &str, login: [&str; 4]) -> Option<Secret> {
    let (mut fields, mut chars) = (vec![String::new()], line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.push(chars.next().unwrap_or(c)),
            _ => fields.last_mut()?.push(c),
        }
    }
    let matches = fields.iter().zip(login).all(|(field, wanted)| field == "*" || field == wanted);
    fields.get(login.len()).filter(|_| matches).map(Secret::new)
}

#[cfg(test)]
mod tests;
