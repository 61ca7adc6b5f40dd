//! Having the key: renewing it, losing it, and giving it back.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::link::Link;
use crate::clock::{Moment, later};
use crate::lock::model::{Holder, Mode, Outcome, Pause, Request, Run, run_entry};
use crate::lock::rules::admission::Candidate;
use crate::lock::rules::renewal::{self, Standing};
use crate::lock::rules::{Edit, Loss, Miss, Report, Txn, release};
use crate::store::retry::{Backoff, contended};
use crate::store::{Commit, Fault, LeaseChange, Notifier, Renewal, Result};
use crate::timing::Deadline;

/// A job that ends sooner is spared the cost of a second connection.
const WATCH_AFTER: Duration = Duration::from_millis(100);
/// A run that lost its lease is not kept long by a store that is still away.
const TIME_TO_REPORT_LOSS: Duration = Duration::from_secs(1);

pub enum LeaseEvent {
    Renewed(Deadline),
    /// A renewal failed, and will be tried again.
    Trouble(Fault),
    /// The store had forgotten us, and we took the key back.
    Restored,
    /// By this node.
    StopAsked(String),
}

pub struct Held<'a> {
    link: &'a mut Link,
    request: &'a Request,
    holder: Holder,
    /// The key as we last saw it, and when.
    view: (Txn, Moment),
    deadline: Deadline,
    notifier: Option<Notifier>,
}

