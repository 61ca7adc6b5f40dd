//! What is claimed: a firing, or an `--id`.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest::digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimId {
    Firing(Timestamp),
    Id(String),
}

impl ClaimId {
    pub fn entry(&self) -> String {
        match self {
            Self::Firing(time) => format!("firing-{}", time.as_second()),
            Self::Id(text) => format!("id-{}", digest(text.as_bytes())),
        }
    }

    pub fn firing_of_entry(name: &str) -> Option<Timestamp> {
        Timestamp::from_second(name.strip_prefix("firing-")?.parse().ok()?).ok()
    }

    pub fn firing(&self) -> Option<Timestamp> {
        match self {
            Self::Firing(time) => Some(*time),
            Self::Id(_) => None,
        }
    }
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Firing(time) => write!(f, "the firing of {time}"),
            Self::Id(text) => write!(f, "id {text}"),
        }
    }
}
