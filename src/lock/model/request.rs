//! What a contender asks for.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim_id::ClaimId;
use super::mode::Mode;
use crate::clock::Moment;
use crate::store::Lease;

#[derive(Clone, Debug)]
pub struct Request {
    pub who: Who,
    pub mode: Mode,
    pub claim: Option<ClaimRequest>,
    pub ttl: Duration,
    pub wait: Wait,
    /// Do not begin after this.
    pub start_by: Option<Moment>,
    /// Ask whoever is in the way to stop.
    pub replace: bool,
    /// Stand by while another host runs this claim, and run it again if that host dies.
    pub failover: bool,
    /// Keep the key at least this long after the start.
    pub hold: Duration,
    pub breaker: Option<Breaker>,
    pub routing: Routing,
    /// How many runs the key's history keeps. `None` leaves it as it is.
    pub keep_runs: Option<u32>,
}

impl Request {
    /// Plain mutual exclusion.
    pub fn new(who: Who, ttl: Duration) -> Self {
        Self {
            who,
            mode: Mode::Exclusive,
            claim: None,
            ttl,
            wait: Wait::No,
            start_by: None,
            replace: false,
            failover: false,
            hold: Duration::ZERO,
            breaker: None,
            routing: Routing::default(),
            keep_runs: None,
        }
    }

    pub fn lease(&self, id: uuid::Uuid) -> Lease {
        Lease { id, ttl: self.ttl }
    }

    pub fn claim_id(&self) -> Option<&ClaimId> {
        self.claim.as_ref().map(|claim| &claim.id)
    }

    /// The entries that the rules need beside the state.
    pub fn entries(&self) -> Vec<String> {
        self.claim_id().map(ClaimId::entry).into_iter().collect()
    }
}

#[derive(Clone, Debug)]
pub struct Who {
    pub node: String,
    /// Tells apart machines and containers that share a name.
    pub machine: String,
    pub process: Process,
    /// Whether a process of this machine is a living ancestor of ours.
    pub descends_from: fn(Process) -> bool,
    /// The name of the job's program. Its arguments may be secret.
    pub program: String,
    /// Seconds east of UTC, where the host's time zone decided when the job fires.
    pub utc_offset: Option<i32>,
}

/// A process id alone may be used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub start_ticks: u64,
}

/// What to claim, so that no other host runs it afterwards.
#[derive(Clone, Debug)]
pub struct ClaimRequest {
    pub id: ClaimId,
    /// The host that claimed it may run it again, as cron's minute covers a whole script.
    pub repeatable: bool,
    pub keep_for: Duration,
    /// When the job counts as overdue unless a later firing has been seen.
    pub overdue_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failures: u32,
    pub cooldown: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub jitter: Duration,
    /// Nodes, best first.
    pub prefer: Vec<String>,
    pub rotate: bool,
    /// The lead of one place in the order over the next.
    pub step: Duration,
}
