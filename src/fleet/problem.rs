//! What needs attention.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::runs::Record;
use crate::crontab::shell::quote;
use crate::lock::Key;

/// Scripts depend on the names of these fields.
#[derive(Clone, Debug, Serialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// `None` if it is about a host as a whole.
    pub key: Option<Key>,
    /// The host that it points to, if there is one.
    pub node: Option<String>,
    /// When it could first be known. `None` if that is not on record.
    pub since: Option<Timestamp>,
    /// One sentence that stands by itself. It holds names from outside, and is not escaped.
    pub text: String,
    /// A shell command that shows more, or mends it.
    pub command: String,
    /// The run or the missed firing that it is about.
    pub run: Option<Record>,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The key's record cannot be read.
    Unreadable,
    /// The latest run lost its host or its lock.
    Died,
    /// No host came for a firing.
    Overdue,
    /// The job has failed, or could not start, `alert_after` times in a row.
    Failing,
    /// The latest firing found an earlier run still going.
    Blocked,
    /// A crontab line has fired, and its key has no record.
    NeverRun,
    /// A host has stopped coming.
    HostSilent,
    /// Hosts have different times or programs for one key.
    Drift,
    /// Only one of the hosts that had the job still comes for it.
    OneHostLeft,
    /// A run is, or the latest was, longer than `warn_after`.
    Slow,
}

impl ProblemKind {
    pub const ALL: [Self; 10] = [
        Self::Unreadable,
        Self::Died,
        Self::Overdue,
        Self::Failing,
        Self::Blocked,
        Self::NeverRun,
        Self::HostSilent,
        Self::Drift,
        Self::OneHostLeft,
        Self::Slow,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Died => "died",
            Self::Overdue => "overdue",
            Self::Failing => "failing",
            Self::Blocked => "blocked",
            Self::NeverRun => "never_run",
            Self::HostSilent => "host_silent",
            Self::Drift => "drift",
            Self::OneHostLeft => "one_host_left",
            Self::Slow => "slow",
        }
    }

    /// Whether it lies in how the hosts are set up, and not in how a job's runs went.
    pub fn is_about_hosts(self) -> bool {
        matches!(self, Self::NeverRun | Self::HostSilent | Self::Drift | Self::OneHostLeft)
    }
}

/// A call of cronlock for one key, that is safe to paste into a shell.
pub fn command_for(subcommand: &str, key: &Key) -> String {
    let name = key.as_str();
    let end_of_flags = if name.starts_with('-') { "-- " } else { "" };
    format!("cronlock {subcommand} {end_of_flags}{}", shell_word(name))
}

/// In quotes, unless it needs none.
pub fn shell_word(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte)) {
        text.into()
    } else {
        String::from_utf8_lossy(&quote(text.as_bytes())).into()
    }
}
