//! The store: each call, on a session.

use std::cell::Cell;
use std::time::Duration;

use async_trait::async_trait;

use super::client::CountingClient;
use super::connection::NodeWatch;
use super::session::ZkSession;
use super::tree::{MAX_REQUEST_BYTES, Tree, TreeResult};
use crate::clock::Moment;
use crate::store::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Seal, Snapshot,
    Store, Version,
};

pub struct ZooKeeper {
    pub session: ZkSession,
    pub tree: Tree,
    pub ttl: Duration,
}

impl ZooKeeper {
    /// Runs a write that starts or extends a lease, and gives how long the lease lasts from now.
    ///
    /// Only the leader expires sessions. A follower tells it of a client's traffic up to half a
    /// tick later, so never if it is cut off by then, even though the write went through. But a
    /// follower does ask the leader before it accepts a connection, which restarts the timeout.
    async fn leasing<T>(
        &mut self,
        write: impl AsyncFn(&Tree, &CountingClient) -> TreeResult<T>,
    ) -> Result<(T, Duration)> {
        let began = Moment::now();
        self.session.has_leased = true;
        if !self.session.standalone {
            self.session.hang_up_unless_new();
        }
        let work =
            async |client: &CountingClient| Ok((write(&self.tree, client).await?, client.session_timeout()));
        let (value, timeout) = self.session.call(work).await?;
        let unseen =
            if self.session.standalone { Duration::ZERO } else { began.since(self.session.dialled()) };
        Ok((value, timeout.saturating_sub(unseen)))
    }
}

#[async_trait(?Send)]
impl Store for ZooKeeper {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (clock, snapshot) =
            self.session.call(async |client| self.tree.read(client, key, names).await).await?;
        self.session.standalone = clock.standalone;
        Ok(snapshot)
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let size = change.state.len() + change.put.iter().map(|(_, text)| text.len()).sum::<usize>();
        if size > MAX_REQUEST_BYTES {
            return Err(Fault::refused(format!(
                "ZooKeeper takes {MAX_REQUEST_BYTES} bytes in one write, not {size}; store less with a run"
            )));
        }
        let tries = Cell::new(0);
        let write = async |tree: &Tree, client: &CountingClient| {
            tries.set(tries.get() + 1);
            tree.commit(client, key, version, change).await
        };
        let (version, granted) = if change.started().is_some() {
            self.leasing(write).await.map(|(version, lasts)| (version, Some(lasts)))?
        } else {
            (self.session.call(async |client| write(&self.tree, client).await).await?, None)
        };
        match version {
            Some(version) => Ok(Commit::Done { version, granted }),
            // A repeat may have met its own first try.
            None if tries.get() > 1 => Err(Fault::unreachable("a write was not acknowledged")),
            None => Ok(Commit::Conflict),
        }
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.session.hurry();
        let (ours, lasts) = self.leasing(async |tree, client| tree.owns(client, key, lease.id).await).await?;
        Ok(if ours { Renewal::Kept(lasts) } else { Renewal::Gone })
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.session.call(async |client| self.tree.erase(client, key, version).await).await
    }

    /// All in one page, as ZooKeeper has no other way to list a node's children.
    async fn list(&mut self, _from: &str) -> Result<KeyPage> {
        self.session.call(async |client| self.tree.list(client).await).await.map(KeyPage::last)
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.session.call(async |client| self.tree.peek(client, keys).await).await
    }

    async fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        self.session.call(async |client| self.tree.allow_new_keys(client, seal.is_none()).await).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let look =
            async |client: &CountingClient| Ok((self.tree.clock(client).await?, client.session_timeout()));
        let (clock, granted) = self.session.call(look).await?;
        let mut findings = Vec::new();
        if granted > self.ttl {
            findings.push(Finding {
                problem: format!(
                    "ZooKeeper raises the TTL of {:?} to {granted:?}, so a dead holder blocks its key for longer",
                    self.ttl
                ),
                remedy: "lower minSessionTimeout or tickTime, or raise --ttl".into(),
            });
        }
        if !clock.standalone && self.session.servers() == 1 {
            findings.push(Finding {
                problem: "the URL names one server of an ensemble, so its loss stops running jobs".into(),
                remedy: "list every server, as in zk://HOST1,HOST2,HOST3".into(),
            });
        }
        Ok(findings)
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        self.session.watch(NodeWatch::new(self.tree.lease(key, lease), notifier));
        true
    }

    async fn close(&mut self) {
        self.session.close().await;
    }
}
