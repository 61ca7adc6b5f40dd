//! What an operator may do to a key from outside a run.

use std::time::Duration;

use jiff::Timestamp;

use super::txn::{Txn, above};
use crate::lock::model::{Holder, Orders, Pause, State};
use crate::store::Result;

impl Txn {
    /// Waiters are woken, so that they skip.
    pub fn pause(&mut self, node: &str, span: Option<Duration>, reason: Option<&str>) {
        self.state.set_own_pause(Some(Pause::new(node, self.now, span, reason)), self.now);
        self.wake.extend(self.state.queue.iter().map(|waiter| waiter.run_id));
    }

    /// Also closes the breaker, but leaves a pause of all. Returns whether that changed anything.
    pub fn resume(&mut self) -> bool {
        let failures = std::mem::take(&mut self.state.tally.failures_in_a_row);
        let had_pause = self.state.own_pause().is_some();
        self.state.set_own_pause(None, self.now);
        had_pause || failures > 0
    }

    /// Changes the orders themselves, in their hidden key.
    pub fn order(&mut self, change: impl FnOnce(&mut Orders, Timestamp) -> Result<()>) -> Result<Orders> {
        let orders = self.state.orders.get_or_insert_default();
        change(orders, self.now)?;
        orders.serial = above(orders.serial, self.now);
        Ok(orders.clone())
    }

    /// Takes a copy of the orders, unless the key has these or later ones. Returns whether it did.
    pub fn adopt(&mut self, orders: &Orders) -> bool {
        if !self.state.adopt(orders, self.now) {
            return false;
        }
        // Waiters may have to skip, and a worker on a drained host has to hand over.
        for (node, drain) in &orders.drained {
            self.ask_to_stop(&drain.by, |holder| holder.is_worker && holder.run.node == *node);
        }
        if let Some(departure) = &orders.departure {
            self.ask_to_stop(&departure.begun.by, |holder| holder.is_worker);
        }
        self.wake.extend(self.state.queue.iter().map(|waiter| waiter.run_id));
        true
    }

    /// Returns whether any of the chosen holders had not been asked before.
    pub fn ask_to_stop(&mut self, asker: &str, chosen: impl Fn(&Holder) -> bool) -> bool {
        let asked_before = self.wake.len();
        for holder in &mut self.state.holders {
            if holder.is_running() && holder.stop.is_none() && chosen(holder) {
                holder.stop = Some(asker.into());
                self.wake.push(holder.run.run_id);
            }
        }
        self.wake.len() > asked_before
    }
}

impl State {
    /// Whether a run may go by the key's copy of the orders, and need not read them.
    pub fn knows_orders(&self) -> bool {
        self.orders.is_some() && !self.may_lack_orders
    }

    pub(super) fn adopt(&mut self, orders: &Orders, now: Timestamp) -> bool {
        if self.orders.as_ref().is_some_and(|ours| ours.serial >= orders.serial) {
            return false;
        }
        self.orders = Some(orders.clone());
        self.set_own_pause(self.own_pause().cloned(), now);
        true
    }

    /// Release 0.1.1 knows of one pause only, so that field gets whichever of the two ends later.
    pub(super) fn set_own_pause(&mut self, own: Option<Pause>, now: Timestamp) {
        let for_move = self.orders.as_ref().and_then(Orders::pause_for_move);
        self.pause = match for_move.as_ref().or(self.pause_of_all(now)) {
            Some(all) if !own.as_ref().is_some_and(|own| own.outlasts(all)) => {
                Some(Pause { covers: own.map(Box::new), ..all.clone() })
            }
            _ => own,
        };
    }
}
