//! A command line that has been checked, as the typed values that a run needs.

use std::ffi::OsString;
use std::time::Duration;

use super::ping::PingUrl;
use super::task::Task;
use crate::backend::Backend;
use crate::firing::Caller;
use crate::lock::{After, Key, Request};

pub struct Plan {
    pub key: Key,
    pub task: Task,
    pub caller: Caller,
    pub backend: Backend,
    pub request: Request,
    /// Why it claims what it does, or nothing.
    pub because: String,
    pub policy: Policy,
    pub alerts: AlertPlan,
}

/// How the job is run, once the lock has admitted it.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// How long until the firing, if it is just ahead.
    pub early_by: Duration,
    pub after: After,
    /// How many shards may run at a time.
    pub parallel: u32,
    pub timeout: Option<Duration>,
    /// From TERM to KILL.
    pub kill_after: Duration,
    pub retries: u32,
    /// The pause before the first retry.
    pub retry_delay: Duration,
    pub capture: bool,
    /// `--on-lost continue`.
    pub outlives_lease: bool,
    /// `--on-unavailable run`.
    pub runs_without_store: bool,
    pub skip_code: u8,
    /// Takes its place where the claim has already succeeded.
    pub done_code: Option<u8>,
}

#[derive(Clone, Default)]
pub struct AlertPlan {
    pub ping: Option<PingUrl>,
    pub on_failure: Option<OsString>,
}
