//! Merges flags, environment and config files into one set of typed options.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::{env, fmt};

use anyhow::anyhow;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::config::Config;
use super::exit::{Exit, OrExit, Result};
use super::one_line;
use super::run::options::Options;
use crate::lock::Key;

const VARIABLES: [(&str, &str); 3] =
    [("CRONLOCK_BACKEND", "backend"), ("CRONLOCK_NAMESPACE", "namespace"), ("CRONLOCK_NODE", "node")];
pub const CONFIG_VARIABLE: &str = "CRONLOCK_CONFIG";

/// Looks up a variable: ours, or one that a crontab line will have.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Flag,
    Variable(&'static str),
    File(PathBuf),
    Job(PathBuf, Key),
}

impl Source {
    /// The exit code for a bad value from here.
    pub fn blame(&self) -> Exit {
        if *self == Self::Flag { Exit::Usage } else { Exit::Config }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("the command line"),
            Self::Variable(name) => f.write_str(name),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Job(path, key) => write!(f, "[jobs.{key}] in {}", path.display()),
        }
    }
}

/// The settings from one source: for each flag's name, the words that would give it.
#[derive(Clone, Debug)]
pub struct Layer {
    pub source: Source,
    /// A switch that is set to false has no words.
    pub words: BTreeMap<String, Vec<OsString>>,
}

impl Layer {
    pub(super) fn word(flag: &str, value: &OsStr) -> OsString {
        [OsStr::new(&format!("--{flag}=")), value].into_iter().collect()
    }

    pub(super) fn check(&self, command: &mut Command) -> anyhow::Result<()> {
        command
            .try_get_matches_from_mut(self.words.values().flatten())
            .map(drop)
            .map_err(|error| anyhow!(one_line(&error)))
    }

    fn of_flags(matches: &ArgMatches) -> Self {
        let given = matches
            .ids()
            .map(|id| id.as_str())
            .filter(|id| matches.value_source(id) == Some(ValueSource::CommandLine));
        let words = |id: &str| {
            let flag = id.replace('_', "-");
            let words = match matches.try_get_one::<bool>(id) {
                Ok(_) => vec![format!("--{flag}").into()],
                Err(_) => {
                    matches.get_raw(id).into_iter().flatten().map(|value| Self::word(&flag, value)).collect()
                }
            };
            (flag, words)
        };
        Self { source: Source::Flag, words: given.map(words).collect() }
    }

    /// The flags and the variables, strongest first, and the config file that they name.
    pub fn given(matches: &ArgMatches, environment: Environment) -> Result<(Vec<Self>, Option<PathBuf>)> {
        let named = match matches.get_one::<PathBuf>("config") {
            Some(path) => Some(path.clone()),
            None => variable(CONFIG_VARIABLE, environment)?.map(PathBuf::from),
        };
        let mut layers = vec![Self::of_flags(matches)];
        for (name, flag) in VARIABLES {
            layers.extend(Self::of_variable(name, flag, environment)?);
        }
        Ok((layers, named))
    }

    fn of_variable(name: &'static str, flag: &str, environment: Environment) -> Result<Option<Self>> {
        let Some(value) = variable(name, environment)? else { return Ok(None) };
        let text = value.to_string_lossy();
        // A quorum is several URLs with spaces between them.
        let values: Vec<_> = if flag == "backend" { text.split_whitespace().collect() } else { vec![&text] };
        let words = values.into_iter().map(|value| Self::word(flag, value.as_ref())).collect();
        Ok(Some(Self { source: Source::Variable(name), words: [(flag.into(), words)].into() }))
    }
}

/// An empty variable is usually a failed substitution, so it is not taken for an unset one.
fn variable(name: &str, environment: Environment) -> Result<Option<OsString>> {
    match environment(name) {
        Some(value) if value.to_string_lossy().trim().is_empty() => {
            Err(Exit::Config.because(format!("{name} is set but empty; give it a value or unset it")))
        }
        value => Ok(value),
    }
}

/// A parser for everything that a config file may set.
pub(super) fn options_command() -> Command {
    Options::augment_args(Command::new("cronlock").no_binary_name(true).disable_help_flag(true))
}

pub struct Settings<T> {
    pub options: T,
    /// Where each setting that is not at its default came from, by its flag's name.
    pub sources: BTreeMap<String, Source>,
}

impl<T: Args + FromArgMatches> Settings<T> {
    /// `T` is [`Options`] or a part of it that the subcommand of `matches` has flattened in.
    pub fn resolve(matches: &ArgMatches, key: Option<&Key>) -> Result<Self> {
        let (mut layers, named) = Layer::given(matches, &|name| env::var_os(name))?;
        layers.extend(file_layers(Config::load(named.as_deref()).or_exit(Exit::Config)?, key));
        match &layers[..] {
            [flags] => {
                let sources = flags.words.keys().map(|flag| (flag.clone(), Source::Flag)).collect();
                Ok(Self { options: T::from_arg_matches(matches).or_exit(Exit::Usage)?, sources })
            }
            _ => Self::merge(layers),
        }
    }

    /// The first layer that has a setting decides it. A weaker layer's setting also gives way to
    /// one that it cannot be used with, so that `--lock-only` overrides a configured `schedule`.
    pub fn merge(layers: Vec<Layer>) -> Result<Self> {
        let command = T::augment_args(Command::new("cronlock").no_binary_name(true));
        let (mut sources, mut chosen, mut all_words) = (BTreeMap::new(), Vec::<&Arg>::new(), Vec::new());
        let excludes = |a: &Arg, b: &Arg| {
            command.get_arg_conflicts_with(a).iter().any(|other| other.get_id() == b.get_id())
        };
        for Layer { source, words } in layers {
            for (flag, words) in words {
                let Some(arg) = command.get_arguments().find(|arg| arg.get_long() == Some(&flag)) else {
                    continue;
                };
                if !sources.contains_key(&flag)
                    && !chosen.iter().any(|other| excludes(arg, other) || excludes(other, arg))
                {
                    chosen.extend(words.first().map(|_| arg));
                    all_words.extend(words);
                    sources.insert(flag, source.clone());
                }
            }
        }
        let options =
            command.try_get_matches_from(all_words).and_then(|matches| T::from_arg_matches(&matches));
        // Flags and files have been checked by themselves, so it is the environment.
        Ok(Self {
            options: options
                .map_err(|error| Exit::Config.because(format!("in the environment: {}", one_line(&error))))?,
            sources,
        })
    }
}

/// Within each file, the job's own table is stronger than the defaults.
pub fn file_layers(files: Vec<Config>, key: Option<&Key>) -> impl Iterator<Item = Layer> {
    files.into_iter().flat_map(move |mut file| {
        key.and_then(|key| file.jobs.remove(key)).into_iter().chain([file.defaults])
    })
}
