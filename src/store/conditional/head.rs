//! The one object of a key that changes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::entries::Entries;
use super::objects::FetchedHead;
use crate::clock::{between, later};
use crate::store::record::Unknown;
use crate::store::{Fault, Lease, LeaseId, Result, Snapshot, Version};

/// Rises when an older release could misread a head or a page.
const LAYOUT: u32 = 1;
/// The annotations of a Kubernetes object hold 256 KiB in all.
const MAX_HEAD_BYTES: usize = 240 << 10;

/// How far the clocks of a server's machines may differ. The promises rest on this.
pub const MAX_SERVER_SKEW: Duration = Duration::from_secs(2);
/// How much more than its TTL a lease is given: the skew, and the second that a stamp is rounded down by.
pub const EXPIRY_MARGIN: Duration = MAX_SERVER_SKEW.saturating_add(Duration::from_secs(1));

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    layout: u32,
    /// New in each write. An ETag is a digest of the body, so without this an old one could return.
    nonce: Uuid,
    pub key: String,
    /// Changes with each commit, and not with a renewal or an expiry.
    pub version: i64,
    pub state: Option<String>,
    pub leases: BTreeMap<LeaseId, LeaseTerm>,
    pub entries: Entries,
    /// The servers that were seen to honour conditions. A bucket may have been copied to another.
    pub proven_on: Vec<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaseTerm {
    ttl: Duration,
    /// The stamp of the write that last started or renewed it. That write cannot know its own
    /// stamp, so it has `None` here, and the next write carries the stamp forward.
    since: Option<Timestamp>,
}

impl LeaseTerm {
    fn has_expired(&self, now: Timestamp) -> bool {
        self.since.is_some_and(|since| now >= later(since, self.ttl.saturating_add(EXPIRY_MARGIN)))
    }
}

impl Head {
    /// Of a key that has no state, if there is no object or an empty one.
    pub fn decode(fetched: &FetchedHead) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            layout: u32,
        }
        let Some(object) = fetched.object.as_ref().filter(|object| !object.body.is_empty()) else {
            return Ok(Self::default());
        };
        let name = &fetched.name;
        match serde_json::from_str::<Self>(&object.body) {
            Ok(mut head) if head.layout == LAYOUT => {
                head.stamp(object.written.at);
                Ok(head)
            }
            _ => Err(Fault::Refused(match serde_json::from_str(&object.body) {
                Ok(Header { layout }) if layout > LAYOUT => {
                    format!("{name} was written by a later release; upgrade cronlock on this host")
                }
                _ => {
                    format!("{name} is damaged or is not cronlock's; while its job is not running, delete it")
                }
            })),
        }
    }

    /// The body of the next write.
    pub fn encode(&mut self, key: &str) -> Result<String> {
        (self.layout, self.nonce, self.key) = (LAYOUT, Uuid::new_v4(), key.into());
        let body = serde_json::to_string(self).map_err(Fault::refused)?;
        if body.len() > MAX_HEAD_BYTES {
            return Err(Fault::refused(
                "the key's state and index are over 240 KiB, which is the limit of this backend; \
                 have fewer waiters, lower --keep-runs, or spread the ids over several keys",
            ));
        }
        Ok(body)
    }

    /// Tells the head when it was written.
    pub fn stamp(&mut self, written: Timestamp) {
        for term in self.leases.values_mut() {
            term.since.get_or_insert(written);
        }
    }

    /// Gives the lease its full time, counted from the next write.
    pub fn start_lease(&mut self, lease: Lease) {
        self.leases.insert(lease.id, LeaseTerm { ttl: lease.ttl, since: None });
    }

    /// Returns whether there were any.
    pub fn drop_expired_leases(&mut self, now: Timestamp) -> bool {
        let before = self.leases.len();
        self.leases.retain(|_, term| !term.has_expired(now));
        self.leases.len() < before
    }

    /// Without entries.
    pub fn snapshot(&self, now: Timestamp) -> Snapshot {
        Snapshot {
            version: Version(self.version),
            now,
            state: self.state.clone(),
            leases: self.leases.keys().copied().collect(),
            time_left: self
                .leases
                .iter()
                .filter_map(|(id, term)| Some((*id, between(now, later(term.since?, term.ttl)))))
                .collect(),
            ..Snapshot::default()
        }
    }
}

/// The state in the body of a head, for a server that can show something of it to people.
pub fn state_in(body: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct OnlyState {
        state: Option<String>,
    }
    serde_json::from_str::<OnlyState>(body).ok()?.state
}
