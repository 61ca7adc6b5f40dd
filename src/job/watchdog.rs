//! The guard's decisions, as a pure function of what it observes and when. The guard carries them
//! out on real processes, and the simulation on pretended ones.

use std::time::Duration;

use libc::{SIGCONT, SIGHUP, SIGTERM};

use super::spec::{Cause, Ending, Order, Spec, is_request_to_stop};
use crate::clock::Moment;
use crate::exit::Status;
use crate::timing::Deadline;

/// A process may fork between the walk of the tree and its KILL, so KILL is sent until none is left.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// After so many rounds that found nothing we may kill, what is left is not waited for.
const FRUITLESS_KILLS: u32 = 100;

pub enum Observation {
    Order(Order),
    /// cronlock has died, or can no longer be heard, so no renewal will come.
    Abandoned,
    /// The time of [`Watchdog::wake_at`] may have come.
    Woken,
    CommandEnded(Status),
    /// What came of [`Action::KillAll`]: whether anything was alive and could be killed.
    Killed(bool),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Send these signals to the command and its group.
    SignalCommand(Vec<i32>),
    /// Send these signals to every descendant.
    SignalTree(Vec<i32>),
    /// KILL every descendant, and report back with [`Observation::Killed`].
    KillAll,
    /// Have the kernel kill the guard at this time, should it still be there.
    DieBy(Moment),
}

pub struct Watchdog {
    kill_after: Duration,
    deadline: Option<Deadline>,
    timeout_at: Option<Moment>,
    kill_at: Option<Moment>,
    cause: Option<Cause>,
    /// `None` until the command has ended.
    status: Option<Status>,
    /// If the command ends before this, it was a signal that ended it.
    signalled_until: Option<Moment>,
    fruitless_kills: u32,
}

impl Watchdog {
    /// `None` if the lease is too far gone to start on.
    pub fn start(spec: &Spec, now: Moment) -> Option<Self> {
        if spec.deadline.is_some_and(|deadline| deadline.term() <= now) {
            return None;
        }
        Some(Self {
            kill_after: spec.kill_after,
            deadline: spec.deadline,
            timeout_at: spec.timeout.map(|timeout| now + timeout),
            kill_at: None,
            cause: None,
            status: None,
            signalled_until: None,
            fruitless_kills: 0,
        })
    }

    pub fn observe(&mut self, observation: Observation, now: Moment) -> Vec<Action> {
        let mut actions = Vec::new();
        match observation {
            Observation::Order(Order::Forward(signal)) => actions.push(self.forward(signal, now)),
            Observation::Order(Order::End(cause, grace)) => actions.extend(self.end(cause, now + grace, now)),
            Observation::Order(Order::Extend(deadline)) => {
                // A job that has been told of its loss is not given a reprieve.
                if self.deadline.is_some() && self.cause != Some(Cause::Lost) {
                    self.deadline = Some(deadline);
                    actions.push(Action::DieBy(deadline.last_resort()));
                }
            }
            Observation::Abandoned => actions.extend(self.end(Cause::Lost, now, now)),
            Observation::Woken => self.keep_time(now, &mut actions),
            Observation::CommandEnded(status) => {
                self.status = Some(status);
                // A command that did not end by itself may leave children that are still at its work.
                let was_signalled = self.signalled_until.is_some_and(|until| now < until);
                if was_signalled || matches!(status, Status::Signal(_)) {
                    self.kill_by(now + self.kill_after);
                }
            }
            Observation::Killed(any) => {
                self.fruitless_kills = if any { 0 } else { self.fruitless_kills.saturating_add(1) };
                let rounds = if self.fruitless_kills < FRUITLESS_KILLS { 1 } else { FRUITLESS_KILLS };
                self.kill_at = Some(now + KILL_AGAIN_AFTER * rounds);
            }
        }
        actions
    }

    pub fn wake_at(&self) -> Option<Moment> {
        [self.deadline.map(Deadline::term), self.timeout_at, self.kill_at].into_iter().flatten().min()
    }

    pub fn has_command_ended(&self) -> bool {
        self.status.is_some()
    }

    /// `None` while the job is not over. What a command leaves when it ends by itself is no part of
    /// the job, but what we meant to kill is waited for.
    pub fn ending(&self, has_descendants: bool) -> Option<Ending> {
        let awaits_descendants =
            self.kill_at.is_some() && has_descendants && self.fruitless_kills < FRUITLESS_KILLS;
        (self.has_command_ended() && !awaits_descendants)
            .then_some(Ending { status: self.status, cause: self.cause })
    }

    fn keep_time(&mut self, now: Moment, actions: &mut Vec<Action>) {
        if let Some(deadline) = self.deadline.take_if(|deadline| deadline.term() <= now) {
            actions.extend(self.end(Cause::Lost, deadline.kill().min(now + self.kill_after), now));
        }
        let has_timed_out = self.timeout_at.take_if(|at| *at <= now).is_some();
        if has_timed_out && !self.has_command_ended() {
            actions.extend(self.end(Cause::TimedOut, now + self.kill_after, now));
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            actions.push(Action::KillAll);
        }
    }

    fn forward(&mut self, signal: i32, now: Moment) -> Action {
        let mut signals = vec![signal];
        if is_request_to_stop(signal) {
            // A suspended process cannot act on a request to stop.
            signals.push(SIGCONT);
            // A job that lives on after HUP has taken it as a request to reload.
            let span = if signal == SIGHUP { self.kill_after } else { Duration::MAX };
            self.signalled_until = self.signalled_until.max(Some(now + span));
        }
        if self.has_command_ended() { Action::SignalTree(signals) } else { Action::SignalCommand(signals) }
    }

    /// A loss outranks any other cause. TERM is sent only once, and not at all if KILL is due.
    fn end(&mut self, cause: Cause, kill_at: Moment, now: Moment) -> Option<Action> {
        let sends_term = self.cause.is_none() && now < kill_at;
        self.cause = self.cause.max(Some(cause));
        self.kill_by(kill_at);
        sends_term.then(|| Action::SignalTree(vec![SIGTERM, SIGCONT]))
    }

    fn kill_by(&mut self, at: Moment) {
        self.kill_at = Some(self.kill_at.map_or(at, |earlier| earlier.min(at)));
    }
}
