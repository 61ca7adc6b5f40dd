//! The line behind a full queue.
//!
//! Every commit rewrites the queue and every look reads it, so a queue of hundreds would cost the
//! square of its length. Those who come after the first few therefore hold only a [`Ticket`].
//! The first in line is woken by each commit, and is judged as if it stood last in the queue.
//! The line decides only who goes first: admission is the same for all.

use super::admission::Candidate;
use super::txn::{Txn, above};
use crate::lock::model::{ClaimId, Ticket};
use crate::store::LeaseChange;

impl Txn {
    pub fn leave_line(&mut self, ticket: Ticket) {
        self.state.in_line = self.state.in_line.saturating_sub(1);
        self.leases.remove(&ticket.lease().id);
        // If it is lost, the line is only held up for a TTL.
        (self.lease, self.transient) = (Some(LeaseChange::End(ticket.lease().id)), true);
    }
}

impl Candidate<'_> {
    /// Whether we wait in the line and not in the queue. Other rules look in the queue for standbys
    /// and for each firing that is waited for, so it takes those however full it is.
    pub fn belongs_in_line(&self, txn: &Txn) -> bool {
        let (request, queue) = (self.request, &txn.state.queue);
        let firing = request.claim_id().filter(|claim_id| matches!(claim_id, ClaimId::Firing(_)));
        let is_needed_in_queue = request.replace
            || request.keep_running
            || txn.state.place_of(self.run_id).is_some()
            || firing.is_some_and(|firing| queue.iter().all(|other| other.claim_id.as_ref() != Some(firing)));
        // One who waits for something other than room must not hold up a line that is waiting for room.
        let waits_for_room = self.obstacle_to_mode(txn).is_some();
        let is_full =
            self.ticket.is_some() || queue.len() >= request.full_queue || txn.tickets().next().is_some();
        is_full && waits_for_room && !is_needed_in_queue
    }

    /// A ticket that has run out keeps its number.
    pub fn join_line(&mut self, txn: &mut Txn) -> Ticket {
        let draw = || Ticket::new(above(txn.revision(), txn.now), self.request.lease(self.run_id));
        let ticket = *self.ticket.get_or_insert_with(draw);
        if !txn.leases.contains(&ticket.lease().id) {
            txn.state.in_line = txn.state.in_line.saturating_add(1);
        }
        ticket
    }

    /// How many wait ahead of us, as far as the store shows. `None` if we do not wait.
    pub fn waiters_ahead(&self, txn: &Txn) -> Option<usize> {
        let in_line = |ours| txn.state.queue.len() + txn.tickets().take_while(|other| *other != ours).count();
        txn.state.place_of(self.run_id).or(self.ticket.map(in_line))
    }
}
