//! Steering a key from outside a run.

use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use crate::lock::rules::Edit;
use crate::lock::{ClaimId, Link, Run, State, Txn};
use crate::store::Result;
use crate::store::retry::{contended, retry_until};

/// The reason for a pause is in the key's state, which every run reads.
pub const LONGEST_REASON: usize = 1000;
const STOP_POLL: Duration = Duration::from_millis(50);

/// What came of forgetting.
#[derive(Debug, PartialEq, Eq)]
pub enum Forgotten {
    Done,
    Unknown,
    /// A run has the key, or waits for it.
    InUse,
}

impl Link {
    pub async fn pause(&mut self, node: &str, span: Option<Duration>, reason: Option<&str>) -> Result<()> {
        self.refuse_if_departed().await?;
        self.update(&[], |txn| {
            txn.state.refuse_if_moving()?;
            txn.pause(node, span, reason);
            Ok(Edit::Commit(()))
        })
        .await
    }

    /// Also closes the breaker. Returns whether the key had a pause of its own.
    pub async fn resume(&mut self) -> Result<bool> {
        let mut was_paused = false;
        self.update(&[], |txn| {
            txn.state.refuse_if_moving()?;
            was_paused |= txn.state.own_pause().is_some_and(|pause| pause.holds_at(txn.now));
            Ok(if txn.resume() { Edit::Commit(()) } else { Edit::Leave(()) })
        })
        .await?;
        Ok(was_paused)
    }

    /// Asks the present holders to end their jobs, and returns their runs. It frees nothing.
    pub async fn ask_to_stop(&mut self, node: &str) -> Result<Vec<Run>> {
        self.update(&[], |txn| {
            txn.reap_expired(None)?;
            let runs = txn.state.running().map(|holder| holder.run.clone()).collect();
            Ok(if txn.ask_to_stop(node, |_| true) { Edit::Commit(runs) } else { Edit::Leave(runs) })
        })
        .await
    }

    /// Returns once these runs have released the key or their leases have run out.
    pub async fn wait_until_gone(&mut self, run_ids: &[Uuid]) -> Result<()> {
        while self.look(&[]).await?.state.running().any(|holder| run_ids.contains(&holder.run.run_id)) {
            sleep(STOP_POLL).await;
        }
        Ok(())
    }

    /// Removes all of an idle key's records. They need not be readable.
    pub async fn forget(&mut self) -> Result<Forgotten> {
        retry_until(self.timing.give_up_after, async || {
            let snapshot = self.store.read(self.key.as_str(), &[]).await?;
            // A lease that the state does not name is a leftover, as on a slow member of a quorum.
            let txn = Txn::new(snapshot.clone()).ok();
            if let Some(txn) = &txn {
                self.shorten_overlong_leases(txn).await;
            }
            let state = txn.map(|txn| txn.state);
            let names =
                |state: &State, id: Uuid| state.running_as(id).is_some() || state.place_of(id).is_some();
            if snapshot.leases.iter().any(|id| state.as_ref().is_none_or(|state| names(state, *id))) {
                Ok(Forgotten::InUse)
            } else if snapshot.used_state().is_none() {
                Ok(Forgotten::Unknown)
            } else if self.store.erase(self.key.as_str(), snapshot.version).await? {
                Ok(Forgotten::Done)
            } else {
                Err(contended())
            }
        })
        .await
    }

    /// Lets one claim be run again.
    pub async fn forget_claim(&mut self, claim_id: &ClaimId) -> Result<Forgotten> {
        let mut was_there = false;
        self.update(&[claim_id.entry()], |txn| {
            txn.state.refuse_if_moving()?;
            txn.reap_expired(None)?;
            if txn.state.running().any(|holder| holder.run.claim_id.as_ref() == Some(claim_id)) {
                return Ok(Edit::Leave(Forgotten::InUse));
            }
            was_there |= txn.claim(claim_id)?.is_some_and(|claim| !claim.is_unused());
            // Emptied, not deleted: a quorum member that missed a deletion would bring it back.
            txn.edit_claim(Some(claim_id), |claim| claim.reset())?;
            Ok(if was_there { Edit::Commit(Forgotten::Done) } else { Edit::Leave(Forgotten::Unknown) })
        })
        .await
    }
}
