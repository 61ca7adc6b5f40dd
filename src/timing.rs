//! Every time limit that follows from `--connect-timeout` or `--ttl`. No other file divides either.
//!
//! The tests below are the inequalities that the promises rest on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// The TTL of a job that has no known period, and the least that follows from one.
pub const DEFAULT_TTL: Duration = Duration::from_mins(1);
/// A managed database takes up to two minutes to fail over, and this TTL outlasts three.
pub const LONGEST_DEFAULT_TTL: Duration = Duration::from_mins(5);
pub const LONGEST_TTL: Duration = Duration::from_hours(24);
/// A store that has just restarted may have forgotten a holder, who needs this long to come back.
pub const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The longest outage that a run sits out before it starts, or to record how it ended.
pub const LONGEST_OUTAGE: Duration = Duration::from_mins(10);
/// However long the TTL, so that nearly all of it is in hand when an outage begins.
const LONGEST_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// The longest pause between two tries at a renewal.
const LONGEST_RENEWAL_PAUSE: Duration = Duration::from_millis(250);
/// However long the timeout, as those ahead may all be frozen.
const LONGEST_QUEUE_FOR_LOGIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// A store that has not answered for this long is unavailable. It is `--connect-timeout`.
    pub give_up_after: Duration,
    /// A call with no answer for this long is also sent on a new connection.
    pub hedge_after: Duration,
    /// The same for a lone server that starts a process for each login. When it is slow it is more
    /// often crowded than gone, and a second login only adds to the crowd.
    pub hedge_costly_login_after: Duration,
    /// A call waits at most this long for its turn to log in, and then logs in out of turn.
    pub queue_for_login: Duration,
    /// The same for a store's first login.
    pub queue_for_first_login: Duration,
    /// A member of a quorum with no answer for this long has no say in that call.
    pub drop_member_after: Duration,
    /// A store of a fallback with no answer for this long counts as down.
    pub pass_over_after: Duration,
    /// How long each store of a quorum or a fallback may take to show its settings.
    pub inspect_within: Duration,
    /// For the TTL that is asked for. A store may grant another, which then has its own.
    pub lease: LeaseTiming,
}

impl Timing {
    pub fn new(connect_timeout: Duration, ttl: Duration) -> Self {
        let queue_for_login = (connect_timeout / 20 * 17).min(LONGEST_QUEUE_FOR_LOGIN);
        Self {
            give_up_after: connect_timeout,
            hedge_after: connect_timeout / 4,
            hedge_costly_login_after: connect_timeout / 2,
            queue_for_login,
            queue_for_first_login: queue_for_login,
            drop_member_after: connect_timeout / 2,
            pass_over_after: connect_timeout / 4,
            inspect_within: connect_timeout / 4,
            lease: LeaseTiming::of(ttl),
        }
    }

    /// A run that would sit out an outage can also wait that much longer for its turn to log in.
    pub fn for_run(self, outage: OutageLimits) -> Self {
        let queue = (outage.to_start / 2).min(LONGEST_QUEUE_FOR_LOGIN);
        Self { queue_for_first_login: queue.max(self.queue_for_first_login), ..self }
    }

    /// For a store of a quorum or a fallback, which must not count as down for a queue on this host.
    pub fn for_member(self) -> Self {
        let queue = (self.pass_over_after.min(self.lease.pass_over_after) / 2).min(self.queue_for_login);
        Self { queue_for_login: queue, queue_for_first_login: queue, ..self }
    }
}

