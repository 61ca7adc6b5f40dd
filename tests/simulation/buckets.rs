//! A server of the kind of a bucket. It stamps in whole seconds, on machines whose clocks differ
//! by as much as the adapter allows, and each request goes over a link of its own luck.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use cronlock::digest::digest;
use cronlock::store::conditional::{
    Conditional, FetchedHead, HeadObject, MAX_SERVER_SKEW, Objects, PageId, SizeLimits, Tag, Written,
};
use cronlock::store::{
    Change, Commit, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store, Version,
};
use jiff::Timestamp;

use crate::network::Route;
use crate::scenario::EPOCH;
use crate::witness::Witness;
use crate::{between, now};

/// So that the few runs of one story go through pages, ranges, garbage and strays.
pub const SMALL_LIMITS: SizeLimits = SizeLimits {
    journal_due_bytes: 100,
    journal_full_bytes: 900,
    page_bytes: 1000,
    large_entry_bytes: 250,
    entries_per_range: 3,
    pages_between_searches: 3,
};

/// Clones share their data.
#[derive(Clone)]
pub struct Bucket {
    /// How far the slowest machine's clock is ahead.
    lead: Duration,
    keys: Rc<RefCell<BTreeMap<String, KeyObjects>>>,
}

#[derive(Default)]
pub struct KeyObjects {
    lead: Duration,
    pub head: Option<HeadObject>,
    /// Oldest first, since their names are random and a seed must replay.
    pub pages: Vec<(PageId, Vec<u8>)>,
    pub requests: usize,
    pub page_bytes_written: usize,
}

impl Bucket {
    pub fn new() -> Self {
        Self { lead: between(0.0..1.0), keys: Rc::default() }
    }

    pub fn key(&self, key: &str) -> RefMut<'_, KeyObjects> {
        let new = || KeyObjects { lead: self.lead, ..KeyObjects::default() };
        RefMut::map(self.keys.borrow_mut(), |keys| keys.entry(key.into()).or_insert_with(new))
    }

    pub fn open(&self, route: Route, limits: SizeLimits) -> Conditional<BucketLink> {
        Conditional::new(BucketLink { bucket: self.clone(), route }, limits)
    }
}

impl KeyObjects {
    /// By the slowest machine or the fastest.
    fn stamp(&self) -> Timestamp {
        let skew = if fastrand::bool() { MAX_SERVER_SKEW } else { Duration::ZERO };
        Timestamp::from_second((EPOCH + now().0 + self.lead + skew).as_second()).unwrap()
    }

    fn fetch(&self) -> FetchedHead {
        FetchedHead { name: "the head".into(), object: self.head.clone(), now: self.stamp() }
    }

    /// As with an ETag, the same body gives the same tag.
    fn put_head(&mut self, tag: Option<&Tag>, body: &str) -> Option<Written> {
        if self.head.as_ref().map(|head| &head.written.tag) != tag {
            return None;
        }
        let tag = digest(body.as_bytes());
        self.head =
            Some(HeadObject { body: body.into(), written: Written { tag: tag.clone(), at: self.stamp() } });
        Some(Written { tag, at: self.stamp() })
    }
}

pub struct BucketLink {
    bucket: Bucket,
    route: Route,
}

impl BucketLink {
    async fn call<T: 'static>(&self, key: &str, call: impl Fn(&mut KeyObjects) -> T + 'static) -> Result<T> {
        self.bucket.key(key).requests += 1;
        let key = key.to_owned();
        self.route.call(self.bucket.clone(), async move |bucket| Ok(call(&mut bucket.key(&key)))).await
    }
}

#[async_trait(?Send)]
impl Objects for BucketLink {
    async fn get_head(&mut self, key: &str) -> Result<FetchedHead> {
        self.call(key, |data| data.fetch()).await
    }

    async fn put_head(&mut self, key: &str, tag: Option<&Tag>, body: &str) -> Result<Option<Written>> {
        let (tag, body) = (tag.cloned(), body.to_owned());
        self.call(key, move |data| data.put_head(tag.as_ref(), &body)).await
    }

    async fn erase_head(&mut self, key: &str, tag: &Tag) -> Result<bool> {
        Ok(self.put_head(key, Some(tag), "").await?.is_some())
    }

    async fn list_heads(&mut self, _from: &str) -> Result<(Vec<FetchedHead>, Option<String>)> {
        Ok((self.bucket.keys.borrow().values().map(KeyObjects::fetch).collect(), None))
    }

    async fn get_page(&mut self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>> {
        let page = page.clone();
        self.call(key, move |data| {
            data.pages.iter().find(|(id, _)| *id == page).map(|(_, body)| body.clone())
        })
        .await
    }

    async fn put_page(&mut self, key: &str, page: &PageId, body: &[u8]) -> Result<()> {
        self.bucket.key(key).page_bytes_written += body.len();
        let (page, body) = (page.clone(), body.to_vec());
        self.call(key, move |data| data.pages.push((page.clone(), body.clone()))).await
    }

    async fn delete_page(&mut self, key: &str, page: &PageId) -> Result<()> {
        let page = page.clone();
        self.call(key, move |data| data.pages.retain(|(id, _)| *id != page)).await
    }

    async fn list_pages(&mut self, key: &str) -> Result<Vec<PageId>> {
        self.call(key, |data| data.pages.iter().map(|(id, _)| id.clone()).collect()).await
    }
}

/// Tells the witness of the commits that were confirmed, which the checker asks for.
pub struct Witnessed {
    pub store: Conditional<BucketLink>,
    pub place: usize,
    pub witness: Rc<Witness>,
}

#[async_trait(?Send)]
impl Store for Witnessed {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        self.store.read(key, names).await
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let sent = now();
        let commit = self.store.commit(key, version, change).await?;
        if commit != Commit::Conflict {
            self.witness.committed(self.place, sent, change);
        }
        Ok(commit)
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.store.renew(key, lease).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.store.erase(key, version).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        self.store.list(from).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.store.peek(keys).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        self.store.inspect().await
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        self.store.watch(key, lease, notifier)
    }
}
