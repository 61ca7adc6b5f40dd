//! Which processes are cron, and how each of them fires.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::crontab::{Cron, host};
use crate::procfs::{self, Stat};
use crate::schedule::Zone;

/// Cron has started its `@reboot` lines by then.
const START_UP: Duration = Duration::from_secs(30);

pub fn is_cron(process: &Stat) -> bool {
    match process.name.as_str() {
        "cron" | "crond" => true,
        // `busybox crond` keeps the name of its file.
        name if name.starts_with("busybox") => process.arguments().get(1).is_some_and(|word| word == "crond"),
        // As PID 1 it starts itself again by the name behind any link, such as supercronic-linux-amd64.
        name => name.starts_with("supercronic"),
    }
}

/// Cron need not lead the session, as when an entrypoint script starts it. Debian's gives each line
/// a session of its own, so what shares the daemon's is not one of its lines.
pub fn is_in_session(session: i32) -> bool {
    procfs::all().any(|process| process.session == session && process.name != "cron" && is_cron(&process))
}

#[derive(Clone, Debug)]
pub struct Daemon {
    pub cron: Cron,
    /// `None` if it is hidden from us.
    process: Option<Stat>,
}

impl Daemon {
    pub fn of(process: &Stat) -> Self {
        let cron = match process.name.as_str() {
            "cron" if host::cron() == Cron::Cronie => Cron::Cronie,
            "cron" => Cron::Debian,
            // Of the two that have this name, only cronie has a copy of itself above each line.
            "crond" if Stat::of(process.parent).is_some_and(|parent| parent.name == "crond") => Cron::Cronie,
            "crond" if host::cron() == Cron::Cronie => Cron::Cronie,
            name if name.starts_with("supercronic") => Cron::Supercronic,
            _ => Cron::Busybox,
        };
        Self { cron, process: Some(process.clone()) }
    }

    /// The cron that is running on this host, if we can see one.
    pub fn running() -> Option<Self> {
        procfs::all().find(is_cron).map(|process| Self::of(&process))
    }

    /// The cron that this kind of host usually has.
    pub fn usual() -> Self {
        Self { cron: host::cron(), process: None }
    }

    /// The zone that it fires by. A `TZ` in a crontab reaches the job, but means nothing to cron.
    pub fn zone(&self) -> anyhow::Result<Zone> {
        match self.process.as_ref().map(|process| process.variable("TZ")) {
            Some(Ok(Some(value))) => Zone::of_variable(&value),
            // These pass their own environment on to the job.
            Some(Err(_)) if !self.cron.is_vixie() => Zone::of_process(),
            _ => Zone::of_host(),
        }
    }

    /// Whether [`Daemon::zone`] is more than an assumption. Only root may read cron's variables.
    pub fn is_zone_known(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.variable("TZ").is_ok())
    }

    /// Whether it had only just started when it launched `line`, as it has for `@reboot`.
    pub fn had_just_started(&self, line: &Stat) -> bool {
        let Some(process) = &self.process else { return false };
        // Some crons have a copy of themselves above each line.
        let original = Stat::of(process.parent).filter(is_cron);
        line.started().since(original.as_ref().unwrap_or(process).started()) < START_UP
    }

    /// The crontab that supercronic was given, or the folder of them that busybox was.
    pub fn named_crontabs(&self) -> Option<PathBuf> {
        let process = self.process.as_ref().filter(|_| !self.cron.is_vixie())?;
        let arguments = process.arguments();
        let takes_folder =
            |flag: &OsString| flag.to_str().is_some_and(|flag| flag.starts_with('-') && flag.ends_with('c'));
        let path = match self.cron {
            Cron::Supercronic => arguments.get(1..)?.last()?,
            _ => arguments.iter().skip_while(|word| !takes_folder(word)).nth(1)?,
        };
        Some(PathBuf::from(format!("/proc/{}/cwd", process.pid)).join(path))
    }
}
