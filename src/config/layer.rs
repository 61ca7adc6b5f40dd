//! The settings from one source: the flags, a variable, or a table of a config file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use super::values::one_line;
use crate::exit::{Exit, Result};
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

/// Where each setting that is not at its default came from, by its flag's name.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub by_flag: BTreeMap<String, Source>,
    /// All that was said, strongest first. A password must stay with the backend that it was set for.
    pub layers: Vec<Layer>,
}

impl Deref for Sources {
    type Target = BTreeMap<String, Source>;

    fn deref(&self) -> &Self::Target {
        &self.by_flag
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

    /// The values that it gives a flag.
    pub(super) fn values(&self, flag: &str) -> Vec<OsString> {
        let start = format!("--{flag}=");
        let value =
            |word: &OsString| Some(OsStr::from_bytes(word.as_bytes().strip_prefix(start.as_bytes())?).into());
        self.words.get(flag).into_iter().flatten().filter_map(value).collect()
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
