//! A contender's wait: keeping its place in the queue or the line, and resting between looks.

use std::time::Duration;

use tokio::time::timeout;

use super::{Contender, Step, Subscription, WITHDRAWAL_TIME};
use crate::clock::between;
use crate::lock::client::lock::Failure;
use crate::lock::client::polling;
use crate::lock::model::Ticket;
use crate::lock::rules::{Edit, Refusal, Txn};
use crate::store::{Commit, Lease, Notifier, Renewal, Result};
use crate::timing::LeaseTiming;

impl Contender<'_> {
    pub(super) async fn wait(&mut self, txn: Txn) -> Result<Step> {
        self.progress.get_or_insert((None, self.now()));
        match self.candidate.belongs_in_line(&txn) {
            true => self.wait_in_line(txn).await,
            false => self.wait_in_queue(txn).await,
        }
    }

    async fn wait_in_queue(&mut self, mut txn: Txn) -> Result<Step> {
        if txn.is_full() && txn.state.place_of(self.candidate.run_id).is_none() {
            return Ok(Step::Fail(Failure::Refused(Refusal::Full)));
        }
        let has_lease = self.queued.is_some() && txn.leases.contains(&self.candidate.run_id);
        if self.candidate.enqueue(&mut txn) || !has_lease || self.candidate.ticket.is_some() {
            let Some(started) = self.commit_with_lease(&mut txn).await? else { return Ok(Step::Again) };
            self.leave_line(WITHDRAWAL_TIME).await;
            self.queued = Some(started);
        }
        Ok(self.watch_and_rest(&txn))
    }

    async fn wait_in_line(&mut self, mut txn: Txn) -> Result<Step> {
        // A store need not show our ticket, but it shows the first.
        let has_lease =
            self.candidate.ticket.is_some() && self.queued.is_some() && txn.tickets().next().is_some();
        if !has_lease {
            let ticket = self.candidate.join_line(&mut txn);
            txn.transient = true;
            self.queued = self.start_lease(&mut txn, ticket.lease()).await?;
            if self.queued.is_none() {
                return Ok(Step::Again);
            }
        }
        Ok(self.watch_and_rest(&txn))
    }

    /// Lets the next in line follow. If this fails, the ticket runs out by itself.
    pub(super) async fn leave_line(&mut self, limit: Duration) {
        let Some(ticket) = self.candidate.ticket else { return };
        let rule = |txn: &mut Txn| {
            txn.leave_line(ticket);
            Ok(Edit::Commit(()))
        };
        let _ = Box::pin(self.link.update_within(limit, None, &[], rule)).await;
        (self.candidate.ticket, self.queued, self.watch) = (None, None, None);
    }

    /// The same just after our admission, which saves a read and leaves `txn` as the key stands.
    pub(super) async fn leave_line_as_holder(&mut self, txn: &mut Txn, granted: Duration) {
        let Some(ticket) = self.candidate.ticket else { return };
        let mut after = txn.clone();
        after.leave_line(ticket);
        match timeout(LeaseTiming::of(granted).hedge_after, self.link.commit(&mut after)).await {
            Ok(Ok(Commit::Done { .. })) => (*txn, self.candidate.ticket, self.queued) = (after, None, None),
            _ => self.leave_line(LeaseTiming::of(granted).renew_at).await,
        }
    }

    fn waiting_lease(&self) -> Lease {
        self.candidate.ticket.map_or(self.candidate.request.lease(self.candidate.run_id), Ticket::lease)
    }

    fn watch_and_rest(&mut self, txn: &Txn) -> Step {
        let lease = self.waiting_lease().id;
        if self.watch.as_ref().is_none_or(|watch| watch.lease != lease) {
            let notifier = Notifier::default();
            let notifies = self.link.store.watch(self.link.key.as_str(), lease, notifier.clone());
            self.watch = Some(Subscription { lease, notifier, notifies });
        }
        self.rest(txn)
    }

    pub(super) async fn renew_place_in_queue(&mut self) -> Result<()> {
        let now = self.now();
        if self.queued.is_some_and(|(renewed, ttl)| now.since(renewed) >= LeaseTiming::of(ttl).renew_at) {
            let lease = self.waiting_lease();
            self.queued = match self.link.store.renew(self.link.key.as_str(), lease).await? {
                Renewal::Kept(ttl) => Some((now, ttl)),
                Renewal::Partial | Renewal::Gone => None,
            };
        }
        Ok(())
    }

    /// Until a renewal is due, a time that we know of has come, or it is time to poll.
    pub(super) fn rest(&mut self, txn: &Txn) -> Step {
        let (now, place) = (self.now(), self.candidate.waiters_ahead(txn));
        let moved = self.progress.filter(|(before, _)| *before == place).map_or(now, |(_, moved)| moved);
        self.progress = Some((place, moved));
        self.link.store.set_place(place);

        let (renewed, ttl) = self.queued.unwrap_or((now, self.candidate.request.ttl));
        let renewal = (renewed + LeaseTiming::of(ttl).renew_at).since(now);
        let poll = polling::interval(place, now.since(moved));
        let is_notified = place.is_some()
            && self.watch.as_ref().is_some_and(|watch| watch.notifies)
            && !self.candidate.request.failover;
        let holds = txn.state.holders.iter().filter(|holder| !holder.is_running());
        let restart =
            txn.state.worker.as_ref().and_then(|worker| worker.restart_at).filter(|at| txn.now < *at);
        let ends =
            holds.filter_map(|holder| holder.hold_until).chain(restart).map(|until| between(txn.now, until));
        let time_left =
            self.time_left().into_iter().chain(self.lock.time_to_begin(now)).filter(|left| !left.is_zero());
        Step::Rest(ends.chain(time_left).chain((!is_notified).then_some(poll)).fold(renewal, Duration::min))
    }
}
