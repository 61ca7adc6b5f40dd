//! How a job is to be run, what it can be told meanwhile, and how it ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exit::Status;
use crate::timing::Deadline;

/// Changes to our own environment. `None` removes the variable.
pub type EnvChanges = Vec<(&'static str, Option<String>)>;

/// `Name` is that of a variable. A guard, which gets this in a message, has to own the names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec<Name = &'static str> {
    pub variables: Vec<(Name, Option<String>)>,
    pub streams: Streams,
    /// Nothing is to follow this job, so cronlock need not see a Ctrl-C itself.
    pub is_last: bool,
    /// `None` if the job has no lease of its own.
    pub deadline: Option<Deadline>,
    /// The deadline only keeps the job from starting, and does not end it.
    pub outlives_lease: bool,
    /// What the command leaves running is part of the job even if it ended by itself.
    pub ends_leftovers: bool,
    pub timeout: Option<Duration>,
    /// From TERM to KILL.
    pub kill_after: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Streams {
    Inherited,
    Captured,
    /// No input, and all output on standard error.
    Aside,
}

/// From cronlock to a guard.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Forward(i32),
    Extend(Deadline),
    /// TERM to the whole tree now, and KILL after this long.
    End(Cause, Duration),
    /// The signal just forwarded is not to be sat out: KILL follows after [`Spec::kill_after`].
    Insist,
}

/// Why cronlock ended a job. A later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    TimedOut,
    Stopped,
    Lost,
    GuardDied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// It is missing only where there is a `cause`.
    pub status: Option<Status>,
    pub cause: Option<Cause>,
    /// It is missing where `status` is.
    pub usage: Option<Usage>,
}

/// What the command used, with those of its descendants that ended before the job did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// In user and kernel mode.
    pub cpu_time: Duration,
    /// The most that any one process had resident. The command begins as a copy of cronlock, so it
    /// is never less than a few megabytes.
    pub peak_memory_bytes: u64,
}

/// A process that lives on after KILL, as one of another user does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survivor {
    /// `None` if `/proc` hides it.
    pub pid: Option<i32>,
}

impl Ending {
    /// The lease was too far gone to start the command on.
    pub const TOO_LATE: Self = Self { status: None, cause: Some(Cause::Lost), usage: None };
}

pub(super) fn is_request_to_stop(signal: i32) -> bool {
    matches!(signal, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
}
