//! What this host has learnt of a login: that it uses SCRAM, and reaches PostgreSQL with no pooler between.

use std::fs;
use std::path::PathBuf;

use crate::digest::digest;
use crate::files::private_folder;

/// An empty file, which is there or not.
pub struct ScramNote(PathBuf);

impl ScramNote {
    /// `None` if this host can keep no note.
    pub fn of(login: &str) -> Option<Self> {
        Some(Self(private_folder().ok()?.join(format!("postgres-{}", digest(login.as_bytes())))))
    }

    pub fn holds(&self) -> bool {
        self.0.exists()
    }

    pub fn write(&self, holds: bool) {
        let _ = if holds { fs::write(&self.0, "") } else { fs::remove_file(&self.0) };
    }
}
