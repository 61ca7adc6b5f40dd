//! What cronlock needs of a store.
//!
//! A store knows nothing of locks. For each key it keeps three things:
//!
//! - the *state*, one text that changes only by compare-and-set on its [`Version`];
//! - *entries*, named texts that are kept until deleted and read only when asked for;
//! - *leases*, bare names that vanish unless they are renewed in time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use uuid::Uuid;

use super::seal::Seal;

/// The most entries that one read asks for, and that one change puts and deletes in all.
pub const MAX_ENTRIES_PER_CALL: usize = 100;
pub const MAX_KEYS_PER_PEEK: usize = 500;
/// The length of a page of bare keys, where the server lets us choose.
pub const KEYS_PER_PAGE: usize = 5000;

/// One namespace of one backend. It connects on first use, and again after a failure.
///
/// A call may never return, so the caller sets the deadline, and may drop the call at any point.
/// A key is up to 200 bytes of any text. An entry's name is up to 100 of `a-z`, `0-9` and `-`.
#[async_trait(?Send)]
pub trait Store {
    /// Sees every commit that returned before this call began. Gives the entries in `names`.
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot>;

    /// Applies all of `change` if the key is still at `version`, and otherwise none of it.
    /// After an error the change may have been applied, or may yet be.
    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit>;

    /// Extends a lease that is still there, and leaves the version alone. If the lease expires
    /// while the call is under way, others may see it gone, so a late answer must not be trusted.
    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal>;

    /// Removes all that is stored under the key, if it is still at `version`.
    async fn erase(&mut self, key: &str, version: Version) -> Result<bool>;

    /// One page of the keys. `from` is empty for the first, and then the `next` of the page before.
    /// The pages have every key that has a state. They may have others too, and a key twice.
    async fn list(&mut self, from: &str) -> Result<KeyPage>;

    /// Snapshots without entries of one key or more, in any order. One with no state may be left out.
    /// They are good enough to show, though not to decide by.
    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>>;

    /// The server's settings that put the promises at risk.
    async fn inspect(&mut self) -> Result<Vec<Finding>>;

    /// From now on, notifies `notifier` when a commit wakes this lease, and whenever it may have missed
    /// that, as when it begins to listen. It is a hint only, and it replaces any earlier watch.
    /// Returns false if this store cannot notify, so that it has to be polled.
    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool;

    /// How many waiters are `ahead` of the watched lease, or `None` once it waits no longer. A store
    /// that must ask its server for wakes asks more often for one whose turn is near.
    fn set_place(&mut self, _ahead: Option<usize>) {}

    /// Makes the store refuse to create keys in this namespace, or with `None` lets it again. Release
    /// 0.1.1 may then be unable to change other keys too. It is refused if the store has no way to.
    ///
    /// A store that 0.1.1 cannot use has nothing to do. A quorum's or a fallback's are sealed one by one.
    async fn set_seal(&mut self, _seal: Option<&Seal>) -> Result<()> {
        Ok(())
    }

    /// Says goodbye to a server that would otherwise keep a session.
    async fn close(&mut self) {}
}

pub type Notifier = Arc<Notify>;

pub type LeaseId = Uuid;

/// Names one commit of one key. It is not used again, even by a store that lost its data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub i64);

impl Version {
    /// The version of a key that has no state.
    pub const ABSENT: Self = Self(0);

    /// A new version, for stores that have none of their own.
    pub fn random() -> Self {
        Self(Uuid::new_v4().as_u64_pair().1.cast_signed())
    }
}

/// A key at one instant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: Version,
    /// The store's clock.
    pub now: Timestamp,
    pub state: Option<String>,
    pub entries: BTreeMap<String, String>,
    /// The leases that have not expired. Of those whose ids are of UUID version 8, which stand in a
    /// line, a store may show only the few that were started first. Each commit then also wakes
    /// the lowest of those.
    pub leases: BTreeSet<LeaseId>,
    /// How long each of them has left, in a store whose clock can be set back.
    pub time_left: BTreeMap<LeaseId, Duration>,
    /// How long the server has surely been up, if it is of a kind that forgets on a restart.
    pub uptime: Option<Duration>,
    /// Some of the stores behind this one had no say.
    pub degraded: bool,
}

