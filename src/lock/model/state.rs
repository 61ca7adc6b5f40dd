//! The state of a key: all that decides who may run.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::alerting::Alerting;
use super::calendar::{Calendar, ZoneMark};
use super::claim::Claim;
use super::claim_id::ClaimId;
use super::history::Run;
use super::ledger::Ledger;
use super::mode::{Mode, has_room};
use super::orders::{Drain, Orders};
use super::outcome::Outcome;
use super::pause::Pause;
use super::request::{Process, Request};
use super::tally::Tally;
use super::undone::Shard;
use super::worker::{Standby, Worker};
use crate::store::Result;
use crate::store::record::{Unknown, is_default};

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
    /// How many more wait behind the queue. It is only shown, and counts the dead until the line is empty.
    #[serde(skip_serializing_if = "is_default")]
    pub in_line: usize,
    /// The claims that are being run and the latest others, by entry name. The rest are only entries.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Claim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// A copy of the namespace's. With `None`, nobody has looked them up for this key yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orders: Option<Orders>,
    /// A store of a fallback was found to lack this key, so an operator who reached only that
    /// store has not copied an order into it.
    #[serde(skip_serializing_if = "is_default")]
    pub may_lack_orders: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Calendar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<Worker>,
    /// The key that a host has waited for, by `--after`, to run the calendar's next firing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited: Option<Awaited>,
    /// When the job counts as overdue, unless a later firing has been seen or its worker has started again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overdue_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub alerting: Alerting,
    /// The keys of its `--after`. They are only shown: each run goes by its own flags.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs_after: Vec<String>,
    /// One for each offset from UTC, and each timetable, that the job has lately run by.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<ZoneMark>,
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
    #[serde(rename = "piece")]
    pub shard: Shard,
    /// The shard was taken from the run's claim. A repeat of cron's minute takes nothing.
    #[serde(rename = "owns_piece", default, skip_serializing_if = "is_default")]
    pub owns_shard: bool,
    /// It was admitted without knowing what another store of a fallback had. If its job has not
    /// started yet, it must be judged again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_in_doubt: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold_until: Option<Timestamp>,
    /// The node that asked this run to stop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<String>,
    /// The TTL that its lease asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// See [`Who::command`](super::Who::command).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// It has `--keep-running`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_worker: bool,
    /// It makes one attempt only, as the claim hands out the retries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shares_retries: bool,
    /// The pause before the next, if one is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Holder {
    /// The pause before another attempt, if this one has failed and any host may make the next.
    pub fn retry_after(&self) -> Option<Duration> {
        let was_killed = matches!(self.run.exit_code, Some(129..=192));
        let has_failed = match self.run.outcome {
            Outcome::Failed => !was_killed,
            outcome => outcome == Outcome::TimedOut,
        };
        self.retry_after_ms.filter(|_| has_failed && !self.run.interrupted).map(Duration::from_millis)
    }

    /// Whether this run has ended so that no other is to have its shard.
    pub fn has_settled_its_shard(&self) -> bool {
        self.run.did_its_shard() && self.retry_after().is_none()
    }

    pub fn is_running(&self) -> bool {
        self.run.outcome == Outcome::Running
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaited {
    pub key: String,
    /// Our own. Once that is on record, nobody waits any more.
    pub firing: Timestamp,
}

/// A run in the queue. Its lease has the run's id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiter {
    pub run_id: Uuid,
    pub node: String,
    pub since: Timestamp,
    pub mode: Mode,
    #[serde(rename = "occasion", default, skip_serializing_if = "Option::is_none")]
    pub claim_id: Option<ClaimId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: bool,
    /// It has `--keep-running`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standby: Option<Standby>,
    /// The TTL that its lease asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl State {
    /// Keeps those of a call's settings that other hosts show or judge by. A scheduled call has all
    /// the job's settings, so it can also clear them.
    pub fn note_settings(&mut self, request: &Request, is_scheduled: bool) {
        self.alerting.update(request.alerting, is_scheduled);
        if is_scheduled || !request.runs_after.is_empty() {
            self.runs_after.clone_from(&request.runs_after);
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().filter(|holder| holder.is_running())
    }

    pub fn running_as(&self, run_id: Uuid) -> Option<&Holder> {
        self.running().find(|holder| holder.run.run_id == run_id)
    }

    /// Whether a holder has taken this shard from this claim.
    pub fn is_running_shard(&self, claim_id: &ClaimId, index: u32) -> bool {
        self.running().any(|holder| {
            holder.owns_shard && holder.shard.index == index && holder.run.claim_id.as_ref() == Some(claim_id)
        })
    }

    pub fn paused_at(&self, now: Timestamp) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.holds_at(now)).or(self.pause_of_all(now))
    }

    pub fn pause_of_all(&self, now: Timestamp) -> Option<&Pause> {
        self.orders.as_ref()?.pause.as_ref().filter(|pause| pause.holds_at(now))
    }

    /// The pause of this key alone. It may have run out.
    pub fn own_pause(&self) -> Option<&Pause> {
        self.pause
            .as_ref()
            .and_then(|pause| if pause.is_of_all { pause.covers.as_deref() } else { Some(pause) })
    }

    pub fn drain_of(&self, node: &str) -> Option<&Drain> {
        let orders = self.orders.as_ref()?;
        orders.drained.get(node).or(orders.departure.as_ref().map(|departure| &departure.begun))
    }

    pub fn refuse_if_moving(&self) -> Result<()> {
        self.orders.as_ref().map_or(Ok(()), Orders::refuse_if_moving)
    }

    /// The claims in the state that no holder is running.
    pub fn resting_claims(&self) -> BTreeMap<String, Claim> {
        let mut claims = self.claims.clone();
        for claim_id in self.running().filter_map(|holder| holder.run.claim_id.as_ref()) {
            claims.remove(&claim_id.entry());
        }
        claims
    }

    pub fn waiters(&self) -> usize {
        self.queue.len().saturating_add(self.in_line)
    }

    pub fn place_of(&self, run_id: Uuid) -> Option<usize> {
        self.queue.iter().position(|waiter| waiter.run_id == run_id)
    }

    /// The waiters at the front of the queue that nothing running keeps out.
    pub fn next_in_line(&self) -> Vec<&Waiter> {
        let mut free: Vec<&Waiter> = Vec::new();
        for waiter in &self.queue {
            let running = self.running().map(|holder| &holder.mode);
            if !has_room(&waiter.mode, running.chain(free.iter().map(|ahead| &ahead.mode))) {
                break;
            }
            free.push(waiter);
        }
        free
    }
}
