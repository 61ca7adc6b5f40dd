//! What a run leaves behind when it ends, whether it says so itself or is found dead.

use uuid::Uuid;

use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Holder, Outcome, Shard};
use crate::store::Result;

impl Txn {
    /// Settles an ended run: its record, its shard of the claim, and its `--hold`.
    pub(super) fn retire(&mut self, holder: &mut Holder) -> Result<()> {
        if holder.is_worker {
            self.note_worker_ended(holder);
        }
        self.record(&mut holder.run)?;
        self.note_shard(holder);
        let streak = &mut self.state.tally.failures_in_a_row;
        match holder.run.outcome {
            _ if holder.run.is_backfill || holder.retry_after().is_some() => {}
            Outcome::Succeeded => *streak = 0,
            Outcome::Failed | Outcome::TimedOut | Outcome::Died => *streak = streak.saturating_add(1),
            _ => {}
        }
        self.settle_shard(holder)?;
        if holder.hold_until.is_some_and(|until| self.now < until) {
            self.state.holders.push(holder.clone());
        }
        Ok(())
    }

    /// Remembers a shard that failed, and lets go of the failure that this run outdates.
    pub(super) fn note_shard(&mut self, holder: &Holder) {
        if holder.run.is_backfill {
            return;
        }
        for outdated in self.state.tally.note_shard(&holder.run, holder.mode.shard_count()) {
            if !self.state.tally.numbers.contains(&outdated.number) && outdated.number != holder.run.number {
                self.delete_run(outdated.number);
            }
        }
    }

    /// A shard that is not done goes back to its claim, which decides who may take it again.
    fn settle_shard(&mut self, holder: &Holder) -> Result<()> {
        self.note_result(holder)?;
        let Holder { run, shard, .. } = holder;
        let Some(claim_id) = run.claim_id.as_ref().filter(|_| holder.owns_shard) else { return Ok(()) };
        let not_before = holder.retry_after().map(|pause| later(self.now, pause));
        // A death neither uses up a retry nor gives any back.
        if !run.lost_its_holder() {
            self.edit_claim(Some(claim_id), |claim| {
                let mut retry = claim.take_retry(shard.index);
                if let Some(not_before) = not_before {
                    retry.note_failure(run.attempt, &run.node, not_before);
                    claim.put_retry(retry);
                }
            })?;
        }
        if holder.has_settled_its_shard() {
            // With `--fallback` a rival may have taken the same shard in another store.
            let is_being_rerun = self.state.is_running_shard(claim_id, shard.index);
            return self.edit_claim(Some(claim_id), |claim| claim.settle_late(shard.index, is_being_rerun));
        }
        let is_orphan = run.lost_its_holder();
        let deaths = shard.deaths.saturating_add(u32::from(is_orphan));
        let tried = Shard { attempts: run.attempt, deaths, is_orphan, ..*shard };
        self.edit_claim(Some(claim_id), |claim| claim.give_back(tried, Some(run.run_id)))
    }

    /// Clears away the holders and waiters whose leases are gone, other than `me`.
    pub fn reap_expired(&mut self, me: Option<Uuid>) -> Result<()> {
        self.count_line();
        let (leases, now) = (&self.leases, self.now);
        let is_dead = |id: Uuid| Some(id) != me && !leases.contains(&id);
        let holders = &mut self.state.holders;
        self.state.queue.retain(|waiter| !is_dead(waiter.run_id));
        holders.retain(|holder| holder.is_running() || holder.hold_until.is_some_and(|until| now < until));
        let dead: Vec<_> =
            holders.extract_if(.., |holder| holder.is_running() && is_dead(holder.run.run_id)).collect();
        for mut holder in dead {
            // One that was asked to stop must not be failed over.
            holder.run.outcome = if holder.stop.is_some() { Outcome::Stopped } else { Outcome::Died };
            holder.run.found_dead = Some(now);
            if self.has_room_for_records() {
                self.retire(&mut holder)?;
            } else {
                // So many died at once that their records would not fit in one commit.
                self.state.tally.count(&holder.run);
                self.settle_shard(&holder)?;
            }
        }
        Ok(())
    }
}
