//! The clock that deadlines are counted on, and arithmetic on time that cannot overflow.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Time since this machine booted. It never steps, it is the same in every process, and unlike
/// `std::time::Instant` it goes on while the machine is suspended, as a lease's expiry does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub Duration);

impl Moment {
    pub fn now() -> Self {
        // Asked of the kernel, not of libc, where a preloaded library may shift it per process.
        Self(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// `span` after `time`, or the end of time.
pub fn later(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// From `earlier` to `time`, or zero if they are the other way round.
pub fn between(earlier: Timestamp, time: Timestamp) -> Duration {
    time.duration_since(earlier).try_into().unwrap_or_default()
}

pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The time of a server that tells only whole seconds. The host's clock supplies the rest.
pub fn within_second(host: Timestamp, second: Timestamp) -> Timestamp {
    host.clamp(second, later(second, Duration::from_micros(999_999)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_clock_counts_only_within_the_servers_second() {
        let at = |micros| Timestamp::from_microsecond(micros).unwrap();
        for (host, expected) in [(1, 7_000_000), (7_250_000, 7_250_000), (600_000_000, 7_999_999)] {
            assert_eq!(within_second(at(host), at(7_000_000)), at(expected));
        }
    }
}
