//! A job that is kept running, with `--keep-running`.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::request::Process;
use crate::store::record::Unknown;

/// A worker that has run for this long is healthy, whatever came before.
pub const STEADY_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Worker {
    /// Exits in a row, on any hosts, with no steady run between them.
    pub early_exits: u32,
    /// No host starts it before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_at: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The process that waits to take a worker over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standby {
    pub machine: String,
    pub process: Process,
}
