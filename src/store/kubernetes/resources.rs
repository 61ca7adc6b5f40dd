//! Heads as Leases, and pages as ConfigMaps.

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde_json::{Value, json};

use super::api::ResourceKind::{ConfigMaps, Leases};
use super::api::{ApiClient, ApiReply, ListPart};
use crate::clock::{Moment, between};
use crate::digest::digest;
use crate::store::conditional::http::in_parallel;
use crate::store::conditional::{
    EXPIRY_MARGIN, FetchedHead, HeadObject, Objects, PageId, Tag, Written, object_name, state_in,
};
use crate::store::{Fault, Result};

const HEAD_ANNOTATION: &str = "cronlock/head";
/// Labels hold digests, since their values are short and of few characters.
const NAMESPACE_LABEL: &str = "cronlock/namespace";
const KEY_LABEL: &str = "cronlock/key";
const PAGE_FIELD: &str = "entries.json.zlib";
const COMPRESSION_LEVEL: u8 = 3;
const MAX_PAGE_BYTES: usize = 2 << 20;
const SHOWN_HOLDERS: usize = 4;

pub struct Resources {
    pub api: ApiClient,
    /// cronlock's own, of which one namespace of the cluster may hold several.
    pub namespace: String,
}

impl Resources {
    fn head_name(&self, key: &str) -> String {
        format!("cronlock-{}", object_name(&self.namespace, key))
    }

    fn page_name(&self, key: &str, page: &PageId) -> String {
        format!("{}-{page}", self.head_name(key))
    }

    fn key_label(&self, key: &str) -> String {
        digest(self.head_name(key).as_bytes())
    }

    fn fetch_head(&self, key: &str) -> Result<FetchedHead> {
        let name = self.head_name(key);
        let ApiReply { object, now } = self.api.get(Leases, &name)?;
        fetched(&name, object.as_ref(), now)
    }

    fn fetch_page(&self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>> {
        let Some(map) = self.api.get(ConfigMaps, &self.page_name(key, page))?.object else { return Ok(None) };
        // What cannot be unpacked comes out empty, which the adapter reports as damage.
        let packed =
            STANDARD.decode(map["binaryData"][PAGE_FIELD].as_str().unwrap_or_default()).unwrap_or_default();
        Ok(Some(decompress_to_vec_zlib_with_limit(&packed, MAX_PAGE_BYTES).unwrap_or_default()))
    }

    fn remove_page(&self, key: &str, page: &PageId) -> Result<()> {
        self.api.delete(ConfigMaps, &self.page_name(key, page), None).map(drop)
    }

    fn metadata(&self, name: &str, key: &str) -> Value {
        json!({"name": name, "labels": {
            "app.kubernetes.io/managed-by": "cronlock",
            NAMESPACE_LABEL: digest(self.namespace.as_bytes()),
            KEY_LABEL: self.key_label(key),
        }})
    }
}

#[async_trait(?Send)]
impl Objects for Resources {
    async fn get_head(&mut self, key: &str) -> Result<FetchedHead> {
        self.fetch_head(key)
    }

    async fn put_head(&mut self, key: &str, tag: Option<&Tag>, body: &str) -> Result<Option<Written>> {
        let name = self.head_name(key);
        let mut metadata = self.metadata(&name, key);
        metadata["annotations"] = json!({HEAD_ANNOTATION: body});
        if let Some(tag) = tag {
            // Without the uid, an update of a Lease that has been deleted would create it.
            (metadata["uid"], metadata["resourceVersion"]) = split_tag(tag);
        }
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": metadata, "spec": {"holderIdentity": holders_in(body)},
        });
        let sent = Moment::now();
        let reply = if tag.is_some() {
            self.api.replace(Leases, &name, &lease)
        } else {
            self.api.create(Leases, &lease)
        };
        let ApiReply { object: Some(stored), now } = reply? else { return Ok(None) };

