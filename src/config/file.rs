//! Config files. Each setting is a flag under another spelling, so the flags' parsers check it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgAction, Command};
use toml::{Table, Value};

use super::layer::{Layer, Source};
use super::options::options_command;
use super::watch::watch_command;
use crate::lock::Key;
use crate::users::User;

pub const SYSTEM_PATH: &str = "/etc/cronlock/config.toml";
/// From the home folder.
pub const USER_PATH: &str = ".config/cronlock/config.toml";
const MAX_BYTES: u64 = 4 << 20;

pub struct Config {
    pub defaults: Layer,
    pub jobs: BTreeMap<Key, Layer>,
    pub watch: Layer,
}

/// Where this user's own file would be. XDG_CONFIG_HOME is not read, because cron would not have it.
pub fn user_path() -> Option<PathBuf> {
    Some(home()?.join(USER_PATH))
}

pub fn home() -> Option<PathBuf> {
    // After `su` or `setpriv`, HOME may still be that of a user whose files we cannot see.
    let is_closed = |home: &PathBuf| {
        fs::metadata(home.join(".")).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let own_home = || Some(User::own()?.home.clone());
    std::env::home_dir().filter(|home| !is_closed(home)).or_else(own_home)
}

/// The files in force for the user whose own would be at `user_path`, strongest first.
pub fn paths_in_force(named: Option<&Path>, user_path: Option<PathBuf>) -> Vec<PathBuf> {
    if let Some(path) = named {
        return vec![path.into()];
    }
    let is_absent = |error: io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    let paths = user_path.into_iter().chain([SYSTEM_PATH.into()]);
    paths.filter(|path| !fs::symlink_metadata(path).is_err_and(is_absent)).collect()
}

impl Config {
    /// The files in force, strongest first.
    pub fn load(named: Option<&Path>) -> Result<Vec<Self>> {
        paths_in_force(named, user_path()).iter().map(|path| Self::read(path)).collect()
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
            Ok(length) if length as u64 > MAX_BYTES => {
                Err(anyhow!("it is over 4 MiB; is it the right file?"))
            }
            Ok(_) => Self::parse(&text, path),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(anyhow!("it is not UTF-8 text; save it as UTF-8"))
            }
            Err(error) => Err(anyhow!("{error}; this user must be able to read it")),
        }
        .with_context(|| format!("config file {}", path.display()))
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        // The library's own report quotes the line, which may hold a password.
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {} is not valid TOML: {}", before.matches('\n').count() + 1, error.message().trim())
        })?;
        let jobs = match table.remove("jobs") {
            Some(Value::Table(jobs)) => jobs,
            Some(_) => bail!("`jobs` must be tables, each headed [jobs.KEY]"),
            None => Table::new(),
        };
        let watch = match table.remove("watch") {
            Some(Value::Table(watch)) => {
                layer(watch, Source::File(path.into()), path, &mut watch_command()).context("[watch]")?
            }
            Some(_) => bail!("`watch` must be a table headed [watch]"),
            None => Layer { source: Source::File(path.into()), words: BTreeMap::new() },
        };
        let mut command = options_command();
        let defaults = layer(table, Source::File(path.into()), path, &mut command)?;
        let mut job = |(name, settings): (String, Value)| {
            let key: Key = name.parse().map_err(|cause| anyhow!("the key of [jobs.{name:?}]: {cause}"))?;
            let Value::Table(settings) = settings else {
                bail!("jobs.{name} must be a table headed [jobs.{name}]")
            };
            let layer = layer(settings, Source::Job(path.into(), key.clone()), path, &mut command);
            Ok((key, layer.with_context(|| format!("[jobs.{name}]"))?))
        };
        Ok(Self { defaults, watch, jobs: jobs.into_iter().map(&mut job).collect::<Result<_>>()? })
    }
}

fn layer(table: Table, source: Source, path: &Path, command: &mut Command) -> Result<Layer> {
    let mut layer = Layer { source, words: BTreeMap::new() };
    for (name, value) in table {
        let flag = name.replace('_', "-");
        let words = words(&flag, value, path, command).with_context(|| format!("`{name}`"))?;
        ensure!(
            layer.words.insert(flag, words).is_none(),
            "`{name}` is set twice, once with - and once with _"
        );
    }
    layer.check(command)?;
    Ok(layer)
}

/// The command-line words that say the same as one setting.
fn words(flag: &str, value: Value, path: &Path, command: &Command) -> Result<Vec<OsString>> {
    ensure!(
        !value.is_table(),
        "no such table; a job's is [jobs.KEY], with quotes round a key that has a dot"
    );
    let Some(arg) = command.get_arguments().find(|arg| arg.get_long() == Some(flag)) else {
        bail!(
            "no such setting; settings are named like the flags in `cronlock run --help`, and under [watch] \
             like those of `cronlock watch`"
        );
    };
    let word = |value: Value| {
        let text: OsString = match value {
            Value::String(text) if flag == "password-file" => path.with_file_name(text).into(),
            Value::String(text) => text.into(),
            Value::Integer(number) => number.to_string().into(),
            Value::Float(number) => number.to_string().into(),
            _ => bail!("its value must be a number, or text in quotes"),
        };
        Ok(Layer::word(flag, &text))
    };
    let may_stand_alone = !arg.get_action().takes_values() || arg.is_require_equals_set();
    match value {
        Value::Boolean(on) if may_stand_alone => {
            Ok(on.then(|| format!("--{flag}").into()).into_iter().collect())
        }
        _ if !arg.get_action().takes_values() => bail!("its value must be true or false, without quotes"),
        Value::Array(values) if matches!(arg.get_action(), ArgAction::Append) => {
            ensure!(flag != "backend" || !values.is_empty(), "the list is empty; name a backend");
            values.into_iter().map(word).collect()
        }
        value => Ok(vec![word(value)?]),
    }
}
