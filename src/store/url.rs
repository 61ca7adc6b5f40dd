//! Backend URLs, which may list several hosts, and the secrets in them.
//!
//! No error quotes a part of a URL that could be a misplaced piece of its password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::host::ENCODE_IT;
pub use super::host::UrlHost;
use super::mask;
pub use super::secret::Secret;

/// `scheme://[user[:password]@][host[:port],...][/path][?name=value&...]`, percent-decoded.
pub struct Url {
    pub scheme: String,
    pub user: Option<String>,
    /// From the URL, else from its `password_file` option, else from the settings.
    pub password: Option<Secret>,
    pub hosts: Vec<UrlHost>,
    /// Empty, or with its leading `/`.
    pub path: String,
    options: BTreeMap<String, String>,
    /// An `@` follows the options' `?`, so they may be the rest of a password.
    is_ambiguous: bool,
    /// The options that follow a password among the options, of which they may be the rest.
    after_password: Vec<String>,
}

impl Url {
    pub fn parse(text: &str, default_password: Option<&Secret>) -> Result<Self> {
        let mut url = Self::split(text)?;
        let from_file = url.take("password_file").map(|path| Secret::read(path.as_ref())).transpose()?;
        url.password = url.password.or(from_file).or(default_password.cloned());
        Ok(url)
    }

    /// The same without reading a file, so `password_file` is still among the options.
    pub fn split(text: &str) -> Result<Self> {
        let text = &standard(text);
        let (scheme, rest) = text.split_once("://").context("the URL has no scheme")?;
        ensure!(
            scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'),
            "the URL must start with a scheme such as redis://"
        );
        // An option may name a server by its own URL.
        let without_servers = rest.replace("=https://", "=").replace("=http://", "=");
        ensure!(
            !without_servers.contains("://") && !rest.contains(char::is_whitespace),
            "give one URL without spaces; for a quorum, repeat --backend or use a list in the config"
        );
        ensure!(rest.split('%').skip(1).all(starts_with_escape), "the URL has a bad % escape; {ENCODE_IT}");
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // A password with a bare `/` or `?` would be taken for a host and a path.
        let stray_at = path.contains('@') || (query.contains('@') && !names_only_values(query));
        ensure!(!stray_at, "the URL has an @ after its host; {ENCODE_IT}");
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let options: Vec<_> = query.split_terminator('&').map(parse_option).collect::<Result<_>>()?;
        ensure!(
            !has_stray_options(path, &options),
            "the URL has an option out of place; the first follows a ? and each other one an &"
        );
        let names = options.iter().map(|(name, _)| name.clone());
        let after_password = names.skip_while(|name| !name.ends_with("password")).skip(1).collect();

        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|text| !text.is_empty()).map(Secret::new),
            hosts: hosts.split_terminator(',').map(UrlHost::parse).collect::<Result<_>>()?,
            path: decode(path)?,
            options: options.into_iter().collect(),
            after_password,
            is_ambiguous: query.contains('@'),
        };
        let from_option = url.take("password").map(Secret::new);
        url.password = url.password.or(from_option);
        Ok(url)
    }

    /// Makes the secrets of a URL known to [`mask`], whether or not the URL is going to be used.
    pub fn remember_secrets(text: &str) {
        match Self::split(text) {
            Ok(url) => {
                for (name, value) in &url.options {
                    if name.ends_with("password") {
                        mask::remember(value);
                    } else if name.ends_with("password_file") {
                        Secret::remember_file(value.as_ref());
                    }
                }
            }
            // It is not known where its password is.
            Err(_) if redact(text).ends_with("***") => mask::remember(text),
            Err(_) => {}
        }
    }

    /// Takes out the value of an option that the backend knows.
    pub fn take(&mut self, option: &str) -> Option<String> {
        self.options.remove(option)
    }

    /// Gives an option of another client the name that it has here. If both are there, it is left to be refused.
    pub fn rename(&mut self, theirs: &str, ours: &str) {
        if !self.options.contains_key(ours)
            && let Some(value) = self.take(theirs)
        {
            self.options.insert(ours.into(), value);
        }
    }

    /// Sets an option that the URL does not have.
    pub fn set_default(&mut self, option: &str, value: &str) {
        self.options.entry(option.into()).or_insert_with(|| value.into());
    }

    /// Whether it has hosts, and each is a name or an address. There is no default host, which would
    /// let `redis://$UNSET` lock each machine by itself.
    pub fn has_network_hosts(&self) -> bool {
        !self.hosts.is_empty()
            && self.hosts.iter().all(|host| !host.name.is_empty() && !host.name.starts_with('/'))
    }

    /// Refuses the options that nobody took: a misspelt one may have been asking for TLS.
    pub fn refuse_other_options(&self) -> Result<()> {
        if self.options.is_empty() {
            return Ok(());
        }
        ensure!(!self.is_ambiguous, "the URL has an unknown option, and an @ after it; {ENCODE_IT}");
        let show = |name: &String| {
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
            if is_word && !self.after_password.contains(name) { format!("`{name}`") } else { "`***`".into() }
        };
        let names: Vec<_> = self.options.keys().map(show).collect();
        bail!("a {}:// URL has no option {}; see cronlock.toml(5)", self.scheme, names.join(" or "))
    }
}

