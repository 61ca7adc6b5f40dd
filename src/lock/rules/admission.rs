//! Who may run: the rules as plain functions of a transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::firing;
use super::results::{ClaimResult, result_of};
use super::txn::Txn;
use crate::clock::between;
use crate::lock::model::{
    Claim, ClaimId, Drain, Holder, Mode, Pause, Request, Run, Shard, State, Ticket, Waiter, has_room,
};
use crate::store::Result;

/// Why the job does not run here.
#[derive(Clone, Debug)]
pub enum Skip {
    Held {
        node: String,
        program: String,
        run_id: Uuid,
        age: Duration,
    },
    /// Another command on this host is running this very firing under our key.
    Clash {
        program: String,
    },
    /// A host in another time zone has run this time of the day.
    OtherZone {
        node: String,
        utc_offset: i32,
    },
    /// The run has ended, but its `--hold` has not.
    OnHold {
        node: String,
        left: Duration,
    },
    /// Others were waiting first.
    Queued {
        node: String,
        age: Duration,
    },
    Claimed {
        claim_id: ClaimId,
        node: String,
        programs: Vec<String>,
        age: Duration,
        result: ClaimResult,
    },
    /// Another host ran the job during our head start.
    Overtaken,
    Paused(Pause),
    /// This host takes no new work.
    Drained {
        drain: Drain,
        /// Nothing is left to run, or another run is seeing to it.
        is_relieved: bool,
    },
    /// A key of `--after` has not succeeded.
    Blocked {
        why: String,
        /// This call was the one that put it on record.
        is_news: bool,
    },
    /// For `--same-host`: the job before ours ran on this node.
    OtherHost {
        node: String,
    },
    /// For `--keep-running`: another call on this host runs the worker, or stands by.
    KeptHere,
    /// The worker has exited, and its pause is not over.
    Restarting {
        left: Duration,
    },
    /// An attempt has failed, and it is not yet this host's time for the next.
    Retrying,
    /// The firing is older than `--max-late`.
    TooLate,
    /// This call has been to every shard that it can have.
    NoShardLeft,
}

impl Skip {
    /// What the record of the missed firing says.
    pub fn reason(&self) -> Option<String> {
        match self {
            Self::Held { node, .. } | Self::OnHold { node, .. } => Some(format!("held by {node}")),
            Self::Queued { node, .. } => Some(format!("{node} was waiting first")),
            Self::Clash { program } => {
                Some(format!("another line on that host was running {program} under this key"))
            }
            Self::Paused(pause) => pause.reason.clone(),
            _ => None,
        }
    }
}

pub enum Verdict {
    Admit(Offer),
    /// An earlier commit of ours got through.
    AlreadyAdmitted,
    /// An ancestor holds the key.
    Nested(Box<Run>),
    /// It may change, so it is worth waiting for.
    Busy(Skip),
    /// For `--failover`: another host runs our claim, or ran it and died.
    StandBy(Skip),
    Skip(Skip),
    Refuse(Refusal),
}

/// A request that cannot be met as it stands.
#[derive(Debug)]
pub enum Refusal {
    /// That node uses the key with another number of slots or shards.
    Disagreement { node: String, mode: Mode },
    /// An ancestor holds the key, but not with this.
    Nested(String),
    /// The key has so many holders and waiters that its state has no room for another.
    Full,
}

#[derive(Clone, Copy)]
pub struct Offer {
    pub shard: Shard,
    pub from_claim: bool,
}

/// One run that wants the key.
pub struct Candidate<'a> {
    pub request: &'a Request,
    pub run_id: Uuid,
    pub has_stood_by: bool,
    /// Its call has made an attempt that failed, and has come back for the next.
    pub is_retrying: bool,
    /// Its place in the line behind a full queue.
    pub ticket: Option<Ticket>,
}

impl<'a> Candidate<'a> {
    pub fn new(request: &'a Request, run_id: Uuid) -> Self {
        Self { request, run_id, has_stood_by: false, is_retrying: false, ticket: None }
    }

