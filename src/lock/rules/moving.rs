//! A key's part in a move to another store. `src/fleet/migration.rs` has the order and the argument.

use std::time::Duration;

use uuid::Uuid;

use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Holder, Mode, Move, Orders, Process, Run, Series, Shard, State};
use crate::store::Result;
use crate::store::record::Unknown;

/// The id of the hold that bars a key. No run has it.
const BAR: Uuid = Uuid::max();
const FOR_GOOD: Duration = Duration::from_hours(100 * 365 * 24);

impl State {
    pub fn is_barred(&self) -> bool {
        self.holders.iter().any(|holder| holder.run.run_id == BAR)
    }

    /// Nothing has run under the key, and nobody has paused it.
    pub fn is_blank(&self) -> bool {
        self.token == 0 && self.tally.numbers.is_empty() && self.own_pause().is_none()
    }

    pub fn has_departure(&self) -> bool {
        self.orders.as_ref().is_some_and(|orders| orders.departure.is_some())
    }

    pub fn has_arrived(&self) -> bool {
        let arrival = self.orders.as_ref().and_then(|orders| orders.arrival.as_ref());
        arrival.is_some_and(|arrival| arrival.is_done) && !self.is_barred()
    }
}

impl Txn {
    /// Admits nobody from now on, by `orders` that have a move under way. Once the last holder has
    /// gone it also bars the key, and from then on what the key says is final.
    pub fn close(&mut self, orders: &Orders) -> Result<()> {
        self.reap_expired(None)?;
        self.adopt(orders);
        // Someone may have lifted the pause with release 0.1.1.
        self.state.set_own_pause(self.state.own_pause().cloned(), self.now);
        if let Some(order) = orders.move_in_force()
            && self.state.running().next().is_none()
            && !self.state.is_barred()
        {
            self.bar(order);
        }
        Ok(())
    }

    /// Release 0.1.1 says that `resume` lifts the pause, and it would. Nothing lifts a `--hold`.
    fn bar(&mut self, order: &Move) {
        let mut run = Run::absent(Series { first: self.now, count: 1 }, self.now);
        (run.run_id, run.node, run.claim_id) = (BAR, format!("a move (see {})", order.store), None);
        self.state.holders.push(Holder {
            run,
            mode: Mode::Exclusive,
            machine: String::new(),
            process: Process::default(),
            shard: Shard::default(),
            owns_shard: false,
            is_in_doubt: false,
            is_worker: false,
            shares_retries: false,
            retry_after_ms: None,
            hold_until: Some(later(self.now, FOR_GOOD)),
            stop: None,
            ttl_ms: None,
            command: None,
            unknown: Unknown::new(),
        });
    }

    /// Opens a key in the new store, with the state that it was barred with in the old one. `orders`
    /// are those of the new store.
    pub fn receive(&mut self, old: &State, orders: &Orders) -> Result<()> {
        self.wake.extend(self.state.queue.iter().map(|waiter| waiter.run_id));
        let mut orders = orders.clone();
        orders.arrival.iter_mut().for_each(|arrival| arrival.is_done = true);
        self.state = old.clone();
        self.state.holders.retain(|holder| holder.run.run_id != BAR);
        self.state.queue.clear();
        self.state.orders = Some(orders);
        self.state.set_own_pause(old.own_pause().cloned(), self.now);
        // The move stopped the hosts between two shards.
        self.record_untried_shards(|_| true)
    }
}
