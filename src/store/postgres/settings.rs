//! What a URL means to libpq: its own options first, then a service file, then the environment.

use std::collections::BTreeMap;
use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use postgres::config::ChannelBinding;

use super::passfile;
use crate::store::sql_options;
use crate::store::tls::{SslMode, TlsFiles};
use crate::store::url::{Secret, Url, UrlHost};
use crate::users::User;

/// Each option that has an effect, and the variable that stands in for it.
const OPTIONS: [(&str, &str); 22] = [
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
    ("sslcrldir", "PGSSLCRLDIR"),
    ("requirepeer", "PGREQUIREPEER"),
    ("require_auth", "PGREQUIREAUTH"),
    ("gssencmode", "PGGSSENCMODE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
];

/// cronlock has deadlines of its own and always wants the primary. None of these adds security.
const IGNORED: &str = "client_encoding connect_timeout fallback_application_name gsslib keepalives \
    keepalives_count keepalives_idle keepalives_interval krbsrvname load_balance_hosts sslcompression \
    sslnegotiation sslsni target_session_attrs tcp_user_timeout";

/// Options of Prisma, JDBC and Supabase that neither choose a server nor add security.
const IGNORED_IN_URLS: &str = "binaryTransfer pgbouncer pool_mode preferQueryMode prepareThreshold \
    reWriteBatchedInserts serverVersion sslNegotiation stringtype supa targetServerType uselibpqcompat workaround";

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
    /// Where the tables are, if not on the role's `search_path`. It needs no escaping.
    pub schema: Option<String>,
    pub single_writer: bool,
    password: Option<Secret>,
    /// The file that had the password, and the service in it.
    password_service: Option<(PathBuf, String)>,
    passfile: Option<PathBuf>,
}

#[derive(Debug)]
pub struct PostgresHost {
    /// A name, an address or the folder of a socket.
    pub host: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl PostgresHost {
    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/') && self.address.is_none()
    }
}

impl PostgresSettings {
    pub fn resolve(mut url: Url, env: VariableLookup) -> Result<Self> {
        let home = env("HOME").map(PathBuf::from).or_else(|| Some(User::own()?.home.clone()));
        let (schema, single_writer) = (take_schema(&mut url)?, sql_options::take_single_writer(&mut url)?);
        let given = LibpqOptions::gather(url, env, home)?;
        let user = given.get("user").map(String::from).or_else(|| Some(User::own()?.name.clone()));
        let user = user.context("this account has no name; give a user, as in postgres://USER@HOST/DB")?;
        let database = given.get("dbname").unwrap_or(&user).to_owned();
        let (mode, files) = given.tls()?;
        let targets = given.targets()?;
        ensure!(
            given.get("requirepeer").is_none() || !targets.iter().any(PostgresHost::is_socket),
            "the owner of a socket cannot be checked; remove requirepeer or PGREQUIREPEER"
        );
        Ok(Self {
            targets,
            application: given.get("application_name").unwrap_or("cronlock").into(),
            options: given.get("options").map(String::from),
            channel_binding: given.channel_binding()?,
            passfile: given.file("passfile", ".pgpass"),
            password: given.password.clone().or_else(|| given.get("password").map(Secret::new)),
            password_service: given.password_service,
            user,
            database,
            mode,
            files,
            schema,
            single_writer,
        })
    }

    /// Whichever file has the password is read again, since the password may have been rotated.
    pub fn password(&self, target: &PostgresHost) -> Option<String> {
        let in_service = || {
            let (path, service) = self.password_service.as_ref()?;
            service_lines(path, service)?
                .iter()
                .find_map(|line| line.strip_prefix("password=").map(String::from))
        };
        let in_passfile = || {
            let host = if target.host == default_sockets() { "localhost" } else { &target.host };
            passfile::look_up(
                self.passfile.as_ref()?,
                [host, &target.port.to_string(), &self.database, &self.user],
            )
        };
        in_service().or_else(|| self.password.as_ref().map(Secret::current)).or_else(in_passfile)
    }
}

