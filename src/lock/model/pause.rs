//! A time in which a key runs nowhere.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::later;
use crate::store::record::{Unknown, is_default};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pause {
    pub node: String,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The breaker set it, so the first run after `until` is a trial.
    #[serde(default)]
    pub breaker: bool,
    /// It is the pause of the whole namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_of_all: bool,
    /// The key's own pause, whose place the pause of all has taken. It ends no later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covers: Option<Box<Pause>>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Pause {
    pub fn new(node: &str, now: Timestamp, span: Option<Duration>, reason: Option<&str>) -> Self {
        Self {
            node: node.into(),
            since: now,
            until: span.map(|span| later(now, span)),
            reason: reason.map(String::from),
            ..Self::default()
        }
    }

    pub fn holds_at(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub fn outlasts(&self, other: &Self) -> bool {
        other.until.is_some_and(|end| self.holds_at(end))
    }
}
