//! How keys are stored, as docs/backends/etcd.md lays it out.
//!
//! A key's version is a random number of our own. etcd's revisions would not do: they repeat in a
//! cluster that was restored from a backup or came back empty.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::gateway::{Gateway, LEASE_EXISTS};
use super::inspect;
use super::json::{decode, encode, foreign, list, number, one, seconds, under};
use crate::store::blocking::Driver;
use crate::store::{
    Change, Commit, Fault, Finding, KEYS_PER_PAGE, KeyPage, Lease, LeaseChange, LeaseId, Renewal, Result,
    Seal, Snapshot, Version,
};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%');
/// etcd's default limit is 128, and a nested transaction takes one more.
const MAX_OPERATIONS: usize = 127;

pub struct EtcdDriver {
    pub gateway: Gateway,
    /// The prefix and the namespace.
    pub root: String,
    /// The etcd lease that this connection was granted last.
    pub granted: Option<i64>,
}

impl EtcdDriver {
    /// Holds the state, the version and the leases.
    fn home(&self, key: &str) -> String {
        format!("{}/keys/{}", self.root, utf8_percent_encode(key, ESCAPED))
    }

    fn entries(&self, key: &str) -> String {
        format!("{}/entries/{}", self.root, utf8_percent_encode(key, ESCAPED))
    }

    fn lease(&self, key: &str, id: LeaseId) -> String {
        format!("{}/lease-{id}", self.home(key))
    }

    /// Applies the operations if the key is at `version`.
    fn transact(&mut self, key: &str, version: Version, operations: &[Value]) -> Result<bool> {
        let path = encode(&format!("{}/version", self.home(key)));
        let unchanged = match version {
            Version::ABSENT => json!({"key": path, "target": "CREATE", "create_revision": "0"}),
            Version(number) => json!({"key": path, "target": "VALUE", "value": encode(&number.to_string())}),
        };
        let reply = self.gateway.post("kv/txn", &json!({"compare": [unchanged], "success": operations}))?;
        Ok(reply.body["succeeded"] == true)
    }

    /// Gives an etcd lease its full time, whether or not it exists.
    fn grant(&mut self, id: i64, ttl: Duration) -> Result<Duration> {
        // A grant is a write to disk even if it fails, and a waiter that is admitted has its lease already.
        if self.granted.replace(id) == Some(id)
            && let Some(ttl) = self.keep_alive(id)?
        {
            return Ok(ttl);
        }
        let request =
            json!({"ID": id.to_string(), "TTL": ttl.as_nanos().div_ceil(1_000_000_000).to_string()});
        let granted = match self.gateway.post("lease/grant", &request) {
            Err(error) if error.says(LEASE_EXISTS) => match self.keep_alive(id)? {
                None => seconds(&self.gateway.post("lease/grant", &request)?.body["TTL"]),
                granted => granted,
            },
            reply => seconds(&reply?.body["TTL"]),
        };
        granted.ok_or_else(|| Fault::unreachable("etcd granted no lease"))
    }

    fn keep_alive(&mut self, id: i64) -> Result<Option<Duration>> {
        Ok(seconds(&self.gateway.post("lease/keepalive", &json!({"ID": id.to_string()}))?.body["TTL"]))
    }

    /// The keys in an answer to a range over a home.
    fn snapshots(&self, range: &Value, now: Timestamp) -> Result<BTreeMap<String, Snapshot>> {
        let (homes, mut found) = (format!("{}/keys/", self.root), BTreeMap::new());
        for pair in list(&range["kvs"]) {
            let path = decode(&pair["key"])?;
            let Some((key, name)) = path.strip_prefix(&homes).and_then(|rest| rest.split_once('/')) else {
                continue;
            };
            let snapshot =
                found.entry(unescape(key)).or_insert_with(|| Snapshot { now, ..Snapshot::default() });
            match name {
                "state" => snapshot.state = Some(decode(&pair["value"])?),
                "version" => {
                    snapshot.version = Version(decode(&pair["value"])?.parse().map_err(|_| foreign())?)
                }
                _ => snapshot
                    .leases
                    .extend(name.strip_prefix("lease-").and_then(|id| LeaseId::parse_str(id).ok())),
            }
        }
        Ok(found)
    }
}

impl Driver for EtcdDriver {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let entries = names.iter().map(|name| one(&format!("{}/{name}", self.entries(key))));
        let ranges = [under(&self.home(key))].into_iter().chain(entries);
        let ranges: Vec<_> = ranges.map(|range| json!({"request_range": range})).collect();
        let reply = self.gateway.post("kv/txn", &json!({"success": ranges}))?;
        let answers = list(&reply.body["responses"]);
        let Some((home, entries)) = answers.split_first().filter(|_| answers.len() == ranges.len()) else {
            return Err(mismatch());
        };
        let snapshot = self.snapshots(&home["response_range"], reply.now)?.remove(key);
        let mut snapshot = snapshot.unwrap_or(Snapshot { now: reply.now, ..Snapshot::default() });
        for (name, answer) in names.iter().zip(entries) {
            if let [pair] = list(&answer["response_range"]["kvs"]) {
                snapshot.entries.insert(name.clone(), decode(&pair["value"])?);
            }
        }
        Ok(snapshot)
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (home, entries, next) = (self.home(key), self.entries(key), Version::random());
        let put =
            |path: String, text: &str| json!({"request_put": {"key": encode(&path), "value": encode(text)}});
        let delete = |path: String| json!({"request_delete_range": one(&path)});
        let mut operations = vec![
            put(format!("{home}/state"), &change.state),
            put(format!("{home}/version"), &next.0.to_string()),
        ];
        operations.extend(change.put.iter().map(|(name, text)| put(format!("{entries}/{name}"), text)));
        operations.extend(change.delete.iter().map(|name| delete(format!("{entries}/{name}"))));

