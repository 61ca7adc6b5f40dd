//! With `--failover`, a failed attempt goes back to its claim, so that another host can make the next.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::{between, later};

const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(10);
/// A standby looks twice a second, so this is time for it to go before a host that has failed.
const HANDICAP: Duration = Duration::from_secs(2);
const NODES_REMEMBERED: usize = 3;

/// `--retries` and `--retry-delay`.
#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub count: u32,
    pub first_delay: Duration,
}

impl Retries {
    /// The pause before a retry that has had this many others before it. `None` if there is to be none.
    pub fn pause(self, earlier: u32) -> Option<Duration> {
        let doubled = self.first_delay.saturating_mul(2_u32.saturating_pow(earlier));
        let delay = doubled.min(LONGEST_RETRY_DELAY.max(self.first_delay));
        (earlier < self.count).then(|| delay.mul_f64(1.0 + fastrand::f64() / 4.0))
    }
}

/// The failed attempts at one shard that is not settled yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub shard: u32,
    pub failures: u32,
    /// The number of the latest.
    pub attempt: u32,
    not_before: Timestamp,
    /// Where the latest few were, oldest first.
    nodes: Vec<String>,
}

impl Retry {
    pub fn of_shard(shard: u32) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn note_failure(&mut self, attempt: u32, node: &str, not_before: Timestamp) {
        (self.failures, self.attempt, self.not_before) =
            (self.failures.saturating_add(1), attempt, not_before);
        self.nodes.retain(|other| other != node);
        self.nodes.push(node.into());
        self.nodes.drain(..self.nodes.len().saturating_sub(NODES_REMEMBERED));
    }

    /// How long this node must still wait. The one that failed last goes last.
    pub fn wait(&self, node: &str, now: Timestamp) -> Duration {
        let places =
            self.nodes.iter().zip(1..).find(|(other, _)| *other == node).map_or(0, |(_, place)| place);
        between(now, later(self.not_before, HANDICAP * places))
    }
}
