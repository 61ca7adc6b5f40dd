//! The commands that show and steer the fleet.

use super::Subcommand;

pub const SUBCOMMANDS: &[Subcommand] = &[];
