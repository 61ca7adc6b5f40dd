//! The guard's decisions, as a pure function of what it observes and when. The guard carries them
//! out on real processes, and the simulation on pretended ones.

use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};

use super::spec::{Cause, Ending, Order, Spec, is_request_to_stop};
use crate::clock::Moment;
use crate::exit::Status;
use crate::timing::Deadline;

/// A process may fork between the walk of the tree and its KILL, so KILL is sent until none is left.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// What is alive after so many rounds of KILL is taken to be beyond our reach.
const KILL_ROUNDS: u32 = 100;
/// Takes the place of [`KILL_AGAIN_AFTER`] from then on, while rounds find nothing that we may kill.
const KILL_SELDOM_AFTER: Duration = Duration::from_secs(1);
/// A nested run need not be the guard's own child, so its end may bring no signal.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(100);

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
    /// Send these signals to the command and its groups.
    SignalCommand(Vec<i32>),
    /// Send these signals to every descendant.
    SignalTree(Vec<i32>),
    /// KILL every descendant, and report back with [`Observation::Killed`].
    KillAll,
    /// Have the kernel kill the guard at this time, should it still be there.
    DieBy(Moment),
    /// Something has outlived KILL. Tell cronlock, and call off [`Action::DieBy`]: the guard's death
    /// would end nothing more, and only the guard can tell when the job is over.
    Outwait,
}

pub struct Watchdog {
    kill_after: Duration,
    ends_leftovers: bool,
    deadline: Option<Deadline>,
    timeout_at: Option<Moment>,
    kill_at: Option<Moment>,
    cause: Option<Cause>,
    /// `None` until the command has ended.
    status: Option<Status>,
    /// If the command ends before this, it was a signal that ended it.
    signalled_until: Option<Moment>,
    kill_rounds: u32,
    /// Set once the command has ended.
    look_again_at: Option<Moment>,
}