/// The life of a lease. Each `_at` counts from the sending of its last successful renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseTiming {
    /// The next renewal is sent.
    pub renew_at: Duration,
    /// The answer that admits a job must have come, so that the job starts with time in hand.
    pub admit_by: Duration,
    /// The job gets TERM.
    pub term_at: Duration,
    /// The job gets KILL.
    pub kill_at: Duration,
    /// The kernel kills a guard that has been frozen, and with it the job.
    pub last_resort_at: Duration,
    /// The store may give the key to another run.
    pub ttl: Duration,

    /// The longest pause between two tries at a renewal.
    pub retry_pause: Duration,
    /// On a crowded key, the longest pause after a conflict, and the longest wait for a turn after that.
    pub pause_in_a_crowd: Duration,
    /// Takes the place of [`Timing::hedge_after`] for a holder, where it is shorter.
    pub hedge_after: Duration,
    /// Takes the place of [`Timing::queue_for_login`] once there may be a lease, where it is shorter.
    pub queue_for_login: Duration,
    /// The same as `hedge_after` for a session, which must be resumed on the new connection before it can be used.
    pub hedge_session_after: Duration,
    /// Takes the place of [`Timing::pass_over_after`] for a holder, where it is shorter.
    pub pass_over_after: Duration,
}

impl LeaseTiming {
    pub fn of(ttl: Duration) -> Self {
        Self {
            renew_at: (ttl / 6).min(LONGEST_RENEWAL_INTERVAL),
            admit_by: ttl / 2,
            term_at: ttl / 100 * 75,
            kill_at: ttl / 100 * 90,
            last_resort_at: ttl / 100 * 95,
            ttl,
            retry_pause: (ttl / 60).min(LONGEST_RENEWAL_PAUSE),
            pause_in_a_crowd: ttl / 4,
            hedge_after: ttl / 20,
            queue_for_login: ttl / 6,
            hedge_session_after: ttl / 30,
            pass_over_after: ttl / 8,
        }
    }
}

/// The default TTL of a job that fires this often. A dead holder is gone before the next firing.
pub fn ttl_for_period(period: Duration) -> Duration {
    (period / 2).clamp(DEFAULT_TTL, LONGEST_DEFAULT_TTL)
}

/// How long a run sits out an outage, where that is longer than it would anyway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutageLimits {
    /// Before it has had any answer.
    pub to_start: Duration,
    /// As a waiter or a standby.
    pub to_wait: Duration,
    /// To record how its job ended.
    pub to_record: Duration,
}

impl OutageLimits {
    /// For a run that nobody is watching. Once the next firing has come, that one takes over.
    pub fn of_firing(until_next: Option<Duration>) -> Self {
        let to_start = until_next.unwrap_or(LONGEST_OUTAGE).min(LONGEST_OUTAGE);
        Self { to_start, to_wait: to_start, to_record: LONGEST_OUTAGE }
    }

    /// Its caller hears of an outage at once, unless the run has a place in the queue to lose.
    pub fn of_call() -> Self {
        Self { to_wait: LONGEST_OUTAGE, ..Self::default() }
    }
}

/// The longest pause between tries at something that is given up after `limit`, so that even the
/// slowest tries come a good many times.
pub fn longest_pause_within(limit: Duration) -> Duration {
    limit / 16
}

/// When a job must be gone unless its lease is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    pub sent: Moment,
    pub ttl: Duration,
}

impl Deadline {
    /// The store cannot have begun to count before the request was `sent`, so the lease lasts at
    /// least until `sent + granted`, however late the answer came.
    pub fn after(sent: Moment, granted: Duration) -> Self {
        Self { sent, ttl: granted }
    }

    pub fn timing(self) -> LeaseTiming {
        LeaseTiming::of(self.ttl)
    }

    pub fn next_renewal(self) -> Moment {
        self.sent + self.timing().renew_at
    }

    pub fn term(self) -> Moment {
        self.sent + self.timing().term_at
    }

    pub fn kill(self) -> Moment {
        self.sent + self.timing().kill_at
    }

    /// From TERM to KILL.
    pub fn grace(self) -> Duration {
        self.kill().since(self.term())
    }

