//! One key of one store.

use std::time::Duration;

use tokio::time::timeout;

use super::turn::HostTurn;
use crate::clock::Moment;
use crate::lock::model::Key;
use crate::lock::rules::{Edit, Txn};
use crate::store::retry::{Backoff, contended, retry_until};
use crate::store::{Commit, Lease, Result, Snapshot, Store};
use crate::timing::{LONGEST_OUTAGE, LeaseTiming, Timing};

const TIME_TO_CLOSE: Duration = Duration::from_millis(200);

pub struct Link {
    pub store: Box<dyn Store>,
    pub key: Key,
    pub timing: Timing,
    pub clock: fn() -> Moment,
}

impl Link {
    pub fn new(store: Box<dyn Store>, key: Key, timing: Timing) -> Self {
        Self { store, key, timing, clock: Moment::now }
    }

    pub async fn close(&mut self) {
        let _ = timeout(TIME_TO_CLOSE, self.store.close()).await;
    }

    /// The key as the store has it, whether or not that can be decoded.
    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        retry_until(self.timing.give_up_after, async || self.store.read(self.key.as_str(), &[]).await).await
    }

    /// The key, with its dead holders and waiters cleared away.
    pub async fn look(&mut self, entries: &[String]) -> Result<Txn> {
        let mut txn = retry_until(self.timing.give_up_after, async || self.read(entries).await).await?;
        txn.reap_expired(None)?;
        Ok(txn)
    }

    /// Applies `rule` until it commits or has nothing to change.
    pub async fn update<T>(
        &mut self,
        entries: &[String],
        rule: impl FnMut(&mut Txn) -> Result<Edit<T>>,
    ) -> Result<T> {
        self.update_within(self.timing.give_up_after, None, entries, rule).await
    }

    /// The same, for at most `limit`. A `guess` at how the key stands saves the first read.
    pub(super) async fn update_within<T>(
        &mut self,
        limit: Duration,
        mut guess: Option<Txn>,
        entries: &[String],
        mut rule: impl FnMut(&mut Txn) -> Result<Edit<T>>,
    ) -> Result<T> {
        retry_until(limit, async || {
            self.try_update(guess.take(), entries, &mut rule).await?.ok_or_else(contended)
        })
        .await
    }

    /// The same for one of hundreds of holders that may all be ending, and can only commit one by one.
    /// `limit` is for each try, so conflicts do not use it up. Its `lease` is renewed meanwhile.
    pub(super) async fn update_in_a_crowd<T>(
        &mut self,
        (mut limit, lease): (Duration, Lease),
        mut guess: Option<Txn>,
        entries: &[String],
        mut rule: impl FnMut(&mut Txn) -> Result<Edit<T>>,
    ) -> Result<T> {
        let (timing, start) = (LeaseTiming::of(lease.ttl), (self.clock)());
        let (mut backoff, mut renewed, mut is_crowded) = (Backoff::within(limit), start, false);
        while (self.clock)().since(start) < LONGEST_OUTAGE {
            let turn =
                if is_crowded { HostTurn::take(&self.key, timing.pause_in_a_crowd).await } else { None };
            let (began, mut time_for_all) = ((self.clock)(), Duration::ZERO);
            let mut rule = |txn: &mut Txn| {
                time_for_all = txn.time_to_commit() * txn.state.holders.len().try_into().unwrap_or(0);
                is_crowded = txn.is_crowded();
                rule(txn)
            };
            let attempt = async || {
                if began.since(renewed) >= timing.renew_at {
                    self.store.renew(self.key.as_str(), lease).await?;
                    renewed = began;
                }
                self.try_update(guess.take(), entries, &mut rule).await
            };
            if let Some(value) = retry_until(limit, attempt).await? {
                return Ok(value);
            }
            drop(turn);
            // The store is there, so a try that is slow from now on is slow because of the crowd.
            limit = limit.max(lease.ttl);
            Backoff::steady(time_for_all.min(timing.pause_in_a_crowd)).pause().await;
            backoff.pause().await;
        }
        Err(contended())
    }

    /// `None` after a conflict.
    async fn try_update<T>(
        &mut self,
        guess: Option<Txn>,
        entries: &[String],
        rule: &mut impl FnMut(&mut Txn) -> Result<Edit<T>>,
    ) -> Result<Option<T>> {
        let mut txn = match guess {
            Some(txn) => txn,
            None => self.read(entries).await?,
        };
        Ok(match rule(&mut txn)? {
            Edit::Leave(value) => Some(value),
            Edit::Commit(value) => (self.commit(&mut txn).await? != Commit::Conflict).then_some(value),
        })
    }

    pub(super) async fn read(&mut self, entries: &[String]) -> Result<Txn> {
        let txn = Txn::new(self.store.read(self.key.as_str(), entries).await?)?;
        self.shorten_overlong_leases(&txn).await;
        Ok(txn)
    }

    /// A renewal gives a lease exactly its TTL from now. That is no less than a living holder counts
    /// on, and a dead one is gone by then. If it fails, the next reader tries.
    pub async fn shorten_overlong_leases(&mut self, txn: &Txn) {
        for lease in txn.overlong_leases() {
            let _ = self.store.renew(self.key.as_str(), lease).await;
        }
    }

    /// After a commit that is done, `txn` is the key as it now stands.
    pub(super) async fn commit(&mut self, txn: &mut Txn) -> Result<Commit> {
        let change = txn.take_change()?;
        let commit = self.store.commit(self.key.as_str(), txn.version, &change).await?;
        if let Commit::Done { version, .. } = commit {
            txn.version = version;
        }
        Ok(commit)
    }
}
