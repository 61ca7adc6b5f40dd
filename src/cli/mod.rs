//! The command line: parse it, call one subcommand, and report how that went.

pub mod backend;
pub mod config;
pub mod exit;
pub mod fleet;
pub mod log;
pub mod run;
pub mod settings;
pub mod setup;

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, Args, Command};

use self::exit::{Exit, OrExit, Result};
use self::log::Log;
use crate::cron::launch::Caller;
use crate::job::Status;

pub struct Subcommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Adds its arguments. Only the subcommand that is used pays for that.
    pub arguments: fn(Command) -> Command,
    pub main: fn(&ArgMatches) -> Result<Status>,
}

fn subcommands() -> impl Iterator<Item = &'static Subcommand> {
    [&[run::SUBCOMMAND], fleet::SUBCOMMANDS, setup::SUBCOMMANDS].into_iter().flatten()
}

pub fn command() -> Command {
    let subcommand = |sub: &Subcommand| Command::new(sub.name).about(sub.about).defer(sub.arguments);
    Command::new("cronlock")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help("Example, as the same crontab line on every host:\n  0 2 * * *  cronlock run --key report -- ./job.sh")
        .max_term_width(100)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(subcommands().map(subcommand))
}

pub fn main(arguments: impl Iterator<Item = OsString>) -> Status {
    // Its own seed comes from the time and the thread, which cloned hosts can share.
    fastrand::seed(uuid::Uuid::new_v4().as_u64_pair().1);
    let status = dispatch(arguments).unwrap_or_else(|error| Log::for_caller(Caller::detect()).fail(error));
    log::flush();
    status
}

fn dispatch(arguments: impl Iterator<Item = OsString>) -> Result<Status> {
    let matches = match command().try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(help)
            if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let _ = help.print();
            return Ok(if help.use_stderr() { Exit::Usage } else { Exit::Success }.into());
        }
        Err(error) => return Err(Exit::Usage.because(usage_error(&error))),
    };
    let find = |(name, matches)| Some((subcommands().find(|sub| sub.name == name)?, matches));
    let (subcommand, matches) =
        matches.subcommand().and_then(find).ok_or("name a command").or_exit(Exit::Usage)?;
    (subcommand.main)(matches)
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

/// What clap found wrong and what it suggests, without the usage text.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let wanted = paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more information"));
    wanted
        .filter(|text| !text.starts_with("tip: to pass"))
        .collect::<Vec<_>>()
        .join("; ")
        .replace("tip: ", "")
}

/// The typed arguments of a subcommand.
pub fn parse<T: Args>(matches: &ArgMatches) -> Result<T> {
    T::from_arg_matches(matches).or_exit(Exit::Usage)
}

/// Runs a subcommand's work on this thread. Drivers that block have threads of their own.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| {
        Exit::System.because(format!("cannot start: {error}; check the limits in `ulimit -a`"))
    })?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A name lookup that hangs must not keep us.
    runtime.shutdown_background();
    result
}
