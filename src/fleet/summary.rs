//! How a key stands, for tables, JSON, pages and metrics alike. It needs the key's state alone.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::runs::Record;
use super::view::{View, survey};
use crate::clock::{between, millis};
use crate::lock::{Key, Link, Outcome, Run, State};
use crate::store::{Result, Store};
use crate::text::span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Also if the key was paused after the run began.
    Running,
    Idle,
    Paused,
    Unreadable,
}

impl Activity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Idle => "idle",
            Self::Paused => "paused",
            Self::Unreadable => "unreadable",
        }
    }
}

impl Serialize for Activity {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Scripts depend on the names of these fields.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub key: Key,
    pub state: Activity,
    /// Oldest first.
    pub holders: Vec<Record>,
    /// Of the oldest holder.
    pub age_ms: Option<u64>,
    pub waiters: usize,
    pub shards: Option<Progress>,
    pub pause: Option<Paused>,
    /// A run has ended, but its `--hold` has not.
    pub hold_until: Option<Timestamp>,
    /// The run that ended last.
    pub last: Option<Record>,
    pub last_success: Option<Timestamp>,
    pub failures_in_a_row: u32,
    /// Its cron expressions, with commas and a space between them.
    pub schedule: Option<String>,
    /// The firing after the last one that a host came for.
    pub next_at: Option<Timestamp>,
    pub overdue: bool,
    pub overdue_at: Option<Timestamp>,
    /// Oldest first.
    pub recent: Vec<Outcome>,
    pub totals: BTreeMap<Outcome, u64>,
    pub total_waited_ms: u64,
    /// Why the record is unreadable.
    pub error: Option<String>,
    /// The store's clock.
    #[serde(skip)]
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Progress {
    /// Only a claim keeps count.
    pub done: Option<u32>,
    pub running: u32,
    pub total: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Paused {
    pub node: String,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    pub breaker: bool,
}

/// Every key of the namespace, in order, from one scan.
pub async fn summaries(store: &mut dyn Store, limit: Duration) -> Result<Vec<Summary>> {
    Ok(survey(store, limit).await?.into_iter().map(|(key, view)| Summary::new(key, view)).collect())
}

impl Link {
    /// A key that has never been used is idle.
    pub async fn summary(&mut self) -> Result<Summary> {
        Ok(Summary::new(self.key.clone(), View::of(self.snapshot().await?)))
    }
}

impl Summary {
    pub fn new(key: Key, view: Result<View>) -> Self {
        let error = view.as_ref().err().map(ToString::to_string);
        let View { state, now } =
            view.unwrap_or_else(|_| View { state: State::default(), now: Timestamp::now() });
        let record = |run: Run| Record { key: key.clone(), run, now };
        let mut holders: Vec<_> = state.running().map(|holder| record(holder.run.clone())).collect();
        holders.sort_by_key(|holder| holder.run.started);
        let pause = state.paused_at(now).map(|pause| Paused {
            node: pause.node.clone(),
            since: pause.since,
            until: pause.until,
            reason: pause.reason.clone(),
            breaker: pause.breaker,
        });
        let holds = state.holders.iter().filter(|holder| !holder.is_running());
        Self {
            state: match (&error, holders.first(), &pause) {
                (Some(_), ..) => Activity::Unreadable,
                (_, Some(_), _) => Activity::Running,
                (.., Some(_)) => Activity::Paused,
                _ => Activity::Idle,
            },
            age_ms: holders.first().and_then(Record::elapsed).map(millis),
            waiters: state.queue.len(),
            shards: Progress::of(&state),
            hold_until: holds.filter_map(|holder| holder.hold_until).max(),
            // A paused job is not expected to run.
            overdue: pause.is_none() && state.overdue_at.is_some_and(|time| time < now),
            overdue_at: state.overdue_at,
            last: state.tally.latest_result().cloned().map(record),
            totals: state.tally.totals(),
            schedule: state.calendar.as_ref().map(|calendar| calendar.schedules.join(", ")),
            next_at: state.calendar.as_ref().and_then(|calendar| calendar.next),
            last_success: state.tally.last_success,
            failures_in_a_row: state.tally.failures_in_a_row,
            recent: state.tally.recent,
            total_waited_ms: state.tally.waited_ms,
            key,
            holders,
            pause,
            error,
            now,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.run.outcome.is_failure())
    }

    /// The oldest holder's node, and how many more holders there are.
    pub fn holder(&self) -> Option<String> {
        let (first, others) = self.holders.split_first()?;
        Some(match others.len() {
            0 => first.run.node.clone(),
            more => format!("{} +{more}", first.run.node),
        })
    }

    /// What else an operator should know, in a few words each.
    pub fn notes(&self) -> Vec<String> {
        let overdue = self.overdue_at.filter(|_| self.overdue);
        let left = |until| span(between(self.now, until));
        let pause = self.pause.as_ref().map(|pause| {
            let by = if pause.breaker { "the breaker" } else { &pause.node };
            let until = pause.until.map(|until| format!(" for {} more", left(until))).unwrap_or_default();
            let reason = pause.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            format!("paused by {by}{until}{reason}")
        });
        // The breaker's reason says it already.
        let has_streak =
            self.failures_in_a_row > 1 && !self.pause.as_ref().is_some_and(|pause| pause.breaker);
        let notes = [
            self.error.clone(),
            overdue.map(|time| format!("overdue by {}", span(between(time, self.now)))),
            self.shards.map(|progress| progress.to_string()),
            has_streak.then(|| format!("{} failures in a row", self.failures_in_a_row)),
            self.hold_until.map(|until| format!("on hold for {} more", left(until))),
            pause,
        ];
        notes.into_iter().flatten().collect()
    }
}

impl Progress {
    /// Of the latest firing or id that has a shard running.
    fn of(state: &State) -> Option<Self> {
        let latest = state.running().last()?;
        let (total, claim_id) = (latest.mode.shards()?.count, &latest.run.claim_id);
        let running = state.running().filter(|holder| holder.run.claim_id == *claim_id).count();
        let running = running.try_into().unwrap_or(u32::MAX);
        let claim = claim_id.as_ref().and_then(|claim_id| state.claims.get(&claim_id.entry()));
        Some(Self { done: claim.map(|claim| claim.taken().saturating_sub(running)), running, total })
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { done, running, total } = self;
        match done {
            Some(done) => write!(f, "{done}/{total} shards done, {running} running"),
            None => write!(f, "{running}/{total} shards running"),
        }
    }
}
