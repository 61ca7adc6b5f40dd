//! What a candidate writes into a key once it has been judged: joining it, and leaving it.

use std::time::Duration;

use super::admission::{Candidate, Offer};
use super::misses::Miss;
use super::txn::{Txn, above};
use super::{firing, routing};
use crate::clock::{later, millis};
use crate::lock::model::{Claim, ClaimId, Holder, Pause, Results, Run, Standby, Waiter};
use crate::store::record::Unknown;
use crate::store::{LeaseChange, Result};

impl Candidate<'_> {
    /// Takes the lease and the claim in one step.
    pub fn admit(&self, txn: &mut Txn, offer: Offer, waited: Duration) -> Result<()> {
        let (request, now) = (self.request, txn.now);
        let (mut is_backfill, mut failures, mut can_hand_out_retry) = (false, 0, false);
        if let Some(claiming) = &request.claim {
            let name = claiming.id.entry();
            let is_new = txn.claim(&claiming.id)?.is_none();
            let mut claim = self.claim_in_force(txn)?.unwrap_or_else(|| Claim::new(request, now));
            failures = claim.failures(offer.shard.index);
            can_hand_out_retry = offer.from_claim && claim.can_hand_out_retry(offer.shard.index);
            claim.note_run(request, claiming, now);
            claim.was_repeated |= !offer.from_claim && !request.is_forced();
            if request.is_forced() && request.mode.shard_count() > 1 && offer.shard.index == 0 {
                // Between two of its shards nothing is running, and the old results would seem to stand.
                claim.results = Results::redone(now);
            }
            if offer.from_claim {
                claim.take(offer.shard.index, request, now);
            }
            if is_new {
                txn.schedule_sweep(name.clone(), claim.keep_until)?;
            }
            if request.by_hand.is_some() {
                txn.record_absences(claiming)?;
                is_backfill = txn.has_later_firing(claiming);
            } else {
                txn.note_firing(claiming)?;
                firing::claim_alias(txn, claiming, &claim)?;
            }
            if !is_backfill {
                firing::mark_zone(&mut txn.state, request);
            }
            txn.state.claims.insert(name, claim);
        }
        txn.note_kind_of_job(request);
        txn.state.tally.keep = request.keep_runs.or(txn.state.tally.keep);
        let mut run = Run::new(txn.next_number(), self.run_id, request, now);
        let state = &mut txn.state;
        state.token = above(state.token, now);
        state.admitted = state.token;
        state.note_settings(request, run.firing().is_some() && request.by_hand.is_none());
        run.token = Some(state.token);
        run.shard = request.mode.shards().map(|_| offer.shard.index);
        run.shard_name = run.shard.and_then(|index| request.shard_names.get(index as usize).cloned());
        run.attempt = offer.shard.attempts.saturating_add(1);
        (run.waited_ms, run.degraded, run.is_backfill) = (millis(waited), txn.degraded, is_backfill);

        // A pause that is still here has run out, unless we forced our way. The breaker's goes on for all but this trial.
        state.pause = match (state.pause.take(), request.breaker) {
            (pause, _) if request.is_forced() => pause,
            (Some(pause), Some(breaker)) if pause.breaker => {
                Some(Pause { until: Some(later(now, breaker.cooldown)), ..pause })
            }
            _ => None,
        };
        routing::note_turn(state, request);
        state.queue.retain(|waiter| waiter.run_id != self.run_id);
        let wants_the_same = |waiter: &&Waiter| waiter.claim_id.is_some() && waiter.claim_id == run.claim_id;
        txn.wake.extend(state.queue.iter().filter(wants_the_same).map(|waiter| waiter.run_id));
        // No other run can follow the breaker's trial, or a repeat that the claim knows nothing of.
        let retries = request.retries.filter(|_| can_hand_out_retry && state.pause.is_none());
        state.holders.push(Holder {
            run,
            mode: request.mode.clone(),
            machine: request.who.machine.clone(),
            process: request.who.process,
            shard: offer.shard,
            owns_shard: offer.from_claim,
            is_in_doubt: false,
            hold_until: (!request.hold.is_zero()).then(|| later(now, request.hold)),
            stop: None,
            ttl_ms: Some(millis(request.ttl)),
            command: request.who.command.clone(),
            is_worker: request.keep_running,
            shares_retries: retries.is_some(),
            retry_after_ms: retries.and_then(|retries| retries.pause(failures)).map(millis),
            unknown: Unknown::new(),
        });
        Ok(())
    }

    /// Joins the queue, and for `--replace` asks the holders to stop. Returns whether that is news.
    pub fn enqueue(&self, txn: &mut Txn) -> bool {
        let request = self.request;
        let is_new = txn.state.place_of(self.run_id).is_none();
        if is_new {
            let waiter = Waiter {
                run_id: self.run_id,
                node: request.who.node.clone(),
                since: txn.now,
                mode: request.mode.clone(),
                claim_id: request.claim_id().cloned(),
                replaces: request.replace,
                standby: request
                    .keep_running
                    .then(|| Standby { machine: request.who.machine.clone(), process: request.who.process }),
                ttl_ms: Some(millis(request.ttl)),
                unknown: Unknown::new(),
            };
            txn.state.queue.insert(self.place_in_queue(&txn.state), waiter);
        }
        let is_same_id = |holder: &Holder| matches!(&holder.run.claim_id, Some(id @ ClaimId::Id(_)) if request.claim_id() == Some(id));
        let stopped_one = request.replace && txn.ask_to_stop(&request.who.node, |holder| !is_same_id(holder));
        is_new || stopped_one
    }

    /// Whether there is anything to withdraw.
    pub fn is_listed(&self, txn: &Txn) -> Result<bool> {
        let claim = self.request.claim_id().map(|claim_id| txn.claim(claim_id)).transpose()?.flatten();
        Ok(txn.state.place_of(self.run_id).is_some()
            || txn.state.holders.iter().any(|holder| holder.run.run_id == self.run_id)
            || claim.is_some_and(|mut claim| claim.recall(self.run_id).is_some()))
    }

    /// Leaves the key free for others. If this run had been admitted, its firing is on record as a `miss`.
    pub fn withdraw(&self, txn: &mut Txn, miss: &Miss) -> Result<()> {
        txn.state.queue.retain(|waiter| waiter.run_id != self.run_id);
        // If it is lost, the key is only busy for longer. So it need not wait for a replica.
        (txn.lease, txn.transient) = (Some(LeaseChange::End(self.run_id)), true);
        let number = txn.state.running_as(self.run_id).map(|holder| holder.run.number);
        self.undo_admission(txn)?;
        if let Some(number) = number {
            if self.request.keep_running {
                txn.note_worker_unstarted();
            }
            txn.state.tally.return_number(number);
            self.record_unstarted(txn, miss)?;
        }
        Ok(())
    }
}
