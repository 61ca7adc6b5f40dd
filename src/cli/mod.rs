//! The command line: parse it, call one subcommand, and report how that went.

mod check;
mod command;
mod crontab;
mod doctor;
mod drain;
mod forget;
mod history;
mod hosts;
mod init;
mod logs;
mod manual;
mod migrate;
mod output;
mod pause;
mod rerun;
mod resume;
mod run;
mod serve;
mod status;
mod stop;
mod watch;

use std::ffi::OsString;
use std::mem::ManuallyDrop;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, Command};

use self::command::Subcommand;
use crate::config::values::one_line;
use crate::exit::{Exit, OrExit, Result, Status};
use crate::firing::Caller;
use crate::log::{self, Log};
use crate::store::panics;
use crate::store::url::may_hold_password;

const SUBCOMMANDS: &[Subcommand] = &[
    run::SUBCOMMAND,
    rerun::SUBCOMMAND,
    status::SUBCOMMAND,
    watch::SUBCOMMAND,
    hosts::SUBCOMMAND,
    history::SUBCOMMAND,
    logs::SUBCOMMAND,
    stop::SUBCOMMAND,
    pause::SUBCOMMAND,
    resume::SUBCOMMAND,
    drain::DRAIN,
    drain::UNDRAIN,
    forget::SUBCOMMAND,
    check::SUBCOMMAND,
    doctor::SUBCOMMAND,
    serve::SUBCOMMAND,
    init::SUBCOMMAND,
    migrate::SUBCOMMAND,
    crontab::subcommand(|matches| crontab::main(matches, SUBCOMMANDS)),
    manual::MANUAL,
    manual::COMPLETIONS,
];

pub fn command() -> Command {
    Command::new("cronlock")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("Example, as the same crontab line on every host:\n  0 2 * * *  cronlock run --key report -- ./job.sh")
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(SUBCOMMANDS.iter().map(Subcommand::command))
}

pub fn main(arguments: impl Iterator<Item = OsString>) -> Status {
    panics::install_hook();
    // Its own seed comes from the time and the thread, which cloned hosts can share.
    fastrand::seed(uuid::Uuid::new_v4().as_u64_pair().1);
    let status = dispatch(arguments)
        .unwrap_or_else(|error| Log { to_syslog: Caller::detect().is_cron(), ..Log::default() }.fail(error));
    log::flush();
    status
}

fn dispatch(arguments: impl Iterator<Item = OsString>) -> Result<Status> {
    let matches = match command().try_get_matches_from(arguments) {
        // Freeing them would only delay the exit.
        Ok(matches) => ManuallyDrop::new(matches),
        Err(help)
            if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let _ = help.print();
            return Ok(if help.use_stderr() { Exit::Usage } else { Exit::Success }.into());
        }
        Err(error) => return Err(Exit::Usage.because(usage_error(&error))),
    };
    let find = |(name, matches)| Some((SUBCOMMANDS.iter().find(|sub| sub.name == name)?, matches));
    let (subcommand, matches) =
        matches.subcommand().and_then(find).ok_or("name a command").or_exit(Exit::Usage)?;
    refuse_url_as_key(subcommand.name, matches)?;
    (subcommand.main)(matches)
}

/// In `cronlock status URL` the URL is taken for a key, which would be shown, sent to another
/// backend and perhaps stored. A job may have such a key all the same, and it can be forgotten.
fn refuse_url_as_key(subcommand: &str, matches: &ArgMatches) -> Result<()> {
    let mut keys = matches.try_get_raw("key").ok().flatten().into_iter().flatten();
    if !["run", "forget"].contains(&subcommand) && keys.any(|key| may_hold_password(&key.to_string_lossy())) {
        return Err(
            Exit::Usage.because("a URL with a password stands where a key belongs; put --backend before it")
        );
    }
    Ok(())
}

fn usage_error(error: &clap::Error) -> String {
    match error.get(ContextKind::InvalidArg).map(ToString::to_string) {
        Some(word) if error.kind() == ErrorKind::UnknownArgument && !word.starts_with('-') => {
            // The rest of it may be a password.
            let start = word.split_inclusive(['=', ':', ' ']).next().unwrap_or_default();
            let rest = if start == word { "" } else { "..." };
            format!("unexpected '{start}{rest}'; a command goes after --, and a time to wait after --wait=")
        }
        _ => format!("{}; see --help", one_line(error)),
    }
}
