//! How a run comes to know the namespace's [`Orders`], and what a drained host still does.
//!
//! An operator writes the orders, then lists the keys, then copies the orders into each. A run whose
//! key has no copy makes sure that the key exists, and only then reads the orders. Each writes before
//! it reads, so one sees the other: either the list has the key, or the run has the new orders.
//!
//! With a fallback the operator may reach only some of the stores. So the key counts as existing only
//! if every store that answers has it, and a run that finds otherwise takes the same two steps.

use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use super::link::Link;
use super::lock::Lock;
use crate::lock::model::{ClaimId, Key, Orders, Outcome};
use crate::lock::rules::admission::{Candidate, Skip, Verdict};
use crate::lock::rules::{Miss, Txn, routing};
use crate::store::retry::{contended, retry_until};
use crate::store::{Commit, Result};

const POLL: Duration = Duration::from_millis(500);

/// Orders that were read while the key stood at `revision`.
pub(super) struct ReadOrders {
    revision: u64,
    orders: Orders,
}

impl Link {
    /// One try at the orders themselves, and not at a key's copy.
    pub async fn read_orders(&mut self) -> Result<Orders> {
        let txn = Txn::new(self.store.read(Key::orders().as_str(), &[]).await?)?;
        Ok(txn.state.orders.unwrap_or_default())
    }

    /// Gives `txn` the orders if it may lack them. Returns false if the key must be read again.
    ///
    /// A fallback commits only to the key that it read last, so there the next commit meets a conflict.
    /// `known` then saves the second try from going the same way.
    pub(super) async fn copy_orders(
        &mut self,
        txn: &mut Txn,
        known: &mut Option<ReadOrders>,
    ) -> Result<bool> {
        if txn.state.knows_orders() {
            return Ok(true);
        }
        if !txn.exists() || (txn.state.may_lack_orders && known.is_none()) {
            // If this is lost, the commit that builds on it fails.
            txn.transient = true;
            match self.commit(txn).await {
                Ok(Commit::Done { .. }) => {}
                Ok(Commit::Conflict) => return Ok(false),
                // A store that has been sealed may not say why.
                Err(fault) => return self.read_orders().await?.refuse_if_moving().and(Err(fault)),
            }
        }
        let orders = match known.take() {
            Some(known) if known.revision == txn.revision() => known.orders,
            _ => self.read_orders().await?,
        };
        txn.adopt(&orders);
        txn.state.may_lack_orders = false;
        *known = Some(ReadOrders { revision: txn.revision(), orders });
        Ok(true)
    }
}

impl Lock {
    /// For a drained host: stays until another host has come for the firing, and records a miss if
    /// none does. A host that comes later may still run it.
    pub(super) async fn await_relief(&self, link: &mut Link, run_id: Uuid) -> Result<()> {
        if self.request().claim_id().and_then(ClaimId::firing).is_none() {
            return Ok(());
        }
        // Another host may take this long to reach the store, and then sit out a head start.
        let limit = link.timing.give_up_after;
        let end = (link.clock)() + limit.saturating_add(routing::longest_delay(self.request()));
        let miss = Miss { reason: Some("only drained hosts came".into()), ..Miss::new(Outcome::Missed) };
        let mut look = async || {
            let mut txn = self.read(link).await?;
            let candidate = Candidate::new(self.request(), run_id);
            let verdict = candidate.judge(&mut txn, &self.unvisited.borrow())?;
            // After an `undrain` the firing is still there for the taking.
            if !matches!(verdict, Verdict::Skip(Skip::Drained { is_relieved: false, .. }) | Verdict::Admit(_))
            {
                return Ok(None);
            }
            let left = end.since((link.clock)());
            if !left.is_zero() {
                return Ok(Some(left));
            }
            if candidate.record_miss(&mut txn, &miss)? && link.commit(&mut txn).await? == Commit::Conflict {
                return Err(contended());
            }
            Ok(None)
        };
        while let Some(left) = retry_until(limit, &mut look).await? {
            sleep(left.min(POLL)).await;
        }
        Ok(())
    }
}
