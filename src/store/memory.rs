//! A store in memory on the async runtime's clock, which tests can pause. It is the plainest
//! statement of what a store does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Change, Commit, Finding, Lease, LeaseChange, LeaseId, Notifier, Renewal, Result, Snapshot, Store, Version,
};

/// Clones share their data, as connections share a server.
#[derive(Clone)]
pub struct Memory {
    keys: Rc<RefCell<BTreeMap<String, Key>>>,
    notifiers: Rc<RefCell<BTreeMap<LeaseId, Notifier>>>,
    started: (Instant, Timestamp),
}

#[derive(Default)]
struct Key {
    version: Version,
    state: Option<String>,
    entries: BTreeMap<String, String>,
    expiries: BTreeMap<LeaseId, Instant>,
}

impl Memory {
    pub fn starting_at(time: Timestamp) -> Self {
        Self { keys: Rc::default(), notifiers: Rc::default(), started: (Instant::now(), time) }
    }

    /// How many entries and leases are stored, over all keys.
    pub fn size(&self) -> usize {
        self.keys.borrow().values().map(|key| key.entries.len() + key.expiries.len()).sum()
    }

    /// Loses all data, as a restart without persistence does.
    pub fn wipe(&self) {
        self.keys.borrow_mut().clear();
        self.notifiers.borrow().values().for_each(|notifier| notifier.notify_one());
    }

    fn snapshot(&self, key: &Key, names: &[String]) -> Snapshot {
        let entry = |name: &String| Some((name.clone(), key.entries.get(name)?.clone()));
        let live = key.expiries.iter().filter(|(_, expiry)| **expiry > Instant::now());
        Snapshot {
            version: key.version,
            now: self.started.1 + self.started.0.elapsed(),
            state: key.state.clone(),
            entries: names.iter().filter_map(entry).collect(),
            leases: live.map(|(id, _)| *id).collect(),
            ..Snapshot::default()
        }
    }

    fn is_at(&self, key: &str, version: Version) -> bool {
        self.keys.borrow().get(key).map_or(Version::ABSENT, |key| key.version) == version
    }
}

#[async_trait(?Send)]
impl Store for Memory {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        Ok(self.snapshot(self.keys.borrow().get(key).unwrap_or(&Key::default()), names))
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        if !self.is_at(key, version) {
            return Ok(Commit::Conflict);
        }
        let mut keys = self.keys.borrow_mut();
        let key = keys.entry(key.to_owned()).or_default();
        key.version = Version(fastrand::i64(1..));
        key.state = Some(change.state.clone());
        key.entries.extend(change.put.iter().cloned());
        change.delete.iter().for_each(|name| drop(key.entries.remove(name)));
        key.expiries.retain(|_, expiry| *expiry > Instant::now());
        match change.lease {
            Some(LeaseChange::Start(lease)) => key.expiries.insert(lease.id, Instant::now() + lease.ttl),
            Some(LeaseChange::End(id)) => key.expiries.remove(&id),
            None => None,
        };
        let notifiers = self.notifiers.borrow();
        change.wake.iter().filter_map(|id| notifiers.get(id)).for_each(|notifier| notifier.notify_one());
        Ok(change.done(key.version))
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let mut keys = self.keys.borrow_mut();
        match keys.get_mut(key).and_then(|key| key.expiries.get_mut(&lease.id)) {
            Some(expiry) if *expiry > Instant::now() => {
                *expiry = Instant::now() + lease.ttl;
                Ok(Renewal::Kept(lease.ttl))
            }
            _ => Ok(Renewal::Gone),
        }
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let unchanged = self.is_at(key, version);
        if unchanged {
            self.keys.borrow_mut().remove(key);
        }
        Ok(unchanged)
    }

    async fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        Ok(self.keys.borrow().iter().map(|(name, key)| (name.clone(), self.snapshot(key, &[]))).collect())
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    fn watch(&mut self, _key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        notifier.notify_one();
        self.notifiers.borrow_mut().insert(lease, notifier);
        true
    }
}
