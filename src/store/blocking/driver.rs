//! What a backend that blocks must give.

use std::time::Duration;

use crate::store::neighbours::lookout::WakeMarks;
use crate::store::{
    Change, Commit, Finding, KeyPage, Lease, LeaseId, Renewal, Result, Seal, Snapshot, Version,
};

/// One connection. The methods are those of [`Store`](crate::store::Store). After an error it is dropped.
pub trait Driver {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot>;
    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit>;
    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal>;
    fn erase(&mut self, key: &str, version: Version) -> Result<bool>;
    fn list(&mut self, from: &str) -> Result<KeyPage>;
    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>>;
    fn inspect(&mut self) -> Result<Vec<Finding>>;

    fn set_seal(&mut self, _seal: Option<&Seal>) -> Result<()> {
        Ok(())
    }

    /// Asked each time that [`Server::IDLE_LIMIT`] passes without a call.
    fn may_hang_up(&mut self) -> bool {
        true
    }

    /// Calls `notify` once it is listening, and again whenever a commit wakes the lease, until
    /// `notify` returns false. A commit that wakes a lease and also ends it still notifies.
    fn listen(&mut self, _key: &str, _lease: LeaseId, _notify: &dyn Fn() -> bool) -> Result<()> {
        Ok(())
    }

    /// What a server with [`Server::sharing`] has in place of `listen`.
    fn wake_marks(&mut self) -> Result<WakeMarks> {
        Ok(WakeMarks::new())
    }
}

/// A server, and how to reach it.
pub trait Server: Send + Sync + 'static {
    type Driver: Driver;

    /// Whether [`Driver::listen`] works.
    const LISTENS: bool = false;

    /// Hang up after this long without a call, where connections are scarce.
    const IDLE_LIMIT: Option<Duration> = None;

    /// Given by a server whose connections are so scarce that the processes of a host take turns.
    fn sharing(&self) -> Option<Sharing> {
        None
    }

    /// `attempt` counts the connections made so far. A server with several addresses starts at
    /// a different one each time, since the last may be hanging.
    fn connect(&self, attempt: usize) -> Result<Self::Driver>;
}

/// Names by which the processes of one host find each other. Neither holds a secret.
#[derive(Clone)]
pub struct Sharing {
    /// Those that name the same one share a few connections to it.
    pub server: String,
    /// Those that name the same ones would get the same answers, so one process may ask for all.
    pub tables: String,
}
