//! How a key stands, for tables, JSON, pages and metrics alike. It needs the key's state alone.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::runs::Record;
use super::view::View;
use crate::clock::{between, later, millis};
use crate::lock::rules::worker::crash_loop;
use crate::lock::{ClaimId, Key, Link, Outcome, Run, State};
use crate::store::Result;
use crate::text::span;

/// Firings are by the hosts' clocks, and the times that they are compared with are by the store's.
const CLOCK_SLACK: Duration = Duration::from_secs(30);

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
    /// The key that its firing is waiting for, by `--after`.
    pub waits_for: Option<String>,
    /// It has `--keep-running`.
    pub is_worker: bool,
    /// How many times in a row the worker has exited, if that is a crash loop.
    pub crash_loop: Option<u32>,
    /// Its cron expressions, with commas and a space between them.
    pub schedule: Option<String>,
    /// The time zone of its schedule.
    pub zone: Option<String>,
    /// The firing after the last one that a host came for.
    pub next_at: Option<Timestamp>,
    /// The hosts that come for it. Only a [`Fleet`](super::Fleet) knows them.
    pub hosts: Vec<String>,
    /// The keys that it runs after.
    pub after: Vec<String>,
    pub alert_after: u32,
    pub warn_after_ms: Option<u64>,
    pub overdue: bool,
    pub overdue_at: Option<Timestamp>,
    /// Oldest first.
    pub recent: Vec<Outcome>,
    pub totals: BTreeMap<Outcome, u64>,
    pub total_waited_ms: u64,
    /// Why the record is unreadable.
    pub error: Option<String>,
    #[serde(skip)]
    latest_firing: Option<Timestamp>,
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

/// `jobs` are in order of key.
pub(super) fn find_job<'a>(jobs: &'a [Summary], key: &str) -> Option<&'a Summary> {
    jobs.get(jobs.binary_search_by(|job| job.key.as_str().cmp(key)).ok()?)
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
        let holds = state.holders.iter().filter(|holder| !holder.is_running() && !state.is_barred());
        let Expectation { latest_firing, next_at, overdue_at } = Expectation::of(&state);
        Self {
            state: match (&error, holders.first(), &pause) {
                (Some(_), ..) => Activity::Unreadable,
                (_, Some(_), _) => Activity::Running,
                (.., Some(_)) => Activity::Paused,
                _ => Activity::Idle,
            },
            age_ms: holders.first().and_then(Record::elapsed).map(millis),
            waiters: state.waiters(),
            shards: Progress::of(&state),
            hold_until: holds.filter_map(|holder| holder.hold_until).max(),
            // A paused job is not expected to run.
            overdue: pause.is_none() && overdue_at.is_some_and(|time| time < now),
            overdue_at,
            waits_for: state
                .awaited
                .as_ref()
                .filter(|awaited| Some(awaited.firing) == next_at && overdue_at >= Some(now))
                .map(|awaited| awaited.key.clone()),
            is_worker: state.worker.is_some(),
            crash_loop: crash_loop(&state, now),
            last: state.tally.latest_result().cloned().map(record),
            totals: state.tally.totals(),
            schedule: state.calendar.as_ref().map(|calendar| calendar.schedules.join(", ")),
            zone: state.calendar.as_ref().map(|calendar| calendar.zone.clone()),
            latest_firing,
            next_at,
            hosts: Vec::new(),
            after: state.runs_after.clone(),
            alert_after: state.alerting.alert_after.unwrap_or(1),
            warn_after_ms: state.alerting.warn_after_ms,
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

    /// Whether its latest result is a failure, and nobody is trying the same work again.
    /// A worker is started again after any exit, so only a crash loop counts, or its breaker.
    pub fn is_failing(&self) -> bool {
        if self.is_worker && !self.pause.as_ref().is_some_and(|pause| pause.breaker) {
            return self.crash_loop.is_some();
        }
        self.last.as_ref().is_some_and(|last| {
            last.run.outcome.is_failure() && !self.holders.iter().any(|holder| holder.takes_over_from(last))
        })
    }

    /// Whether its latest result is a success, and it is not overdue.
    pub(super) fn is_well(&self) -> bool {
        !self.overdue && self.last.as_ref().is_some_and(|last| last.run.outcome == Outcome::Succeeded)
    }

    /// From when a host that has not come for the firing at `due` is missed. It never is if no host
    /// has come for that firing, as the line may be gone everywhere, or if the job skips firings.
    pub(super) fn misses_host_at(&self, due: Timestamp, grace: Duration) -> Option<Timestamp> {
        self.latest_firing.filter(|latest| later(*latest, CLOCK_SLACK) >= due)?;
        // The job's own grace allows for a line that sleeps for a random time.
        let own_grace = between(self.next_at?, self.overdue_at?);
        Some(later(due, grace.max(own_grace)))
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
        let has_streak = self.failures_in_a_row > 1
            && !self.is_worker
            && !self.pause.as_ref().is_some_and(|pause| pause.breaker);
        let notes = [
            self.error.clone(),
            overdue.map(|time| format!("overdue by {}", span(between(time, self.now)))),
            self.shards.map(|progress| progress.to_string()),
            self.waits_for.as_ref().map(|key| format!("waiting for {key}")),
            self.crash_loop.map(|exits| format!("crash loop of {exits} exits")),
            has_streak.then(|| format!("{} failures in a row", self.failures_in_a_row)),
            self.hold_until.map(|until| format!("on hold for {} more", left(until))),
            pause,
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Which firing a job is waiting for.
struct Expectation {
    /// The latest that a host came for.
    latest_firing: Option<Timestamp>,
    next_at: Option<Timestamp>,
    overdue_at: Option<Timestamp>,
}

impl Expectation {
    fn of(state: &State) -> Self {
        let Some(calendar) = &state.calendar else {
            let overdue_at = state.overdue_at.filter(|_| state.queue.is_empty());
            return Self { latest_firing: None, next_at: None, overdue_at };
        };
        // The calendar is not moved on by a firing that still waits, or that release 0.1.1 took.
        let claimed = state.claims.keys().filter_map(|entry| ClaimId::firing_of_entry(entry));
        let waiting = state.queue.iter().filter_map(|waiter| waiter.claim_id.as_ref()?.firing());
        let seen = claimed.chain(waiting).chain(state.tally.missed.iter().copied());
        let latest = seen.fold(calendar.latest, Timestamp::max);
        let (mut next_at, mut overdue_at) = (calendar.next, state.overdue_at);
        if let Some(passed) = calendar.next.filter(|next| *next <= latest) {
            next_at = calendar.timetable().after(latest);
            // Under --schedule, release 0.1.1 does move the time at which the job is overdue.
            overdue_at = next_at.zip(overdue_at).map(|(next, stored)| match stored > next {
                true => stored,
                false => later(next, between(passed, stored)),
            });
        }
        Self { latest_firing: Some(latest), next_at, overdue_at }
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