    /// `unvisited` has the shards that this call has not run yet.
    pub fn judge(&self, txn: &mut Txn, unvisited: &BTreeSet<u32>) -> Result<Verdict> {
        let request = self.request;
        self.forget_leases_of_the_gone(txn);
        txn.reap_expired(Some(self.run_id))?;
        if self.is_admitted(&txn.state) {
            return Ok(Verdict::AlreadyAdmitted);
        }
        self.undo_admission(txn)?;
        let (state, now) = (&txn.state, txn.now);

        let is_ancestor = |holder: &&Holder| {
            holder.machine == request.who.machine && (request.who.descends_from)(holder.process)
        };
        if let Some(holder) = state.running().find(is_ancestor) {
            return Ok(self.nested_in(holder));
        }
        state.refuse_if_moving()?;
        let claim = self.claim_in_force(txn)?;
        if claim.is_none()
            && !request.is_forced()
            && let Some(skip) = self.run_under_another_name(txn)?
        {
            return Ok(Verdict::Skip(skip));
        }
        if let Some((node, mode)) = self.disagreement(state, claim.as_ref()) {
            return Ok(Verdict::Refuse(Refusal::Disagreement { node: node.clone(), mode: mode.clone() }));
        }

        let is_due = |offer: &Offer| {
            let retry =
                claim.as_ref().and_then(|claim| claim.open_retry(offer.shard)).filter(|_| request.failover);
            retry.is_none_or(|retry| retry.wait(&request.who.node, now).is_zero())
        };
        let mut offers = self.offers(claim.as_ref(), unvisited).filter(is_due).peekable();
        let pause = state.paused_at(now).filter(|_| !request.is_forced());
        if let Some(drain) = state.drain_of(&request.who.node).filter(|_| pause.is_none()) {
            let is_relieved =
                request.by_hand.is_some() || offers.peek().is_none() || self.is_wanted_by_another(state);
            return Ok(Verdict::Skip(Skip::Drained { drain: drain.clone(), is_relieved }));
        }
        let Some(first) = offers.peek().copied() else {
            if self.offers(claim.as_ref(), unvisited).next().is_some() {
                return Ok(Verdict::StandBy(Skip::Retrying));
            }
            return Ok(self.with_nothing_to_run(txn, claim.as_ref()));
        };
        if let Some(pause) = pause {
            return Ok(Verdict::Skip(Skip::Paused(pause.clone())));
        }
        if let Some(verdict) = self.judge_worker(state, now) {
            return Ok(verdict);
        }
        if let Some(holder) = self.holder_in_the_way(state, unvisited) {
            return Ok(Verdict::Busy(held_by(holder, now)));
        }
        let obstacle = match (self.obstacle_to_mode(txn), self.holder_of(state, first)) {
            (Some(obstacle), _) => obstacle,
            (None, None) => return Ok(Verdict::Admit(first)),
            // Another firing may still be running some of the shards that we could take.
            (None, Some(holder)) => match offers.find(|offer| self.holder_of(state, *offer).is_none()) {
                Some(free) => return Ok(Verdict::Admit(free)),
                None => held_by(holder, now),
            },
        };
        let is_rescue = request.failover
            && (first.shard.is_orphan
                || claim.as_ref().is_some_and(|claim| claim.is_for_standbys(first.shard)));
        Ok(if is_rescue { Verdict::StandBy(obstacle) } else { Verdict::Busy(obstacle) })
    }

    /// A holder or standby on this very machine whose processes are gone can do no more, whatever its lease says.
    fn forget_leases_of_the_gone(&self, txn: &mut Txn) {
        let who = &self.request.who;
        for holder in txn.state.running() {
            let is_here = holder.machine == who.machine && holder.run.node == who.node;
            if is_here && (who.is_gone)(holder.process, holder.run.run_id) {
                txn.leases.remove(&holder.run.run_id);
            }
        }
        for waiter in txn.state.queue.iter().filter(|waiter| waiter.node == who.node) {
            let here = waiter.standby.as_ref().filter(|standby| standby.machine == who.machine);
            if here.is_some_and(|standby| (who.is_gone)(standby.process, waiter.run_id)) {
                txn.leases.remove(&waiter.run_id);
            }
        }
    }

    /// Whether our firing, which has no claim of its own, has been run all the same.
    pub(super) fn run_under_another_name(&self, txn: &Txn) -> Result<Option<Skip>> {
        if let Some((claim, claim_id)) =
            firing::claim_under_alias(txn, self.request)?.zip(self.request.claim_id())
        {
            return Ok(Some(claimed(txn, claim_id, &claim)));
        }
        let mark = firing::run_in_another_zone(&txn.state, self.request);
        Ok(mark.map(|mark| Skip::OtherZone { node: mark.node, utc_offset: mark.utc_offset }))
    }

    /// Whether a holder runs another command than ours. One of an older release does not say.
    pub fn is_other_command(&self, holder: &Holder) -> bool {
        holder.command.is_some()
            && self.request.who.command.is_some()
            && holder.command != self.request.who.command
    }

