//! Takes a crontab's call through `run`'s own parser and checks, as cron would start it.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::account::Account;
use crate::config::backend::refuse_accidental_local;
use crate::config::by_hand::Ask;
use crate::config::file::{Config, USER_PATH, paths_in_force};
use crate::config::layer::{Layer, Source};
use crate::config::options::{BackendOptions, Options, RunArgs};
use crate::config::settings::Settings;
use crate::config::values::one_line;
use crate::crontab::call::Call;
use crate::crontab::{VARIABLES, Variables};
use crate::exit::{Exit, OrExit, Result};
use crate::firing::Origin;
use crate::lock::Key;
use crate::run::Plan;
use crate::run::task::needs_a_shell;
use crate::store::open::LOCAL;

/// A call with more before its job is parsed each time.
const MOST_WORDS: usize = 100;

/// What a call comes to, if `run` accepts it.
pub struct ResolvedCall {
    pub options: Options,
    pub is_key_derived: bool,
    pub is_unchosen: bool,
    /// A variable of this shell that the line will not have, and would lock elsewhere with.
    pub unseen: Option<&'static str>,
    /// A file of the settings that the job's user may not read.
    pub unreadable: Option<PathBuf>,
    configs: Vec<Rc<Config>>,
}

/// Who makes a call, and with what variables.
pub struct CallContext<'a> {
    pub user: &'a [u8],
    pub account: Option<&'a Account>,
    pub variables: Variables<'a>,
}

pub struct DryRun {
    parser: Command,
    configs: HashMap<PathBuf, Rc<Config>>,
    /// Parsing is the slow part, and most lines differ only in their key and job.
    by_shape: HashMap<Vec<u8>, Rc<ResolvedCall>>,
}

impl DryRun {
    pub fn new() -> Self {
        Self {
            parser: RunArgs::augment_args(Command::new("run")),
            configs: HashMap::new(),
            by_shape: HashMap::new(),
        }
    }

    pub fn of(&mut self, call: &Call, context: &CallContext) -> Result<(Key, Rc<ResolvedCall>)> {
        let has_table = |resolved: &ResolvedCall, key: &Key| {
            resolved.configs.iter().any(|file| file.jobs.contains_key(key))
        };
        let shape = shape(call, context);
        if let Some((key, shape)) = &shape
            && let Some(resolved) = self.by_shape.get(shape).filter(|resolved| !has_table(resolved, key))
        {
            return Ok((key.clone(), resolved.clone()));
        }
        let words = call.arguments.iter().map(|word| OsStr::from_bytes(&word.value));
        let matches =
            self.parser.try_get_matches_from_mut(words).map_err(|error| match error.use_stderr() {
                true => Exit::Usage.because(format!("{}; see `cronlock run --help`", one_line(&error))),
                false => Exit::Usage.because("it asks for help, and would run nothing"),
            })?;
        let (key, resolved) = self.in_full(&matches, context)?;
        let resolved = Rc::new(resolved);
        self.by_shape.extend(
            shape.filter(|_| !has_table(&resolved, &key)).map(|(_, shape)| (shape, resolved.clone())),
        );
        Ok((key, resolved))
    }