impl<'a> Held<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        request: &'a Request,
        run_id: Uuid,
        txn: Txn,
        deadline: Deadline,
        notifier: Option<Notifier>,
    ) -> Result<Self> {
        let holder = txn
            .state
            .running_as(run_id)
            .cloned()
            .ok_or_else(|| Fault::refused("the run was not admitted"))?;
        Ok(Self { link, request, holder, view: (txn, deadline.sent), deadline, notifier })
    }

    pub fn run(&self) -> &Run {
        &self.holder.run
    }

    /// Whether it makes one attempt only, as the claim hands out the retries.
    pub fn shares_retries(&self) -> bool {
        self.holder.shares_retries
    }

    /// Whether a release with this report leaves a retry with the claim.
    pub fn leaves_retry(&self, report: &Report) -> bool {
        let mut ended = self.holder.clone();
        report.fill(&mut ended.run);
        ended.retry_after().is_some()
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// Renews the lease until it is lost. It may be dropped at any point, and called again.
    pub async fn keep(&mut self, mut tell: impl FnMut(LeaseEvent)) -> Loss {
        loop {
            if let Some(asker) = &self.holder.stop {
                tell(LeaseEvent::StopAsked(asker.clone()));
            }
            self.rest().await;
            let time_left = self.deadline.term().since(self.now());
            let renewal = timeout(time_left, self.renew(&mut tell)).await;
            // A late answer is no use: the job may have been told to end already, and the store
            // is not to blame for a lease that we let run out.
            let is_in_time = self.now() < self.deadline.term();
            match renewal {
                Ok(Ok(deadline)) if is_in_time => self.deadline = deadline,
                Ok(Err(loss)) if is_in_time => return loss,
                _ => return Loss::Silence,
            }
            tell(LeaseEvent::Renewed(self.deadline));
        }
    }

    /// Until the next renewal is due, or there is news.
    async fn rest(&mut self) {
        let due = self.deadline.next_renewal().since(self.now());
        let watch = async {
            if self.notifier.is_none() {
                sleep(WATCH_AFTER).await;
            }
            let notifier = self.notifier.get_or_insert_with(|| {
                let notifier = Notifier::default();
                self.link.store.watch(self.link.key.as_str(), self.holder.run.run_id, notifier.clone());
                notifier
            });
            notifier.notified().await;
        };
        let _ = timeout(due, watch).await;
    }

    /// Unlike other calls it also outlasts a refusal, which may pass before the deadline does.
    async fn renew(&mut self, tell: &mut impl FnMut(LeaseEvent)) -> std::result::Result<Deadline, Loss> {
        let mut backoff = Backoff::steady(self.deadline.timing().retry_pause);
        loop {
            match self.try_to_renew(tell).await {
                Ok(verdict) => return verdict,
                Err(fault) => tell(LeaseEvent::Trouble(fault)),
            }
            backoff.pause().await;
        }
    }

    async fn try_to_renew(
        &mut self,
        tell: &mut impl FnMut(LeaseEvent),
    ) -> Result<std::result::Result<Deadline, Loss>> {
        let (run_id, sent) = (self.holder.run.run_id, self.now());
        let answer = self.link.store.renew(self.link.key.as_str(), self.request.lease(run_id)).await?;
        let mut txn = self.link.read(&self.request.entries()).await?;
        let seen = self.now();

        if let Some(listed) = txn.state.running_as(run_id) {
            self.holder.stop = listed.stop.clone().or(self.holder.stop.take());
            // A retry or a write of output may have moved it, and a late release must find its record.
            self.holder.run.number = listed.run.number;
        }
        let granted = match renewal::standing(&txn, &self.holder, answer) {
            Standing::Kept(granted) => granted,
            Standing::Lost(loss) => return Ok(Err(loss)),
            Standing::Lapsed => {
                let granted = self.start_lease_again(&mut txn).await?;
                if answer == Renewal::Gone {
                    tell(LeaseEvent::Restored);
                }
                granted
            }
            Standing::Forgotten => {
                renewal::restore(&mut txn, &self.view.0, &self.holder, self.request)?;
                let granted = self.start_lease_again(&mut txn).await?;
                tell(LeaseEvent::Restored);
                granted
            }
        };
        self.holder.run.degraded |= txn.degraded;
        self.view = (txn, seen);
        Ok(Ok(Deadline::after(sent, granted)))
    }

    /// `txn` shows that nobody has been admitted over us, and the commit fails if that has changed.
    async fn start_lease_again(&mut self, txn: &mut Txn) -> Result<Duration> {
        txn.lease = Some(LeaseChange::Start(self.request.lease(self.holder.run.run_id)));
        match self.link.commit(txn).await? {
            Commit::Done { granted, .. } => Ok(granted.unwrap_or_default()),
            Commit::Conflict => Err(contended()),
        }
    }

    /// Records a failed attempt and begins the next, keeping the key. It returns in time to renew.
    pub async fn next_attempt(&mut self, report: &Report) {
        let (run_id, attempt) = (self.holder.run.run_id, self.holder.run.attempt.saturating_add(1));
        let rule = |txn: &mut Txn| release::begin_attempt(txn, run_id, attempt, report);
        // The record is worth less than the lease.
        let _ = self.link.update_within(self.deadline.timing().renew_at, None, &[], rule).await;
        self.holder.run.attempt = attempt;
    }

    /// Writes the result and frees the key in one step. Returns the pause, if it tripped the breaker.
    pub async fn release(self, report: &Report) -> Result<Option<Pause>> {
        let guess = self.current_view();
        let Self { link, request, holder, deadline, notifier, .. } = self;
        let mut tripped = None;
        let rule = |txn: &mut Txn| {
            // Our own watch ends once it is woken.
            txn.wake.extend(notifier.as_ref().map(|_| holder.run.run_id));
            let is_first_to_land = txn.state.running_as(holder.run.run_id).is_some();
            let pause = release::release(txn, request, &holder, report)?;
            // A commit whose reply was lost may have tripped it, and then the repeat finds nothing to do.
            if is_first_to_land {
                tripped = pause;
            }
            Ok(Edit::Commit(()))
        };
        let limit = match (report.outcome, &request.claim) {
            (Outcome::Lost, _) => TIME_TO_REPORT_LOSS,
            // Without its result, an id or a failover would run again.
            (_, Some(_)) => deadline.ttl,
            (_, None) => deadline.ttl.min(link.timing.give_up_after),
        };
        let limit = limit.max(request.outage.to_record);
        let entries = [request.entries(), vec![run_entry(holder.run.number)]].concat();
        if request.mode == Mode::Exclusive || report.outcome == Outcome::Lost {
            link.update_within(limit, Some(guess), &entries, rule).await?;
        } else {
            let lease = request.lease(holder.run.run_id);
            Box::pin(link.update_in_a_crowd((limit, lease), Some(guess), &entries, rule)).await?;
        }
        Ok(tripped)
    }

    /// Gives back the key and the claim of a job that could not be started, and records why.
    pub async fn abandon(self, miss: &Miss) -> Result<()> {
        let candidate = Candidate::new(self.request, self.holder.run.run_id);
        let rule = |txn: &mut Txn| candidate.withdraw(txn, miss).map(Edit::Commit);
        let (limit, guess) =
            (self.link.timing.give_up_after.max(self.request.outage.to_start), self.current_view());
        self.link.update_within(limit, Some(guess), &self.request.entries(), rule).await
    }

    fn current_view(&self) -> Txn {
        let (mut txn, seen) = self.view.clone();
        txn.now = later(txn.now, self.now().since(seen));
        txn
    }

    fn now(&self) -> Moment {
        (self.link.clock)()
    }
}