    /// Whether an earlier commit of ours got through, and stands. It may not with `--fallback`, where
    /// another store can have admitted a rival beside us.
    fn is_admitted(&self, state: &State) -> bool {
        let Some(ours) = state.running_as(self.run_id) else { return false };
        if ours.is_in_doubt {
            return false;
        }
        let rivals = || state.running().filter(|holder| holder.run.run_id != self.run_id);
        let has_our_shard = |rival: &Holder| rival.run.shard.is_some() && rival.run.shard == ours.run.shard;
        has_room(&self.request.mode, rivals().map(|rival| &rival.mode)) && !rivals().any(has_our_shard)
    }

    /// Gives back the shard of a run that never started, also if others took that run for dead.
    pub fn undo_admission(&self, txn: &mut Txn) -> Result<()> {
        let unstarted =
            txn.take_holder(self.run_id).filter(|holder| holder.is_running() && holder.owns_shard);
        let Some(claim_id) = self.request.claim_id() else { return Ok(()) };
        let Some(mut claim) = txn.claim(claim_id)? else { return Ok(()) };
        let alive_after_all = claim.recall(self.run_id).map(|shard| Shard {
            attempts: shard.attempts.saturating_sub(1),
            deaths: shard.deaths.saturating_sub(1),
            is_orphan: shard.deaths > 1,
            ..shard
        });
        if let Some(shard) = unstarted.map(|holder| holder.shard).or(alive_after_all) {
            // With `--fallback` a rival may have taken the same shard in another store.
            if !txn.state.is_running_shard(claim_id, shard.index) {
                claim.give_back(shard, None);
            }
            txn.state.claims.insert(claim_id.entry(), claim);
        }
        Ok(())
    }

    /// An ancestor's lock serves only a run that asks for no more than it.
    fn nested_in(&self, ancestor: &Holder) -> Verdict {
        let Request { mode, .. } = self.request;
        let is_covered =
            ancestor.mode == *mode || (ancestor.mode == Mode::Exclusive && mode.shards().is_none());
        match self.request.claim_id() {
            Some(id @ ClaimId::Id(_)) if ancestor.run.claim_id.as_ref() != Some(id) => {
                Verdict::Refuse(Refusal::Nested(id.to_string()))
            }
            _ if !is_covered => Verdict::Refuse(Refusal::Nested(mode.to_string())),
            _ => Verdict::Nested(Box::new(ancestor.run.clone())),
        }
    }

    pub fn claim_in_force(&self, txn: &Txn) -> Result<Option<Claim>> {
        let Some(claim_id) = self.request.claim_id() else { return Ok(None) };
        // A firing never comes again, so its claim counts for as long as it is stored.
        let has_lapsed = |claim: &Claim| {
            claim_id.firing().is_none() && claim.keep_until < txn.now && self.colleague(&txn.state).is_none()
        };
        Ok(txn.claim(claim_id)?.filter(|claim| !claim.is_unused() && !has_lapsed(claim)))
    }