    fn in_full(&mut self, matches: &ArgMatches, context: &CallContext) -> Result<(Key, ResolvedCall)> {
        let args = RunArgs::from_arg_matches(matches).or_exit(Exit::Usage)?;
        if args.dry_run {
            return Err(Exit::Usage.because("it has --dry-run, and would run nothing"));
        }
        let (task, key) = args.task_and_key()?;
        let environment =
            |name: &str| context.variables.get(name).map(|value| OsStr::from_bytes(value).into());
        // cron starts a job in its home folder.
        let home = environment("HOME").map(|home: OsString| PathBuf::from(home));
        let home =
            home.or_else(|| Some(context.account?.home.clone())).unwrap_or_else(|| "/nonexistent".into());

        let (mut layers, named) = Layer::given(matches, &environment)?;
        let mut paths =
            paths_in_force(named.map(|path| home.join(path)).as_deref(), Some(home.join(USER_PATH)));
        let configs = paths.iter().map(|path| self.config(path)).collect::<Result<Vec<_>>>()?;
        layers.extend(
            configs.iter().flat_map(|file| file.jobs.get(&key).into_iter().chain([&file.defaults])).cloned(),
        );
        let mut settings = Settings::<Options>::merge(layers)?;
        let unseen = unseen(matches, &key, &settings, context);

        let backend = &mut settings.options.backend;
        backend.password_file = backend.password_file.take().map(|path| home.join(path));
        paths.extend(backend.password_file.clone());
        let is_unchosen = backend.backend.is_empty();
        if is_unchosen {
            refuse_accidental_local(backend, &environment).or_exit(Exit::Config)?;
            backend.backend.push(LOCAL.into());
        }
        // A `--tick` cannot be judged without the store.
        let ask = Ask::of_options(&settings.options).filter(|ask| ask.by_hand.force);
        let Plan { key, .. } = Plan::new(key, task, &settings, &Origin::of_trial(), ask.as_ref())?;
        let options = settings.options;
        let unreadable =
            paths.into_iter().find(|path| context.account.is_some_and(|user| !user.may_read(path)));
        Ok((
            key,
            ResolvedCall {
                options,
                is_key_derived: args.key.is_none(),
                is_unchosen,
                unseen,
                unreadable,
                configs,
            },
        ))
    }

    fn config(&mut self, path: &PathBuf) -> Result<Rc<Config>> {
        if let Some(config) = self.configs.get(path) {
            return Ok(config.clone());
        }
        let config = Rc::new(Config::read(path).or_exit(Exit::Config)?);
        self.configs.insert(path.clone(), config.clone());
        Ok(config)
    }
}

/// The key, and all else that the result depends on. None if the key or the job is in any doubt.
fn shape(call: &Call, context: &CallContext) -> Option<(Key, Vec<u8>)> {
    let key = str::from_utf8(call.key?).ok().filter(|key| !key.starts_with('-'))?.parse().ok()?;
    let has_sound_job = match (call.text, call.argv) {
        (Some(text), []) => !text.value.trim_ascii().is_empty(),
        (None, [first, ..]) => !needs_a_shell(&first.value),
        _ => false,
    };
    let mut parts = vec![context.user];
    parts.extend(VARIABLES.map(|name| context.variables.get(name).unwrap_or(b"\n")));
    // Their places count too: a flag that lacks its value must not borrow one from beyond the key.
    let is_flag = |word| call.flags.iter().any(|flag| std::ptr::eq(*flag, word));
    let before_job = Some(&call.arguments[..call.arguments.len() - call.argv.len()])
        .filter(|words| words.len() <= MOST_WORDS)?;
    parts.extend(before_job.iter().map(|word| if is_flag(word) { &word.value[..] } else { b"\n" }));
    has_sound_job.then(|| (key, parts.join(&0)))
}

fn unseen(
    matches: &ArgMatches,
    key: &Key,
    in_cron: &Settings<Options>,
    context: &CallContext,
) -> Option<&'static str> {
    let is_missing = |name: &&str| env::var_os(name).is_some() && context.variables.get(name).is_none();
    let mut missing = ["CRONLOCK_BACKEND", "CRONLOCK_CONFIG", "CRONLOCK_NAMESPACE"]
        .into_iter()
        .filter(is_missing)
        .peekable();
    missing.peek()?;
    let in_shell = Settings::<BackendOptions>::resolve(matches, Some(key)).ok()?.options;
    // What the crontab says for itself is meant, whatever this shell has.
    let is_own = |flag: &str| matches!(in_cron.sources.get(flag), Some(Source::Flag | Source::Variable(_)));
    let in_cron = &in_cron.options.backend;
    let backend_differs = in_shell.backend != in_cron.backend && !is_own("backend");
    let namespace_differs = in_shell.namespace != in_cron.namespace && !is_own("namespace");
    missing.find(|name| match *name {
        "CRONLOCK_BACKEND" => backend_differs,
        "CRONLOCK_NAMESPACE" => namespace_differs,
        _ => backend_differs || namespace_differs,
    })
}
