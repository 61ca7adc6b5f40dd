//! The queue of claims that wait to be pruned.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::record::Unknown;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub newest: Vec<String>,
    pub pages: Range<u64>,
    /// When the front page is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Page {
    pub claims: Vec<String>,
    pub due: Timestamp,
}

pub fn page_entry(number: u64) -> String {
    format!("sweep-{number}")
}
