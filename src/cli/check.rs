//! `cronlock check`.

use std::env;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::run;
use crate::config::options::{BackendArgs, RunArgs};
use crate::exit::{Exit, Result, Status};
use crate::lock::Key;
use crate::procfs;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "check",
    about: "Inside a job: exit 0 if it still holds its lock, and 76 if not",
    arguments: BackendArgs::augment_args,
    main,
};

fn main(matches: &ArgMatches) -> Result<Status> {
    let (key, token) = our_lock()?;
    let inherited = if has_backend_flags(matches) { None } else { enter_enclosing_run(&key) };
    let view = ask(inherited.as_ref().unwrap_or(matches), Some(&key), async |link, _| link.view().await)?;
    if view.is_some_and(|view| view.state.running().any(|holder| holder.run.token == Some(token))) {
        Ok(Exit::Success.into())
    } else {
        Err(Exit::Lost.because(format!("{key}: token {token} no longer holds the lock; commit nothing")))
    }
}

fn our_lock() -> Result<(Key, u64)> {
    let key = env::var("CRONLOCK_KEY").ok().and_then(|key| key.parse().ok());
    match (key, env::var("CRONLOCK_TOKEN").ok().map(|token| token.parse())) {
        (Some(key), Some(Ok(token))) => Ok((key, token)),
        (Some(key), None) if env::var_os("CRONLOCK_RUN_ID").is_some() => {
            Err(Exit::Lost
                .because(format!("{key}: this run has no token, as it runs unlocked; commit nothing")))
        }
        _ => Err(Exit::Usage
            .because("no valid CRONLOCK_KEY and CRONLOCK_TOKEN; call this inside a job of `cronlock run`")),
    }
}

fn has_backend_flags(matches: &ArgMatches) -> bool {
    let flags = BackendArgs::augment_args(Command::new("check"));
    flags
        .get_arguments()
        .any(|flag| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine))
}

/// The flags of the nearest `cronlock run` of this key above us. The job is not told its backend,
/// whose URL may hold a password.
fn enter_enclosing_run(key: &Key) -> Option<ArgMatches> {
    procfs::lineage().iter().skip(1).find_map(|ancestor| {
        let (name, matches) = Command::new("cronlock")
            .subcommand(run::SUBCOMMAND.command())
            .try_get_matches_from(ancestor.arguments())
            .ok()?
            .remove_subcommand()?;
        let args: RunArgs = (name == run::SUBCOMMAND.name).then(|| parse(&matches).ok())??;
        let its_key = args.task_and_key().ok()?.1;
        (its_key == *key).then(|| {
            // Its flags may name files by relative paths. If this fails, reading those says so.
            let _ = env::set_current_dir(format!("/proc/{}/cwd", ancestor.pid));
            matches
        })
    })
}
