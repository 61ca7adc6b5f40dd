//! The nodes of one namespace, as docs/backends/zookeeper.md lays them out.
//!
//! A key's version is the name of a child that each commit replaces. ZooKeeper's own version
//! check would not do: its count starts again when a key is erased and written anew.

use futures_util::future::try_join_all;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use zookeeper_client::Error::{NoNode, NodeExists, NotEmpty};
use zookeeper_client::{
    Acl, Acls, CreateMode, MultiReadResult, MultiWriteError, MultiWriteResult, MultiWriter, Permission,
};

use super::client::CountingClient;
use crate::store::{Change, Fault, LeaseChange, LeaseId, Snapshot, Version};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// A server hangs up without a word on a request over `jute.maxbuffer`, by default 1 MiB.
pub const MAX_REQUEST_BYTES: usize = 900_000;
const KEYS_PER_READ: usize = 250;
/// Leases may expire between a look at the nodes and the write that counts on it.
const TRIES: usize = 8;

pub enum TreeError {
    Driver(zookeeper_client::Error),
    Fault(Fault),
}

impl From<zookeeper_client::Error> for TreeError {
    fn from(error: zookeeper_client::Error) -> Self {
        Self::Driver(error)
    }
}

pub type TreeResult<T> = std::result::Result<T, TreeError>;

#[derive(Clone)]
pub struct Tree {
    pub root: String,
    pub acls: Acls<'static>,
}

pub struct LeaderClock {
    now: Timestamp,
    pub standalone: bool,
}

impl Tree {
    fn node(&self, key: &str) -> String {
        format!("{}/{}", self.root, utf8_percent_encode(key, ESCAPED))
    }

    pub fn lease(&self, key: &str, id: LeaseId) -> String {
        format!("{}/lease-{id}", self.node(key))
    }

    fn entry(&self, key: &str, name: &str) -> String {
        format!("{}/entries/{name}", self.node(key))
    }

    fn marker(&self, key: &str, version: Version) -> String {
        format!("{}/version-{}", self.node(key), version.0)
    }

    pub async fn clock(&self, client: &CountingClient) -> TreeResult<LeaderClock> {
        Ok(self.fresh(client, || async { Ok(()) }).await?.0)
    }

    /// Sends a write just ahead of `read`. The write gives the leader's clock, and a server
    /// answers in order, so even a follower has caught up by the time it reads.
    async fn fresh<T, F>(&self, client: &CountingClient, read: impl Fn() -> F) -> TreeResult<(LeaderClock, T)>
    where
        F: Future<Output = std::result::Result<T, zookeeper_client::Error>>,
    {
        // The driver sends a request when it is made, not when it is awaited.
        let send = || (client.set_data(&self.root, &[], None), read());
        let (write, value) = send();
        let (stat, value) = match write.await {
            Err(NoNode) => {
                // It may try each node of the path twice.
                client.numbers.add(2 * self.root.matches('/').count());
                client.mkdir(&self.root, &CreateMode::Persistent.with_acls(self.acls)).await?;
                let (write, value) = send();
                (write.await?, value)
            }
            stat => (stat?, value),
        };
        let now = Timestamp::from_millisecond(stat.mtime).map_err(|_| foreign(&self.root))?;
        // The upper half of a transaction id counts elections.
        Ok((LeaderClock { now, standalone: stat.mzxid >> 32 == 0 }, value.await?))
    }

    pub async fn read(
        &self,
        client: &CountingClient,
        key: &str,
        names: &[String],
    ) -> TreeResult<(LeaderClock, Snapshot)> {
        let node = self.node(key);
        let read = || {
            let mut reader = client.new_multi_reader();
            let added = (reader.add_get_children(&node).and_then(|()| reader.add_get_data(&node)))
                .and_then(|()| names.iter().try_for_each(|name| reader.add_get_data(&self.entry(key, name))));
            let results = reader.commit();
            async { added.and(results.await) }
        };
        let (clock, results) = self.fresh(client, read).await?;
        let mut results = results.into_iter();
        let mut snapshot = snapshot(&node, &mut results, clock.now)?;
        for name in names {
            snapshot.entries.extend(text(&node, results.next())?.map(|text| (name.clone(), text)));
        }
        Ok((clock, snapshot))
    }

    pub async fn list(&self, client: &CountingClient) -> TreeResult<Vec<String>> {
        let (_, names) = self.fresh(client, || client.list_children(&self.root)).await?;
        Ok(names.into_iter().map(|name| percent_decode_str(&name).decode_utf8_lossy().into_owned()).collect())
    }

