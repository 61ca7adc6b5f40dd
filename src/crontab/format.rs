//! The kinds of cron, and of crontab.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cron {
    Debian,
    Cronie,
    Busybox,
    Supercronic,
    SystemdCron,
}

impl Cron {
    /// In bytes. Over it, cron drops the whole file.
    pub fn longest_command(self) -> usize {
        match self {
            Self::Debian => 998,
            Self::Cronie | Self::Busybox | Self::SystemdCron => 131_070,
            Self::Supercronic => 65_000,
        }
    }

    /// Whether it reads a crontab as Vixie cron does: with variables, and a user field in /etc.
    pub fn is_vixie(self) -> bool {
        matches!(self, Self::Debian | Self::Cronie | Self::SystemdCron)
    }

    /// Whether it reports a job as failed for any exit status but 0, and so for a skip.
    pub fn reports_exit_status(self) -> bool {
        matches!(self, Self::Supercronic | Self::SystemdCron)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub cron: Cron,
    pub has_user_field: bool,
}
