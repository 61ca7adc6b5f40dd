//! The arguments that name a crontab.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::crontab::Cron;
use crate::crontab::source::Crontab;
use crate::exit::Result;

#[derive(Args, Debug)]
pub struct SourceArgs {
    /// The crontab, or - for standard input [default: the user's, through crontab(1)]
    file: Option<PathBuf>,

    /// Lines have a user field, as is assumed in /etc/crontab and /etc/cron.d
    #[arg(long, requires = "file", help_heading = "Format")]
    system: bool,

    /// Whose crontab it is; generated keys depend on the name [default: yours]
    #[arg(long, value_name = "NAME", conflicts_with = "system", help_heading = "Format")]
    user: Option<String>,

    /// The cron that reads it [default: the usual one for this host]
    #[arg(long, value_name = "KIND", help_heading = "Format")]
    cron: Option<Cron>,
}

impl SourceArgs {
    pub fn read(&self) -> Result<Crontab> {
        Crontab::read(self.file.as_deref(), self.user.as_deref(), self.system, self.cron)
    }

    pub fn is_standard_input(&self) -> bool {
        self.file.as_deref() == Some(Path::new("-"))
    }
}
