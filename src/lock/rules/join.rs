//! One key from the copies in a fallback's stores, which may each have missed what another took.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::txn::Txn;
use crate::lock::model::{Claim, Holder, State};
use crate::store::record::{self, Stored};
use crate::store::{Result, Snapshot, Version};

/// Adds the holders, the claims and the latest orders of `copies`. All else stays as `merged` has it. It is the
/// fallback's [`Join`](crate::store::fallback::Join), which says what the arguments hold.
pub fn join_states(merged: &mut Snapshot, copies: &[Snapshot]) -> Result<Vec<String>> {
    // It is for the rules to refuse a damaged state, as `forget` must still be able to read it.
    let Some(Ok(Stored { value: mut state, revision, .. })) =
        merged.used_state().map(record::decode::<State>)
    else {
        return Ok(Vec::new());
    };
    let mut claims = BTreeMap::new();
    gather_claims(&state, &mut claims);

    let (mut joined_holders, mut forks_orders) = (Vec::new(), Vec::new());
    for text in copies.iter().filter_map(Snapshot::used_state) {
        let fork = record::decode::<State>(text)?.value;
        gather_claims(&fork, &mut claims);
        for holder in fork.running() {
            let run_id = holder.run.run_id;
            if state.holders.iter().all(|listed| listed.run.run_id != run_id) {
                state.queue.retain(|waiter| waiter.run_id != run_id);
                state.holders.push(holder.clone());
                joined_holders.push(run_id);
            }
        }
        state.holders.iter_mut().for_each(|holder| holder.is_in_doubt = true);
        forks_orders.extend(fork.orders);
        state.token = state.token.max(fork.token);
        state.admitted = state.admitted.max(fork.admitted);
    }
    for orders in &forks_orders {
        state.adopt(orders, merged.now);
    }
    state.may_lack_orders |= copies.iter().any(|copy| copy.version == Version::ABSENT);
    let in_a_state: Vec<_> = claims.keys().cloned().collect();

    for (name, text) in copies.iter().flat_map(|copy| &copy.entries) {
        // Entries of other kinds do not decode as claims.
        if let Ok(Stored { value: claim, .. }) = record::decode::<Claim>(text) {
            claims.entry(name.clone()).or_default().push(ClaimCopy { claim, running: Vec::new() });
        }
    }
    for (name, copies) in claims {
        let owners = state.holders.iter_mut().filter(|holder| owns_a_shard_of(holder, &name)).collect();
        let Some(claim) = join_claim(copies, owners, merged.now) else { continue };
        if in_a_state.contains(&name) {
            state.claims.insert(name, claim);
        } else {
            merged.entries.insert(name, record::encode(&claim, revision)?);
        }
    }

    // A holder with no lease may only look dead, in a store that missed its release. So it comes
    // along only if it has a shard to give back.
    state.holders.retain(|holder| {
        let run_id = holder.run.run_id;
        !joined_holders.contains(&run_id) || holder.owns_shard || merged.leases.contains(&run_id)
    });
    merged.state = Some(record::encode(&state, revision)?);
    Ok(in_a_state)
}

/// Joins the claim that a holder `remembered` from the state `before` into the one that is `stored`
/// in a key that does not list that holder.
pub(super) fn join_remembered(
    txn: &mut Txn,
    name: &str,
    stored: Claim,
    remembered: Claim,
    before: &State,
) -> Claim {
    let copies =
        vec![ClaimCopy::new(stored.clone(), name, &txn.state), ClaimCopy::new(remembered, name, before)];
    let owners = txn.state.holders.iter_mut().filter(|holder| owns_a_shard_of(holder, name)).collect();
    join_claim(copies, owners, txn.now).unwrap_or(stored)
}

/// A claim as one state or one entry has it.
struct ClaimCopy {
    claim: Claim,
    /// The shards that holders in that state are running. A claim is filed only when there are none.
    running: Vec<u32>,
}

impl ClaimCopy {
    fn new(claim: Claim, name: &str, state: &State) -> Self {
        let owners = state.holders.iter().filter(|holder| owns_a_shard_of(holder, name));
        Self { claim, running: owners.map(|holder| holder.shard.index).collect() }
    }

    fn has_done(&self, index: u32) -> bool {
        self.claim.is_settled(index) || (self.claim.has_taken(index) && !self.running.contains(&index))
    }
}

fn gather_claims(state: &State, into: &mut BTreeMap<String, Vec<ClaimCopy>>) {
    for (name, claim) in &state.claims {
        into.entry(name.clone()).or_default().push(ClaimCopy::new(claim.clone(), name, state));
    }
}

fn owns_a_shard_of(holder: &Holder, claim: &str) -> bool {
    holder.is_running()
        && holder.owns_shard
        && holder.run.claim_id.as_ref().is_some_and(|claim_id| claim_id.entry() == claim)
}

/// Joins shard by shard: what any copy has done is done, and what any copy has tried has been tried.
/// `owners` are the holders that run its shards in any copy. One with nothing left to do loses its shard.
fn join_claim(mut copies: Vec<ClaimCopy>, mut owners: Vec<&mut Holder>, now: Timestamp) -> Option<Claim> {
    // An id may be claimed anew once it has lapsed, and then the old claim says nothing of the new.
    if copies.iter().any(|copy| now <= copy.claim.keep_until) {
        copies.retain(|copy| now <= copy.claim.keep_until);
    }
    // Shards are handed out in order, so no copy knows of a shard beyond those of the furthest.
    copies.sort_by_key(|copy| (!copy.claim.is_unused(), copy.claim.handed_out(), copy.claim.since));
    let furthest = copies.last()?;
    let mut joined = furthest.claim.clone();
    let undone = joined.undone().map(|(shard, _)| shard.index);
    let open: BTreeSet<_> = undone.chain(furthest.running.iter().copied()).collect();
    // Shards of another split are other work.
    copies.retain(|copy| copy.claim.mode == joined.mode);

    let is_done = |index: u32| copies.iter().any(|copy| copy.has_done(index));
    let given_back: Vec<_> = copies.iter().flat_map(|copy| copy.claim.undone()).collect();
    for owner in &mut owners {
        // An orphan's holder may only have been taken for dead. Any other has said that it ended.
        let has_ended =
            given_back.iter().any(|(shard, run_id)| *run_id == Some(owner.run.run_id) && !shard.is_orphan);
        if has_ended || is_done(owner.shard.index) || owner.mode != joined.mode {
            (owner.owns_shard, owner.is_in_doubt) = (false, true);
        }
    }
    owners.retain(|owner| owner.owns_shard);

    for index in &open {
        joined.settle_late(*index, false);
    }
    for (shard, run_id) in given_back {
        // The owner took the shard after those tries, or they are its own.
        let is_outdated = owners.iter().any(|owner| {
            owner.shard.index == shard.index
                && (shard.attempts <= owner.shard.attempts || run_id == Some(owner.run.run_id))
        });
        if open.contains(&shard.index) && !is_done(shard.index) && !is_outdated {
            joined.give_back(shard, run_id);
            for owner in owners.iter_mut().filter(|owner| owner.shard.index == shard.index) {
                owner.is_in_doubt = true;
            }
        }
    }
    copies.iter().for_each(|copy| joined.note_copy(&copy.claim));
    Some(joined)
}
