//! The commands that show and steer the fleet.

mod check;
mod doctor;
mod forget;
mod history;
mod logs;
pub(super) mod output;
mod pause;
mod resume;
mod serve;
mod status;
mod stop;

use clap::ArgMatches;

use super::backend::Backend;
use super::exit::{Exit, OrExit, Result};
use super::{Subcommand, block_on};
use crate::lock::{Key, Link};
use crate::store;

pub const SUBCOMMANDS: &[Subcommand] = &[
    status::SUBCOMMAND,
    history::SUBCOMMAND,
    logs::SUBCOMMAND,
    stop::SUBCOMMAND,
    pause::SUBCOMMAND,
    resume::SUBCOMMAND,
    forget::SUBCOMMAND,
    check::SUBCOMMAND,
    doctor::SUBCOMMAND,
    serve::SUBCOMMAND,
];

/// Does one command's work on the backend that its settings name.
fn ask<T>(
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
pub(super) fn unused_key() -> Result<Key> {
    format!("cronlock-probe-{}", uuid::Uuid::new_v4()).parse().or_exit(Exit::System)
}
