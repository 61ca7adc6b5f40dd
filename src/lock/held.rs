//! Having the key: renewing it, and losing it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::draft::Draft;
use super::history::Run;
use super::link::{Link, contended};
use super::request::Request;
use super::state::Holder;
use crate::clock::Moment;
use crate::store::{Bell, Commit, Fault, LeaseChange, Renewal, Result};

pub(super) const RENEWALS_PER_TTL: u32 = 6;
const RETRIES_PER_TTL: u32 = 60;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A job that ends sooner is spared the cost of a second connection.
const WATCH_AFTER: Duration = Duration::from_millis(100);

/// When a job must be gone unless its lease is renewed.
///
/// Renewals go out every sixth of the TTL, so an outage of half of it ends by two thirds, before `term`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    sent: Moment,
    pub ttl: Duration,
}

impl Deadline {
    /// The store started counting no earlier than the request was `sent`.
    pub fn after(sent: Moment, granted: Duration) -> Self {
        Self { sent, ttl: granted }
    }

    pub fn term(self) -> Moment {
        self.sent + self.ttl / 100 * 75
    }

    pub fn kill(self) -> Moment {
        self.sent + self.ttl / 100 * 90
    }

    /// From TERM to KILL.
    pub fn grace(self) -> Duration {
        self.kill().since(self.term())
    }

    /// For when even the guard is frozen.
    pub fn last_resort(self) -> Moment {
        self.sent + self.ttl / 100 * 95
    }

    fn next_renewal(self) -> Moment {
        self.sent + self.ttl / RENEWALS_PER_TTL
    }
}

pub enum News {
    Renewed(Deadline),
    /// A renewal failed, and will be tried again.
    Trouble(Fault),
    /// The store had forgotten us, and we took the key back.
    Restored,
    /// By this node.
    StopAsked(String),
}

#[derive(Clone, Debug)]
pub enum Loss {
    /// No renewal got through in time.
    Silence,
    /// The store no longer has our lease.
    Revoked,
    /// Another run has had the key.
    Taken,
}

/// The output of a run, as stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Output {
    pub run_id: Uuid,
    pub text: String,
}

pub struct Held<'a> {
    pub(super) link: &'a mut Link,
    pub(super) request: &'a Request,
    pub(super) holder: Holder,
    /// The key as we last saw it, and when.
    pub(super) view: (Draft, Moment),
    pub(super) deadline: Deadline,
    pub(super) bell: Option<Bell>,
}

impl<'a> Held<'a> {
    pub(super) fn new(
        link: &'a mut Link,
        request: &'a Request,
        run_id: Uuid,
        draft: Draft,
        deadline: Deadline,
        bell: Option<Bell>,
    ) -> Result<Self> {
        let holder = draft
            .state
            .running_as(run_id)
            .cloned()
            .ok_or_else(|| Fault::refused("the run was not admitted"))?;
        Ok(Self { link, request, holder, view: (draft, deadline.sent), deadline, bell })
    }

    pub fn run(&self) -> &Run {
        &self.holder.run
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// Renews the lease until it is lost. It may be dropped at any point, and called again.
    pub async fn keep(&mut self, mut tell: impl FnMut(News)) -> Loss {
        loop {
            if let Some(asker) = &self.holder.stop {
                tell(News::StopAsked(asker.clone()));
            }
            self.rest().await;
            let time_left = self.deadline.term().since(self.now());
            let renewal = timeout(time_left, self.renew(&mut tell)).await;
            // A late answer is no use: the job may have been told to end already, and the store
            // is not to blame for a lease that we let run out.
            match renewal.ok().filter(|_| self.now() < self.deadline.term()) {
                Some(Ok(deadline)) => self.deadline = deadline,
                Some(Err(loss)) => return loss,
                None => return Loss::Silence,
            }
            tell(News::Renewed(self.deadline));
        }
    }

    /// Until the next renewal is due, or there is news.
    async fn rest(&mut self) {
        let due = self.deadline.next_renewal().since(self.now());
        let watch = async {
            if self.bell.is_none() {
                sleep(WATCH_AFTER).await;
            }
            let bell = self.bell.get_or_insert_with(|| {
                let bell = Bell::default();
                self.link.store.watch(self.link.key.as_str(), self.holder.run.run_id, bell.clone());
                bell
            });
            bell.notified().await;
        };
        let _ = timeout(due, watch).await;
    }

    async fn renew(&mut self, tell: &mut impl FnMut(News)) -> std::result::Result<Deadline, Loss> {
        loop {
            match self.try_to_renew(tell).await {
                Ok(verdict) => return verdict,
                Err(fault) => tell(News::Trouble(fault)),
            }
            sleep((self.deadline.ttl / RETRIES_PER_TTL).min(LONGEST_RETRY_PAUSE).mul_f64(fastrand::f64()))
                .await;
        }
    }

    async fn try_to_renew(
        &mut self,
        tell: &mut impl FnMut(News),
    ) -> Result<std::result::Result<Deadline, Loss>> {
        let (run_id, sent) = (self.holder.run.run_id, self.now());
        let lease = self.request.lease(run_id);
        let renewal = self.link.store.renew(self.link.key.as_str(), lease).await?;
        let mut draft = self.link.read(&self.request.entries()).await?;
        let seen = self.now();

        let listed = draft.state.running_as(run_id);
        let is_forgotten = listed.is_none();
        self.holder.stop = listed.and_then(|holder| holder.stop.clone()).or(self.holder.stop.take());
        let granted = match (listed, renewal) {
            (Some(_), Renewal::Kept(granted)) => Some(granted),
            (Some(_), Renewal::Gone) => return Ok(Err(Loss::Revoked)),
            (None, _) if Some(draft.state.admitted) >= self.holder.run.token => return Ok(Err(Loss::Taken)),
            // Nobody has been admitted over us, and the commit makes sure that nobody is.
            (None, _) | (Some(_), Renewal::Frayed) => {
                if is_forgotten {
                    self.restore(&mut draft)?;
                }
                draft.lease = Some(LeaseChange::Start(lease));
                match self.link.commit(&mut draft).await? {
                    Commit::Done { granted, .. } => granted,
                    Commit::Conflict => return Err(contended()),
                }
            }
        };
        if is_forgotten {
            tell(News::Restored);
        }
        self.holder.run.degraded |= draft.degraded;
        self.view = (draft, seen);
        Ok(Ok(Deadline::after(sent, granted.unwrap_or_default())))
    }

    /// Puts our lease and claim back into a key that has lost them.
    fn restore(&self, draft: &mut Draft) -> Result<()> {
        let mut holder = self.holder.clone();
        holder.run.number = draft.next_number();
        if let Some(occasion) = &holder.run.occasion
            && let Some(ours) = self.view.0.claim(occasion)?
        {
            let stored = draft.claim(occasion)?;
            if stored.is_none() {
                draft.schedule_sweep(occasion.entry(), ours.keep_until)?;
            }
            let mut claim = stored.filter(|stored| stored.taken() > ours.taken()).unwrap_or(ours);
            claim.take(holder.piece.shard, self.request, holder.run.started);
            draft.state.claims.insert(occasion.entry(), claim);
        }
        draft.state.token = draft.state.token.max(holder.run.token.unwrap_or(0));
        draft.state.queue.retain(|waiter| waiter.run_id != holder.run.run_id);
        draft.state.holders.push(holder);
        Ok(())
    }

    pub(super) fn now(&self) -> Moment {
        (self.link.clock)()
    }
}
