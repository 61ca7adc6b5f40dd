//! Runs that an operator asks for, with `--force`, `--tick` or `rerun`.
//!
//! Such a run says nothing of when the job fires. So it leaves the key's calendar and its zone marks
//! alone, and a firing that it cannot have is no miss.

use std::collections::BTreeSet;

use super::admission::{Candidate, Offer};
use super::txn::Txn;
use crate::lock::model::{Claim, ClaimRequest, Holder, Shard, State};

impl Candidate<'_> {
    /// Every shard that this call has not run. One that the claim still has is taken from it, so
    /// that no other host runs it afterwards. The others are repeats, and stay used however they end.
    pub(super) fn forced_offers<'s>(
        claim: &'s Claim,
        unvisited: &'s BTreeSet<u32>,
    ) -> impl Iterator<Item = Offer> + 's {
        unvisited.iter().map(|index| {
            let open = claim.open_shard(*index);
            Offer { shard: open.unwrap_or(Shard::untried(*index)), from_claim: open.is_some() }
        })
    }

    /// A run by hand begins only on a key that no other call holds, even in a mode that shares it.
    pub(super) fn holder_in_the_way<'s>(
        &self,
        state: &'s State,
        unvisited: &BTreeSet<u32>,
    ) -> Option<&'s Holder> {
        let (request, who) = (self.request, &self.request.who);
        if request.by_hand.is_none() || unvisited.len() < request.mode.shard_count() as usize {
            return None;
        }
        state.running().find(|holder| holder.machine != who.machine || holder.process != who.process)
    }
}

impl Txn {
    /// Whether the key knows of a firing after this one.
    pub(super) fn has_later_firing(&self, claiming: &ClaimRequest) -> bool {
        // A late host or one in another zone has another name for our firing, but not one so late as this.
        let Some(next) = claiming.next_firing() else { return false };
        let state = &self.state;
        let runs = state.running().map(|holder| &holder.run).chain(&state.tally.last);
        let mut known = runs.filter_map(|run| run.firing()).chain(state.tally.missed.iter().copied());
        known.any(|firing| firing >= next)
            || state.calendar.as_ref().is_some_and(|calendar| calendar.latest >= next)
    }
}
