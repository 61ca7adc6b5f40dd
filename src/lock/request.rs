//! What a contender asks for.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::Occasion;
use super::record::digest;
use super::routing::Routing;
use crate::clock::Moment;
use crate::store::Lease;

/// The name of a lock: 1 to 200 bytes of text without control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key(String);

impl Key {
    pub const MAX_BYTES: usize = 200;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() {
            Err("it is empty; is a variable unset?")
        } else if text.len() > Self::MAX_BYTES {
            Err("it is over 200 bytes; choose a shorter one")
        } else if text.contains(char::is_control) {
            Err("it has a control character; was the file saved with CRLF line ends?")
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub who: Who,
    pub mode: Mode,
    pub claim: Option<Claiming>,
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

    pub(super) fn lease(&self, id: uuid::Uuid) -> Lease {
        Lease { id, ttl: self.ttl }
    }

    pub(super) fn occasion(&self) -> Option<&Occasion> {
        self.claim.as_ref().map(|claim| &claim.occasion)
    }

    /// The entries that the rules need beside the state.
    pub(super) fn entries(&self) -> Vec<String> {
        self.occasion().map(Occasion::entry).into_iter().collect()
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

/// Whom a holder shares the key with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Exclusive,
    Shared,
    Slots(u32),
    Shards(Shards),
}

impl Mode {
    pub fn shards(&self) -> Option<&Shards> {
        match self {
            Self::Shards(shards) => Some(shards),
            _ => None,
        }
    }

    /// An unsharded job is one piece of work.
    pub fn pieces(&self) -> u32 {
        self.shards().map_or(1, |shards| shards.count)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => write!(f, "an exclusive lock"),
            Self::Shared => write!(f, "--shared"),
            Self::Slots(count) => write!(f, "--slots {count}"),
            Self::Shards(Shards { count, names: None }) => write!(f, "--shards {count}"),
            Self::Shards(Shards { count, names: Some(names) }) => {
                write!(f, "--shards with {count} names (list {names:.6})")
            }
        }
    }
}

/// What hosts must agree on to split a job alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shards {
    pub count: u32,
    /// A digest of the names, if the shards have any.
    names: Option<String>,
}

impl Shards {
    pub fn numbered(count: u32) -> Self {
        Self { count, names: None }
    }

    pub fn named(names: &[String]) -> Self {
        Self {
            count: names.len().try_into().unwrap_or(u32::MAX),
            names: Some(digest(names.join(",").as_bytes())),
        }
    }
}

/// What to claim, so that no other host runs it afterwards.
#[derive(Clone, Debug)]
pub struct Claiming {
    pub occasion: Occasion,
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
