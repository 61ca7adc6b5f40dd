//! Whom a holder shares the key with.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Exclusive,
    Shared,
    Slots(u32),
    Shards(Shards),
}

impl Mode {
    pub fn shards(&self) -> Option<&Shards> {
        match self {
            Self::Shards(shards) => Some(shards),
            _ => None,
        }
    }

    /// An unsharded job counts as one shard.
    pub fn shard_count(&self) -> u32 {
        self.shards().map_or(1, |shards| shards.count)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => write!(f, "an exclusive lock"),
            Self::Shared => write!(f, "--shared"),
            Self::Slots(count) => write!(f, "--slots {count}"),
            Self::Shards(Shards { count, names: None }) => write!(f, "--shards {count}"),
            Self::Shards(Shards { count, names: Some(names) }) => {
                write!(f, "--shards with {count} names (list {names:.6})")
            }
        }
    }
}

/// What hosts must agree on to split a job alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shards {
    pub count: u32,
    /// A digest of the names, if the shards have any.
    names: Option<String>,
}

impl Shards {
    pub fn numbered(count: u32) -> Self {
        Self { count, names: None }
    }

    pub fn named(names: &[String]) -> Self {
        Self {
            count: names.len().try_into().unwrap_or(u32::MAX),
            names: Some(digest(names.join(",").as_bytes())),
        }
    }
}

/// Whether a run in `mode` fits beside `others`. Which shard it may have is a separate matter.
pub fn has_room<'a>(mode: &Mode, others: impl Iterator<Item = &'a Mode>) -> bool {
    let capacity = match mode {
        Mode::Exclusive => 1,
        Mode::Slots(count) => *count,
        Mode::Shared | Mode::Shards(_) => u32::MAX,
    };
    let mut count = 0;
    for other in others {
        count += 1;
        if other != mode || count >= capacity {
            return false;
        }
    }
    true
}
