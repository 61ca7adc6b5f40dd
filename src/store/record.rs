//! How records are written in a store: JSON, under a format number.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::store::{Fault, Result};

/// Rises when an older release could misread a record. A new field alone does not raise it.
const FORMAT: u32 = 1;

/// Fields from a later release. They are written back, as fleets are upgraded one host at a time.
pub type Unknown = serde_json::Map<String, serde_json::Value>;

#[derive(Serialize, Deserialize)]
pub struct Stored<T> {
    format: u32,
    /// Rises with each commit of the key. It tells which of two stores has the later copy.
    pub revision: u64,
    pub value: T,
}

pub fn encode<T: Serialize>(value: &T, revision: u64) -> Result<String> {
    serde_json::to_string(&Stored { format: FORMAT, revision, value }).map_err(Fault::refused)
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<Stored<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_str::<Stored<T>>(text) {
        Ok(stored) if stored.format == FORMAT => Ok(stored),
        _ => Err(Fault::Refused(match serde_json::from_str(text) {
            Ok(Header { format }) if format > FORMAT => format!(
                "a record is in format {format}, and this cronlock reads format {FORMAT}; upgrade cronlock on this host"
            ),
            _ => "a record is damaged or is not cronlock's; while the job is not running, remove it with `cronlock forget KEY`"
                .into(),
        })),
    }
}

/// For choosing among copies of a record. An unreadable one wins, so that it is noticed.
pub fn revision_of(text: &str) -> u64 {
    decode::<IgnoredAny>(text).map_or(u64::MAX, |stored| stored.revision)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
