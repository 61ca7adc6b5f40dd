//! The way in to the rules for a run.

use std::pin::pin;
use std::time::Duration;

use uuid::Uuid;

use super::contender::{Contender, End};
use super::held::Held;
use super::link::Link;
use super::lock::{Failure, Lock};
use crate::lock::model::{ClaimId, Outcome, Run, Wait};
use crate::lock::rules::admission::{Candidate, Skip, Verdict};
use crate::lock::rules::{Edit, Miss, Txn};
use crate::store::Fault;
use crate::store::retry::retry_until;

pub enum Acquired<'a> {
    Held(Box<Held<'a>>),
    /// This ancestor holds the key.
    Nested(Box<Run>),
    Skipped(Skip),
}

/// What an acquire would do now.
pub enum Preview {
    Run,
    Wait(Skip),
    Skip(Skip),
}

impl Lock {
    /// An acquire that fails or is cancelled is rolled back, claim included.
    pub async fn acquire<'a>(
        &'a self,
        link: &'a mut Link,
        run_id: Uuid,
        cancel: impl Future<Output = ()>,
    ) -> Result<Acquired<'a>, Failure> {
        let mut cancel = pin!(cancel);
        Ok(match Contender::new(self, link, run_id).contend(&mut cancel).await? {
            End::Admitted(txn, deadline, watching) => {
                let held = Held::new(link, self.request(), run_id, *txn, deadline, watching)
                    .map_err(Failure::Store)?;
                self.unvisited.borrow_mut().remove(&held.run().shard.unwrap_or(0));
                Acquired::Held(Box::new(held))
            }
            // The ancestor's one shard is all that there is to run.
            End::Nested(_) if self.unvisited.take().is_empty() => Acquired::Skipped(Skip::NoShardLeft),
            End::Nested(run) => Acquired::Nested(run),
            End::Skipped(Skip::TooLate) => {
                // If this fails, the firing shows as absent.
                let _ = self.record_miss(link, run_id, &Miss::new(Outcome::TooLate)).await;
                Acquired::Skipped(Skip::TooLate)
            }
            End::Skipped(skip @ Skip::Drained { is_relieved: false, .. }) => {
                // If this fails or is cancelled, the firing shows as absent.
                tokio::select! { biased; () = cancel => {}, _ = self.await_relief(link, run_id) => {} }
                Acquired::Skipped(skip)
            }
            End::Skipped(skip) => Acquired::Skipped(skip),
        })
    }

    /// Puts the firing on record as one that did not run, unless it is on record already.
    /// Returns whether this call recorded it.
    pub async fn record_miss(&self, link: &mut Link, run_id: Uuid, miss: &Miss) -> Result<bool, Fault> {
        if self.request().claim_id().and_then(ClaimId::firing).is_none() {
            return Ok(false);
        }
        let limit = link.timing.give_up_after;
        let txn = retry_until(limit, async || self.read(link).await).await?;
        let candidate = Candidate::new(self.request(), run_id);
        let rule = |txn: &mut Txn| {
            Ok(if candidate.record_miss(txn, miss)? { Edit::Commit(true) } else { Edit::Leave(false) })
        };
        link.update_within(limit, Some(txn), &self.request().entries(), rule).await
    }

    /// Changes nothing.
    pub async fn preview(&self, link: &mut Link) -> Result<Preview, Failure> {
        if self.time_to_begin((link.clock)()) == Some(Duration::ZERO) {
            return Ok(Preview::Skip(Skip::TooLate));
        }
        let limit = link.timing.give_up_after;
        let look = async || {
            let mut txn = self.read(link).await?;
            if !txn.state.knows_orders() {
                txn.adopt(&link.read_orders().await?);
            }
            Candidate::new(self.request(), Uuid::nil()).judge(&mut txn, &self.unvisited.borrow())
        };
        Ok(match retry_until(limit, look).await.map_err(Failure::Store)? {
            Verdict::Admit(_) | Verdict::AlreadyAdmitted | Verdict::Nested(_) => Preview::Run,
            Verdict::Busy(skip) if self.request().wait == Wait::No => Preview::Skip(skip),
            Verdict::Busy(skip) | Verdict::StandBy(skip) => Preview::Wait(skip),
            Verdict::Skip(skip) => Preview::Skip(skip),
            Verdict::Refuse(refusal) => return Err(Failure::Refused(refusal)),
        })
    }
}
