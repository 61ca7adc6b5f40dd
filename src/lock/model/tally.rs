//! Enough about a key's past runs to show its status without reading them.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::history::Run;
use super::outcome::Outcome;
use crate::store::record::{Unknown, is_default};

const DEFAULT_KEEP: u32 = 100;
pub const MAX_KEPT_RUNS: u32 = 10_000;
const RECENT: usize = 24;
const MISSES_REMEMBERED: usize = 4;
const FAILED_SHARDS_REMEMBERED: usize = 8;
/// A lowered limit is reached over several runs, so that each costs the same.
const MAX_DROPPED_AT_ONCE: u64 = 8;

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
    /// The run that ended last, or the firing that was missed last, unless by a pause.
    pub last: Option<Run>,
    pub last_success: Option<Timestamp>,
    /// Oldest first. Every kind of miss is `Missed` here, and a pause is left out.
    pub recent: Vec<Outcome>,
    /// Every kind of miss is `Missed` here too. [`Tally::totals`] tells them apart.
    totals: BTreeMap<Outcome, u64>,
    /// How many of those were of each other kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    missed_as: BTreeMap<String, u64>,
    pub waited_ms: u64,
    /// Of runs that started. The breaker goes by it.
    pub failures_in_a_row: u32,
    /// The latest firings on record as missed, so that each is recorded by one host only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missed: Vec<Timestamp>,
    /// The newest line of the history, if it is a miss that the next may join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_miss: Option<Run>,
    /// Shards whose latest run failed. Their records stay, however many others come after them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_shards: Vec<Run>,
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

    /// Takes back the number of a run that never started, if no later one has been given out.
    pub fn return_number(&mut self, number: u64) {
        if self.numbers.end.checked_sub(1) == Some(number) && self.numbers.contains(&number) {
            self.numbers.end = number;
        }
    }

    pub fn count(&mut self, run: &Run) {
        self.open_miss.take_if(|_| !run.outcome.is_miss());
        let add = |total: &mut u64| *total = total.saturating_add(run.count());
        add(self.totals.entry(run.outcome.stored()).or_default());
        if run.outcome != run.outcome.stored() {
            add(self.missed_as.entry(run.outcome.as_str().into()).or_default());
        }
        self.waited_ms = self.waited_ms.saturating_add(run.waited_ms);
        if run.is_backfill {
            return;
        }
        if run.outcome == Outcome::Succeeded {
            self.last_success = run.ended();
        }
        // A pause neither makes a job fail nor mends one.
        if run.outcome != Outcome::Paused {
            for _ in 0..run.count().min(RECENT as u64) {
                push_bounded(&mut self.recent, run.outcome.stored(), RECENT);
            }
            self.last = Some(run.clone());
        }
    }

    pub fn totals(&self) -> BTreeMap<Outcome, u64> {
        let mut totals = self.totals.clone();
        for (kind, count) in &self.missed_as {
            let missed = totals.entry(Outcome::Missed).or_default();
            *missed = missed.saturating_sub(*count);
            *totals.entry(Outcome::miss_named(kind)).or_default() += count;
        }
        totals.retain(|_, count| *count > 0);
        totals
    }

    /// The run that says how the job is doing. A shard that succeeds does not make up for another
    /// that failed.
    pub fn latest_result(&self) -> Option<&Run> {
        let last = self.last.as_ref();
        last.filter(|last| last.outcome.is_failure()).or(self.failed_shards.last()).or(last)
    }

    /// Notes how a shard ended, of a job that now has `count` shards. Gives the runs that it outdates.
    pub fn note_shard(&mut self, run: &Run, count: u32) -> Vec<Run> {
        let is_outdated =
            |old: &mut Run| old.shard == run.shard || old.shard >= Some(count) || run.shard.is_none();
        let outdated = self.failed_shards.extract_if(.., is_outdated).collect();
        if run.shard.is_some()
            && run.outcome.is_failure()
            && self.failed_shards.len() < FAILED_SHARDS_REMEMBERED
        {
            self.failed_shards.push(run.clone());
        }
        outdated
    }

    /// Shows the true end of a run that was counted as dead. Totals never go down.
    pub fn correct(&mut self, run: &Run) {
        if let Some(last) = self.last.as_mut().filter(|last| last.run_id == run.run_id) {
            *last = run.clone();
            self.recent.pop();
            self.recent.push(run.outcome);
            if run.outcome == Outcome::Succeeded {
                self.failures_in_a_row = 0;
            }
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
