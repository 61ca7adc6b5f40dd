//! What a candidate writes into a key once it has been judged: joining it, and leaving it.

use std::time::Duration;

use super::admission::{Candidate, Offer};
use super::claim::{Claim, Occasion, Piece};
use super::draft::{Draft, above};
use super::history::{Outcome, Run};
use super::record::Unknown;
use super::routing;
use super::state::{Holder, Pause, Waiter};
use crate::clock::{later, millis};
use crate::store::{LeaseChange, Result};

impl Candidate<'_> {
    /// Takes the lease and the claim in one step.
    pub fn admit(&self, draft: &mut Draft, offer: Offer, waited: Duration) -> Result<()> {
        let (request, now) = (self.request, draft.now);
        if let Some(claiming) = &request.claim {
            let name = claiming.occasion.entry();
            let is_new = draft.claim(&claiming.occasion)?.is_none();
            let mut claim = self.claim_in_force(draft)?.unwrap_or_else(|| Claim::new(request, now));
            claim.note_run(request, claiming, now);
            claim.was_repeated |= !offer.from_claim;
            if offer.from_claim {
                claim.take(offer.piece.shard, request, now);
            }
            if is_new {
                draft.schedule_sweep(name.clone(), claim.keep_until)?;
            }
            draft.state.claims.insert(name, claim);
            if claiming.occasion.firing().is_some() {
                draft.state.overdue_at = claiming.overdue_at;
            }
        }
        draft.state.tally.keep = request.keep_runs.or(draft.state.tally.keep);
        let mut run = Run::new(draft.next_number(), self.run_id, request, now);
        let state = &mut draft.state;
        state.token = above(state.token, now);
        state.admitted = state.token;
        run.token = Some(state.token);
        run.shard = request.mode.shards().map(|_| offer.piece.shard);
        run.attempt = offer.piece.attempts.saturating_add(1);
        (run.waited_ms, run.degraded) = (millis(waited), draft.degraded);

        // A pause that is still here has run out. The breaker's goes on for all but this trial.
        state.pause = state
            .pause
            .take()
            .filter(|pause| pause.breaker)
            .zip(request.breaker)
            .map(|(pause, breaker)| Pause { until: Some(later(now, breaker.cooldown)), ..pause });
        routing::note_turn(state, request);
        state.queue.retain(|waiter| waiter.run_id != self.run_id);
        let wants_the_same = |waiter: &&Waiter| waiter.occasion.is_some() && waiter.occasion == run.occasion;
        draft.wake.extend(state.queue.iter().filter(wants_the_same).map(|waiter| waiter.run_id));
        state.holders.push(Holder {
            run,
            mode: request.mode.clone(),
            machine: request.who.machine.clone(),
            process: request.who.process,
            piece: offer.piece,
            owns_piece: offer.from_claim,
            hold_until: (!request.hold.is_zero()).then(|| later(now, request.hold)),
            stop: None,
            unknown: Unknown::new(),
        });
        Ok(())
    }

    /// Joins the queue, and for `--replace` asks the holders to stop. Returns whether that is news.
    pub fn enqueue(&self, draft: &mut Draft) -> bool {
        let request = self.request;
        let is_new = draft.state.place_of(self.run_id).is_none();
        if is_new {
            let waiter = Waiter {
                run_id: self.run_id,
                node: request.who.node.clone(),
                since: draft.now,
                mode: request.mode.clone(),
                occasion: request.occasion().cloned(),
                replaces: request.replace,
                unknown: Unknown::new(),
            };
            draft.state.queue.insert(self.place_in_queue(&draft.state), waiter);
        }
        let is_same_id = |holder: &Holder| matches!(&holder.run.occasion, Some(id @ Occasion::Id(_)) if request.occasion() == Some(id));
        let stopped_one =
            request.replace && draft.ask_to_stop(&request.who.node, |holder| !is_same_id(holder));
        is_new || stopped_one
    }

    /// Records a firing that found the key busy. Returns false if there is nothing to record.
    pub fn record_missed(&self, draft: &mut Draft) -> Result<bool> {
        let Some(claiming) = &self.request.claim else { return Ok(false) };
        let Some(firing) = claiming.occasion.firing() else { return Ok(false) };
        let is_repeat =
            self.claim_in_force(draft)?.is_some_and(|claim| claim.may_be_repeated_by(self.request));
        if is_repeat || !draft.state.tally.note_missed(firing) {
            return Ok(false);
        }
        let mut run = Run::new(draft.next_number(), self.run_id, self.request, draft.now);
        run.outcome = Outcome::Missed;
        draft.record(&mut run)?;
        Ok(true)
    }

    /// Whether there is anything to withdraw.
    pub fn is_listed(&self, draft: &Draft) -> Result<bool> {
        let claim = self.request.occasion().map(|occasion| draft.claim(occasion)).transpose()?.flatten();
        Ok(draft.state.place_of(self.run_id).is_some()
            || draft.state.holders.iter().any(|holder| holder.run.run_id == self.run_id)
            || claim.is_some_and(|mut claim| claim.recall(self.run_id).is_some()))
    }

    /// Leaves the key as if this run had never come.
    pub fn withdraw(&self, draft: &mut Draft) -> Result<()> {
        draft.state.queue.retain(|waiter| waiter.run_id != self.run_id);
        // If it is lost, the key is only busy for longer. So it need not wait for a replica.
        (draft.lease, draft.transient) = (Some(LeaseChange::End(self.run_id)), true);
        self.undo_admission(draft)
    }

    /// Gives back the piece of a run that never started, also if others took that run for dead.
    pub fn undo_admission(&self, draft: &mut Draft) -> Result<()> {
        let unstarted =
            draft.take_holder(self.run_id).filter(|holder| holder.is_running() && holder.owns_piece);
        let Some(occasion) = self.request.occasion() else { return Ok(()) };
        let Some(mut claim) = draft.claim(occasion)? else { return Ok(()) };
        let alive_after_all = claim.recall(self.run_id).map(|piece| Piece {
            attempts: piece.attempts.saturating_sub(1),
            deaths: piece.deaths.saturating_sub(1),
            is_orphan: piece.deaths > 1,
            ..piece
        });
        if let Some(piece) = unstarted.map(|holder| holder.piece).or(alive_after_all) {
            claim.give_back(piece, None);
            draft.state.claims.insert(occasion.entry(), claim);
        }
        Ok(())
    }
}
