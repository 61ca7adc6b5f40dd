//! What a holder makes of a renewal, and of the key as it reads it just afterwards.

use std::time::Duration;

use super::join::join_remembered;
use super::txn::Txn;
use crate::lock::model::{Holder, Request};
use crate::store::{Renewal, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// No renewal got through in time.
    Silence,
    /// The store no longer has our lease.
    Revoked,
    /// Another run has had the key.
    Taken,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    /// The lease lasts this much longer.
    Kept(Duration),
    /// The key still names us, so nobody has displaced us, but a store lacks the lease, as after a
    /// restart from an old snapshot. It must be started again.
    Lapsed,
    /// The store has lost its data, and nobody has had the key since. It must be [`restore`]d.
    Forgotten,
    Lost(Loss),
}

pub fn standing(txn: &Txn, ours: &Holder, renewal: Renewal) -> Standing {
    if txn.state.running_as(ours.run.run_id).is_some() {
        return match renewal {
            Renewal::Kept(granted) => Standing::Kept(granted),
            Renewal::Partial => Standing::Lapsed,
            // A store that can forget may have come back from a snapshot in which the lease was old.
            Renewal::Gone if txn.uptime.is_some() => Standing::Lapsed,
            // Any other drops a lease in time only when it is told to.
            Renewal::Gone => Standing::Lost(Loss::Revoked),
        };
    }
    // Our admission set `admitted` to our token, and tokens only rise. So a lower one means that
    // the store has lost our admission and has made none since. An equal one means that others
    // took us for dead, and a higher one that another run has been admitted.
    let our_token = ours.run.token.unwrap_or(0);
    if txn.state.admitted < our_token { Standing::Forgotten } else { Standing::Lost(Loss::Taken) }
}

/// Puts our run and our claim back into a key that has lost them. `before` is the key as we last saw it.
pub fn restore(txn: &mut Txn, before: &Txn, ours: &Holder, request: &Request) -> Result<()> {
    let mut holder = ours.clone();
    holder.run.number = txn.next_number();
    if let Some(claim_id) = &holder.run.claim_id
        && let Some(remembered) = before.claim(claim_id)?
    {
        let mut claim = match txn.claim(claim_id)? {
            // The holder of another shard has restored it first, or this is a fallback's other store.
            Some(stored) => join_remembered(txn, &claim_id.entry(), stored, remembered, &before.state),
            None => {
                txn.schedule_sweep(claim_id.entry(), remembered.keep_until)?;
                remembered
            }
        };
        claim.take(holder.shard.index, request, holder.run.started);
        txn.state.claims.insert(claim_id.entry(), claim);
    }
    txn.state.token = txn.state.token.max(holder.run.token.unwrap_or(0));
    txn.state.queue.retain(|waiter| waiter.run_id != holder.run.run_id);
    txn.state.holders.push(holder);
    Ok(())
}
