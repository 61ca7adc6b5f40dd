//! The kinds of cron, and of crontab.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cron {
    Debian,
    Cronie,
    Busybox,
    Supercronic,
}

impl Cron {
    /// In bytes. Over it, cron drops the whole file.
    pub fn longest_command(self) -> usize {
        match self {
            Self::Debian => 998,
            Self::Cronie | Self::Busybox => 131_070,
            Self::Supercronic => 65_000,
        }
    }

    /// Whether it descends from Vixie cron, where `%` starts the job's input.
    pub fn is_vixie(self) -> bool {
        matches!(self, Self::Debian | Self::Cronie)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub cron: Cron,
    pub has_user_field: bool,
}
