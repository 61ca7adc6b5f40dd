//! Waiting for the keys of `--after`. It holds no lease, so it stands in nobody's way.

use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use super::acquire::Preview;
use super::link::Link;
use super::lock::{Failure, Lock};
use crate::lock::model::{ClaimRequest, Key, Outcome, Wait};
use crate::lock::rules::after::{self, Readiness};
use crate::lock::rules::firing::LATEST_FITTING_LAUNCH;
use crate::lock::rules::{Edit, Miss, Skip, Txn};
use crate::store::retry::retry_until;
use crate::store::{Fault, Result};

const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// For a firing whose next is not known.
const DEFAULT_PATIENCE: Duration = Duration::from_hours(1);
/// A wait ends this long before the next firing, whose run would otherwise record ours as absent.
const TIME_TO_RECORD: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct After {
    pub keys: Vec<Key>,
    pub same_host: bool,
    /// How long it is until our own next firing, if that is known.
    pub until_next: Option<Duration>,
}

impl Lock {
    /// Returns once the keys have succeeded, or else with the reason not to run, which is then on record.
    /// `tell` hears once what it is waiting for.
    pub async fn await_keys(
        &self,
        link: &mut Link,
        after: &After,
        run_id: Uuid,
        mut tell: impl FnMut(String),
    ) -> std::result::Result<Option<Skip>, Failure> {
        let (began, mut has_waited) = ((link.clock)(), false);
        loop {
            let outage = self.request().outage;
            let limit =
                link.timing.give_up_after.max(if has_waited { outage.to_wait } else { outage.to_start });
            let look = async || self.look_at_keys(link, after).await;
            let (key, readiness) = match retry_until(limit, look).await.map_err(Failure::Store)? {
                Ok(nodes) => match self.wrong_host(after, &nodes) {
                    Some(Skip::Blocked { why, .. }) => return self.block(link, run_id, why).await,
                    skip => return Ok(skip),
                },
                Err(unready) => unready,
            };
            if let Some(skip) = self.settled_otherwise(link, run_id).await? {
                return Ok(Some(skip));
            }
            let waited = (link.clock)().since(began);
            let (patience, what) = self.patience(after, readiness);
            if waited >= patience {
                return self.block(link, run_id, format!("{key} {what}")).await;
            }
            if !std::mem::replace(&mut has_waited, true) {
                tell(format!("{key} {what}"));
            }
            let rule = |txn: &mut Txn| {
                Ok(if txn.note_waiting(self.request(), key)? { Edit::Commit(()) } else { Edit::Leave(()) })
            };
            // If this fails, the firing may show as absent until it runs.
            let _ = link.update(&[], rule).await;
            let left = patience.saturating_sub((link.clock)().since(began));
            sleep((waited / 8).clamp(SHORTEST_POLL, LONGEST_POLL).min(left)).await;
        }
    }

    /// The node of each key if all are ready. Otherwise one that is not, a blocked one first.
    async fn look_at_keys<'k>(
        &self,
        link: &mut Link,
        after: &'k After,
    ) -> Result<std::result::Result<Vec<Option<String>>, (&'k Key, Readiness)>> {
        // Our own key's schedule may change which firing we are for.
        self.read(link).await?;
        let (mut nodes, mut unready) = (Vec::new(), None);
        for key in &after.keys {
            let first = Txn::new(link.store.read(key.as_str(), &[]).await?)?;
            let claim_id = after::awaited(&first.state, self.request(), first.now);
            let mut txn = match first.state.claims.contains_key(&claim_id.entry()) {
                true => first,
                false => Txn::new(link.store.read(key.as_str(), &[claim_id.entry()]).await?)?,
            };
            txn.reap_expired(None)?;
            match after::readiness(&txn, &claim_id)? {
                Readiness::Ready(node) => nodes.push(node),
                blocked @ Readiness::Blocked(_) => return Ok(Err((key, blocked))),
                other => unready = unready.or(Some((key, other))),
            }
        }
        Ok(unready.map_or(Ok(nodes), Err))
    }

    fn wrong_host(&self, after: &After, nodes: &[Option<String>]) -> Option<Skip> {
        if !after.same_host {
            return None;
        }
        match nodes.first()?.as_ref().filter(|first| nodes.iter().all(|node| node.as_ref() == Some(first))) {
            Some(node) if *node == self.request().who.node => None,
            Some(node) => Some(Skip::OtherHost { node: node.clone() }),
            None => Some(Skip::Blocked {
                why: "--same-host has no one host, as the work before it was done on several".into(),
                is_news: true,
            }),
        }
    }

    /// A reason not to run that has nothing to do with the other keys.
    async fn settled_otherwise(
        &self,
        link: &mut Link,
        run_id: Uuid,
    ) -> std::result::Result<Option<Skip>, Failure> {
        let preview = match self.preview(link).await {
            Err(Failure::Store(Fault::Unreachable(_))) => return Ok(None),
            preview => preview?,
        };
        let Preview::Skip(skip) = preview else { return Ok(None) };
        let outcome = match skip {
            Skip::Claimed { .. } | Skip::OtherZone { .. } | Skip::Drained { .. } => return Ok(Some(skip)),
            Skip::Paused(_) => Outcome::Paused,
            Skip::TooLate => Outcome::TooLate,
            // The key may be free by the time that we want it.
            _ => return Ok(None),
        };
        let miss = Miss { reason: skip.reason(), ..Miss::new(outcome) };
        self.record_miss(link, run_id, &miss).await.map_err(Failure::Store)?;
        Ok(Some(skip))
    }

    /// How long to wait in all for a key that stands like this, and its text.
    fn patience(&self, after: &After, readiness: Readiness) -> (Duration, String) {
        let request = self.request();
        let firing =
            request.claim.as_ref().filter(|claim| claim.id.firing().is_some() && request.by_hand.is_none());
        let until_next =
            after.until_next.or(firing.and_then(ClaimRequest::period)).unwrap_or(DEFAULT_PATIENCE);
        let until_next = until_next - TIME_TO_RECORD.min(until_next / 10);
        let (for_a_run, for_a_start, for_the_unknown) = match request.wait {
            Wait::For(most) => (most, most, most),
            Wait::Forever => (Duration::MAX, Duration::MAX, Duration::MAX),
            Wait::No if firing.is_some() => (until_next, until_next, until_next.min(LATEST_FITTING_LAUNCH)),
            Wait::No => (Duration::MAX, Duration::ZERO, Duration::ZERO),
        };
        match readiness {
            Readiness::Running(what) => (for_a_run, what),
            Readiness::Due(what) => (for_a_start, what),
            Readiness::Unknown(what) => (for_the_unknown, what),
            Readiness::Blocked(what) => (Duration::ZERO, what),
            Readiness::Ready(_) => (Duration::ZERO, String::new()),
        }
    }

    async fn block(
        &self,
        link: &mut Link,
        run_id: Uuid,
        why: String,
    ) -> std::result::Result<Option<Skip>, Failure> {
        let miss = Miss { reason: Some(why.clone()), ..Miss::new(Outcome::Blocked) };
        let is_news = self.record_miss(link, run_id, &miss).await.map_err(Failure::Store)?;
        Ok(Some(Skip::Blocked { why, is_news }))
    }
}
