//! `--keep-running`. A worker claims no firing: it holds the key, and each other host has one call in
//! the queue. The pause before a restart is kept with the key, so that hosts cannot dodge it in turn.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::admission::{Candidate, Skip, Verdict};
use super::txn::Txn;
use crate::clock::{between, later};
use crate::lock::model::{Holder, Outcome, Request, STEADY_AFTER, State, Waiter};

/// Some workers exit 0 after so many tasks, to be started afresh. One that does so sooner than this is broken.
const SHORTEST_SHIFT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const EXITS_OF_A_CRASH_LOOP: u32 = 3;
/// After a clean stop on the only host, the next minute's line starts it again within this time.
const TIME_TO_COME_BACK: Duration = Duration::from_mins(2);

impl Candidate<'_> {
    /// What keeps a worker from going on to the usual rules, if anything does.
    pub(super) fn judge_worker(&self, state: &State, now: Timestamp) -> Option<Verdict> {
        let who = &self.request.who;
        if !self.request.keep_running {
            return None;
        }
        let runs_here = |holder: &Holder| {
            holder.is_worker && holder.run.node == who.node && holder.machine == who.machine
        };
        let waits_here = |waiter: &Waiter| {
            waiter.node == who.node
                && waiter.standby.as_ref().is_some_and(|other| other.machine == who.machine)
        };
        if state.place_of(self.run_id).is_none()
            && (state.running().any(runs_here) || state.queue.iter().any(waits_here))
        {
            return Some(Verdict::Skip(Skip::KeptHere));
        }
        let restart_at = state.worker.as_ref()?.restart_at.filter(|time| now < *time)?;
        Some(Verdict::Busy(Skip::Restarting { left: between(now, restart_at) }))
    }
}

impl Txn {
    /// Makes the key a worker's, or no longer one, by the run that is being admitted.
    pub(super) fn note_kind_of_job(&mut self, request: &Request) {
        let state = &mut self.state;
        if request.keep_running {
            state.worker.get_or_insert_default().restart_at = None;
            (state.calendar, state.overdue_at) = (None, None);
        } else if request.claim.is_some() && request.by_hand.is_none() {
            state.worker = None;
        }
    }

    /// Sets when the worker may start again, and when it is overdue if no host has started it.
    pub(super) fn note_worker_ended(&mut self, holder: &mut Holder) {
        let (run, now) = (&mut holder.run, self.now);
        if run.interrupted && run.outcome == Outcome::Failed {
            // TERM is how a service is stopped, and the job's exit code then says nothing.
            run.outcome = Outcome::Stopped;
        }
        let lasted = run.duration().unwrap_or(between(run.started, now));
        let worker = self.state.worker.get_or_insert_default();
        if lasted >= STEADY_AFTER {
            worker.early_exits = 0;
        }
        match run.outcome {
            _ if run.interrupted => {}
            Outcome::Succeeded if lasted >= SHORTEST_SHIFT => worker.early_exits = 0,
            Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut => {
                let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(worker.early_exits));
                worker.restart_at = Some(later(now, pause.min(LONGEST_PAUSE)));
                worker.early_exits = worker.early_exits.saturating_add(1);
            }
            // Waiting for its lease to run out was pause enough.
            Outcome::Died => worker.early_exits = worker.early_exits.saturating_add(1),
            _ => {}
        }
        // Whoever only looks at the key finds the death anew each time, so a time to come would never come.
        self.state.overdue_at = if run.outcome == Outcome::Died && self.state.queue.is_empty() {
            now.checked_sub(SignedDuration::from_secs(1)).ok()
        } else {
            Some(later(worker.restart_at.unwrap_or(now), TIME_TO_COME_BACK))
        };
    }

    /// For a call that finds its worker paused. When the pause ends, the next call has yet to come, and
    /// until then the worker is not overdue. Returns whether that changed anything.
    pub fn note_worker_paused(&mut self, request: &Request) -> bool {
        let is_soon = |time| time < later(self.now, TIME_TO_COME_BACK);
        let is_due = request.keep_running && self.state.overdue_at.is_some_and(is_soon);
        if is_due {
            self.state.overdue_at = Some(later(self.now, TIME_TO_COME_BACK + LONGEST_PAUSE));
        }
        is_due
    }

    /// For a worker that was admitted and could not be started. Each try would put off a later time.
    pub(super) fn note_worker_unstarted(&mut self) {
        self.state.overdue_at = Some(self.now);
    }
}

/// How many times in a row the key's worker has exited, if that is a crash loop.
pub fn crash_loop(state: &State, now: Timestamp) -> Option<u32> {
    let is_steady = state.running().any(|holder| between(holder.run.started, now) >= STEADY_AFTER);
    Some(state.worker.as_ref()?.early_exits).filter(|exits| *exits >= EXITS_OF_A_CRASH_LOOP && !is_steady)
}
