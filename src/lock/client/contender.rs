//! Getting the key: look, decide, commit, and wait where that was asked for.

mod waiting;

use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::link::Link;
use super::lock::{Failure, Lock};
use super::orders::ReadOrders;
use super::turn::HostTurn;
use crate::clock::Moment;
use crate::lock::model::{ClaimId, Outcome, Request, Run, Wait, page_entry};
use crate::lock::rules::admission::{Candidate, Skip, Verdict};
use crate::lock::rules::{Edit, Miss, Refusal, Txn, routing, sweep};
use crate::store::retry::{Backoff, contended, retry_until};
use crate::store::{Commit, Fault, Lease, LeaseChange, LeaseId, Notifier, Result, Version};
use crate::timing::{Deadline, LeaseTiming, SETTLING_TIME};

const WITHDRAWAL_TIME: Duration = Duration::from_secs(2);
/// The longest pause after a conflict leaves time for this many others to commit.
const LARGEST_CROWD: u32 = 1000;
const LOOK_WHILE_SETTLING_EVERY: Duration = Duration::from_millis(125);

pub enum End {
    /// With the notifier, if the store is being watched already.
    Admitted(Box<Txn>, Deadline, Option<Notifier>),
    Nested(Box<Run>),
    Skipped(Skip),
}

enum Step {
    End(End),
    Fail(Failure),
    /// Someone else committed first.
    Again,
    Sleep(Duration),
    /// Until there is news, but no longer than this.
    Rest(Duration),
}

struct Subscription {
    lease: LeaseId,
    notifier: Notifier,
    notifies: bool,
}

pub struct Contender<'a> {
    candidate: Candidate<'a>,
    lock: &'a Lock,
    link: &'a mut Link,
    began: Moment,
    wait: Wait,
    /// The key names us, or a commit that does may still be on its way.
    may_be_listed: bool,
    /// Once the key has left this version, no commit of ours can land any more.
    last_sent_on: Option<Version>,
    /// While we wait: when our lease was last renewed, and for how long.
    queued: Option<(Moment, Duration)>,
    watch: Option<Subscription>,
    /// Our place in the queue, and when it last changed.
    progress: Option<(Option<usize>, Moment)>,
    /// The key's token when our head start began.
    head_start_after: Option<u64>,
    /// As of our last read.
    time_to_commit: Duration,
    is_crowded: bool,
    has_swept: bool,
    orders: Option<ReadOrders>,
}

impl<'a> Contender<'a> {
    pub fn new(lock: &'a Lock, link: &'a mut Link, run_id: Uuid) -> Self {
        Self {
            candidate: Candidate {
                is_retrying: lock.is_retrying.get(),
                ..Candidate::new(lock.request(), run_id)
            },
            lock,
            began: (link.clock)(),
            link,
            wait: lock.request().wait,
            may_be_listed: false,
            last_sent_on: None,
            queued: None,
            watch: None,
            progress: None,
            head_start_after: None,
            time_to_commit: Duration::ZERO,
            is_crowded: false,
            has_swept: false,
            orders: None,
        }
    }

    pub async fn contend(mut self, cancel: impl Future<Output = ()>) -> std::result::Result<End, Failure> {
        let end = tokio::select! {
            biased;
            () = cancel => Err(Failure::Cancelled),
            end = self.run() => end,
        };
        if !matches!(end, Ok(End::Admitted(..))) && self.may_be_listed {
            self.withdraw().await;
        }
        self.leave_line(WITHDRAWAL_TIME).await;
        end
    }

