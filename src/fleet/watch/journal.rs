//! What the watchers of a fleet have told, and have yet to deliver. It is one hidden record.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::notice::Notice;
use crate::fleet::problem::ProblemKind;
use crate::store::record::Unknown;

pub const JOURNAL_KEY: &str = "\u{1f}watch";
/// These keep the record below the megabyte that every store takes. What finds no room is not
/// noted as told, so a later pass finds it again.
const MOST_PENDING: usize = 200;
const MOST_OPEN: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// When the pass began that last changed it.
    pub as_of: Timestamp,
    /// By key, the problems that have been told and have not cleared.
    pub jobs: BTreeMap<String, Vec<Told>>,
    /// The same for silent hosts, by node.
    pub hosts: BTreeMap<String, Told>,
    /// By a digest of the key, for jobs that have lately gone wrong. A change shows that more has.
    pub counts: BTreeMap<String, Counts>,
    /// By node, when a death there was last told.
    pub deaths: BTreeMap<String, Timestamp>,
    /// When the end of an outage was last told.
    pub store_back: Option<Timestamp>,
    /// Oldest first.
    pub outbox: Vec<Pending>,
    /// The lease of the watcher that is delivering the outbox.
    pub sender: Option<Uuid>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Told {
    pub kind: ProblemKind,
    pub at: Timestamp,
    /// For a death. Each is news.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<Uuid>,
    /// The job's last success by then. Only a later one is a recovery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Timestamp>,
}

/// All the failures that a job has had, and how many of them were deaths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts(pub u64, pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub notice: Notice,
    /// The names of the outlets that have taken it.
    pub sent: Vec<String>,
}

impl Journal {
    pub fn has_room(&self) -> bool {
        self.outbox.len() < MOST_PENDING
    }

    pub fn has_room_for(&self, key: &str) -> bool {
        self.has_room() && (self.jobs.len() + self.hosts.len() < MOST_OPEN || self.jobs.contains_key(key))
    }

    pub fn post(&mut self, notice: Notice) {
        self.outbox.push(Pending { notice, sent: Vec::new() });
    }
}
