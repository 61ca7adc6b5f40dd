//! What the subcommands share.

use clap::{ArgMatches, Args, Command};

use crate::backend::Backend;
use crate::exit::{Exit, OrExit, Result, Status};
use crate::lock::{Key, Link};
use crate::store;

pub struct Subcommand {
    pub name: &'static str,
    pub about: &'static str,
    /// Adds its arguments. Only the subcommand that is used pays for that.
    pub arguments: fn(Command) -> Command,
    pub main: fn(&ArgMatches) -> Result<Status>,
}

impl Subcommand {
    pub fn command(&self) -> Command {
        Command::new(self.name).about(self.about).defer(self.arguments)
    }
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

/// Does one command's work on the backend that its settings name.
pub fn ask<T>(
    matches: &ArgMatches,
    key: Option<&Key>,
    work: impl AsyncFnOnce(&mut Link, &Backend) -> store::Result<T>,
) -> Result<T> {
    let backend = Backend::from_matches(matches, key)?;
    let key = key.cloned().map_or_else(unused_key, Ok)?;
    block_on(async {
        let mut link = backend.link(&key);
        let result = work(&mut link, &backend).await;
        link.close().await;
        result.map_err(|fault| backend.error(&fault))
    })
}

/// A key that no job has.
pub fn unused_key() -> Result<Key> {
    format!("cronlock-probe-{}", uuid::Uuid::new_v4()).parse().or_exit(Exit::System)
}