        let (changed, granted) = match change.lease {
            Some(LeaseChange::Start(lease)) => {
                let path = self.lease(key, lease.id);
                let id = etcd_lease(&path);
                operations.push(json!({"request_put": {"key": encode(&path), "lease": id.to_string()}}));
                (Some(lease.id), Some(self.grant(id, lease.ttl)?))
            }
            // Its etcd lease is left to expire, which saves a request.
            Some(LeaseChange::End(id)) => {
                operations.push(delete(self.lease(key, id)));
                (Some(id), None)
            }
            None => (None, None),
        };

        // etcd refuses to write a key twice, and the change of a lease notifies its watcher anyway.
        let mut written: BTreeSet<_> = changed.into_iter().collect();
        let room = MAX_OPERATIONS.saturating_sub(operations.len());
        for id in change.wake.iter().filter(|id| written.insert(**id)).take(room) {
            let path = encode(&self.lease(key, *id));
            operations.push(json!({"request_txn": {
                "compare": [{"key": path, "target": "CREATE", "result": "GREATER", "create_revision": "0"}],
                "success": [{"request_put": {"key": path, "ignore_lease": true}}],
            }}));
        }
        let applied = self.transact(key, version, &operations)?;
        Ok(if applied { Commit::Done { version: next, granted } } else { Commit::Conflict })
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let path = self.lease(key, lease.id);
        let id = etcd_lease(&path);
        // A deposed leader answers keepalives until it hears of its successor. The read needs a
        // quorum, so it brings that news first, and any later election starts the TTL again.
        if number(&self.gateway.post("kv/range", &one(&path))?.body["kvs"][0]["lease"]) != id {
            return Ok(Renewal::Gone);
        }
        Ok(self.keep_alive(id)?.map_or(Renewal::Gone, Renewal::Kept))
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let folders = [self.home(key), self.entries(key)];
        self.transact(key, version, &folders.map(|folder| json!({"request_delete_range": under(&folder)})))
    }

    /// A page begins at a path, which is given from after the folder of all homes.
    fn list(&mut self, from: &str) -> Result<KeyPage> {
        let homes = format!("{}/keys", self.root);
        let mut range = under(&homes);
        range["key"] = encode(&format!("{homes}/{from}")).into();
        (range["keys_only"], range["limit"]) = (true.into(), KEYS_PER_PAGE.to_string().into());
        let reply = self.gateway.post("kv/range", &range)?;
        let (mut keys, mut last) = (Vec::new(), None);
        for pair in list(&reply.body["kvs"]) {
            let path = decode(&pair["key"])?;
            let rest = path.strip_prefix(&format!("{homes}/")).ok_or_else(foreign)?;
            keys.extend(rest.strip_suffix("/state").map(unescape));
            last = Some(rest.to_owned());
        }
        Ok(KeyPage { next: last.filter(|_| reply.body["more"] == true), ..KeyPage::last(keys) })
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let mut found = Vec::new();
        for keys in keys.chunks(MAX_OPERATIONS) {
            let ranges: Vec<_> =
                keys.iter().map(|key| json!({"request_range": under(&self.home(key))})).collect();
            let reply = self.gateway.post("kv/txn", &json!({"success": ranges}))?;
            let answers = list(&reply.body["responses"]);
            if answers.len() != ranges.len() {
                return Err(mismatch());
            }
            for answer in answers {
                found.extend(self.snapshots(&answer["response_range"], reply.now)?);
            }
        }
        Ok(found)
    }

    fn set_seal(&mut self, _seal: Option<&Seal>) -> Result<()> {
        Err(Fault::refused("etcd has no way to refuse new keys, other than a user's permissions"))
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        inspect::findings(&mut self.gateway, &self.root)
    }

    fn listen(&mut self, key: &str, lease: LeaseId, notify: &dyn Fn() -> bool) -> Result<()> {
        let watched = one(&self.lease(key, lease));
        // This finds a live endpoint and a valid token.
        self.gateway.post("kv/range", &watched)?;
        // The first message says that the watch is in place.
        for message in self.gateway.stream("watch", &json!({"create_request": watched}))? {
            if message?["canceled"] == true {
                break;
            }
            if !notify() {
                return Ok(());
            }
        }
        Err(Fault::unreachable("etcd ended the watch"))
    }
}

fn unescape(key: &str) -> String {
    percent_decode_str(key).decode_utf8_lossy().into_owned()
}

fn mismatch() -> Fault {
    Fault::unreachable("etcd's answer does not match the request")
}

/// The id of the etcd lease that a lease's key hangs on. Any connection can work it out.
fn etcd_lease(path: &str) -> i64 {
    let hash = digest(&SHA256, path.as_bytes());
    let bits = hash.as_ref().iter().take(8).fold(0, |bits, byte| bits << 8 | i64::from(*byte));
    (bits & i64::MAX).max(1)
}
