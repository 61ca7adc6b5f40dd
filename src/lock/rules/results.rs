//! Whether a firing or an id has succeeded. Where the key does not say, it has not.

use super::txn::Txn;
use crate::lock::model::{Claim, ClaimId, Holder, Outcome, State};
use crate::store::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimResult {
    /// Every shard has.
    Succeeded,
    Running,
    /// Nothing is running it, but a host may yet come for what is left.
    Unfinished,
    Failed,
    /// It was run by a release that keeps no result with the claim.
    Unknown,
}

pub fn result_of(state: &State, claim_id: &ClaimId, claim: &Claim) -> ClaimResult {
    let count = claim.mode.shard_count();
    if state.running().any(|holder| holder.run.claim_id.as_ref() == Some(claim_id)) {
        return ClaimResult::Running;
    }
    if claim.results.all_succeeded(count) {
        return ClaimResult::Succeeded;
    }
    if claim.awaits_standby() || (claim.results.is_redone && !claim.results.has_failure) {
        return ClaimResult::Unfinished;
    }
    if claim.results.has_failure || claim.undone().any(|(shard, _)| shard.attempts > 0) {
        return ClaimResult::Failed;
    }
    if claim.taken() < count {
        return ClaimResult::Unfinished;
    }
    // In every release, a shard of an id goes back to the claim unless it succeeded.
    if claim_id.firing().is_none() {
        return ClaimResult::Succeeded;
    }
    // A firing that had a single run is settled by that run, if it is still the key's last.
    let last = state.tally.last.as_ref().filter(|last| last.claim_id.as_ref() == Some(claim_id));
    match last.map(|last| last.outcome).filter(|outcome| !outcome.is_miss()) {
        Some(Outcome::Succeeded) if count == 1 && !claim.was_repeated => ClaimResult::Succeeded,
        Some(Outcome::Succeeded) | None => ClaimResult::Unknown,
        Some(_) => ClaimResult::Failed,
    }
}

impl Txn {
    /// Keeps the end of a run with its claim.
    pub(super) fn note_result(&mut self, holder: &Holder) -> Result<()> {
        let (run, index, now) = (&holder.run, holder.shard.index, self.now);
        self.edit_claim(run.claim_id.as_ref(), |claim| {
            if claim.mode != holder.mode {
                return;
            }
            if run.outcome == Outcome::Succeeded {
                // A later call of the same script does not make up for one that failed.
                if holder.owns_shard || run.asked_by.is_some() {
                    claim.results.note_success(index, claim.mode.shard_count(), &run.node, now);
                }
            } else if holder.has_settled_its_shard() || !holder.owns_shard || claim.results.is_redone {
                // Any other failure shows in the shard that goes back, until some release does it.
                claim.results.note_failure(index, now);
            }
        })
    }
}
