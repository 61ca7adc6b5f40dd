//! One state from two that were each written while the other's store was away.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::lock::model::{Holder, State};
use crate::store::record::{self, Stored};
use crate::store::{Result, Snapshot};

/// Adds the holders and the claims of `other`. All else stays as `merged` has it.
pub fn join_states(merged: &mut Snapshot, other: &Snapshot) -> Result<()> {
    let (Some(ours), Some(theirs)) = (merged.used_state(), other.used_state()) else { return Ok(()) };
    if ours == theirs {
        return Ok(());
    }
    // It is for the rules to refuse a damaged state, as `forget` must still be able to read it.
    let Ok(Stored { value: mut ours, revision, .. }) = record::decode::<State>(ours) else { return Ok(()) };
    let mut theirs = record::decode::<State>(theirs)?.value;

    let names: BTreeSet<_> = ours.claims.keys().chain(theirs.claims.keys()).cloned().collect();
    for name in &names {
        if progress(&ours, name, merged.now) < progress(&theirs, name, merged.now) {
            prefer_claim(&mut theirs, &mut ours, name, merged.now);
        } else {
            prefer_claim(&mut ours, &mut theirs, name, merged.now);
        }
    }
    ours.claims.append(&mut theirs.claims);

    // A dead holder comes along with its claim, so that its shard is given back.
    let is_news = |holder: &&Holder| {
        (holder.owns_shard || other.leases.contains(&holder.run.run_id))
            && ours.running_as(holder.run.run_id).is_none()
    };
    let news: Vec<_> = theirs.running().filter(is_news).cloned().collect();
    ours.holders.extend(news);
    ours.token = ours.token.max(theirs.token);
    ours.admitted = ours.admitted.max(theirs.admitted);
    merged.state = Some(record::encode(&ours, revision)?);
    Ok(())
}

fn runs(holder: &Holder, claim: &str) -> bool {
    holder.is_running() && holder.run.claim_id.as_ref().is_some_and(|claim_id| claim_id.entry() == claim)
}

/// How far a claim has come. What is done counts first, since a store may have missed the result.
fn progress(state: &State, name: &str, now: Timestamp) -> Option<impl Ord> {
    let claim = state.claims.get(name)?;
    let running = state.holders.iter().filter(|holder| holder.owns_shard && runs(holder, name)).count();
    let done = (claim.taken() as usize).saturating_sub(running);
    Some((now <= claim.keep_until, done, claim.taken(), claim.since))
}

fn prefer_claim(ahead: &mut State, behind: &mut State, name: &str, now: Timestamp) {
    for holder in behind.holders.iter_mut().filter(|holder| runs(holder, name)) {
        holder.owns_shard &= ahead.running_as(holder.run.run_id).is_some();
    }
    // The other store may have finished an open claim and filed it, so then the entries decide.
    let is_open = ahead
        .resting_claims()
        .get(name)
        .is_some_and(|claim| claim.taken() < claim.mode.shard_count() || claim.keep_until < now);
    if behind.claims.remove(name).is_none() && is_open {
        ahead.claims.remove(name);
    }
}
