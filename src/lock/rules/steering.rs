//! What an operator may do to a key from outside a run.

use std::time::Duration;

use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Holder, Pause};

impl Txn {
    /// Waiters are woken, so that they skip.
    pub fn pause(&mut self, node: &str, span: Option<Duration>, reason: Option<&str>) {
        self.state.pause = Some(Pause {
            node: node.into(),
            since: self.now,
            until: span.map(|span| later(self.now, span)),
            reason: reason.map(String::from),
            ..Pause::default()
        });
        self.wake.extend(self.state.queue.iter().map(|waiter| waiter.run_id));
    }

    /// Also closes the breaker. Returns whether that changed anything.
    pub fn resume(&mut self) -> bool {
        let failures = std::mem::take(&mut self.state.tally.failures_in_a_row);
        self.state.pause.take().is_some() || failures > 0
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
