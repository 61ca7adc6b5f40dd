//! The options that say where locks are kept, and the store that they add up to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgMatches, Args};

use super::exit::{Error, Exit, OrExit, Result};
use super::settings::{Environment, Settings, Source};
use crate::lock::fallback::Fallback;
use crate::lock::quorum::Quorum;
use crate::lock::{Key, Link, Member};
use crate::store::backend::{self, Access, LOCAL, Opener};
use crate::store::url::{Secret, redact};
use crate::store::{Fault, Store};
use crate::text::parse_span;

const MAX_MEMBERS: usize = 15;
/// So many tries at different connections fit in the connect timeout.
const TRIES_PER_TIMEOUT: u32 = 4;
/// For commands that take no lease.
const IDLE_TTL: Duration = Duration::from_secs(20);

// The flags of every command that talks to a store. A doc comment would replace that command's help.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Backend")]
pub struct BackendArgs {
    #[command(flatten)]
    options: BackendOptions,

    /// Read this config file and no other
    ///
    /// Otherwise ~/.config/cronlock/config.toml is read over /etc/cronlock/config.toml.
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    config: Option<PathBuf>,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Backend")]
pub struct BackendOptions {
    /// Where locks are kept [default: local, this host only]
    ///
    /// One of local, sqlite:///PATH, redis://, rediss://, redis+unix://, redis+sentinel://,
    /// redis+cluster://, postgres://, mysql://, zk://, etcd:// and etcds://. Given three or more
    /// times, the lock is taken on a majority.
    #[arg(long, value_name = "URL")]
    pub backend: Vec<String>,

    /// Also lock here, and go on while either store is down
    ///
    /// It keeps the promises when a store is down for everyone, but not when two hosts reach no
    /// store in common. Only a quorum covers that.
    #[arg(long, value_name = "URL", hide_short_help = true)]
    pub fallback: Vec<String>,

    /// Keep these keys apart from others in the same store
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = parse_namespace, hide_short_help = true)]
    pub namespace: String,

    /// Read the password from the first line of this file
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    pub password_file: Option<PathBuf>,

    /// Give up on a backend that has not answered for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive_span, hide_short_help = true)]
    pub connect_timeout: Duration,

    /// The name of this host [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = parse_name, hide_short_help = true)]
    pub node: Option<String>,
}

pub fn parse_namespace(text: &str) -> std::result::Result<String, &'static str> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    (is_plain && text.len() <= 64)
        .then(|| text.into())
        .ok_or("use up to 64 letters, digits, . _ and -, starting with a letter or digit")
}

/// Names and ids follow the rule for keys.
pub fn parse_name(text: &str) -> std::result::Result<String, &'static str> {
    text.parse::<Key>().map(|_| text.into())
}

pub fn parse_positive_span(text: &str) -> std::result::Result<Duration, &'static str> {
    Some(parse_span(text)?).filter(|span| !span.is_zero()).ok_or("it must be longer than zero")
}

/// A store that is ready to be opened.
pub struct Backend {
    /// Its URLs, without their logins.
    pub name: String,
    /// Nothing named a backend, so it is `local`.
    pub is_unchosen: bool,
    pub node: String,
    pub timeout: Duration,
    members: Vec<(String, Opener)>,
    has_fallback: bool,
}

impl Backend {
    /// For a subcommand that has [`BackendArgs`]. A job's table in the config may name its own backend.
    pub fn from_matches(matches: &ArgMatches, key: Option<&Key>) -> Result<Self> {
        let settings = Settings::<BackendOptions>::resolve(matches, key)?;
        Self::new(&settings.options, &settings.sources, IDLE_TTL)
    }