    async fn run(&mut self) -> std::result::Result<End, Failure> {
        let mut conflicts = Backoff::within(self.link.timing.give_up_after);
        let mut turn = None;
        loop {
            let (limit, mut began) = (self.outage_limit(), self.now());
            let step = async || {
                began = self.now();
                self.step().await
            };
            let result = retry_until(limit, step).await;
            drop(turn.take());
            let step = match result {
                // It began to wait in that very step.
                Err(Fault::Unreachable(_)) if self.outage_limit() > limit => continue,
                result => result.map_err(Failure::Store)?,
            };
            match step {
                Step::End(end) => return Ok(end),
                Step::Fail(failure) => return Err(failure),
                Step::Again => {
                    let LeaseTiming { renew_at, pause_in_a_crowd, .. } =
                        LeaseTiming::of(self.candidate.request.ttl);
                    let longest = (self.time_to_commit * LARGEST_CROWD).min(renew_at);
                    conflicts.pause_after_conflict(self.now().since(began), longest).await;
                    if self.is_crowded {
                        turn = HostTurn::take(&self.link.key, pause_in_a_crowd).await;
                    }
                }
                Step::Sleep(span) => sleep(span).await,
                Step::Rest(span) => {
                    conflicts = Backoff::within(self.link.timing.give_up_after);
                    match &self.watch {
                        Some(watch) => drop(timeout(span, watch.notifier.notified()).await),
                        None => sleep(span).await,
                    }
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        if self.lock.time_to_begin(self.now()) == Some(Duration::ZERO) {
            return Ok(Step::End(End::Skipped(Skip::TooLate)));
        }
        self.renew_place_in_queue().await?;
        let mut txn = self.lock.read(self.link).await?;
        self.candidate.request = self.lock.request();
        (self.time_to_commit, self.is_crowded) = (txn.time_to_commit(), txn.is_crowded());
        if let Some(uptime) = txn.uptime.filter(|uptime| *uptime < SETTLING_TIME) {
            return Ok(Step::Sleep((SETTLING_TIME - uptime).min(LOOK_WHILE_SETTLING_EVERY)));
        }
        if !self.link.copy_orders(&mut txn, &mut self.orders).await? {
            return Ok(Step::Again);
        }
        if self.last_sent_on.is_some_and(|version| version != txn.version) {
            self.may_be_listed = self.candidate.is_listed(&txn)?;
        }
        let verdict = self.candidate.judge(&mut txn, &self.lock.unvisited.borrow())?;
        if self.head_start_after.is_some_and(|token| {
            routing::was_overtaken(&txn.state, self.candidate.request, self.candidate.run_id, token)
        }) {
            return Ok(Step::End(End::Skipped(Skip::Overtaken)));
        }
        if let Verdict::Busy(skip) = &verdict {
            self.take_turns(&txn, skip);
        }
        let may_wait = self.time_left().is_none_or(|left| !left.is_zero());
        match verdict {
            Verdict::Admit(_) if txn.is_full() && txn.state.running().next().is_some() => {
                Ok(Step::Fail(Failure::Refused(Refusal::Full)))
            }
            Verdict::Admit(offer) => {
                if let Some(step) = self.head_start(&txn) {
                    return Ok(step);
                }
                if let Some(page) = txn.page_to_sweep()
                    && !self.has_swept
                {
                    self.has_swept = true;
                    self.sweep(page).await?;
                    return Ok(Step::Again);
                }
                let waited = self.progress.map_or(Duration::ZERO, |_| self.now().since(self.began));
                self.candidate.admit(&mut txn, offer, waited)?;
                self.start_holding(txn).await
            }
            // Each turn of this renews the lease, so it must come under the time limit.
            Verdict::AlreadyAdmitted => match self.start_holding(txn).await? {
                Step::Again => Err(contended()),
                step => Ok(step),
            },
            Verdict::Busy(_) if may_wait => Box::pin(self.wait(txn)).await,
            Verdict::StandBy(_)
                if may_wait || self.candidate.request.wait == Wait::No || self.candidate.is_retrying =>
            {
                self.candidate.has_stood_by = true;
                self.leave_line(WITHDRAWAL_TIME).await;
                Ok(self.rest(&txn))
            }
            Verdict::Busy(skip) => self.skip_and_record(txn, skip, Outcome::Missed).await,
            Verdict::Skip(skip @ Skip::Paused(_)) => self.skip_and_record(txn, skip, Outcome::Paused).await,
            Verdict::StandBy(skip) | Verdict::Skip(skip) => Ok(Step::End(End::Skipped(skip))),
            Verdict::Nested(run) => Ok(Step::End(End::Nested(run))),
            Verdict::Refuse(refusal) => Ok(Step::Fail(Failure::Refused(refusal))),
        }
    }

    /// One who has begun to wait sits out at least the same outage as a holder.
    fn outage_limit(&self) -> Duration {
        let Request { outage, ttl, .. } = self.candidate.request;
        let sits_out = match self.progress {
            Some(_) => {
                let wanted_for = self.time_left().filter(|_| self.wait != Wait::No).unwrap_or(Duration::MAX);
                outage.to_wait.min(wanted_for).max(*ttl)
            }
            None => outage.to_start,
        };
        sits_out.max(self.link.timing.give_up_after)
    }

    /// Two jobs that only share a derived key both run, one after the other.
    fn take_turns(&mut self, txn: &Txn, obstacle: &Skip) {
        let is_other_job = matches!(obstacle, Skip::Queued { .. })
            || txn.state.running().any(|holder| self.candidate.is_other_command(holder));
        if let Some(longest) = self.candidate.request.takes_turns
            && self.wait == Wait::No
            && is_other_job
        {
            self.wait = Wait::For(longest);
        }
    }

    async fn skip_and_record(&mut self, mut txn: Txn, skip: Skip, outcome: Outcome) -> Result<Step> {
        let miss = Miss { reason: skip.reason(), ..Miss::new(outcome) };
        let has_news = self.candidate.record_miss(&mut txn, &miss)?
            || (outcome == Outcome::Paused && txn.note_worker_paused(self.candidate.request));
        let conflict = has_news && self.link.commit(&mut txn).await? == Commit::Conflict;
        Ok(if conflict { Step::Again } else { Step::End(End::Skipped(skip)) })
    }

    /// Prunes the front page of old claims. On a conflict a later run will.
    async fn sweep(&mut self, page: u64) -> Result<()> {
        let claims = sweep::claims_on(&self.link.read(&[page_entry(page)]).await?, page);
        let next_page = page_entry(page.saturating_add(1));
        let mut txn = self.link.read(&[&claims[..], &[next_page]].concat()).await?;
        if txn.page_to_sweep() == Some(page) {
            sweep::sweep(&mut txn, page, claims)?;
            self.link.commit(&mut txn).await?;
        }
        Ok(())
    }

    /// Lets better-placed hosts go first, without that ever adding or losing a run.
    fn head_start(&mut self, txn: &Txn) -> Option<Step> {
        let request = self.candidate.request;
        let is_first_look =
            self.head_start_after.is_none() && self.progress.is_none() && self.lock.is_fresh();
        let longest = self.lock.time_to_begin(self.now()).map_or(Duration::MAX, |left| left / 2);
        let delay = Some(routing::delay(&txn.state, request).min(longest))
            .filter(|delay| is_first_look && !delay.is_zero())?;
        self.head_start_after = Some(txn.state.token);
        self.began = self.now() + delay;
        if self.wait == Wait::No && !matches!(request.claim_id(), Some(ClaimId::Id(_))) {
            // The key was free for this run, so it waits a while for whoever takes the key meanwhile.
            self.wait = Wait::For(delay.max(request.ttl));
        }
        Some(Step::Sleep(delay))
    }

    async fn start_holding(&mut self, mut txn: Txn) -> Result<Step> {
        let Some((sent, granted)) = self.commit_with_lease(&mut txn).await? else { return Ok(Step::Again) };
        self.leave_line_as_holder(&mut txn, granted).await;
        // The job must start with as much time in hand as it has at any later point.
        if self.now().since(sent) > LeaseTiming::of(granted).admit_by {
            return Err(Fault::unreachable("answers take over half the TTL; raise --ttl"));
        }
        self.link.store.set_place(None);
        let watch = self.watch.take().filter(|watch| watch.lease == self.candidate.run_id);
        let notifier = watch.map(|watch| watch.notifier);
        Ok(Step::End(End::Admitted(Box::new(txn), Deadline::after(sent, granted), notifier)))
    }

    /// Gives when the commit was sent and the TTL that it got, or `None` on a conflict.
    async fn commit_with_lease(&mut self, txn: &mut Txn) -> Result<Option<(Moment, Duration)>> {
        let request = self.candidate.request;
        txn.transient = request.claim.is_none() && request.hold.is_zero();
        (self.may_be_listed, self.last_sent_on) = (true, Some(txn.version));
        self.start_lease(txn, request.lease(self.candidate.run_id)).await
    }

    async fn start_lease(&mut self, txn: &mut Txn, lease: Lease) -> Result<Option<(Moment, Duration)>> {
        txn.lease = Some(LeaseChange::Start(lease));
        let sent = self.now();
        Ok(match self.link.commit(txn).await? {
            Commit::Done { granted, .. } => Some((sent, granted.unwrap_or_default())),
            Commit::Conflict => None,
        })
    }

    /// Commits even if we are not listed, which stops a commit of ours that is still on its way.
    async fn withdraw(&mut self) {
        let Self { candidate, link, .. } = self;
        let miss =
            Miss { reason: Some("it gave up as it was admitted".into()), ..Miss::new(Outcome::NotStarted) };
        let rule = |txn: &mut Txn| candidate.withdraw(txn, &miss).map(Edit::Commit);
        // If this fails the lease runs out by itself.
        let _ = Box::pin(link.update_within(WITHDRAWAL_TIME, None, &candidate.request.entries(), rule)).await;
    }

    fn time_left(&self) -> Option<Duration> {
        match self.wait {
            Wait::No => Some(Duration::ZERO),
            Wait::For(span) => Some((self.began + span).since(self.now())),
            Wait::Forever => None,
        }
    }

    fn now(&self) -> Moment {
        (self.link.clock)()
    }
}
