//! Merges flags, environment and config files into one set of typed options.

use std::collections::BTreeMap;
use std::env;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::file::Config;
use super::layer::{Layer, Source, Sources};
use super::passwords::remember_secrets;
use super::values::one_line;
use super::watch::WatchOptions;
use crate::exit::{Exit, OrExit, Result};
use crate::lock::Key;

pub struct Settings<T> {
    pub options: T,
    pub sources: Sources,
}

impl<T: Args + FromArgMatches> Settings<T> {
    /// `T` is [`Options`](super::options::Options) or a part of it that the subcommand of `matches` has flattened in.
    pub fn resolve(matches: &ArgMatches, key: Option<&Key>) -> Result<Self> {
        let (mut layers, named) = Layer::given(matches, &|name| env::var_os(name))?;
        layers.extend(file_layers(Config::load(named.as_deref()).or_exit(Exit::Config)?, key));
        if layers.iter().any(|layer| layer.words.contains_key("capture")) {
            remember_secrets(&layers);
        }
        match &layers[..] {
            [flags] => {
                let by_flag = flags.words.keys().map(|flag| (flag.clone(), Source::Flag)).collect();
                let sources = Sources { by_flag, layers };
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
        for Layer { source, words } in layers.clone() {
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
            sources: Sources { by_flag: sources, layers },
        })
    }
}

impl Settings<WatchOptions> {
    /// They have a table of their own, since the `ping` and `grace` at the top of a file are the jobs'.
    pub fn of_watch(matches: &ArgMatches) -> Result<Self> {
        let (mut layers, named) = Layer::given(matches, &|name| env::var_os(name))?;
        layers
            .extend(Config::load(named.as_deref()).or_exit(Exit::Config)?.into_iter().map(|file| file.watch));
        Self::merge(layers)
    }
}

/// Within each file, the job's own table is stronger than the defaults.
pub fn file_layers(files: Vec<Config>, key: Option<&Key>) -> impl Iterator<Item = Layer> {
    files.into_iter().flat_map(move |mut file| {
        key.and_then(|key| file.jobs.remove(key)).into_iter().chain([file.defaults])
    })
}
