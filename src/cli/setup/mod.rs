//! The commands that set a host up.

mod crontab;
mod files;
mod init;

use super::Subcommand;

pub const SUBCOMMANDS: &[Subcommand] = &[init::SUBCOMMAND, crontab::SUBCOMMAND];
