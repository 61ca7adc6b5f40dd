//! What this process can see of its own start.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use crate::clock::Moment;
use crate::procfs::Stat;
use crate::schedule::Zone;

/// A claim whose next firing is not known is kept for a little longer than this.
pub const DAY: Duration = Duration::from_hours(24);

pub struct Launch<'a> {
    /// From this process upwards.
    pub lineage: &'a [Stat],
    /// Looks in our environment.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub now: Timestamp,
}

impl Launch<'_> {
    pub fn start_of(&self, process: &Stat) -> Timestamp {
        self.now.checked_sub(Moment::now().since(process.started())).unwrap_or(self.now)
    }

    /// One of the scheduler's own programs, which the PATH that a crontab or a unit set may lack.
    pub fn command(&self, program: &str) -> Command {
        let path = (self.variable)("PATH").map_or_else(String::new, |path| format!("{path}:"));
        let mut command = Command::new(program);
        command.env("PATH", format!("{path}/usr/bin:/bin:/usr/local/bin"));
        command
    }
}

/// The zone that `daemon` tells the time in. Our own `TZ` may be one that it set only for its jobs.
pub fn zone_of(daemon: &Stat) -> Result<Zone> {
    variable_of(daemon, "TZ").map_or_else(Zone::of_host, |value| Zone::of_variable(&value))
}

/// From the environment that `process` started with, if we may read it.
pub fn variable_of(process: &Stat, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{}/environ", process.pid)).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    environment.split('\0').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}
