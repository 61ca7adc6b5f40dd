//! What this process can see of its own start.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;

use crate::clock::Moment;
use crate::procfs::Stat;

/// A claim with no timetable is kept for a little longer than this.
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
}

/// From the environment that `process` started with, if we may read it.
pub fn variable_of(process: &Stat, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{}/environ", process.pid)).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    environment.split('\0').find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}
