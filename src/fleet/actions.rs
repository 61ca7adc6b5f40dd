//! The record of who asked the dashboard to do what.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::hidden::Hidden;
use crate::lock::Link;
use crate::store::Result;
use crate::store::retry::{contended, retry_until};

const ACTIONS_KEY: &str = "\u{1f}actions";
pub const ACTIONS_KEPT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    Pause,
    Resume,
    Stop,
    Drain,
    Undrain,
}

impl ActionKind {
    pub const ALL: [Self; 5] = [Self::Pause, Self::Resume, Self::Stop, Self::Drain, Self::Undrain];

    /// The subcommand that does the same.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Stop => "stop",
            Self::Drain => "drain",
            Self::Undrain => "undrain",
        }
    }

    pub fn is_about_a_host(self) -> bool {
        matches!(self, Self::Drain | Self::Undrain)
    }
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Scripts depend on the names of these fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRecord {
    pub id: Uuid,
    /// By the store's clock.
    pub time: Timestamp,
    /// As text, so that a later release can add kinds.
    pub action: String,
    pub key: Option<String>,
    pub node: Option<String>,
    pub user: String,
    pub address: IpAddr,
}

impl ActionRecord {
    /// It gets its time when it is noted.
    pub fn new(kind: ActionKind, target: &str, user: &str, address: IpAddr) -> Self {
        Self {
            id: Uuid::new_v4(),
            time: Timestamp::UNIX_EPOCH,
            action: kind.to_string(),
            key: (!kind.is_about_a_host()).then(|| target.into()),
            node: kind.is_about_a_host().then(|| target.into()),
            user: user.into(),
            address,
        }
    }
}

/// These work on any link, whatever its key.
impl Link {
    /// The latest first.
    pub async fn actions(&mut self) -> Result<Vec<ActionRecord>> {
        let read = async || Hidden::read(&mut *self.store, ACTIONS_KEY).await;
        Ok(retry_until(self.timing.give_up_after, read).await?.value.unwrap_or_default())
    }

    pub async fn note_action(&mut self, record: ActionRecord) -> Result<()> {
        retry_until(self.timing.give_up_after, async || {
            let mut found = Hidden::<Vec<ActionRecord>>::read(&mut *self.store, ACTIONS_KEY).await?;
            let mut records = found.value.take().unwrap_or_default();
            // An earlier try may have been stored though its reply was lost.
            records.retain(|other| other.id != record.id);
            records.insert(0, ActionRecord { time: found.now, ..record.clone() });
            records.truncate(ACTIONS_KEPT);
            if found.commit(&mut *self.store, &records, None).await? { Ok(()) } else { Err(contended()) }
        })
        .await
    }
}