        // Others will count our lease from this stamp, so it must not be older than the write.
        let age_allowed = Moment::now().since(sent).saturating_add(EXPIRY_MARGIN);
        let at = stamp_of(&stored).filter(|stamp| between(*stamp, now) <= age_allowed).ok_or_else(|| {
            Fault::refused(
                "the API server did not stamp a write with its present time, so a lease could end early; \
                 run NTP on the control plane and any proxy, and let no webhook strip managedFields",
            )
        })?;
        Ok(Some(Written { tag: tag_of(&stored)?, at }))
    }

    async fn erase_head(&mut self, key: &str, tag: &Tag) -> Result<bool> {
        let (uid, version) = split_tag(tag);
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}});
        Ok(self.api.delete(Leases, &self.head_name(key), Some(&options))?.object.is_some())
    }

    async fn list_heads(&mut self, from: &str) -> Result<(Vec<FetchedHead>, Option<String>)> {
        let ListPart { items, next, now } =
            self.api.list_from(Leases, NAMESPACE_LABEL, &digest(self.namespace.as_bytes()), from)?;
        Ok((
            items.iter().map(|lease| fetched(name_of(lease), Some(lease), now)).collect::<Result<_>>()?,
            next,
        ))
    }

    async fn get_heads(&mut self, keys: &[String]) -> Result<Vec<FetchedHead>> {
        in_parallel(keys, |key| self.fetch_head(key))
    }

    async fn get_page(&mut self, key: &str, page: &PageId) -> Result<Option<Vec<u8>>> {
        self.fetch_page(key, page)
    }

    async fn get_pages(&mut self, key: &str, pages: &[PageId]) -> Result<Vec<Option<Vec<u8>>>> {
        in_parallel(pages, |page| self.fetch_page(key, page))
    }

    /// Pages are compressed, as they take up room in the cluster's etcd.
    async fn put_page(&mut self, key: &str, page: &PageId, body: &[u8]) -> Result<()> {
        let map = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "immutable": true,
            "metadata": self.metadata(&self.page_name(key, page), key),
            "binaryData": {PAGE_FIELD: STANDARD.encode(compress_to_vec_zlib(body, COMPRESSION_LEVEL))},
        });
        // If it is there already, this very request was delivered twice.
        self.api.create(ConfigMaps, &map).map(drop)
    }

    async fn delete_page(&mut self, key: &str, page: &PageId) -> Result<()> {
        self.remove_page(key, page)
    }

    async fn delete_pages(&mut self, key: &str, pages: &[PageId]) -> Result<()> {
        in_parallel(pages, |page| self.remove_page(key, page)).map(drop)
    }

    async fn list_pages(&mut self, key: &str) -> Result<Vec<PageId>> {
        let (maps, start) =
            (self.api.list(ConfigMaps, KEY_LABEL, &self.key_label(key))?, self.head_name(key) + "-");
        Ok(maps.iter().filter_map(|map| Some(name_of(map).strip_prefix(&start)?.to_owned())).collect())
    }
}

fn fetched(name: &str, lease: Option<&Value>, now: Timestamp) -> Result<FetchedHead> {
    let name = format!("the Lease {name}");
    let Some(lease) = lease else { return Ok(FetchedHead { name, object: None, now }) };
    // An empty body would pass for a key that was never used.
    let body = lease["metadata"]["annotations"][HEAD_ANNOTATION].as_str().filter(|body| !body.is_empty());
    // With no stamp, the latest that the write can have been made is now.
    let written = Written { tag: tag_of(lease)?, at: stamp_of(lease).unwrap_or(now) };
    Ok(FetchedHead { name, object: Some(HeadObject { body: body.unwrap_or("null").into(), written }), now })
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// When the server last saw the object change. `renewTime` would be only what a client wrote.
fn stamp_of(object: &Value) -> Option<Timestamp> {
    let managers = object["metadata"]["managedFields"].as_array()?;
    managers.iter().filter_map(|manager| manager["time"].as_str()?.parse().ok()).max()
}

/// An update with an empty version has no condition, so an object without one is refused.
fn tag_of(object: &Value) -> Result<Tag> {
    let field = |name| object["metadata"][name].as_str().filter(|text| !text.is_empty());
    let tag = field("uid").zip(field("resourceVersion")).map(|(uid, version)| format!("{uid} {version}"));
    tag.ok_or_else(|| {
        Fault::refused("the server gave an object with no version; check that it is a Kubernetes API")
    })
}

fn split_tag(tag: &Tag) -> (Value, Value) {
    let (uid, version) = tag.split_once(' ').unwrap_or((tag, tag));
    (uid.into(), version.into())
}

/// The nodes that `kubectl get leases` shows as HOLDER. It is a glance at the state for people to
/// read, and nothing is decided by it.
fn holders_in(head: &str) -> Option<String> {
    let state: Value = serde_json::from_str(&state_in(head)?).ok()?;
    let runs = state["value"]["holders"].as_array()?.iter().map(|holder| &holder["run"]);
    let nodes: Vec<_> =
        runs.filter(|run| run["outcome"] == "running").filter_map(|run| run["node"].as_str()).collect();
    let shown =
        nodes.iter().take(SHOWN_HOLDERS).copied().chain((nodes.len() > SHOWN_HOLDERS).then_some("..."));
    Some(shown.collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
}