/// A backend as other programs spell it, in our spelling.
pub fn standard(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else {
        return from_connection_string(text).unwrap_or_else(|| text.into());
    };
    let scheme = scheme.to_ascii_lowercase().replacen("valkey", "redis", 1);
    match rest.strip_suffix("#insecure") {
        Some(rest) if scheme.starts_with("rediss") => {
            format!("{scheme}://{rest}{}sslmode=require", if rest.contains('?') { '&' } else { '?' })
        }
        _ => format!("{scheme}://{rest}"),
    }
}

/// Azure hands out a Redis server as `HOST:PORT,password=...,ssl=True,abortConnect=False`.
fn from_connection_string(text: &str) -> Option<String> {
    let (host, settings) = text.split_once(',').filter(|(host, _)| UrlHost::parse(host).is_ok())?;
    let (mut login, mut options) = (String::new(), Vec::new());
    for setting in settings.split(',') {
        let (name, value) = setting.split_once('=')?;
        let value = utf8_percent_encode(value, NON_ALPHANUMERIC);
        match name {
            "password" => login = format!(":{value}@"),
            _ => options.push(format!("{name}={value}")),
        }
    }
    Some(format!("redis://{login}{host}?{}", options.join("&")))
}

/// Two hex digits, but not those of NUL.
fn starts_with_escape(text: &str) -> bool {
    text.get(..2).is_some_and(|digits| digits != "00" && digits.chars().all(|c| c.is_ascii_hexdigit()))
}

/// As in `/db&password=...` and `?sslrootcert=ca.pem;password=...`. Messages would quote those.
fn has_stray_options(path: &str, options: &[(String, String)]) -> bool {
    let in_path = path.split(['&', ';', ',', '#']).skip(1).any(|part| part.contains('='));
    let in_value = |(name, value): &(String, String)| !name.ends_with("password") && sets_password(value);
    in_path || sets_password(path) || options.iter().any(in_value)
}

fn sets_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["password=", "passwd=", "pwd=", "password:"].iter().any(|name| text.contains(name))
}

/// Whether a text that names a backend, or tries to, must be kept from other users.
pub fn may_hold_password(text: &str) -> bool {
    let rest = percent_decode_str(text.split_once("://").map_or("", |(_, rest)| rest)).decode_utf8_lossy();
    let has_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
    has_login || sets_password(text) || sets_password(&rest) || lacks_its_at(&rest)
}

/// As in `:PASSWORDhost:6379`. The text may be a word of a sentence, with a colon at its end.
fn lacks_its_at(after_scheme: &str) -> bool {
    let hosts = after_scheme.split(['/', '?']).next().unwrap_or_default().trim_end_matches(':');
    let has_password =
        |host: &str| host.starts_with(':') || (host.matches(':').count() > 1 && !host.contains('['));
    hosts.split(',').any(has_password)
}

/// Whether every `@` stands in the value of an option.
fn names_only_values(query: &str) -> bool {
    query.split('&').all(|pair| pair.split_once('=').is_some_and(|(name, _)| !name.contains('@')))
}

fn parse_option(pair: &str) -> Result<(String, String)> {
    let (name, value) = pair.split_once('=').context("an option in the URL is not NAME=VALUE")?;
    Ok((decode(name)?, decode(value)?))
}

pub(super) fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| anyhow!("the URL has a % escape that is not UTF-8; {ENCODE_IT}"))?.into())
}

/// A backend as it may be shown: without its login and its options.
pub fn redact(text: &str) -> String {
    let text = &if text.contains("://") { text.into() } else { standard(text) };
    let Some((scheme, rest)) = text.split_once("://") else {
        let is_word = text.chars().all(|c| c.is_ascii_alphabetic());
        return if is_word { text.into() } else { "***".into() };
    };
    // Only in a URL that parses is it known where the password ends.
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let place = place.rsplit('@').next().unwrap_or_default();
    let readable = match scheme {
        "sqlite" => !sets_password(place),
        _ => Url::split(text.split('?').next().unwrap_or(text)).is_ok(),
    };
    let scheme = scheme.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next().unwrap_or_default();
    format!("{scheme}://{}", if readable && !query.contains('@') { place } else { "***" })
}

