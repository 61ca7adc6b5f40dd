//! What an operator has ordered for a whole namespace.
//!
//! The orders are the state of one hidden key. Every job's key has a copy, so that a run learns of
//! them from the read that it makes anyway.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pause::Pause;
use crate::store::record::{Unknown, is_default};

/// Every run reads and writes the list.
pub const MAX_DRAINED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// Rises with each change, so that an older copy never replaces a newer.
    #[serde(skip_serializing_if = "is_default")]
    pub serial: u64,
    /// Of every key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// The nodes that take no new work.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drained: BTreeMap<String, Drain>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// The node that ordered it.
    pub by: String,
    pub since: Timestamp,
}
