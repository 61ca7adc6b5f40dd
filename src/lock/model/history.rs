//! The record that each run leaves, and the totals over them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claim_id::ClaimId;
use super::request::Request;
use crate::clock::later;
use crate::store::record::{Unknown, is_default};

const DEFAULT_KEEP: u32 = 100;
pub const MAX_KEPT_RUNS: u32 = 10_000;
const RECENT: usize = 24;
const MISSES_REMEMBERED: usize = 4;
/// A lowered limit is reached over several runs, so that each costs the same.
const MAX_DROPPED_AT_ONCE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    Succeeded,
    Failed,
    TimedOut,
    /// By `cronlock stop` or `--replace`.
    Stopped,
    /// The holder could not keep its lease, and ended the job.
    Lost,
    /// The lease ran out with no word from the holder.
    Died,
    /// The firing found the key busy.
    Missed,
}

impl Outcome {
    /// Whether the work went undone without anyone having asked for that.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Running | Self::Succeeded | Self::Stopped)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Stopped => "stopped",
            Self::Lost => "lost",
            Self::Died => "died",
            Self::Missed => "missed",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One attempt at a job. Its times are by the store's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// Its place in the key's history.
    pub number: u64,
    pub run_id: Uuid,
    pub node: String,
    pub program: String,
    /// A missed firing has none.
    pub token: Option<u64>,
    #[serde(rename = "occasion", default, skip_serializing_if = "Option::is_none")]
    pub claim_id: Option<ClaimId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
    pub attempt: u32,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    pub outcome: Outcome,
    /// As a shell reports it: 128+N for a signal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// cronlock had been sent a signal to stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// A fallback store did not answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub degraded: bool,
    /// Its output is stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub captured: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_offset: Option<i32>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Run {
    pub fn new(number: u64, run_id: Uuid, request: &Request, now: Timestamp) -> Self {
        Self {
            number,
            run_id,
            node: request.who.node.clone(),
            program: request.who.program.clone(),
            token: None,
            claim_id: request.claim_id().cloned(),
            shard: None,
            attempt: 1,
            started: now,
            waited_ms: 0,
            duration_ms: None,
            outcome: Outcome::Running,
            exit_code: None,
            interrupted: false,
            degraded: false,
            captured: false,
            utc_offset: request.who.utc_offset,
            unknown: Unknown::new(),
        }
    }

    /// A firing that ran to any end is spent, and an id only if it succeeded.
    pub fn did_its_shard(&self) -> bool {
        match self.claim_id {
            Some(ClaimId::Id(_)) => self.outcome == Outcome::Succeeded,
            _ => !self.lost_its_holder(),
        }
    }

    /// A shutdown or an eviction counts as a death too.
    pub fn lost_its_holder(&self) -> bool {
        matches!(self.outcome, Outcome::Died | Outcome::Lost)
            || (self.interrupted && self.outcome == Outcome::Failed)
    }

    pub fn duration(&self) -> Option<Duration> {
        self.duration_ms.map(Duration::from_millis)
    }

    pub fn ended(&self) -> Option<Timestamp> {
        Some(later(self.started, self.duration()?))
    }
}

/// What `--capture` kept of a run's output.
#[derive(Serialize, Deserialize)]
pub struct RunOutput {
    pub run_id: Uuid,
    pub text: String,
}

pub fn run_entry(number: u64) -> String {
    format!("run-{number}")
}

pub fn output_entry(number: u64) -> String {
    format!("output-{number}")
}

/// Enough about past runs to show a key's status without reading them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The numbers of the runs that are kept.
    pub numbers: Range<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<u32>,
    /// Some run has stored its output.
    #[serde(skip_serializing_if = "is_default")]
    pub has_output: bool,
    pub last: Option<Run>,
    pub last_success: Option<Timestamp>,
    /// Oldest first.
    pub recent: Vec<Outcome>,
    pub totals: BTreeMap<Outcome, u64>,
    pub waited_ms: u64,
    pub failures_in_a_row: u32,
    /// The latest firings on record as missed, so that each is recorded by one host only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missed: Vec<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Tally {
    /// Gives a new run its number, and the numbers of the runs to drop for it.
    pub fn next_number(&mut self) -> (u64, Range<u64>) {
        let Range { start, end: number } = self.numbers;
        let end = number.saturating_add(1);
        let oldest_wanted = end.saturating_sub(self.keep.unwrap_or(DEFAULT_KEEP).into());
        self.numbers = oldest_wanted.clamp(start, start.saturating_add(MAX_DROPPED_AT_ONCE))..end;
        (number, start..self.numbers.start)
    }

    pub fn count(&mut self, run: &Run) {
        let total = self.totals.entry(run.outcome).or_default();
        *total = total.saturating_add(1);
        self.waited_ms = self.waited_ms.saturating_add(run.waited_ms);
        push_bounded(&mut self.recent, run.outcome, RECENT);
        if run.outcome == Outcome::Succeeded {
            self.last_success = run.ended();
        }
        // A shard that succeeds does not make up for another of the same firing that failed.
        let outranks = |last: &Run| {
            last.outcome.is_failure()
                && last.claim_id.is_some()
                && last.claim_id == run.claim_id
                && last.shard.is_some()
                && last.shard != run.shard
        };
        self.last = self.last.take().filter(outranks).or_else(|| Some(run.clone()));
    }

    /// Shows the true end of a run that was counted as dead. Totals never go down.
    pub fn correct(&mut self, run: &Run) {
        if let Some(last) = self.last.as_mut().filter(|last| last.run_id == run.run_id) {
            *last = run.clone();
            self.recent.pop();
            self.recent.push(run.outcome);
        }
        if run.outcome == Outcome::Succeeded {
            self.last_success = self.last_success.max(run.ended());
        }
    }

    /// Returns false if it was noted before.
    pub fn note_missed(&mut self, firing: Timestamp) -> bool {
        let is_new = !self.missed.contains(&firing);
        if is_new {
            push_bounded(&mut self.missed, firing, MISSES_REMEMBERED);
        }
        is_new
    }
}

fn push_bounded<T>(items: &mut Vec<T>, item: T, most: usize) {
    items.push(item);
    items.drain(..items.len().saturating_sub(most));
}
