//! What this host remembers of an outage of the store, since the store cannot.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::files::private_folder;

#[derive(Serialize, Deserialize)]
pub struct Downtime {
    pub since: Timestamp,
    /// When it was last told, and by which outlets.
    pub told: Timestamp,
    pub sent: Vec<String>,
}

/// With no place for it, an outage is news at every pass.
pub struct DowntimeFile(Option<PathBuf>);

impl DowntimeFile {
    /// `place` names the backend, the namespace and the node.
    pub fn of(place: &str) -> Self {
        Self(private_folder().ok().map(|folder| folder.join(format!("watch-{}", digest(place.as_bytes())))))
    }

    pub fn read(&self) -> Option<Downtime> {
        serde_json::from_slice(&fs::read(self.0.as_ref()?).ok()?).ok()
    }

    pub fn write(&self, downtime: &Downtime) {
        if let (Some(path), Ok(text)) = (&self.0, serde_json::to_vec(downtime)) {
            let _ = fs::write(path, text);
        }
    }

    pub fn remove(&self) {
        let _ = self.0.as_ref().map(fs::remove_file);
    }
}