    pub fn new(options: &BackendOptions, sources: &BTreeMap<String, Source>, ttl: Duration) -> Result<Self> {
        let blame = |flag: &str| sources.get(flag).map_or(Exit::Config, Source::blame);
        let is_unchosen = options.backend.is_empty();
        if is_unchosen {
            refuse_accidental_local(options, &|name| std::env::var_os(name)).or_exit(Exit::Config)?;
        }
        check_count(options).or_exit(blame("backend"))?;
        let password =
            options.password_file.as_deref().map(Secret::read).transpose().or_exit(Exit::Config)?;
        let access = Access {
            namespace: options.namespace.clone(),
            password,
            patience: options.connect_timeout / TRIES_PER_TIMEOUT,
            ttl,
        };

        let backends = options.backend.iter().map(String::as_str).chain(is_unchosen.then_some(LOCAL));
        let urls = backends
            .map(|url| ("backend", url))
            .chain(options.fallback.iter().map(|url| ("fallback", url.as_str())));
        let mut members = Vec::<(String, Opener)>::new();
        for (flag, url) in urls {
            let name = redact(url);
            let bad = |cause| blame(flag).because(format!("{flag} `{name}`: {cause:#}"));
            if members.iter().any(|(other, _)| *other == name) && !url.contains('?') {
                return Err(bad(anyhow::anyhow!(
                    "it is named twice, and would count twice; name each store once"
                )));
            }
            members.push((name.clone(), backend::opener(url, &access).map_err(bad)?));
        }
        Ok(Self {
            name: members.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "),
            is_unchosen,
            node: options
                .node
                .clone()
                .unwrap_or_else(|| nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()),
            timeout: options.connect_timeout,
            members,
            has_fallback: !options.fallback.is_empty(),
        })
    }

    /// It connects when it is first used.
    pub fn open(&self) -> Box<dyn Store> {
        let members =
            || self.members.iter().map(|(name, open)| Member { name: name.clone(), store: open() }).collect();
        match &self.members[..] {
            [(_, open)] => open(),
            _ if self.has_fallback => Box::new(Fallback::new(members(), self.timeout / TRIES_PER_TIMEOUT)),
            _ => Box::new(Quorum::new(members(), self.timeout / 2)),
        }
    }

    pub fn link(&self, key: &Key) -> Link {
        Link::new(self.open(), key.clone(), self.timeout)
    }

    /// A fault of this backend, as the user should see it.
    pub fn error(&self, fault: &Fault) -> Error {
        let name = if self.members.len() == 1 { &self.name } else { "the backends" };
        Exit::Unavailable.because(match fault {
            Fault::Unreachable(cause) => format!("cannot reach {name}: {cause}"),
            Fault::Refused(cause) => format!("cannot use {name}: {cause}"),
        })
    }
}

/// Falling back to `local` by mistake would run the job on every host.
pub fn refuse_accidental_local(
    options: &BackendOptions,
    environment: Environment,
) -> std::result::Result<(), String> {
    const OLD_FILE: &str = "/etc/cronlock.conf";
    let old_variable = environment("CRONLOCK_HOST").map(|_| "CRONLOCK_HOST");
    let remedy = "name one with --backend or `cronlock init URL`";
    if let Some(old) = old_variable.or(Path::new(OLD_FILE).exists().then_some(OLD_FILE)) {
        Err(format!("no backend is named, and {old} belongs to an older script of the same name; {remedy}"))
    } else if !options.fallback.is_empty() {
        Err(format!("there is a fallback but no backend; {remedy}"))
    } else {
        Ok(())
    }
}

fn check_count(options: &BackendOptions) -> std::result::Result<(), &'static str> {
    match (options.backend.len(), options.fallback.len()) {
        (2, _) => Err(
            "two backends make no quorum: a majority of two needs both, so it is less available than one; name three, or use --fallback",
        ),
        (3.., 1..) => {
            Err("a quorum cannot have a fallback; add that store to the quorum as another --backend")
        }
        (backends, fallbacks) if backends + fallbacks > MAX_MEMBERS => {
            Err("there are over 15 backends; three or five are enough")
        }
        _ => Ok(()),
    }
}
