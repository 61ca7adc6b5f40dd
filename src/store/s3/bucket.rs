//! Heads and pages as objects: `keys/NAME` and `pages/NAME/ID`, under the prefix and the namespace.

use async_trait::async_trait;
use ureq::http::StatusCode;
use uuid::Uuid;

use super::client::{Precondition, S3Client};
use super::fault::not_s3;
use crate::clock::between;
use crate::digest::digest;
use crate::store::conditional::http::{HttpReply, in_parallel};
use crate::store::conditional::{
    EXPIRY_MARGIN, FetchedHead, HeadObject, Objects, PageId, Tag, Written, object_name,
};
use crate::store::{Fault, Finding, Result};

/// It has the form of an ETag, and is the digest of nothing that we write.
const FALSE_TAG: &str = "\"00000000000000000000000000000000\"";

pub struct Bucket {
    pub client: S3Client,
    /// `PREFIX/NAMESPACE`.
    pub root: String,
    pub namespace: String,
}

impl Bucket {
    fn head_name(&self, key: &str) -> String {
        format!("{}/keys/{}", self.root, object_name(&self.namespace, key))
    }

    fn pages_of(&self, key: &str) -> String {
        format!("{}/pages/{}", self.root, object_name(&self.namespace, key))
    }

    /// An object that only trials write, so that a server which ignores conditions harms no key.
    fn trial_name(&self) -> String {
        format!("{}/trial", self.root)
    }

    fn fetch_page(&self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>> {
        let reply = self.client.get(&format!("{}/{page}", self.pages_of(key)))?;
        Ok((reply.status == StatusCode::OK).then_some(reply.body))
    }

    fn remove_page(&self, key: &str, page: &PageId) -> Result<()> {
        self.client.delete(&format!("{}/{page}", self.pages_of(key)))
    }

    fn fetch(&self, name: String) -> Result<FetchedHead> {
        let reply = self.client.get(&name)?;
        let now = reply.time("date").ok_or_else(|| not_s3(reply.status))?;
        if reply.status != StatusCode::OK {
            return Ok(FetchedHead { name, object: None, now });
        }
        let written = written(&reply, "last-modified")?;
        let body = String::from_utf8_lossy(&reply.body).into();
        Ok(FetchedHead { name, object: Some(HeadObject { body, written }), now })
    }
}

fn written(reply: &HttpReply, stamp: &str) -> Result<Written> {
    let (tag, at) = reply.header("etag").zip(reply.time(stamp)).ok_or_else(|| not_s3(reply.status))?;
    Ok(Written { tag: tag.into(), at })
}

#[async_trait(?Send)]
impl Objects for Bucket {
    async fn get_head(&mut self, key: &str) -> Result<FetchedHead> {
        self.fetch(self.head_name(key))
    }

    async fn put_head(&mut self, key: &str, tag: Option<&Tag>, body: &str) -> Result<Option<Written>> {
        let precondition = tag.map_or(Precondition::IfAbsent, |tag| Precondition::IfTag(tag));
        let reply = self.client.put(&self.head_name(key), precondition, body.as_bytes())?;
        reply.map(|reply| written(&reply, "date")).transpose()
    }

    /// It is emptied. MinIO ignores the condition of a delete, so a late one would remove the key's next life.
    async fn erase_head(&mut self, key: &str, tag: &Tag) -> Result<bool> {
        Ok(self.put_head(key, Some(tag), "").await?.is_some())
    }

    async fn list_heads(&mut self, from: &str) -> Result<(Vec<FetchedHead>, Option<String>)> {
        let (listed, next) = self.client.list_from(&format!("{}/keys", self.root), from)?;
        let names: Vec<_> =
            listed.into_iter().filter(|object| object.size > 0).map(|object| object.key).collect();
        Ok((in_parallel(&names, |name| self.fetch(name.clone()))?, next))
    }

    async fn get_heads(&mut self, keys: &[String]) -> Result<Vec<FetchedHead>> {
        in_parallel(keys, |key| self.fetch(self.head_name(key)))
    }

    async fn get_page(&mut self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>> {
        self.fetch_page(key, page)
    }

    async fn get_pages(&mut self, key: &str, pages: &[PageId]) -> Result<Vec<Option<Vec<u8>>>> {
        in_parallel(pages, |page| self.fetch_page(key, page))
    }

    async fn put_page(&mut self, key: &str, page: &PageId, body: &[u8]) -> Result<()> {
        self.client.put(&format!("{}/{page}", self.pages_of(key)), Precondition::Always, body).map(drop)
    }

    async fn delete_page(&mut self, key: &str, page: &PageId) -> Result<()> {
        self.remove_page(key, page)
    }

    async fn delete_pages(&mut self, key: &str, pages: &[PageId]) -> Result<()> {
        in_parallel(pages, |page| self.remove_page(key, page)).map(drop)
    }

    async fn list_pages(&mut self, key: &str) -> Result<Vec<PageId>> {
        let folder = self.pages_of(key);
        let id = |name: &str| Some(name.strip_prefix(&folder)?.strip_prefix('/')?.to_owned());
        Ok(self.client.list(&folder)?.iter().filter_map(|object| id(&object.key)).collect())
    }

    fn doubted_server(&self) -> Option<String> {
        Some(digest(self.client.address.base.as_bytes()))
    }

    async fn prove_conditions(&mut self) -> Result<()> {
        let (name, body) = (self.trial_name(), Uuid::new_v4().to_string());
        let mut is_written =
            |precondition| Ok::<_, Fault>(self.client.put(&name, precondition, body.as_bytes())?.is_some());
        // The first write in a namespace rightly succeeds, since the object is not there yet.
        let ignored = if is_written(Precondition::IfAbsent)? && is_written(Precondition::IfAbsent)? {
            "If-None-Match"
        } else if is_written(Precondition::IfTag(FALSE_TAG))? {
            "If-Match"
        } else {
            return Ok(());
        };
        Err(Fault::refused(format!(
            "the server ignores {ignored} on writes, so every host would get the lock; \
             use a server that has conditional writes, or another backend"
        )))
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let (name, body) = (self.trial_name(), Uuid::new_v4().to_string());
        let before = self.fetch(name.clone())?.now;
        let reply = self.client.put(&name, Precondition::Always, body.as_bytes())?;
        let FetchedHead { object, now: after, .. } = self.fetch(name)?;

        let mut findings = Vec::new();
        if reply.is_some_and(|reply| reply.header("x-amz-expiration").is_some()) {
            findings.push(Finding {
                problem: "a lifecycle rule deletes objects under the prefix, and with them claims".into(),
                remedy: "let the rule expire only noncurrent versions there".into(),
            });
        }
        let is_off = |object: HeadObject| {
            let stamp = object.written.at;
            between(stamp, before).max(between(after, stamp)) > EXPIRY_MARGIN
        };
        if object.is_some_and(is_off) {
            findings.push(Finding {
                problem: "the server's Date and Last-Modified differ by over 2s, so a lease can end early"
                    .into(),
                remedy: "run NTP on its machines, and on any proxy before them".into(),
            });
        }
        Ok(findings)
    }
}
