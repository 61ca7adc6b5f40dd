//! Keys as they stand.

use std::time::Duration;

use jiff::Timestamp;

use crate::lock::{Key, Link, Run, State, Txn};
use crate::store::{Result, Scan, Snapshot, Store};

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

/// Every key of the namespace, in order. One that cannot be read does not hide the others.
pub async fn survey(store: &mut dyn Store, limit: Duration) -> Result<Vec<(Key, Result<View>)>> {
    Ok(views(scan(store, limit).await?).collect())
}

/// All that the store has, in order of key.
pub(super) async fn scan(store: &mut dyn Store, limit: Duration) -> Result<Vec<(String, Snapshot)>> {
    let (mut scan, mut found) = (Scan::begin(store, limit).await?, Vec::new());
    while let Some(key) = scan.next(store).await? {
        found.push(key);
    }
    Ok(found)
}

/// The jobs among what was `found`.
pub(super) fn views(found: Vec<(String, Snapshot)>) -> impl Iterator<Item = (Key, Result<View>)> {
    let used = found.into_iter().filter(|(_, snapshot)| snapshot.used_state().is_some());
    used.filter_map(|(key, snapshot)| Some((key.parse().ok()?, View::of(snapshot))))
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