impl Watchdog {
    /// `None` if the lease is too far gone to start on.
    pub fn start<Name>(spec: &Spec<Name>, now: Moment) -> Option<Self> {
        if spec.deadline.is_some_and(|deadline| deadline.term() <= now) {
            return None;
        }
        Some(Self {
            kill_after: spec.kill_after,
            ends_leftovers: spec.ends_leftovers,
            deadline: spec.deadline.filter(|_| !spec.outlives_lease),
            timeout_at: spec.timeout.map(|timeout| now + timeout),
            kill_at: None,
            cause: None,
            status: None,
            signalled_until: None,
            kill_rounds: 0,
            look_again_at: None,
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
                    if self.kill_rounds < KILL_ROUNDS {
                        actions.push(Action::DieBy(deadline.last_resort()));
                    }
                }
            }
            Observation::Order(Order::Insist) => self.kill_by(now + self.kill_after),
            Observation::Abandoned => actions.extend(self.end(Cause::Lost, now, now)),
            Observation::Woken => self.keep_time(now, &mut actions),
            Observation::CommandEnded(status) => {
                self.status = Some(status);
                self.look_again_at = Some(now + LOOK_AGAIN_AFTER);
                // A command that did not end by itself may leave children that are still at its work.
                let was_signalled = self.signalled_until.is_some_and(|until| now < until);
                if was_signalled || is_death_by_signal(status) {
                    self.kill_by(now + self.kill_after);
                } else if self.ends_leftovers && self.kill_at.is_none() {
                    actions.push(Action::SignalTree(vec![SIGTERM, SIGCONT]));
                    self.kill_by(now + self.kill_after);
                }
            }
            Observation::Killed(any) => {
                self.kill_rounds = self.kill_rounds.saturating_add(1);
                if self.kill_rounds == KILL_ROUNDS {
                    actions.push(Action::Outwait);
                }
                let is_in_vain = !any && self.kill_rounds >= KILL_ROUNDS;
                self.kill_at = Some(now + if is_in_vain { KILL_SELDOM_AFTER } else { KILL_AGAIN_AFTER });
            }
        }
        actions
    }

    /// The first [`Action::DieBy`], which must be in force before the command starts.
    pub fn die_by(&self) -> Option<Moment> {
        self.deadline.map(Deadline::last_resort)
    }

    pub fn wake_at(&self) -> Option<Moment> {
        [self.deadline.map(Deadline::term), self.timeout_at, self.kill_at, self.look_again_at]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn has_command_ended(&self) -> bool {
        self.status.is_some()
    }

    /// `None` while the job is not over. What we meant to kill is waited for, however long it lives.
    /// What a command leaves when it ends by itself is no part of the job, except for a nested run.
    /// `close` is asked last: it fails while there is such a run, and else lets none in any more.
    pub fn ending(&self, has_descendants: bool, close: impl FnOnce() -> bool) -> Option<Ending> {
        let status = self.status?;
        if has_descendants && (self.kill_at.is_some() || !close()) {
            return None;
        }
        Some(Ending { status: Some(status), cause: self.cause, usage: None })
    }

    fn keep_time(&mut self, now: Moment, actions: &mut Vec<Action>) {
        if let Some(deadline) = self.deadline.take_if(|deadline| deadline.term() <= now) {
            actions.extend(self.end(Cause::Lost, deadline.kill().min(now + self.kill_after), now));
        }
        let has_timed_out = self.timeout_at.take_if(|at| *at <= now).is_some();
        let is_clearing_up = self.has_command_ended() && self.kill_at.is_some();
        if has_timed_out && !is_clearing_up {
            actions.extend(self.end(Cause::TimedOut, now + self.kill_after, now));
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            actions.push(Action::KillAll);
        }
        self.look_again_at = self.look_again_at.map(|_| now + LOOK_AGAIN_AFTER);
    }

    fn forward(&mut self, signal: i32, now: Moment) -> Action {
        let mut signals = vec![signal];
        if is_request_to_stop(signal) {
            // A suspended process cannot act on a request to stop.
            signals.push(SIGCONT);
            // A job that lives on after HUP has taken it as a request to reload.
            let span = if signal == SIGHUP { self.kill_after } else { Duration::MAX };
            self.signalled_until = self.signalled_until.max(Some(now + span));
            if self.has_command_ended() {
                self.kill_by(now + self.kill_after);
            }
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

/// A shell, `flock` or `su` whose child dies of signal N exits with 128 + N.
fn is_death_by_signal(status: Status) -> bool {
    let never_fatal = [SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH];
    let signal = i32::from(status.code()) - 128;
    (1..=libc::SIGRTMAX()).contains(&signal) && !never_fatal.contains(&signal)
}

/// Each case is a script in seconds, for a lease of 100 s that was renewed at 0 and a `kill_after` of 20 s.
#[cfg(test)]
mod tests {
    use libc::{SIGKILL, SIGUSR1};

    use super::Action::{DieBy, KillAll, Outwait, SignalCommand, SignalTree};
    use super::Observation::{Abandoned, CommandEnded, Killed, Woken};
    use super::*;
    use crate::job::spec::Streams;

    fn at(seconds: u64) -> Moment {
        Moment(Duration::from_secs(seconds))
    }

    fn renewed_at(seconds: u64) -> Deadline {
        Deadline::after(at(seconds), Duration::from_secs(100))
    }

    fn spec(timeout: Option<u64>) -> Spec {
        Spec {
            variables: Vec::new(),
            streams: Streams::Inherited,
            is_last: true,
            deadline: Some(renewed_at(0)),
            outlives_lease: false,
            ends_leftovers: false,
            timeout: timeout.map(Duration::from_secs),
            kill_after: Duration::from_secs(20),
        }
    }

    fn order(order: Order) -> Observation {
        Observation::Order(order)
    }

    fn term() -> Action {
        SignalTree(vec![SIGTERM, SIGCONT])
    }

    /// Each step is a time, what is observed then, and the one action that must follow, if any.
    #[track_caller]
    fn play<const N: usize>(
        timeout: Option<u64>,
        steps: [(u64, Observation, Option<Action>); N],
    ) -> Watchdog {
        let mut watchdog = Watchdog::start(&spec(timeout), at(0)).unwrap();
        for (seconds, observation, expected) in steps {
            assert_eq!(
                watchdog.observe(observation, at(seconds)),
                Vec::from_iter(expected),
                "at {seconds} s"
            );
        }
        watchdog
    }

    fn cause(watchdog: &Watchdog) -> Option<Cause> {
        watchdog.ending(false, || true).unwrap().cause
    }

    fn awaits_children(watchdog: &Watchdog) -> bool {
        watchdog.ending(true, || true).is_none()
    }

    const SUCCESS: Observation = CommandEnded(Status::Code(0));

    #[test]
    fn no_job_starts_once_term_is_due() {
        assert!(Watchdog::start(&spec(None), at(74)).is_some());
        assert!(Watchdog::start(&spec(None), at(75)).is_none());
        let outliving = Spec { outlives_lease: true, ..spec(None) };
        assert!(Watchdog::start(&outliving, at(75)).is_none());
        let started = Watchdog::start(&outliving, at(74)).unwrap();
        assert_eq!((started.wake_at(), started.die_by()), (None, None));
    }

    #[test]
    fn a_renewal_moves_the_deadline_but_gives_no_reprieve_after_term() {
        let watchdog = play(
            None,
            [
                (10, order(Order::Extend(renewed_at(10))), Some(DieBy(at(105)))),
                (84, Woken, None),
                (85, Woken, Some(term())),
                (86, order(Order::Extend(renewed_at(80))), None),
                (99, Woken, None),
                (100, Woken, Some(KillAll)),
                (100, SUCCESS, None),
            ],
        );
        assert_eq!(cause(&watchdog), Some(Cause::Lost));
    }

    #[test]
    fn with_no_time_left_there_is_kill_and_no_term() {
        play(None, [(91, Woken, Some(KillAll))]);
        play(None, [(1, Abandoned, None), (1, Woken, Some(KillAll))]);
        play(None, [(1, order(Order::End(Cause::Lost, Duration::ZERO)), None), (1, Woken, Some(KillAll))]);
    }

    #[test]
    fn a_loss_outranks_a_timeout_and_hastens_its_kill_with_no_second_term() {
        let watchdog = play(
            Some(5),
            [
                (5, Woken, Some(term())),
                (6, order(Order::End(Cause::Lost, Duration::from_secs(2))), None),
                (8, Woken, Some(KillAll)),
                (8, SUCCESS, None),
            ],
        );
        assert_eq!(cause(&watchdog), Some(Cause::Lost));
    }

    #[test]
    fn children_are_part_of_the_job_only_after_a_death_by_signal() {
        let after = |status| awaits_children(&play(None, [(1, CommandEnded(status), None)]));
        assert!(after(Status::Signal(SIGKILL)));
        for code in [129, 130, 137, 139, 141, 143, 192] {
            assert!(after(Status::Code(code)), "{code}");
        }
        for code in [0, 1, 127, 128, 145, 148, 193, 255] {
            assert!(!after(Status::Code(code)), "{code}");
        }
        play(
            None,
            [(1, CommandEnded(Status::Code(137)), None), (20, Woken, None), (21, Woken, Some(KillAll))],
        );
    }

    #[test]
    fn an_exit_counts_as_a_signals_doing_any_time_after_term_and_soon_after_hup() {
        let after = |signals: &[i32], seconds| {
            let forward = (1, order(Order::Forward(signals[0])), Some(SignalCommand(signals.into())));
            awaits_children(&play(None, [forward, (seconds, SUCCESS, None)]))
        };
        assert!(after(&[SIGTERM, SIGCONT], 60));
        assert!(after(&[SIGHUP, SIGCONT], 20));
        assert!(!after(&[SIGHUP, SIGCONT], 21));
        assert!(!after(&[SIGUSR1], 2));
    }

    #[test]
    fn kill_follows_a_forwarded_signal_only_if_cronlock_insists() {
        play(
            None,
            [
                (1, order(Order::Forward(SIGTERM)), Some(SignalCommand(vec![SIGTERM, SIGCONT]))),
                (30, Woken, None),
                (30, order(Order::Insist), None),
                (40, order(Order::Insist), None),
                (49, Woken, None),
                (50, Woken, Some(KillAll)),
            ],
        );
    }

    #[test]
    fn what_outlives_kill_is_told_once_and_waited_for() {
        let mut watchdog = play(None, [(1, CommandEnded(Status::Signal(SIGKILL)), None)]);
        let actions: Vec<_> = (0..1000).flat_map(|_| watchdog.observe(Killed(false), at(21))).collect();
        assert_eq!(actions, [Outwait]);
        assert_eq!(watchdog.observe(order(Order::Extend(renewed_at(22))), at(22)), []);
        assert!(awaits_children(&watchdog));
        assert_eq!(cause(&watchdog), None);
    }

    #[test]
    fn a_nested_run_is_waited_for_under_the_timeout_and_the_callers_signals() {
        let watchdog = play(None, [(1, SUCCESS, None), (2, Woken, None)]);
        assert_eq!(watchdog.ending(true, || false), None);
        assert_eq!(watchdog.wake_at(), Some(at(2) + LOOK_AGAIN_AFTER));
        let watchdog = play(Some(5), [(1, SUCCESS, None), (5, Woken, Some(term()))]);
        assert_eq!(cause(&watchdog), Some(Cause::TimedOut));
        play(
            None,
            [
                (1, SUCCESS, None),
                (2, order(Order::Forward(SIGTERM)), Some(term())),
                (22, Woken, Some(KillAll)),
            ],
        );
    }

    #[test]
    fn a_timeout_does_not_claim_a_command_that_has_died_already() {
        let watchdog = play(Some(5), [(1, CommandEnded(Status::Signal(SIGKILL)), None), (5, Woken, None)]);
        assert_eq!(cause(&watchdog), None);
    }
}
