//! Keys as they stand.

use std::time::Duration;

use jiff::Timestamp;

use crate::lock::{Key, Link, State, Txn};
use crate::store::retry::retry_until;
use crate::store::{Result, Snapshot, Store};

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
        Ok(Self { state: txn.state, now: txn.now })
    }
}

/// Every key of the namespace, in order. One that cannot be read does not hide the others.
pub async fn survey(store: &mut dyn Store, limit: Duration) -> Result<Vec<(Key, Result<View>)>> {
    let mut found = retry_until(limit, async || store.scan().await).await?;
    found.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let used = found.into_iter().filter(|(_, snapshot)| snapshot.used_state().is_some());
    Ok(used.filter_map(|(key, snapshot)| Some((key.parse().ok()?, View::of(snapshot)))).collect())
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