/// The last defence, for a URL that was typed where none was expected.
pub fn without_logins(message: &str) -> String {
    message.split(' ').map(without_login).collect::<Vec<_>>().join(" ")
}

fn without_login(word: &str) -> String {
    match word.split_once("://") {
        // Our own examples.
        Some((_, rest)) if rest.starts_with("USER@HOST") || rest.starts_with("USER:PASSWORD@HOST") => {
            word.into()
        }
        Some((_, rest)) if rest.contains(['@', '=']) || lacks_its_at(rest) => redact(word),
        None if sets_password(word.trim_end_matches([':', '=', '`'])) => "***".into(),
        _ => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_part() {
        let mut url = Url::parse("ZK://me:p%40ss@a:1,[::1]:2,b/x%20y?opt=1", None).unwrap();
        assert_eq!(url.scheme, "zk");
        assert_eq!(url.user.as_deref(), Some("me"));
        assert_eq!(url.password, Some(Secret::new("p@ss")));
        let hosts: Vec<_> = url.hosts.iter().map(|host| host.with_default_port(9)).collect();
        assert_eq!(hosts, ["a:1", "[::1]:2", "b:9"]);
        assert_eq!(url.path, "/x y");
        assert!(url.refuse_other_options().is_err());
        assert_eq!(url.take("opt").as_deref(), Some("1"));
        assert!(url.refuse_other_options().is_ok());
    }

    #[test]
    fn no_part_of_a_password_is_shown() {
        for text in [
            "redis://:hunter2@host:port",
            "redis://me:hunter2/hunter2@host",
            "redis://me:12/hunter2@host",
            "redis://me:12?hunter2@host",
            "redis://me:12?hunter2=x@host",
            "redis://me:a@hunter2?b=c@host",
            "redis://me:hunter2#hunter2@host",
            "redis://me:hunter2",
            "redis://me:hunter2 hunter2@host",
            "redis:/me:hunter2@host",
            "me:hunter2@redis://host",
            "postgres://host/db?password=hunter2",
            "postgres://host/db?password=a@hunter2",
            "host=db password=hunter2",
            "postgres://host/db&password=hunter2",
            "postgres://host&password=hunter2",
            "mysql://host/db;password=hunter2",
            "mysql://host/db;Pwd=hunter2",
            "mysql://host/db?ssl-ca=ca.pem;password=hunter2",
            "mysql://host/db?password=a&hunter2=b",
            "mysql://host/db?password:hunter2=b",
            "redis://:hunter2host:1",
            "redis://me:hunter2host:1",
            "redis://host:1,password=hunter2",
            "host:1,password=hunter2,ssl=True",
        ] {
            let error = Url::parse(text, None).and_then(|url| url.refuse_other_options()).err();
            let error = error.map(|error| format!("{error:#}"));
            let shown = format!("{} {error:?}", redact(text));
            assert!(!shown.contains("hunter2"), "{text} gave {shown}");
        }
        assert_eq!(redact("redis://me:pw@host:1/2?a=b"), "redis://host:1/2");
    }

    #[test]
    fn a_message_loses_logins_and_nothing_else() {
        for word in ["'redis://:hunter2host:1'", "`mysql://h/d;password=hunter2`:", "h:1,password=hunter2"] {
            assert!(!without_logins(&format!("no such {word} here")).contains("hunter2"), "{word}");
        }
        let plain = "cannot use redis://[::1]:1, zk://a:1,b:2: wrong password: use etcd://USER:PASSWORD@HOST";
        assert_eq!(without_logins(plain), plain);
    }

    #[test]
    fn a_host_that_cannot_exist_is_refused() {
        let hosts = "[::1 [] ::1 [host] [::1]x [::1]:x h:0 h: h:65536 a..b 10.0.0.256 10.0.0 $HOST <host> h%zz h%00 h#x h;x é";
        for host in hosts.split(' ') {
            assert!(Url::split(&format!("postgres://{host}/db")).is_err(), "{host}");
        }
        for host in ["[fe80::1%25eth0]:1", "%2Frun%2Fpostgresql", "my_db-1.example.", ":5433", "10.0.0.255"] {
            assert!(Url::split(&format!("postgres://{host}/db")).is_ok(), "{host}");
        }
    }

    #[test]
    fn all_unknown_options_are_named_at_once() {
        let error = Url::split("redis://h?a=1&b=2").unwrap().refuse_other_options().unwrap_err();
        assert!(error.to_string().contains("no option `a` or `b`"), "{error}");
    }
}
