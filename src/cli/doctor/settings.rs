//! Which settings are in force, and whether cron would have the same.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgMatches;

use super::check::Check;
use crate::backend::Backend;
use crate::config::file::Config;
use crate::config::layer::{CONFIG_VARIABLE, Layer, Source};
use crate::config::options::{BackendOptions, Options};
use crate::config::settings::{Settings, file_layers};
use crate::exit::{Exit, OrExit, Result};
use crate::firing::Caller;
use crate::lock::Key;
use crate::store::url::redact;
use crate::text::span;
use crate::timing::{DEFAULT_TTL, LONGEST_DEFAULT_TTL, OutageLimits};

/// A ping's address is its password, and a hook's text may hold one.
const SECRET: [&str; 2] = ["ping", "on-failure"];

pub struct Setup {
    pub backend: Backend,
    pub ttl: Duration,
    pub checks: Vec<Check>,
}

impl Setup {
    pub fn examine(matches: &ArgMatches, key: Option<&Key>) -> Result<Self> {
        let Settings { options, sources } = Settings::<BackendOptions>::resolve(matches, key)?;
        let by_flag = matches.get_one::<PathBuf>("config").cloned();
        let by_variable = env::var_os(CONFIG_VARIABLE).map(PathBuf::from);
        let files = Files::load(by_flag.as_deref().or(by_variable.as_deref()), key)?;
        // By default the TTL follows each job's period, so the store must be able to grant the longest.
        let chosen_ttl =
            files.settings.sources.contains_key("ttl").then_some(files.settings.options.lease.ttl);
        let ttl = chosen_ttl.unwrap_or(LONGEST_DEFAULT_TTL);
        let backend = Backend::new(&options, &sources, ttl, OutageLimits::default())?;

        let mut checks = Vec::new();
        let source = |flag: &str| sources.get(flag).or(files.settings.sources.get(flag));
        let show = |flag: &str, value: String| Check {
            source: Some(source(flag).map_or("the default".into(), |source| format!("from {source}"))),
            ..Check::new(flag, value)
        };
        let values = backend_values(&options, &backend.node);
        checks.extend(values.iter().filter_map(|(flag, value)| Some(show(flag, value.clone()?))));
        checks.push(show(
            "ttl",
            chosen_ttl
                .map_or_else(|| format!("{} to {}, by the job's period", span(DEFAULT_TTL), span(ttl)), span),
        ));
        let is_other = |flag: &&String| *flag != "ttl" && values.iter().all(|(known, _)| known != flag);
        checks
            .extend(files.settings.sources.keys().filter(is_other).map(|flag| show(flag, files.value(flag))));

        // A crontab line can have the same flags, but it does not get this shell's variables.
        let cron = Files::load(by_flag.as_deref(), key);
        checks.push(match cron {
            _ if Caller::detect().is_cron() => {
                Check::new("cron", "cron started this, so it has these settings")
            }
            Err(error) => {
                Check::new("cron", format!("cron would fail: {}", error.message)).needs("mend that file")
            }
            Ok(cron) => {
                let ours = &cron.settings.options.backend;
                let host = nix::unistd::gethostname().unwrap_or_default();
                let theirs = backend_values(ours, ours.node.as_deref().unwrap_or(&host.to_string_lossy()));
                let unlike = values.iter().zip(theirs).filter(|(ours, theirs)| **ours != *theirs);
                let in_files = files.settings.sources.keys().chain(cron.settings.sources.keys());
                let unlike_in_files = in_files.filter(|flag| {
                    values.iter().all(|(known, _)| known != flag) && files.words(flag) != cron.words(flag)
                });
                let flags = unlike.map(|((flag, _), _)| *flag).chain(unlike_in_files.map(String::as_str));
                under_cron(flags.filter(|flag| source(flag) != Some(&Source::Flag)).collect())
            }
        });
        Ok(Self { backend, ttl, checks })
    }
}

fn under_cron(unlike: BTreeSet<&str>) -> Check {
    if unlike.is_empty() {
        return Check::new("cron", "with the same flags, a crontab line has these settings");
    }
    let flags = Vec::from_iter(unlike).join(", ");
    Check::new(
        "cron",
        format!("cron does not have this shell's CRONLOCK_ variables, so it would differ in: {flags}"),
    )
    .needs("put them in the config file with `cronlock init URL`, or set the variables in the crontab too")
}

fn backend_values(options: &BackendOptions, node: &str) -> [(&'static str, Option<String>); 6] {
    let urls = |urls: &[String]| {
        (!urls.is_empty()).then(|| urls.iter().map(|url| redact(url)).collect::<Vec<_>>().join(", "))
    };
    let local = "local, which locks this host only";
    [
        ("backend", urls(&options.backend).filter(|urls| urls != "local").or(Some(local.into()))),
        ("fallback", urls(&options.fallback)),
        ("namespace", Some(options.namespace.clone())),
        ("node", Some(node.into())),
        ("password-file", options.password_file.as_ref().map(|path| path.display().to_string())),
        ("connect-timeout", Some(span(options.connect_timeout))),
    ]
}

/// What the config files say by themselves.
struct Files {
    layers: Vec<Layer>,
    settings: Settings<Options>,
}

impl Files {
    fn load(named: Option<&Path>, key: Option<&Key>) -> Result<Self> {
        let layers: Vec<_> = file_layers(Config::load(named).or_exit(Exit::Config)?, key).collect();
        Ok(Self { settings: Settings::merge(layers.clone())?, layers })
    }

    fn words(&self, flag: &str) -> Vec<String> {
        let source = self.settings.sources.get(flag);
        let words = self
            .layers
            .iter()
            .find(|layer| Some(&layer.source) == source)
            .and_then(|layer| layer.words.get(flag));
        words.into_iter().flatten().map(|word| word.to_string_lossy().into()).collect()
    }

    fn value(&self, flag: &str) -> String {
        let words = self.words(flag);
        let values: Vec<_> =
            words.iter().map(|word| word.split_once('=').map_or("true", |(_, value)| value)).collect();
        match &values[..] {
            [] => "false".into(),
            _ if SECRET.contains(&flag) => "set, and not shown".into(),
            _ => values.join(", "),
        }
    }
}
