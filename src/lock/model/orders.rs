//! What an operator has ordered for a whole namespace.
//!
//! The orders are the state of one hidden key. Every job's key has a copy, so that a run learns of
//! them from the read that it makes anyway.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::pause::Pause;
use crate::store::record::{Unknown, is_default};
use crate::store::{Fault, Result};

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
    /// Stands for this namespace of this store in a move, as a store may have many names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    /// The namespace has moved to another store, or is moving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub departure: Option<Move>,
    /// It has come from another store, or is coming.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<Move>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    /// The node that ordered it.
    pub by: String,
    pub since: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    /// The [`Orders::id`] at the other end.
    pub peer: Uuid,
    /// The backend at the other end, without its login.
    pub store: String,
    /// A departure drains every node.
    pub begun: Drain,
    /// Of an arrival: every key is here. In a key's copy: this key is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_done: bool,
}

impl Orders {
    /// The move that keeps jobs from running here.
    pub fn move_in_force(&self) -> Option<&Move> {
        self.departure.as_ref().or(self.arrival.as_ref().filter(|arrival| !arrival.is_done))
    }

    /// It is a refusal and no outage, so nothing runs unlocked because of it.
    pub fn refuse_if_moving(&self) -> Result<()> {
        self.why_closed().map_or(Ok(()), |why| Err(Fault::Refused(why)))
    }

    /// How a move is put to release 0.1.1.
    pub fn pause_for_move(&self) -> Option<Pause> {
        let Drain { by, since } = &self.move_in_force()?.begun;
        Some(Pause { is_of_all: true, ..Pause::new(by, *since, None, self.why_closed().as_deref()) })
    }

    fn why_closed(&self) -> Option<String> {
        let store = &self.move_in_force()?.store;
        Some(match self.departure {
            Some(_) => {
                format!("this namespace has moved to {store}; name that backend in this host's config")
            }
            None => format!(
                "this namespace is still moving here from {store}; let `cronlock migrate` finish, or run it again"
            ),
        })
    }
}