    pub async fn peek(
        &self,
        client: &CountingClient,
        keys: &[String],
    ) -> TreeResult<Vec<(String, Snapshot)>> {
        let now = self.clock(client).await?.now;
        let batches = keys.chunks(KEYS_PER_READ).map(async |keys| {
            let mut reader = client.new_multi_reader();
            for node in keys.iter().map(|key| self.node(key)) {
                reader.add_get_children(&node)?;
                reader.add_get_data(&node)?;
            }
            reader.commit().await
        });
        let mut results = try_join_all(batches).await?.into_iter().flatten();
        keys.iter().map(|key| Ok((key.clone(), snapshot(&self.node(key), &mut results, now)?))).collect()
    }

    /// Gives or takes the permission to create children of the namespace's node. It is given to those
    /// who may write the node, which every read does.
    pub async fn allow_new_keys(&self, client: &CountingClient, is_allowed: bool) -> TreeResult<()> {
        self.clock(client).await?;
        let others = Permission::READ | Permission::WRITE | Permission::DELETE | Permission::ADMIN;
        let change = |acl: &Acl| {
            let kept = acl.permission() & others;
            let may_create = is_allowed && kept.has(Permission::WRITE);
            Acl::new(if may_create { kept | Permission::CREATE } else { kept }, acl.auth_id().clone())
        };
        let (acls, _) = client.get_acl(&self.root).await?;
        client.set_acl(&self.root, &acls.iter().map(change).collect::<Vec<_>>(), None).await?;
        Ok(())
    }

    /// Whether the lease is there and belongs to this session.
    pub async fn owns(&self, client: &CountingClient, key: &str, id: LeaseId) -> TreeResult<bool> {
        let path = self.lease(key, id);
        let (_, stat) = self.fresh(client, || client.check_stat(&path)).await?;
        Ok(stat.is_some_and(|stat| stat.ephemeral_owner == client.session_id().0))
    }

    /// Gives the new version, or nothing if the key is not at `version`.
    pub async fn commit(
        &self,
        client: &CountingClient,
        key: &str,
        version: Version,
        change: &Change,
    ) -> TreeResult<Option<Version>> {
        let next = Version::random();
        for tries in 0..TRIES {
            // The first look may have been at a follower that lags, or at no namespace at all.
            if tries > 0 {
                self.clock(client).await?;
            }
            if let Some(writer) = self.plan(client, key, (version, next), change).await? {
                // Only our own write names the new version, so no other answer can pass for it.
                let is_ours = |result: &MultiWriteResult| matches!(result, MultiWriteResult::Create { path, .. } if *path == self.marker(key, next));
                if let Some(results) = applied(writer).await? {
                    return results.iter().any(is_ours).then_some(Some(next)).ok_or_else(mismatch);
                }
            } else if tries > 0 {
                return Ok(None);
            }
        }
        Err(busy())
    }

    /// A multi fails on a node that it did not expect, so this looks at which of them exist.
    async fn plan<'a>(
        &self,
        client: &'a CountingClient,
        key: &str,
        (version, next): (Version, Version),
        change: &Change,
    ) -> TreeResult<Option<MultiWriter<'a>>> {
        let node = self.node(key);
        let mut reader = client.new_multi_reader();
        reader.add_get_children(&node)?;
        for name in change.put.iter().map(|(name, _)| name).chain(&change.delete) {
            reader.add_get_children(&self.entry(key, name))?;
        }
        let mut results = reader.commit().await?.into_iter();
        let found = outline(&node, children(results.next())?.as_deref())?;
        if found.version != version {
            return Ok(None);
        }

        let kept = CreateMode::Persistent.with_acls(self.acls);
        let mut writer = client.new_multi_writer();
        if version == Version::ABSENT {
            writer.add_create(&node, change.state.as_bytes(), &kept)?;
            writer.add_create(&format!("{node}/entries"), &[], &kept)?;
        } else {
            writer.add_delete(&self.marker(key, version), None)?;
            writer.add_set_data(&node, change.state.as_bytes(), None)?;
        }
        writer.add_create(&self.marker(key, next), &[], &kept)?;
        for (name, text) in &change.put {
            match children(results.next())? {
                Some(_) => writer.add_set_data(&self.entry(key, name), text.as_bytes(), None)?,
                None => writer.add_create(&self.entry(key, name), text.as_bytes(), &kept)?,
            }
        }
        for name in &change.delete {
            if children(results.next())?.is_some() {
                writer.add_delete(&self.entry(key, name), None)?;
            }
        }
        for id in found.leases.iter().filter(|id| change.wake.contains(id)) {
            writer.add_set_data(&self.lease(key, *id), &[], None)?;
        }
        // A lease that starts again is made anew, since it may belong to an earlier session.
        let changed = change.lease.map(|lease| match lease {
            LeaseChange::Start(lease) => lease.id,
            LeaseChange::End(id) => id,
        });
        if let Some(id) = changed.filter(|id| found.leases.contains(id)) {
            writer.add_delete(&self.lease(key, id), None)?;
        }
        if let Some(lease) = change.started() {
            writer.add_create(
                &self.lease(key, lease.id),
                &[],
                &CreateMode::Ephemeral.with_acls(self.acls),
            )?;
        }
        Ok(Some(writer))
    }

    /// Entries that do not fit in one request go first, in batches that each check the version.
    pub async fn erase(&self, client: &CountingClient, key: &str, version: Version) -> TreeResult<bool> {
        let node = self.node(key);
        let entries = format!("{node}/entries");
        // Each operation has a name of up to 100 bytes, and a header.
        let per_request = (MAX_REQUEST_BYTES / (entries.len() + 120)).max(1);
        for _ in 0..TRIES {
            self.clock(client).await?;
            let mut reader = client.new_multi_reader();
            reader.add_get_children(&node)?;
            reader.add_get_children(&entries)?;
            let mut results = reader.commit().await?.into_iter();
            let own = children(results.next())?;
            if outline(&node, own.as_deref())?.version != version {
                return Ok(false);
            }
            let Some(own) = own else { return Ok(true) };
            let names = children(results.next())?.unwrap_or_default();
            let batches = names.len().div_ceil(per_request).max(1);
            for batch in 1..=batches {
                let mut writer = client.new_multi_writer();
                writer.add_check_version(&self.marker(key, version), -1)?;
                for name in names.iter().skip((batch - 1) * per_request).take(per_request) {
                    writer.add_delete(&self.entry(key, name), None)?;
                }
                if batch == batches {
                    own.iter().try_for_each(|name| writer.add_delete(&format!("{node}/{name}"), None))?;
                    writer.add_delete(&node, None)?;
                }
                match applied(writer).await?.is_some() {
                    true if batch == batches => return Ok(true),
                    true => {}
                    false => break,
                }
            }
        }
        Err(busy())
    }
}

