//! Records that are about the fleet and not about one job.
//!
//! Each is the state of a store key that starts with a control character. No job can have such a
//! key, so every release passes over it when it lists jobs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::lock::rules::above;
use crate::store::record::{self, Stored};
use crate::store::{Change, Commit, LeaseChange, LeaseId, Result, Snapshot, Store, Version};

/// A fallback reads any state as a job's, and keeps the fields that it does not know. So ours all
/// stand under one name that a job's state does not have.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    fleet_record: T,
}

/// One such record as it was read.
pub struct Hidden<T> {
    key: String,
    /// `None` if there is none yet.
    pub value: Option<T>,
    /// The store's clock.
    pub now: Timestamp,
    pub leases: BTreeSet<LeaseId>,
    version: Version,
    revision: u64,
}

impl<T: Serialize + DeserializeOwned> Hidden<T> {
    /// A record that cannot be decoded counts as absent. None of them decides who may run, and the
    /// next commit mends it.
    pub fn of(key: String, snapshot: Snapshot) -> Self {
        let stored = snapshot.used_state().and_then(|text| record::decode::<Envelope<T>>(text).ok());
        let (value, revision) = match stored {
            Some(Stored { value, revision, .. }) => (Some(value.fleet_record), revision),
            None => (None, 0),
        };
        Self { key, value, now: snapshot.now, leases: snapshot.leases, version: snapshot.version, revision }
    }

    pub async fn read(store: &mut dyn Store, key: &str) -> Result<Self> {
        Ok(Self::of(key.into(), store.read(key, &[]).await?))
    }

    /// Returns false if another commit came first.
    pub async fn commit(&self, store: &mut dyn Store, value: &T, lease: Option<LeaseChange>) -> Result<bool> {
        // A fallback tells rival commits on one base apart by their revisions.
        let revision = above(self.revision, self.now).saturating_add(fastrand::u64(..1000));
        let state = record::encode(&Envelope { fleet_record: value }, revision)?;
        let change = Change { state, lease, ..Change::default() };
        Ok(matches!(store.commit(&self.key, self.version, &change).await?, Commit::Done { .. }))
    }

    /// Returns false if a commit came first.
    pub async fn erase(&self, store: &mut dyn Store) -> Result<bool> {
        store.erase(&self.key, self.version).await
    }
}