    /// A holder that is running the same claim.
    fn colleague<'s>(&self, state: &'s State) -> Option<&'s Holder> {
        let claim_id = self.request.claim_id()?;
        state.running().find(|holder| holder.run.claim_id.as_ref() == Some(claim_id))
    }

    /// Whether another run is at our claim, or waits for it on a host that may take it.
    fn is_wanted_by_another(&self, state: &State) -> bool {
        let waits_for_it = |waiter: &Waiter| {
            waiter.claim_id.as_ref() == self.request.claim_id() && state.drain_of(&waiter.node).is_none()
        };
        self.colleague(state).is_some() || state.queue.iter().any(waits_for_it)
    }

    fn disagreement<'s>(&self, state: &'s State, claim: Option<&'s Claim>) -> Option<(&'s String, &'s Mode)> {
        let ours = &self.request.mode;
        let holders = state.running().map(|holder| (&holder.run.node, &holder.mode));
        let waiters = state.queue.iter().map(|waiter| (&waiter.node, &waiter.mode));
        let same_kind = |mode: &Mode| std::mem::discriminant(mode) == std::mem::discriminant(ours);
        let pinned = claim.map(|claim| (&claim.node, &claim.mode));
        pinned
            .into_iter()
            .chain(holders.chain(waiters).filter(|(_, mode)| same_kind(mode)))
            .find(|(_, mode)| *mode != ours)
    }

    fn offers<'s>(
        &'s self,
        claim: Option<&'s Claim>,
        unvisited: &'s BTreeSet<u32>,
    ) -> Box<dyn Iterator<Item = Offer> + 's> {
        let from_claim = self.request.claim.is_some();
        match claim {
            Some(claim) if self.request.is_forced() => Box::new(Self::forced_offers(claim, unvisited)),
            Some(claim) if self.may_repeat(claim) => {
                Box::new([Offer { shard: Shard::default(), from_claim: false }].into_iter())
            }
            Some(claim) => {
                let shards = claim
                    .offers(self.request, self.has_stood_by)
                    .filter(|shard| unvisited.contains(&shard.index));
                Box::new(shards.map(move |shard| Offer { shard, from_claim }))
            }
            None => Box::new(
                unvisited.iter().map(move |index| Offer { shard: Shard::untried(*index), from_claim }),
            ),
        }
    }

    /// A call that is there for a retry is not another call of its host's script.
    fn may_repeat(&self, claim: &Claim) -> bool {
        let has_retry =
            self.request.failover && claim.undone().any(|(shard, _)| claim.open_retry(shard).is_some());
        claim.may_be_repeated_by(self.request) && !has_retry && !self.has_stood_by && !self.is_retrying
    }

    fn with_nothing_to_run(&self, txn: &Txn, claim: Option<&Claim>) -> Verdict {
        let Some((claim_id, claim)) = self.request.claim_id().zip(claim) else {
            return Verdict::Skip(Skip::NoShardLeft);
        };
        match self.colleague(&txn.state) {
            Some(holder) if self.request.failover => Verdict::StandBy(held_by(holder, txn.now)),
            // If that run fails, the id is open again.
            Some(holder) if claim_id.firing().is_none() => Verdict::Busy(held_by(holder, txn.now)),
            _ => Verdict::Skip(claimed(txn, claim_id, claim)),
        }
    }

    /// Waiters ahead of us count as holders, so nobody jumps the queue and no writer starves.
    pub(super) fn obstacle_to_mode(&self, txn: &Txn) -> Option<Skip> {
        let (state, now) = (&txn.state, txn.now);
        let ahead = || state.queue.iter().take(self.place_in_queue(state));
        let holders = || state.holders.iter().map(|holder| &holder.mode);
        if !has_room(&self.request.mode, holders()) {
            state
                .holders
                .first()
                .map(|holder| self.clash_with(holder).unwrap_or_else(|| held_by(holder, now)))
        } else if !has_room(&self.request.mode, holders().chain(ahead().map(|waiter| &waiter.mode))) {
            ahead()
                .next()
                .map(|first| Skip::Queued { node: first.node.clone(), age: between(first.since, now) })
        } else {
            // The line is behind all who are in the queue, and `--replace` goes ahead of it too.
            let is_ahead = self.request.replace || state.place_of(self.run_id).is_some();
            let first = txn.tickets().next().filter(|first| !is_ahead && Some(*first) != self.ticket)?;
            Some(Skip::Queued { node: "another call".into(), age: between(first.drawn_at(), now) })
        }
    }

    fn clash_with(&self, holder: &Holder) -> Option<Skip> {
        let is_same_firing =
            holder.run.firing().is_some() && holder.run.claim_id.as_ref() == self.request.claim_id();
        let is_here = holder.machine == self.request.who.machine && holder.is_running();
        (is_same_firing && is_here && self.is_other_command(holder))
            .then(|| Skip::Clash { program: holder.run.program.clone() })
    }

    fn holder_of<'s>(&self, state: &'s State, offer: Offer) -> Option<&'s Holder> {
        state.holders.iter().find(|holder| holder.run.shard == Some(offer.shard.index))
    }

    /// Where we stand or would stand. `--replace` goes ahead of those that only wait.
    pub fn place_in_queue(&self, state: &State) -> usize {
        let goes_after = |waiter: &&Waiter| waiter.replaces || !self.request.replace;
        state.place_of(self.run_id).unwrap_or_else(|| state.queue.iter().take_while(goes_after).count())
    }
}

fn held_by(holder: &Holder, now: Timestamp) -> Skip {
    let Run { node, program, run_id, started, .. } = holder.run.clone();
    match holder.hold_until.filter(|_| !holder.is_running()) {
        Some(until) => Skip::OnHold { node, left: between(now, until) },
        None => Skip::Held { node, program, run_id, age: between(started, now) },
    }
}

fn claimed(txn: &Txn, claim_id: &ClaimId, claim: &Claim) -> Skip {
    Skip::Claimed {
        claim_id: claim_id.clone(),
        node: claim.node.clone(),
        programs: claim.programs.clone(),
        age: between(claim.since, txn.now),
        result: result_of(&txn.state, claim_id, claim),
    }
}
