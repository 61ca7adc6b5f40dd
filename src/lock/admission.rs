//! Who may run: the rules as plain functions of a draft.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::claim::{Claim, Occasion, Piece};
use super::draft::Draft;
use super::history::Run;
use super::request::{Mode, Request};
use super::state::{Holder, Pause, State, Waiter, has_room};
use crate::clock::between;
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
        occasion: Occasion,
        node: String,
        programs: Vec<String>,
        age: Duration,
    },
    /// Another host ran the job during our head start.
    Overtaken,
    Paused(Pause),
    /// The firing is older than `--max-late`.
    TooLate,
    /// This call has been to every shard that it can have.
    NoShardLeft,
}

pub(super) enum Verdict {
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
}

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub piece: Piece,
    pub from_claim: bool,
}

/// One run that wants the key.
pub(super) struct Candidate<'a> {
    pub request: &'a Request,
    pub run_id: Uuid,
    pub has_stood_by: bool,
}

impl<'a> Candidate<'a> {
    pub fn new(request: &'a Request, run_id: Uuid) -> Self {
        Self { request, run_id, has_stood_by: false }
    }

    /// `unvisited` has the shards that this call has not run yet.
    pub fn judge(&self, draft: &mut Draft, unvisited: &BTreeSet<u32>) -> Result<Verdict> {
        let request = self.request;
        draft.bury_the_dead(Some(self.run_id))?;
        // Only with `--fallback` can another store have admitted a rival beside us.
        let rivals = || draft.state.running().filter(|holder| holder.run.run_id != self.run_id);
        if let Some(ours) = draft.state.running_as(self.run_id)
            && has_room(&request.mode, rivals().map(|holder| &holder.mode))
            && rivals().all(|holder| holder.run.shard.is_none() || holder.run.shard != ours.run.shard)
        {
            return Ok(Verdict::AlreadyAdmitted);
        }
        self.undo_admission(draft)?;
        let (state, now) = (&draft.state, draft.now);

        let is_ancestor = |holder: &&Holder| {
            holder.machine == request.who.machine && (request.who.descends_from)(holder.process)
        };
        if let Some(holder) = state.running().find(is_ancestor) {
            return Ok(self.nested_in(holder));
        }
        let claim = self.claim_in_force(draft)?;
        if let Some((node, mode)) = self.disagreement(state, claim.as_ref()) {
            return Ok(Verdict::Refuse(Refusal::Disagreement { node: node.clone(), mode: mode.clone() }));
        }

        let mut offers = self.offers(claim.as_ref(), unvisited).peekable();
        let Some(first) = offers.peek().copied() else {
            return Ok(self.with_nothing_to_run(draft, claim.as_ref()));
        };
        if let Some(pause) = state.paused_at(now) {
            return Ok(Verdict::Skip(Skip::Paused(pause.clone())));
        }
        let obstacle = match self.obstacle_to_mode(state, now) {
            Some(obstacle) => obstacle,
            None => match (
                self.holder_of(state, first),
                offers.find(|offer| self.holder_of(state, *offer).is_none()),
            ) {
                (Some(holder), None) => held_by(holder, now),
                (_, free) => return Ok(Verdict::Admit(free.unwrap_or(first))),
            },
        };
        let is_rescue = request.failover && first.piece.is_orphan;
        Ok(if is_rescue { Verdict::StandBy(obstacle) } else { Verdict::Busy(obstacle) })
    }

    /// An ancestor's lock serves only a run that asks for no more than it.
    fn nested_in(&self, ancestor: &Holder) -> Verdict {
        let Request { mode, .. } = self.request;
        let is_covered =
            ancestor.mode == *mode || (ancestor.mode == Mode::Exclusive && mode.shards().is_none());
        match self.request.occasion() {
            Some(id @ Occasion::Id(_)) if ancestor.run.occasion.as_ref() != Some(id) => {
                Verdict::Refuse(Refusal::Nested(id.to_string()))
            }
            _ if !is_covered => Verdict::Refuse(Refusal::Nested(mode.to_string())),
            _ => Verdict::Nested(Box::new(ancestor.run.clone())),
        }
    }

    pub fn claim_in_force(&self, draft: &Draft) -> Result<Option<Claim>> {
        let Some(occasion) = self.request.occasion() else { return Ok(None) };
        // A firing never comes again, so its claim counts for as long as it is stored.
        let has_lapsed = |claim: &Claim| {
            occasion.firing().is_none()
                && claim.keep_until < draft.now
                && self.colleague(&draft.state).is_none()
        };
        Ok(draft.claim(occasion)?.filter(|claim| !claim.is_unused() && !has_lapsed(claim)))
    }

    /// A holder that is running the same claim.
    fn colleague<'s>(&self, state: &'s State) -> Option<&'s Holder> {
        let occasion = self.request.occasion()?;
        state.running().find(|holder| holder.run.occasion.as_ref() == Some(occasion))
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
            Some(claim) if claim.may_be_repeated_by(self.request) => {
                Box::new([Offer { piece: Piece::default(), from_claim: false }].into_iter())
            }
            Some(claim) => {
                let pieces = claim
                    .offers(self.request, self.has_stood_by)
                    .filter(|piece| unvisited.contains(&piece.shard));
                Box::new(pieces.map(move |piece| Offer { piece, from_claim }))
            }
            None => Box::new(
                unvisited.iter().map(move |shard| Offer { piece: Piece::untried(*shard), from_claim }),
            ),
        }
    }

    fn with_nothing_to_run(&self, draft: &Draft, claim: Option<&Claim>) -> Verdict {
        let Some((occasion, claim)) = self.request.occasion().zip(claim) else {
            return Verdict::Skip(Skip::NoShardLeft);
        };
        match self.colleague(&draft.state) {
            Some(holder) if self.request.failover => Verdict::StandBy(held_by(holder, draft.now)),
            // If that run fails, the id is open again.
            Some(holder) if occasion.firing().is_none() => Verdict::Busy(held_by(holder, draft.now)),
            _ => Verdict::Skip(Skip::Claimed {
                occasion: occasion.clone(),
                node: claim.node.clone(),
                programs: claim.programs.clone(),
                age: between(claim.since, draft.now),
            }),
        }
    }

    /// Waiters ahead of us count as holders, so nobody jumps the queue and no writer starves.
    fn obstacle_to_mode(&self, state: &State, now: Timestamp) -> Option<Skip> {
        let ahead = || state.queue.iter().take(self.place_in_queue(state));
        let holders = || state.holders.iter().map(|holder| &holder.mode);
        if !has_room(&self.request.mode, holders()) {
            state.holders.first().map(|holder| held_by(holder, now))
        } else if !has_room(&self.request.mode, holders().chain(ahead().map(|waiter| &waiter.mode))) {
            ahead()
                .next()
                .map(|first| Skip::Queued { node: first.node.clone(), age: between(first.since, now) })
        } else {
            None
        }
    }

    fn holder_of<'s>(&self, state: &'s State, offer: Offer) -> Option<&'s Holder> {
        state.holders.iter().find(|holder| holder.run.shard == Some(offer.piece.shard))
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
