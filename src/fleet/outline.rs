//! The little that is kept of every job: enough to count, filter and rank it, and for its metrics.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::idle::unused_since;
use super::problem::{Problem, ProblemKind};
use super::summary::Summary;
use super::view::View;
use crate::clock::between;
use crate::lock::rules::sweep::has_lapsed_claims;
use crate::lock::{Key, Outcome};
use crate::store::Result;

/// A small part of the size of the job's [`Summary`], whose fields of the same names it has.
#[derive(Clone, Debug)]
pub struct Outline {
    pub key: Key,
    /// Those of its holders, and its last. Most jobs have the same as many others.
    pub runs: Rc<[RunOutline]>,
    pub age: Millis,
    pub waiters: u32,
    pub hosts: u32,
    pub last_success: Millis,
    pub last_duration: Millis,
    pub last_exit_code: Option<u8>,
    pub next_at: Millis,
    pub failures_in_a_row: u32,
    pub totals: Box<[(Outcome, u64)]>,
    pub total_waited_ms: u64,
    pub is_unreadable: bool,
    pub is_paused: bool,
    pub is_failing: bool,
    pub overdue: bool,
    /// A bit for each kind of problem that its own record shows.
    problems: u16,
    /// `None` if it is in use, or is expected to be.
    pub unused_for: Option<Duration>,
    pub has_lapsed_claims: bool,
}

/// A duration, a time since 1970, or neither. An `Option` would take two or three times the room.
#[derive(Clone, Copy, Debug)]
pub struct Millis(i64);

impl Millis {
    const NONE: Self = Self(i64::MIN);

    fn of_time(time: Option<Timestamp>) -> Self {
        time.map_or(Self::NONE, |time| Self(time.as_millisecond()))
    }

    fn of_span(millis: Option<u64>) -> Self {
        millis.map_or(Self::NONE, |millis| Self(millis.try_into().unwrap_or(i64::MAX)))
    }

    pub fn seconds(self) -> Option<f64> {
        (self.0 != Self::NONE.0).then(|| self.0 as f64 / 1000.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunOutline {
    pub node: Box<str>,
    pub is_running: bool,
    pub has_firing: bool,
}

impl Outline {
    /// With it come the summary and the problems that it is made from. `shared` has the runs of other outlines.
    pub(super) fn of(
        key: Key,
        view: Result<View>,
        shared: &mut BTreeSet<Rc<[RunOutline]>>,
    ) -> (Self, Summary, Vec<Problem>) {
        let last_use = view.as_ref().ok().and_then(View::last_use);
        let has_lapsed_claims = view.as_ref().is_ok_and(|view| has_lapsed_claims(&view.state, view.now));
        let job = Summary::new(key, view);
        let (problems, last) = (job.problems(), job.last.as_ref().map(|last| &last.run));
        let runs = job.holders.iter().chain(&job.last).map(|record| RunOutline {
            node: record.run.node.as_str().into(),
            is_running: record.run.outcome == Outcome::Running,
            has_firing: record.run.firing().is_some(),
        });
        let runs: Rc<[_]> = runs.collect();
        shared.insert(runs.clone());
        let since = last_use.and_then(|last_use| unused_since(&job, last_use));
        let outline = Self {
            key: job.key.clone(),
            runs: shared.get(&runs).cloned().unwrap_or(runs),
            age: Millis::of_span(job.age_ms),
            waiters: job.waiters.try_into().unwrap_or(u32::MAX),
            hosts: 0,
            last_success: Millis::of_time(job.last_success),
            last_duration: Millis::of_span(last.and_then(|run| run.duration_ms)),
            last_exit_code: last.and_then(|run| run.exit_code),
            next_at: Millis::of_time(job.next_at),
            failures_in_a_row: job.failures_in_a_row,
            totals: Vec::from_iter(job.totals.clone()).as_slice().into(),
            total_waited_ms: job.total_waited_ms,
            is_unreadable: job.error.is_some(),
            is_paused: job.pause.is_some(),
            is_failing: job.is_failing(),
            overdue: job.overdue,
            problems: problems.iter().fold(0, |bits, problem| bits | 1 << problem.kind as u16),
            unused_for: since.map(|since| between(since, job.now)),
            has_lapsed_claims,
        };
        (outline, job, problems)
    }

    /// It is false for the kinds that are [about hosts](ProblemKind::is_about_hosts).
    pub fn has(&self, kind: ProblemKind) -> bool {
        self.problems & 1 << kind as u16 != 0
    }

    /// The nodes of its holders.
    pub fn holders(&self) -> impl Iterator<Item = &str> {
        self.runs.iter().filter(|run| run.is_running).map(|run| &*run.node)
    }

    /// How many of its runs and firings ended in these ways.
    pub fn total(&self, is_wanted: impl Fn(Outcome) -> bool) -> u64 {
        let totals = self.totals.iter().filter(|(outcome, _)| is_wanted(*outcome));
        totals.fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }
}
