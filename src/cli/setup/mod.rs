//! The commands that set a host up.

use super::Subcommand;

pub const SUBCOMMANDS: &[Subcommand] = &[];
