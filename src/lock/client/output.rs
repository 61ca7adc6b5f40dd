//! Copying a running job's output to the store, at a bounded pace.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::link::Link;
use crate::lock::model::Excerpt;
use crate::lock::rules::output::{Turn, WRITE_GAP, store_so_far};
use crate::store::{Commit, Result};

/// A job that ends sooner makes no call at all.
pub const FIRST_OUTPUT_AFTER: Duration = EARLY.pause;

struct Pace {
    /// Before each write.
    pause: Duration,
    bytes: usize,
}

const EARLY: Pace = Pace { pause: Duration::from_secs(2), bytes: 64 << 10 };
const EARLY_WRITES: u32 = 100;
/// Under 6 MiB an hour. It matters as etcd keeps every write until it is compacted.
const LATE: Pace = Pace { pause: Duration::from_secs(5), bytes: 8 << 10 };

enum Try {
    Stored,
    /// The key is busy, and has this many holders.
    Crowded(u32),
    NoPlace,
}

impl Link {
    /// Stores what `so_far` gives whenever that has grown. It may be dropped at any point.
    ///
    /// It needs a link of its own: a renewal on the same one would wait for a write that hangs.
    pub async fn stream_output(
        &mut self,
        run_id: Uuid,
        attempt: u32,
        so_far: impl Fn() -> Excerpt,
    ) -> Infallible {
        let (mut stored_end, mut writes) = (0, 0_u32);
        let mut pause = FIRST_OUTPUT_AFTER;
        loop {
            sleep(pause).await;
            let pace = if writes < EARLY_WRITES { EARLY } else { LATE };
            pause = pace.pause;
            let mut excerpt = so_far();
            let end = excerpt.end();
            if end == stored_end {
                continue;
            }
            excerpt.keep_last(pace.bytes);
            match timeout(self.timing.give_up_after, self.try_to_store(run_id, attempt, excerpt)).await {
                Ok(Ok(Try::Stored)) => (stored_end, writes) = (end, writes.saturating_add(1)),
                // On average the holders together then try once in each gap, however many they are.
                Ok(Ok(Try::Crowded(holders))) => {
                    pause = WRITE_GAP.saturating_mul(holders).mul_f64(0.5 + fastrand::f64());
                }
                Ok(Ok(Try::NoPlace)) => pause = LATE.pause,
                // The store may have taken it all the same. An outage is for the renewals to report.
                Ok(Err(_)) | Err(_) => writes = writes.saturating_add(1),
            }
        }
    }

    /// One try only, so that it gives way to whatever else is changing the key.
    async fn try_to_store(&mut self, run_id: Uuid, attempt: u32, excerpt: Excerpt) -> Result<Try> {
        let mut txn = self.read(&[]).await?;
        let crowded = Try::Crowded(txn.state.running().count().try_into().unwrap_or(u32::MAX));
        Ok(match store_so_far(&mut txn, run_id, attempt, excerpt)? {
            Turn::Taken => match self.commit(&mut txn).await? {
                Commit::Done { .. } => Try::Stored,
                Commit::Conflict => crowded,
            },
            Turn::TooSoon => crowded,
            Turn::NoPlace => Try::NoPlace,
        })
    }
}
