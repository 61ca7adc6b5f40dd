//! A place in the line behind a full queue. It is only a lease, so the state does not grow with the line.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use crate::store::{Lease, LeaseId};

/// A lease's id of UUID version 8, which no run's id is. From the highest bits down it has:
///
/// | bits | what |
/// |---|---|
/// | 64 | its number, around the four bits of the version. So tickets sort by their numbers |
/// | 32 | its TTL in milliseconds |
/// | 32 | some of its run's id, as two runs can draw one number |
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(LeaseId);

const VERSION: u64 = 8;

impl Ticket {
    /// `number` is about the store's clock in microseconds.
    pub fn new(number: u64, run: Lease) -> Self {
        let ttl_ms = u32::try_from(run.ttl.as_millis()).unwrap_or(u32::MAX);
        let high = (number >> 12) << 16 | VERSION << 12 | number & 0xfff;
        Self(Uuid::from_u64_pair(high, u64::from(ttl_ms) << 32 | run.id.as_u64_pair().1 & 0xffff_ffff))
    }

    pub fn of_lease(id: LeaseId) -> Option<Self> {
        (id.get_version_num() as u64 == VERSION).then_some(Self(id))
    }

    pub fn lease(self) -> Lease {
        Lease { id: self.0, ttl: Duration::from_millis(self.0.as_u64_pair().1 >> 32) }
    }

    pub fn drawn_at(self) -> Timestamp {
        let high = self.0.as_u64_pair().0;
        Timestamp::from_microsecond(((high >> 16) << 12 | high & 0xfff).cast_signed()).unwrap_or_default()
    }
}
