//! From conditional writes to a [`Store`].

use async_trait::async_trait;
use jiff::Timestamp;

use super::head::Head;
use super::objects::{FetchedHead, Objects, Tag};
use super::pager::{Pager, SizeLimits, lost_page};
use crate::store::retry::contended;
use crate::store::{
    Change, Commit, Finding, KeyPage, Lease, LeaseChange, LeaseId, Notifier, Renewal, Result, Snapshot,
    Store, Version,
};

/// After this many lost races the call fails, so that its caller pauses before it tries again.
const MAX_TRIES: usize = 6;
/// Hosts may reach one server under several names.
const PROOFS_KEPT: usize = 8;
/// No job has this key, as a job's key is never empty.
const TRIAL_KEY: &str = "";

/// A [`Store`] on a server that is atomic for one object only, and that expires nothing.
///
/// | what | where |
/// |---|---|
/// | the version, the state and the leases | in the key's *head* |
/// | entries that changed lately, such as a quorum's ballots | in the head's *journal* |
/// | other entries: older claims, history and output | in *pages*, which the head points to |
///
/// # Why it is safe
///
/// **A commit is atomic.** The head is the only object that changes, and each write of it is
/// conditional on the tag of the head that it was made from. Each body has a nonce, so no tag
/// returns, and a write that is repeated or late fails. A page gets a new name, is written before
/// the head that points to it, and never changes. So one head fixes the whole key, entries included.
///
/// **No page in use is deleted.** A head points only to pages of the version before it, and to
/// pages that were written for its own commit. Take a page that exists while the key is at version
/// V, and that the commit which ends V does not point to. Its own commit was made from V or from
/// an earlier version, so that can no longer land, and no later head will point to the page. Only
/// such pages are deleted, and only once V has ended. A reader whose page is gone has an old head,
/// and starts again. (The one version that returns is that of an erased key. A first commit that
/// lands after the key was made and erased may so lack a page, and then the key is refused.)
///
/// **A lease lasts its TTL.** It counts from the server's stamp on the write that renewed it, which
/// was taken after the holder sent that write. It has expired once the stamp on an answer is later
/// by the TTL and [`EXPIRY_MARGIN`](super::EXPIRY_MARGIN). Rounding can add under a second to that
/// difference, and two machines' clocks at most [`MAX_SERVER_SKEW`](super::MAX_SERVER_SKEW), so a
/// full TTL has really passed. No host's clock has a part in this.
///
/// **A lease that was seen gone stays gone.** A read first removes an expired lease by a
/// conditional write, and only then reports it gone. A late renewal races with that write on one
/// tag. If the renewal wins, the reader looks again and finds the lease alive. If it loses, it
/// finds no lease. So a renewal needs no clock: a lease that is still in the head is one that
/// nobody has acted against. (A list or a peek does not write, and is only for showing.)
///
/// **The server honours conditions.** Some ignore them and answer that all is well. So no commit is
/// sent to a doubted server until it has turned down a false condition. The head remembers that,
/// and only a key's first commit pays for it.
pub struct Conditional<O> {
    objects: O,
    limits: SizeLimits,
    /// What we know of the key that was used last.
    recent: Option<KeyCache>,
}

struct KeyCache {
    key: String,
    /// It saves a read before a write. If it is out of date, the write's condition fails.
    seen: Option<SeenHead>,
    pager: Pager,
}

#[derive(Clone)]
struct SeenHead {
    head: Head,
    tag: Option<Tag>,
}

/// One call's work on one key.
struct KeyCall<'a, O> {
    objects: &'a mut O,
    cache: &'a mut KeyCache,
}

impl<O: Objects> Conditional<O> {
    pub fn new(objects: O, limits: SizeLimits) -> Self {
        Self { objects, limits, recent: None }
    }

    fn on(&mut self, key: &str) -> KeyCall<'_, O> {
        self.recent.take_if(|cache| cache.key != key);
        let new = || KeyCache { key: key.into(), seen: None, pager: Pager::new(key, self.limits) };
        KeyCall { objects: &mut self.objects, cache: self.recent.get_or_insert_with(new) }
    }
}