    pub fn last_resort(self) -> Moment {
        self.sent + self.timing().last_resort_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the shortest TTL that is allowed to the longest.
    fn leases() -> impl Iterator<Item = LeaseTiming> {
        [1, 2, 3, 10, 15, 40, 60, 300, 3600, 86_400].map(Duration::from_secs).into_iter().map(LeaseTiming::of)
    }

    #[test]
    fn a_job_is_gone_before_its_lease() {
        for lease in leases() {
            let order = [
                lease.renew_at,
                lease.admit_by,
                lease.term_at,
                lease.kill_at,
                lease.last_resort_at,
                lease.ttl,
            ];
            assert!(order.is_sorted_by(|earlier, later| earlier < later), "{lease:?}");
        }
    }

    /// At worst the outage begins just before a renewal, and a try has just been lost when it ends.
    #[test]
    fn a_renewal_gets_through_after_an_outage_of_half_the_ttl() {
        for lease in leases() {
            let outage_ends = lease.renew_at + lease.ttl / 2;
            assert!(outage_ends + lease.hedge_after + lease.retry_pause < lease.term_at, "{lease:?}");
            // One try finds a server, and one resumes the session.
            assert!(outage_ends + lease.hedge_session_after * 2 < lease.term_at, "{lease:?}");
        }
    }

    #[test]
    fn an_outage_of_three_minutes_kills_no_job_that_fires_every_ten_or_less_often() {
        for minutes in [10, 60, 24 * 60] {
            let period = Duration::from_mins(minutes);
            let lease = LeaseTiming::of(ttl_for_period(period));
            let outage_ends = lease.renew_at + Duration::from_mins(3);
            assert!(outage_ends + lease.hedge_after + lease.retry_pause < lease.term_at, "{lease:?}");
            assert!(lease.ttl < period);
        }
        assert_eq!(ttl_for_period(Duration::from_mins(1)), DEFAULT_TTL);
    }

    /// A renewal is at most three calls: renew, read, and a commit that mends the lease.
    #[test]
    fn a_holder_can_wait_for_a_hung_store_of_a_fallback_in_every_call() {
        for lease in leases() {
            assert!(lease.renew_at + lease.pass_over_after * 3 < lease.term_at, "{lease:?}");
        }
    }

    /// The renewal and the read after it may each need a login.
    #[test]
    fn a_holder_can_queue_for_every_login() {
        for lease in leases() {
            assert!(lease.renew_at + lease.queue_for_login * 3 < lease.term_at, "{lease:?}");
        }
    }

    #[test]
    fn a_queue_for_a_login_ends_before_anything_gives_up() {
        let outage = OutageLimits::of_firing(Some(Duration::from_mins(1)));
        for seconds in [1, 10, 600] {
            let call = Timing::new(Duration::from_secs(seconds), DEFAULT_TTL);
            let (firing, member) = (call.for_run(outage), call.for_run(outage).for_member());
            assert!(call.queue_for_first_login.max(firing.queue_for_login) < call.give_up_after);
            assert!(firing.queue_for_first_login < outage.to_start);
            assert!(member.queue_for_first_login.max(member.queue_for_login) < member.pass_over_after);
        }
    }

    /// It was last renewed up to one interval before its first try, and skips a renewal for one more.
    #[test]
    fn a_lease_outlasts_the_pauses_of_its_release() {
        for lease in leases() {
            assert!(lease.renew_at * 2 + lease.pause_in_a_crowd * 2 < lease.ttl, "{lease:?}");
        }
    }

    /// An acquire is a read and a commit.
    #[test]
    fn a_hung_store_leaves_time_to_acquire_elsewhere() {
        for seconds in [1, 10, 600] {
            let timing = Timing::new(Duration::from_secs(seconds), Duration::from_mins(1));
            assert!(timing.hedge_after * 2 < timing.give_up_after);
            assert!(timing.pass_over_after * 2 < timing.give_up_after);
            assert!(timing.hedge_after < timing.drop_member_after);
            assert!(timing.drop_member_after < timing.give_up_after);
            assert!(timing.hedge_costly_login_after < timing.give_up_after);
        }
    }
}