/// `None` if the nodes are no longer as they were seen.
async fn applied(mut writer: MultiWriter<'_>) -> TreeResult<Option<Vec<MultiWriteResult>>> {
    match writer.commit().await {
        Ok(results) => Ok(Some(results)),
        Err(MultiWriteError::OperationFailed { source: NoNode | NodeExists | NotEmpty, .. }) => Ok(None),
        Err(error) => Err(TreeError::Driver(error.into())),
    }
}

/// From the next two results: a key's children and its data.
fn snapshot(
    node: &str,
    results: &mut impl Iterator<Item = MultiReadResult>,
    now: Timestamp,
) -> TreeResult<Snapshot> {
    let outline = outline(node, children(results.next())?.as_deref())?;
    Ok(Snapshot { now, state: text(node, results.next())?, ..outline })
}

/// The version and the leases, which the names of a key's children give.
fn outline(node: &str, children: Option<&[String]>) -> TreeResult<Snapshot> {
    let Some(children) = children else { return Ok(Snapshot::default()) };
    let mut versions = children.iter().filter_map(|name| name.strip_prefix("version-")?.parse().ok());
    // With two, as on a server that has missed a commit, two rivals could each replace one.
    let version = versions.next().filter(|_| versions.next().is_none());
    Ok(Snapshot {
        version: Version(version.ok_or_else(|| foreign(node))?),
        leases: children.iter().filter_map(|name| name.strip_prefix("lease-")?.parse().ok()).collect(),
        ..Snapshot::default()
    })
}

fn children(result: Option<MultiReadResult>) -> TreeResult<Option<Vec<String>>> {
    match result {
        Some(MultiReadResult::Children { children }) => Ok(Some(children)),
        other => absent(other),
    }
}

fn text(node: &str, result: Option<MultiReadResult>) -> TreeResult<Option<String>> {
    match result {
        Some(MultiReadResult::Data { data, .. }) => {
            String::from_utf8(data).map(Some).map_err(|_| foreign(node))
        }
        other => absent(other),
    }
}

fn absent<T>(result: Option<MultiReadResult>) -> TreeResult<Option<T>> {
    match result {
        Some(MultiReadResult::Error { err: NoNode }) => Ok(None),
        Some(MultiReadResult::Error { err }) => Err(err.into()),
        _ => Err(mismatch()),
    }
}

fn foreign(node: &str) -> TreeError {
    TreeError::Fault(Fault::refused(format!(
        "the ZooKeeper node {node:?} is not as cronlock wrote it; remove it, or choose another chroot"
    )))
}

fn mismatch() -> TreeError {
    TreeError::Fault(Fault::unreachable("ZooKeeper's answer does not match the request"))
}

fn busy() -> TreeError {
    TreeError::Fault(Fault::unreachable("the key's nodes in ZooKeeper keep changing"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_exactly_one_version() {
        let version = |names: &str| {
            let children: Vec<_> = names.split(' ').map(String::from).collect();
            outline("/k", Some(&children)).ok().map(|snapshot| snapshot.version)
        };
        assert_eq!(version("entries version--7"), Some(Version(-7)));
        assert_eq!(version("entries"), None);
        assert_eq!(version("version-1 entries version-2"), None);
    }
}
