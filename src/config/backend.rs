//! From the options that say where locks are kept to the backend that they name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgMatches;

use super::layer::{Environment, Source, Sources};
use super::options::BackendOptions;
use super::passwords;
use super::settings::Settings;
use crate::backend::Backend;
use crate::exit::{Exit, OrExit, Result};
use crate::lock::Key;
use crate::store::identity::StoreIdentity;
use crate::store::open::{LOCAL, opener};
use crate::store::url::{Secret, redact};
use crate::store::{Access, Opener};
use crate::timing::{OutageLimits, Timing};

const MAX_MEMBERS: usize = 15;
/// For commands that take no lease.
const IDLE_TTL: Duration = Duration::from_secs(20);

impl Backend {
    /// For a subcommand that has [`BackendArgs`]. A job's table in the config may name its own backend.
    pub fn from_matches(matches: &ArgMatches, key: Option<&Key>) -> Result<Self> {
        let settings = Settings::<BackendOptions>::resolve(matches, key)?;
        Self::from_settings(&settings.options, &settings.sources)
    }

    pub fn from_settings(options: &BackendOptions, sources: &Sources) -> Result<Self> {
        Self::new(options, sources, IDLE_TTL, OutageLimits::default())
    }

    /// One that a command was told of, beside the one in the settings. None of their passwords go to it.
    pub fn from_flags(options: &BackendOptions) -> Result<Self> {
        let by_flag = ["backend", "fallback"].map(|flag| (flag.into(), Source::Flag)).into();
        Self::from_settings(options, &Sources { by_flag, layers: Vec::new() })
    }

    pub fn new(
        options: &BackendOptions,
        sources: &Sources,
        ttl: Duration,
        outage: OutageLimits,
    ) -> Result<Self> {
        let blame = |flag: &str| sources.get(flag).map_or(Exit::Config, Source::blame);
        let is_unchosen = options.backend.is_empty();
        if is_unchosen {
            refuse_accidental_local(options, &|name| std::env::var_os(name)).or_exit(Exit::Config)?;
        }
        check_count(options).or_exit(blame("backend"))?;
        let mut access = Access {
            namespace: options.namespace.clone(),
            password: None,
            timing: Timing::new(options.connect_timeout, ttl).for_run(outage),
        };
        if options.backend.len() > 1 || !options.fallback.is_empty() {
            access.timing = access.timing.for_member();
        }

        let backends = options.backend.iter().map(String::as_str).chain(is_unchosen.then_some(LOCAL));
        let urls = backends
            .map(|url| ("backend", url))
            .chain(options.fallback.iter().map(|url| ("fallback", url.as_str())));
        let mut members = Vec::<(String, Opener)>::new();
        let (mut stores, mut files) = (Vec::<StoreIdentity>::new(), PasswordFiles::default());
        for (flag, url) in urls {
            let name = redact(url);
            let bad = |cause| blame(flag).because(format!("{flag} `{name}`: {cause:#}"));
            let store = StoreIdentity::of(url);
            if stores.iter().any(|other| other.is_same_store(&store)) {
                return Err(bad(anyhow::anyhow!(
                    "it is named twice, and would count twice; name each store once"
                )));
            }
            stores.push(store);
            access.password = files.password_for(url, options, sources).or_exit(Exit::Config)?;
            members.push((name.clone(), opener(url, &access).map_err(bad)?));
        }
        Ok(Self {
            is_unchosen,
            node: options
                .node
                .clone()
                .unwrap_or_else(|| nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()),
            timing: access.timing,
            members,
            has_fallback: !options.fallback.is_empty(),
        })
    }
}

/// Each is read once, since it may be a pipe.
#[derive(Default)]
struct PasswordFiles(BTreeMap<PathBuf, Secret>);

impl PasswordFiles {
    fn password_for(
        &mut self,
        url: &str,
        options: &BackendOptions,
        sources: &Sources,
    ) -> anyhow::Result<Option<Secret>> {
        let path = match passwords::layer_for(url, &sources.layers)
            .and_then(|place| sources.layers.get(place))
        {
            // A weaker setting, which the one in `options` has overridden only for its own backend.
            Some(layer) if sources.get("password-file") != Some(&layer.source) => passwords::file_of(layer),
            None if sources.contains_key("password-file") => None,
            _ => options.password_file.clone(),
        };
        let Some(path) = path else { return Ok(None) };
        Ok(Some(match self.0.entry(path) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let secret = Secret::read(new.key())?;
                new.insert(secret).clone()
            }
        }))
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
