//! What `--capture` keeps of a run's output: one entry, which each write replaces.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::record::is_default;

/// The end of what a job has written, without our secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Excerpt {
    pub text: String,
    /// How many bytes came before `text`. It lets a reader join one excerpt to the next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: u64,
}

impl Excerpt {
    /// How many bytes there have been in all.
    pub fn end(&self) -> u64 {
        self.skipped.saturating_add(self.text.len() as u64)
    }

    /// Drops all that comes before this place in the output, and never half a character.
    pub fn start_at(&mut self, place: u64) {
        let wanted = usize::try_from(place.saturating_sub(self.skipped)).unwrap_or(usize::MAX);
        let mut count = wanted.min(self.text.len());
        while !self.text.is_char_boundary(count) {
            count += 1;
        }
        self.text.drain(..count);
        self.skipped = self.skipped.saturating_add(count as u64);
    }

    pub fn keep_last(&mut self, bytes: usize) {
        self.start_at(self.end().saturating_sub(bytes as u64));
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunOutput {
    pub run_id: Uuid,
    #[serde(flatten)]
    pub excerpt: Excerpt,
    /// When it was stored, if the job was still running then and may have written more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_at: Option<Timestamp>,
}

pub fn output_entry(number: u64) -> String {
    format!("output-{number}")
}
