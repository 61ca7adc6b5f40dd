//! A store in memory on the async runtime's clock, which tests can pause. It is the plainest
//! statement of what a store does.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Change, Commit, Finding, KEYS_PER_PAGE, KeyPage, Lease, LeaseChange, LeaseId, Notifier, Renewal, Result,
    Snapshot, Store, Version,
};

/// Clones share their data, as connections share a server.
#[derive(Clone)]
pub struct Memory {
    keys: Rc<RefCell<BTreeMap<String, StoredKey>>>,
    notifiers: Rc<RefCell<BTreeMap<LeaseId, Notifier>>>,
    started: Instant,
    /// When it last came back from a backup.
    restarted: Rc<Cell<Option<Instant>>>,
    /// What the store's clock showed at `started`, as it would now have it.
    origin: Rc<Cell<Timestamp>>,
}

/// All the data of a [`Memory`] at one instant.
#[derive(Clone)]
pub struct Backup(BTreeMap<String, StoredKey>);

#[derive(Clone, Default)]
struct StoredKey {
    version: Version,
    state: Option<String>,
    entries: BTreeMap<String, String>,
    expiries: BTreeMap<LeaseId, Timestamp>,
}

impl Memory {
    pub fn starting_at(time: Timestamp) -> Self {
        Self {
            keys: Rc::default(),
            notifiers: Rc::default(),
            started: Instant::now(),
            restarted: Rc::default(),
            origin: Rc::new(Cell::new(time)),
        }
    }

    /// How many entries and leases are stored, over all keys.
    pub fn size(&self) -> usize {
        self.keys.borrow().values().map(|key| key.entries.len() + key.expiries.len()).sum()
    }

    /// Loses all data, as a restart without persistence does.
    pub fn wipe(&self) {
        self.replace(BTreeMap::new());
    }

    pub fn backup(&self) -> Backup {
        Backup(self.keys.borrow().clone())
    }

    /// Goes back to older data, as a restart from a snapshot does. Its leases keep their old expiries.
    pub fn restore(&self, backup: Backup) {
        self.restarted.set(Some(Instant::now()));
        self.replace(backup.0);
    }

    fn replace(&self, keys: BTreeMap<String, StoredKey>) {
        *self.keys.borrow_mut() = keys;
        self.notifiers.borrow().values().for_each(|notifier| notifier.notify_one());
    }

    /// Expiries are times on this clock, so every lease has that much longer to live.
    pub fn set_clock_back(&self, by: Duration) {
        self.origin.set(self.origin.get() - by);
    }

    fn now(&self) -> Timestamp {
        self.origin.get() + self.started.elapsed()
    }

    fn snapshot(&self, key: &StoredKey, names: &[String]) -> Snapshot {
        let entry = |name: &String| Some((name.clone(), key.entries.get(name)?.clone()));
        let now = self.now();
        let live = key.expiries.iter().filter(|(_, expiry)| **expiry > now);
        Snapshot {
            version: key.version,
            now,
            state: key.state.clone(),
            entries: names.iter().filter_map(entry).collect(),
            leases: live.clone().map(|(id, _)| *id).collect(),
            uptime: self.restarted.get().map(|since| since.elapsed()),
            time_left: live.map(|(id, expiry)| (*id, expiry.duration_since(now).unsigned_abs())).collect(),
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
        Ok(self.snapshot(self.keys.borrow().get(key).unwrap_or(&StoredKey::default()), names))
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
        key.expiries.retain(|_, expiry| *expiry > self.now());
        match change.lease {
            Some(LeaseChange::Start(lease)) => key.expiries.insert(lease.id, self.now() + lease.ttl),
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
            Some(expiry) if *expiry > self.now() => {
                *expiry = self.now() + lease.ttl;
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

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let keys = self.keys.borrow();
        let rest = keys.range(from.to_owned()..).map(|(key, _)| key.clone());
        Ok(KeyPage::of_sorted(rest.take(KEYS_PER_PAGE + 1).collect()))
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let stored = self.keys.borrow();
        Ok(keys.iter().filter_map(|key| Some((key.clone(), self.snapshot(stored.get(key)?, &[])))).collect())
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
