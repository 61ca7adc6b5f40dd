//! Backend URLs, which may list several hosts, and the secrets in them.
//!
//! No error quotes a part of a URL that could be a misplaced piece of its password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;

pub use super::secret::Secret;

const ENCODE_IT: &str = "in a user name or password, write @ / ? # % as %40 %2F %3F %23 %25";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name or an address, without the brackets of IPv6. It is empty in `:6379`.
    pub name: String,
    pub port: Option<u16>,
}

impl Host {
    /// `name:port`, as sockets and URLs want it.
    pub fn with_default_port(&self, port: u16) -> String {
        let (name, port) = (&self.name, self.port.unwrap_or(port));
        if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") }
    }

    fn parse(text: &str) -> Result<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, Some(port)),
            _ => (text, None),
        };
        let port = port.map(str::parse).transpose();
        Ok(Self {
            name: decode(name.trim_start_matches('[').trim_end_matches(']'))?,
            port: port.map_err(|_| anyhow!("a port is not a number up to 65535; {ENCODE_IT}"))?,
        })
    }
}

/// `scheme://[user[:password]@][host[:port],...][/path][?name=value&...]`, percent-decoded.
pub struct Url {
    pub scheme: String,
    pub user: Option<String>,
    /// From the URL, else from its `password_file` option, else from the settings.
    pub password: Option<Secret>,
    pub hosts: Vec<Host>,
    /// Empty, or with its leading `/`.
    pub path: String,
    options: BTreeMap<String, String>,
    /// An `@` follows the options' `?`, so they may be the rest of a password.
    is_ambiguous: bool,
}

impl Url {
    pub fn parse(text: &str, default_password: Option<&Secret>) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").context("the URL has no scheme")?;
        ensure!(
            scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+'),
            "the URL must start with a scheme such as redis://"
        );
        ensure!(
            !rest.contains("://") && !rest.contains(char::is_whitespace),
            "give one URL without spaces; for a quorum, repeat --backend or use a list in the config"
        );
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // A password with a bare `/` or `?` would be taken for a host and a path.
        let stray_at = path.contains('@') || (query.contains('@') && !names_only_values(query));
        ensure!(!stray_at, "the URL has an @ after its host; {ENCODE_IT}");
        let (user, password) = login.split_once(':').unwrap_or((login, ""));

        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|text| !text.is_empty()).map(Secret::new),
            hosts: hosts.split_terminator(',').map(Host::parse).collect::<Result<_>>()?,
            path: decode(path)?,
            options: query.split_terminator('&').map(parse_option).collect::<Result<_>>()?,
            is_ambiguous: query.contains('@'),
        };
        let from_option = url.take("password").map(Secret::new);
        let from_file = url.take("password_file").map(|path| Secret::read(path.as_ref())).transpose()?;
        url.password = url.password.or(from_option).or(from_file).or(default_password.cloned());
        Ok(url)
    }

    /// Takes out the value of an option that the backend knows.
    pub fn take(&mut self, option: &str) -> Option<String> {
        self.options.remove(option)
    }

    /// Refuses the options that nobody took: a misspelt one may have been asking for TLS.
    pub fn refuse_other_options(&self) -> Result<()> {
        match self.options.keys().next() {
            Some(_) if self.is_ambiguous => {
                bail!("the URL has an unknown option, and an @ after it; {ENCODE_IT}")
            }
            Some(name) => bail!("a {}:// URL has no option `{name}`; see cronlock.toml(5)", self.scheme),
            None => Ok(()),
        }
    }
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
    let Some((scheme, rest)) = text.split_once("://") else {
        let is_word = text.chars().all(|c| c.is_ascii_alphabetic());
        return if is_word { text.into() } else { "***".into() };
    };
    // Only in a URL that parses is it known where the password ends.
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let place = place.rsplit('@').next().unwrap_or_default();
    let readable = scheme == "sqlite" || Url::parse(text.split('?').next().unwrap_or(text), None).is_ok();
    let scheme = scheme.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next().unwrap_or_default();
    format!("{scheme}://{}", if readable && !query.contains('@') { place } else { "***" })
}

/// The last defence, for a URL that was typed where none was expected.
pub fn without_logins(message: &str) -> String {
    let has_login = |word: &str| word.contains("://") && word.contains(['@', '=']);
    let words = message.split(' ').map(|word| if has_login(word) { redact(word) } else { word.into() });
    words.collect::<Vec<_>>().join(" ")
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
        ] {
            let error = Url::parse(text, None).and_then(|url| url.refuse_other_options()).err();
            let error = error.map(|error| format!("{error:#}"));
            let shown = format!("{} {error:?}", redact(text));
            assert!(!shown.contains("hunter2"), "{text} gave {shown}");
        }
        assert_eq!(redact("redis://me:pw@host:1/2?a=b"), "redis://host:1/2");
    }
}
