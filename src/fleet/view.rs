//! Keys as they stand.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::lock::{Key, Link, Run, State, Txn};
use crate::store::retry::retry_until;
use crate::store::{MAX_KEYS_PER_PEEK, Result, Scan, Snapshot};

/// A key as it stands, with dead holders and waiters cleared away.
#[derive(Clone, Debug)]
pub struct View {
    pub state: State,
    /// The store's clock.
    pub now: Timestamp,
}

impl View {
    pub(super) fn of(snapshot: Snapshot) -> Result<Self> {
        let mut txn = Txn::new(snapshot)?;
        txn.reap_expired(None)?;
        let Txn { mut state, now, .. } = txn;
        for run in state.tally.last.iter_mut().chain(&mut state.tally.failed_shards) {
            unset_time_of_death(run, now);
        }
        Ok(Self { state, now })
    }
}

/// A death that only our own read at `now` has found is on no record, so its time is not known.
pub(super) fn unset_time_of_death(run: &mut Run, now: Timestamp) {
    run.found_dead = run.found_dead.filter(|found| *found != now);
}

/// Every job of the namespace, in order of key. One that cannot be read does not hide the others.
pub struct Survey(Scan);

impl Survey {
    pub async fn begin(link: &mut Link) -> Result<Self> {
        Scan::begin(&mut *link.store, link.timing.give_up_after).await.map(Self)
    }

    pub async fn next(&mut self, link: &mut Link) -> Result<Option<(Key, Result<View>)>> {
        while let Some((key, snapshot)) = self.0.next(&mut *link.store).await? {
            if let Some(job) = job_in(&key, snapshot) {
                return Ok(Some(job));
            }
        }
        Ok(None)
    }
}

/// Those of `keys` that have been used, in few calls.
pub(super) async fn views_of(
    link: &mut Link,
    keys: impl Iterator<Item = &Key>,
) -> Result<BTreeMap<Key, Result<View>>> {
    let (keys, mut views) = (Vec::from_iter(keys.map(Key::to_string)), BTreeMap::new());
    for keys in keys.chunks(MAX_KEYS_PER_PEEK) {
        let found = retry_until(link.timing.give_up_after, async || link.store.peek(keys).await).await?;
        views.extend(found.into_iter().filter_map(|(key, snapshot)| job_in(&key, snapshot)));
    }
    Ok(views)
}

/// `None` for a hidden record, and for a key that has never been used.
pub(super) fn job_in(key: &str, snapshot: Snapshot) -> Option<(Key, Result<View>)> {
    snapshot.used_state()?;
    Some((key.parse().ok()?, View::of(snapshot)))
}

impl Link {
    /// `None` if the key has never been used.
    pub async fn view(&mut self) -> Result<Option<View>> {
        Some(self.snapshot().await?)
            .filter(|snapshot| snapshot.used_state().is_some())
            .map(View::of)
            .transpose()
    }
}
