//! The state of a key: all that decides who may run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claim::{Claim, Occasion, Piece};
use super::history::{Outcome, Run, Tally};
use super::record::{Unknown, is_default};
use super::request::{Mode, Process};
use super::sweep::Ledger;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// The highest fencing token that the key has had.
    pub token: u64,
    /// The token of the last admission. It lags `token` only after a holder restored lost data.
    pub admitted: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queue: Vec<Waiter>,
    /// The claims that are being run and the latest others, by entry name. The rest are only entries.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Claim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue_at: Option<Timestamp>,
    /// For `--rotate`: nodes, from the one that ran longest ago.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<String>,
    pub ledger: Ledger,
    pub tally: Tally,
    #[serde(flatten)]
    unknown: Unknown,
}

/// A run that has the key. Its lease has the run's id. Once the run has ended it stays only for
/// `--hold`, and then needs no lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub run: Run,
    pub mode: Mode,
    pub machine: String,
    pub process: Process,
    pub piece: Piece,
    /// The piece was taken from the run's claim. A repeat of cron's minute takes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owns_piece: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_until: Option<Timestamp>,
    /// The node that asked this run to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<String>,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

impl Holder {
    pub fn is_running(&self) -> bool {
        self.run.outcome == Outcome::Running
    }
}

/// A run in the queue. Its lease has the run's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiter {
    pub run_id: Uuid,
    pub node: String,
    pub since: Timestamp,
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occasion: Option<Occasion>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: bool,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pause {
    pub node: String,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The breaker set it, so the first run after `until` is a trial.
    #[serde(default)]
    pub breaker: bool,
    #[serde(flatten)]
    pub(super) unknown: Unknown,
}

impl State {
    pub fn running(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| holder.is_running())
    }

    pub fn running_as(&self, run_id: Uuid) -> Option<&Holder> {
        self.running().find(|holder| holder.run.run_id == run_id)
    }

    pub fn paused_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.until.is_none_or(|until| now < until))
    }

    /// The claims in the state that no holder is running.
    pub(super) fn resting_claims(&self) -> BTreeMap<String, Claim> {
        let mut claims = self.claims.clone();
        for occasion in self.running().filter_map(|holder| holder.run.occasion.as_ref()) {
            claims.remove(&occasion.entry());
        }
        claims
    }

    pub(super) fn place_of(&self, run_id: Uuid) -> Option<usize> {
        self.queue.iter().position(|waiter| waiter.run_id == run_id)
    }

    /// The waiters that nothing running keeps out.
    pub(super) fn next_in_line(&self) -> impl Iterator<Item = &Waiter> {
        let may_go = |(place, waiter): &(usize, &Waiter)| {
            let ahead = self.queue.iter().take(*place).map(|other| &other.mode);
            has_room(&waiter.mode, self.running().map(|holder| &holder.mode).chain(ahead))
        };
        self.queue.iter().enumerate().take_while(may_go).map(|(_, waiter)| waiter)
    }
}

/// Whether a run in `mode` fits beside `others`. Which shard it may have is a separate matter.
pub(super) fn has_room<'a>(mode: &Mode, mut others: impl Iterator<Item = &'a Mode>) -> bool {
    let capacity = match mode {
        Mode::Exclusive => 1,
        Mode::Slots(count) => *count,
        Mode::Shared | Mode::Shards(_) => u32::MAX,
    };
    let mut count = 0;
    others.all(|other| {
        count += 1;
        other == mode && count < capacity
    })
}