impl Snapshot {
    /// The state, if the key has been used. An empty one, as a quorum's vote leaves, counts as absent.
    pub fn used_state(&self) -> Option<&str> {
        self.state.as_deref().filter(|text| !text.is_empty())
    }
}

#[derive(Debug, Default)]
pub struct KeyPage {
    /// In any order. A store that had to read a key to learn its name gives what a peek would.
    pub keys: Vec<(String, Option<Box<Snapshot>>)>,
    /// Where the next page begins. Only the store that gave it knows what it means.
    pub next: Option<String>,
}

impl KeyPage {
    pub fn last(keys: impl IntoIterator<Item = String>) -> Self {
        Self { keys: keys.into_iter().map(|key| (key, None)).collect(), next: None }
    }

    /// Of keys in order, from a query for one more than [`KEYS_PER_PAGE`]. That one begins the next page.
    pub fn of_sorted(mut keys: Vec<String>) -> Self {
        let next = if keys.len() > KEYS_PER_PAGE { keys.pop() } else { None };
        Self { next, ..Self::last(keys) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Change {
    pub state: String,
    /// Entries to create or overwrite. No name stands twice in `put` and `delete`.
    pub put: Vec<(String, String)>,
    /// Entries to remove. They need not exist.
    pub delete: Vec<String>,
    pub lease: Option<LeaseChange>,
    /// Leases whose watchers should look again. They need not exist.
    pub wake: Vec<LeaseId>,
    /// Leases whose turn comes after those. A store may wake them too, so that they log in early.
    pub soon: Vec<LeaseId>,
    /// The change means nothing once this machine has restarted, so a store that lives on this
    /// machine need not wait for the disk.
    pub transient: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub id: LeaseId,
    pub ttl: Duration,
}

impl Lease {
    /// The TTL for a store that counts milliseconds. It is one more, as the store rounds its clock down.
    pub(super) fn millis(self) -> i64 {
        (self.ttl.as_nanos().div_ceil(1_000_000) + 1).try_into().unwrap_or(i64::MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseChange {
    /// Creates the lease, or gives it its full time again.
    Start(Lease),
    /// Removes the lease. It need not exist.
    End(LeaseId),
}

impl Change {
    /// The lease that this change starts.
    pub fn started(&self) -> Option<Lease> {
        match self.lease {
            Some(LeaseChange::Start(lease)) => Some(lease),
            _ => None,
        }
    }

    /// For a store that marks wakes on leases: those to mark, as quoted ids with commas between.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub(super) fn leases_to_mark(&self) -> Option<String> {
        let own = self.lease.map(|(LeaseChange::Start(Lease { id, .. }) | LeaseChange::End(id))| id);
        let ids = self.wake.iter().chain(&self.soon).filter(|id| Some(**id) != own);
        Some(ids.map(|id| format!("'{id}'")).collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    }

    /// The answer of a store that applied this change and grants any TTL as asked.
    pub fn done(&self, version: Version) -> Commit {
        Commit::Done { version, granted: self.started().map(|lease| lease.ttl) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// A lease that the change started lasts at least `granted` from when the call began.
    Done { version: Version, granted: Option<Duration> },
    /// Read again. On a quorum the change may be there all the same.
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// The lease lasts at least this long from when the call began.
    Kept(Duration),
    /// Only some of the stores behind this one have it. Starting it again mends that.
    Partial,
    Gone,
}

/// Something that an operator should put right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub problem: String,
    pub remedy: String,
}

/// Why a call failed. The text gives the cause, and for a refusal the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Trying again may help: the server is down, busy, full of clients or changing leader.
    Unreachable(String),
    /// Trying again will not help: a wrong password, an unknown CA, a corrupt file.
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    pub fn unreachable(cause: impl fmt::Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub fn refused(cause: impl fmt::Display) -> Self {
        Self::Refused(cause.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unreachable(cause) | Self::Refused(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Fault {}
