//! How a run ended, or why a firing did not run.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    Succeeded,
    Failed,
    TimedOut,
    /// By `cronlock stop` or `--replace`.
    Stopped,
    /// The holder could not keep its lease, and ended the job.
    Lost,
    /// The lease ran out with no word from the holder.
    Died,
    /// The firing found the key busy.
    Missed,
    /// The command could not be started. Another host may still take the firing.
    NotStarted,
    /// The firing found the key paused.
    Paused,
    /// The firing was older than `--max-late`.
    TooLate,
    /// A job that it runs after did not succeed.
    Blocked,
    /// The schedule fired, and no host reached the store.
    Absent,
}

impl Outcome {
    /// The outcomes of a firing whose job never started.
    pub const MISSES: [Self; 6] =
        [Self::Missed, Self::NotStarted, Self::Paused, Self::TooLate, Self::Blocked, Self::Absent];

    /// Whether the work went undone without anyone having asked for that.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Running | Self::Succeeded | Self::Stopped | Self::Paused)
    }

    pub fn is_miss(self) -> bool {
        Self::MISSES.contains(&self)
    }

    /// Format 1 has one outcome for every miss, and its readers refuse any other. So the kind of
    /// miss is stored beside it, as text.
    pub(super) fn stored(self) -> Self {
        if self.is_miss() { Self::Missed } else { self }
    }

    /// A kind that only a later release knows is a plain miss.
    pub(super) fn miss_named(name: &str) -> Self {
        Self::MISSES.into_iter().find(|miss| miss.as_str() == name).unwrap_or(Self::Missed)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Stopped => "stopped",
            Self::Lost => "lost",
            Self::Died => "died",
            Self::Missed => "missed",
            Self::NotStarted => "not_started",
            Self::Paused => "paused",
            Self::TooLate => "too_late",
            Self::Blocked => "blocked",
            Self::Absent => "absent",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