/// Prisma's `schema`, or JDBC's `currentSchema`, which PostgreSQL folds to lower case.
fn take_schema(url: &mut Url) -> Result<Option<String>> {
    let schema = url.take("schema").or_else(|| url.take("currentSchema").map(|name| name.to_lowercase()));
    let is_plain = |name: &str| {
        (1..64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    ensure!(
        schema.as_deref().is_none_or(is_plain),
        "schema is one name of up to 63 letters, digits, _ and -"
    );
    Ok(schema)
}

fn default_sockets() -> &'static str {
    if Path::new(PACKAGED_SOCKETS).is_dir() { PACKAGED_SOCKETS } else { "/tmp" }
}

/// The lines of one service, if the file has it.
fn service_lines(path: &Path, service: &str) -> Option<Vec<String>> {
    let (text, heading) = (fs::read_to_string(path).ok()?, format!("[{service}]"));
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.find(|line| *line == heading)?;
    Some(lines.take_while(|line| !line.starts_with('[')).map(String::from).collect())
}

/// The options as text, from wherever each was given.
struct LibpqOptions {
    values: BTreeMap<String, String>,
    /// The URL's own, which may follow a file.
    password: Option<Secret>,
    password_service: Option<(PathBuf, String)>,
    /// What the options of other clients ask for.
    requested_mode: Option<SslMode>,
    home: Option<PathBuf>,
}

impl LibpqOptions {
    fn gather(mut url: Url, env: VariableLookup, home: Option<PathBuf>) -> Result<Self> {
        let (password, requested_mode) = (url.password.take(), sql_options::take_tls_request(&mut url)?);
        let mut given =
            Self { values: BTreeMap::new(), password, password_service: None, requested_mode, home };
        for (name, _) in OPTIONS {
            given.fall_back(name, url.take(name));
        }
        given.fall_back("application_name", url.take("ApplicationName"));
        given.fall_back("channel_binding", url.take("channelBinding"));
        // Beside its `sslaccept`, Prisma's `sslcert` is the authority.
        if requested_mode.is_some() && given.get("sslkey").is_none() && given.get("sslrootcert").is_none() {
            let authority = given.values.remove("sslcert");
            given.fall_back("sslrootcert", authority);
        }
        sql_options::ignore(&mut url, IGNORED);
        sql_options::ignore(&mut url, IGNORED_IN_URLS);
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
        let found =
            own.into_iter().chain([shared]).find_map(|path| Some((service_lines(&path, service)?, path)));
        let (lines, path) = found.with_context(|| {
            format!("no readable service file has [{service}]; check PGSERVICE and PGSERVICEFILE")
        })?;
        for line in lines {
            let known =
                |name| OPTIONS.iter().map(|(name, _)| *name).chain(IGNORED.split(' ')).any(|it| it == name);
            let option = line.split_once('=').filter(|(name, _)| known(*name));
            let (name, value) = option
                .with_context(|| format!("the service [{service}] has a line that is no known NAME=VALUE"))?;
            if name == "password" && !value.is_empty() && self.password.is_none() {
                self.password_service = Some((path.clone(), service.into()));
            }
            self.fall_back(name, Some(value.into()));
        }
        Ok(())
    }

    /// The driver answers whichever login the server asks for, unless it must bind the channel,
    /// which only SCRAM can. So that is how `require_auth` is met, where it forbids any other.
    fn channel_binding(&self) -> Result<ChannelBinding> {
        let binding = match self.get("channel_binding") {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") | None => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some(_) => bail!("channel_binding is one of disable, prefer and require"),
        };
        let Some(list) = self.get("require_auth") else { return Ok(binding) };
        let forbids = list.starts_with('!');
        let mut listed = Vec::new();
        for item in list.split(',') {
            let method = if forbids { item.strip_prefix('!') } else { Some(item) };
            let known = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
            let method = method.filter(|method| known.contains(method));
            listed.push(method.context("require_auth lists login methods, all with a ! or all without")?);
        }
        let allows = |method| listed.contains(&method) != forbids;
        if ["none", "password", "md5", "scram-sha-256"].into_iter().all(allows) {
            return Ok(binding);
        }
        ensure!(
            allows("scram-sha-256") && binding != ChannelBinding::Disable,
            "require_auth (or PGREQUIREAUTH) can be met only by scram-sha-256 with channel binding; allow that"
        );
        Ok(ChannelBinding::Require)
    }

    fn tls(&self) -> Result<(SslMode, TlsFiles)> {
        ensure!(
            self.get("sslcrl").or(self.get("sslcrldir")).is_none(),
            "revocation lists are not supported; remove sslcrl and sslcrldir, or PGSSLCRL and PGSSLCRLDIR"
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
            // Node's word.
            Some("no-verify") => SslMode::Require,
            Some(mode) => mode.parse()?,
            None if system => SslMode::VerifyFull,
            None if self.get("requiressl") == Some("1") => SslMode::Require,
            None if self.requested_mode == Some(SslMode::Disable) => SslMode::Disable,
            None => SslMode::Prefer,
        };
        let mode = mode.max(self.requested_mode.unwrap_or(mode));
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

    fn targets(&self) -> Result<Vec<PostgresHost>> {
        let list = |name| self.get(name).map(|list| list.split(',').collect::<Vec<_>>()).unwrap_or_default();
        let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(addresses.len()).max(1);
        ensure!([0, 1, count].contains(&ports.len()), "give one port, or one for each host");
        ensure!(
            hosts.is_empty() || addresses.is_empty() || hosts.len() == addresses.len(),
            "give one hostaddr for each host"
        );
        let target = |index| {
            let port = nth(&ports, if ports.len() == 1 { 0 } else { index }).unwrap_or("5432");
            let address = nth(&addresses, index);
            let host = nth(&hosts, index).or(address).unwrap_or(default_sockets());
            Ok(PostgresHost {
                host: host.into(),
                address: address.map(str::parse).transpose().context("hostaddr is not an IP address")?,
                port: port.parse().context("a port is not a number up to 65535")?,
            })
        };
        (0..count).map(target).collect()
    }
}

fn nth<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests;
