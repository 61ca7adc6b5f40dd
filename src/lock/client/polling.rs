//! How often a waiter looks at a store that cannot notify it.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(5);
const LONGEST: Duration = Duration::from_millis(500);

/// Less often the more waiters are `ahead`, and the longer the queue has `stood_still`.
/// A standby has no place in the queue.
pub fn interval(ahead: Option<usize>, stood_still: Duration) -> Duration {
    let places = u32::try_from(ahead.unwrap_or(0) + 1).unwrap_or(u32::MAX);
    (stood_still / 8).clamp(SHORTEST, LONGEST).saturating_mul(places)
}