impl<O: Objects> KeyCall<'_, O> {
    /// The head as it is now, once its expired leases have been removed, and the server's time.
    async fn fetch(&mut self) -> Result<(SeenHead, Timestamp)> {
        for _ in 0..MAX_TRIES {
            let fetched = self.objects.get_head(&self.cache.key).await?;
            let (mut head, now) = (Head::decode(&fetched)?, fetched.now);
            let tag = fetched.object.map(|object| object.written.tag);
            if !head.drop_expired_leases(now) {
                return Ok((self.cache.seen.insert(SeenHead { head, tag }).clone(), now));
            }
            if let Some(seen) = self.write(head, tag).await? {
                return Ok((seen, now));
            }
        }
        Err(contended())
    }

    /// The head that we saw last if it `fits`, and otherwise the head as it is now.
    async fn recall(&mut self, fits: impl Fn(&Head) -> bool) -> Result<SeenHead> {
        match self.cache.seen.take() {
            Some(seen) if fits(&seen.head) => Ok(seen),
            _ => Ok(self.fetch().await?.0),
        }
    }

    /// `None` if the stored head no longer has `tag`.
    async fn write(&mut self, mut head: Head, tag: Option<Tag>) -> Result<Option<SeenHead>> {
        self.cache.seen = None;
        let body = head.encode(&self.cache.key)?;
        if let Some(written) = self.objects.put_head(&self.cache.key, tag.as_ref(), &body).await? {
            head.stamp(written.at);
            self.cache.seen = Some(SeenHead { head, tag: Some(written.tag) });
        }
        Ok(self.cache.seen.clone())
    }

    async fn read(&mut self, names: &[String]) -> Result<Snapshot> {
        let mut incomplete = None;
        for _ in 0..MAX_TRIES {
            let (SeenHead { head, .. }, now) = self.fetch().await?;
            if incomplete == Some(head.version) {
                return Err(lost_page());
            }
            match self.cache.pager.read(self.objects, &head.entries, names).await? {
                Some(entries) => return Ok(Snapshot { entries, ..head.snapshot(now) }),
                None => incomplete = Some(head.version),
            }
        }
        Err(contended())
    }

    async fn commit(&mut self, base: Version, change: &Change) -> Result<Commit> {
        let mut seen = self.recall(|head| head.version == base.0).await?;
        if seen.head.version != base.0 {
            return Ok(Commit::Conflict);
        }
        let proven_on = self.prove(&seen.head).await?;
        let Some(entries) = self.cache.pager.prepare(self.objects, &seen.head.entries, change).await? else {
            let is_current = self.fetch().await?.0.head.version == base.0;
            return if is_current { Err(lost_page()) } else { Ok(Commit::Conflict) };
        };
        let version = Version::random();
        // Renewals and expiries change the tag and the leases, and leave the version alone.
        for _ in 0..MAX_TRIES {
            let SeenHead { mut head, tag } = seen;
            (head.version, head.state) = (version.0, Some(change.state.clone()));
            (head.entries, head.proven_on) = (entries.clone(), proven_on.clone());
            match change.lease {
                Some(LeaseChange::Start(lease)) => head.start_lease(lease),
                Some(LeaseChange::End(id)) => drop(head.leases.remove(&id)),
                None => {}
            }
            seen = match self.write(head, tag).await? {
                Some(written) => written,
                None => self.fetch().await?.0,
            };
            // After a write that was turned down, this means that it was delivered twice.
            if seen.head.version == version.0 {
                self.cache.pager.landed();
                return Ok(change.done(version));
            }
            if seen.head.version != base.0 {
                return Ok(Commit::Conflict);
            }
        }
        Err(contended())
    }

    /// The head's list of proven servers, with ours in it.
    async fn prove(&mut self, head: &Head) -> Result<Vec<String>> {
        let mut proven_on = head.proven_on.clone();
        if let Some(server) = self.objects.doubted_server().filter(|server| !proven_on.contains(server)) {
            self.objects.prove_conditions().await?;
            proven_on.insert(0, server);
            proven_on.truncate(PROOFS_KEPT);
        }
        Ok(proven_on)
    }

    async fn renew(&mut self, lease: Lease) -> Result<Renewal> {
        for _ in 0..MAX_TRIES {
            let SeenHead { mut head, tag } = self.recall(|head| head.leases.contains_key(&lease.id)).await?;
            if !head.leases.contains_key(&lease.id) {
                return Ok(Renewal::Gone);
            }
            head.start_lease(lease);
            if self.write(head, tag).await?.is_some() {
                return Ok(Renewal::Kept(lease.ttl));
            }
        }
        Err(contended())
    }

    async fn erase(&mut self, version: Version) -> Result<bool> {
        let key = self.cache.key.clone();
        for _ in 0..MAX_TRIES {
            let (SeenHead { head, tag }, _) = self.fetch().await?;
            let Some(tag) = tag.filter(|_| head.version == version.0 && version != Version::ABSENT) else {
                return Ok(head.version == version.0);
            };
            // Listed first, since a page that is written afterwards may belong to the key's next life.
            let pages = self.objects.list_pages(&key).await?;
            self.cache.seen = None;
            if self.objects.erase_head(&key, &tag).await? {
                self.objects.delete_pages(&key, &pages).await?;
                return Ok(true);
            }
        }
        Err(contended())
    }
}

#[async_trait(?Send)]
impl<O: Objects> Store for Conditional<O> {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        self.on(key).read(names).await
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        self.on(key).commit(version, change).await
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.on(key).renew(lease).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.on(key).erase(version).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let (heads, next) = self.objects.list_heads(from).await?;
        let keys = snapshots(heads)?.into_iter().map(|(key, snapshot)| (key, Some(snapshot.into())));
        Ok(KeyPage { keys: keys.collect(), next })
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        snapshots(self.objects.get_heads(keys).await?)
    }

    /// A key has no pages until it has been run many times, so their permissions are tried here.
    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let page = format!("{:016x}", Version::random().0);
        self.objects.prove_conditions().await?;
        self.objects.put_page(TRIAL_KEY, &page, b"{}").await?;
        self.objects.get_page(TRIAL_KEY, &page).await?;
        self.objects.delete_page(TRIAL_KEY, &page).await?;
        self.objects.list_pages(TRIAL_KEY).await?;
        self.objects.inspect().await
    }

    fn watch(&mut self, _key: &str, _lease: LeaseId, _notifier: Notifier) -> bool {
        false
    }
}

/// The keys that have a state.
fn snapshots(heads: Vec<FetchedHead>) -> Result<Vec<(String, Snapshot)>> {
    let mut keys = Vec::new();
    for fetched in heads {
        let mut head = Head::decode(&fetched)?;
        head.drop_expired_leases(fetched.now);
        if head.state.is_some() {
            keys.push((head.key.clone(), head.snapshot(fetched.now)));
        }
    }
    Ok(keys)
}
