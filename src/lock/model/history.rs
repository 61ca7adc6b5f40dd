//! The record that each run leaves.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use super::claim_id::ClaimId;
use super::outcome::Outcome;
use super::request::Request;
use crate::clock::later;
use crate::store::record::{Unknown, is_default};

/// One attempt at a job, or firings in a row that were missed alike. Its times are by the store's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Run {
    /// Its place in the key's history.
    pub number: u64,
    pub run_id: Uuid,
    pub node: String,
    pub program: String,
    /// A missed firing has none.
    pub token: Option<u64>,
    #[serde(rename = "occasion", default, skip_serializing_if = "Option::is_none")]
    pub claim_id: Option<ClaimId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
    /// Where `--shards` gave names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_name: Option<String>,
    pub attempt: u32,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waited_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    pub outcome: Outcome,
    /// As a shell reports it: 128+N for a signal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// cronlock had been sent a signal to stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// A fallback store did not answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub degraded: bool,
    /// Its output is stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub captured: bool,
    /// While it runs: when its output was last stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_at: Option<Timestamp>,
    /// In user and kernel mode, of all the job's processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
    /// The most that any one of them had resident.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_offset: Option<i32>,
    /// How its firing was chosen. See [`Evidence`](super::Evidence).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// For a miss: what stood in the way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// For a miss that stands for several firings, of which `claim_id` is the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub series: Option<Series>,
    /// When its death was first put on record. It died at most one TTL before it could be noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_dead: Option<Timestamp>,
    /// The user who ran it by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<String>,
    /// It was run by hand after a later firing had come, so it does not say how the job is doing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_backfill: bool,
    /// Only in the stored form. See [`Outcome::stored`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missed_as: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    pub first: Timestamp,
    pub count: u64,
}

impl Serialize for Run {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.outcome == self.outcome.stored() {
            return Self::serialize(self, serializer);
        }
        let missed_as = Some(self.outcome.as_str().into());
        Self::serialize(&Self { outcome: self.outcome.stored(), missed_as, ..self.clone() }, serializer)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut run = Self::deserialize(deserializer)?;
        if let Some(kind) = run.missed_as.take() {
            run.outcome = Outcome::miss_named(&kind);
        }
        Ok(run)
    }
}

impl Run {
    pub fn new(number: u64, run_id: Uuid, request: &Request, now: Timestamp) -> Self {
        let evidence = request.claim.as_ref().and_then(|claim| claim.evidence);
        Self {
            number,
            run_id,
            node: request.who.node.clone(),
            program: request.who.program.clone(),
            claim_id: request.claim_id().cloned(),
            utc_offset: request.who.utc_offset,
            evidence: evidence.map(|evidence| evidence.as_str().into()),
            asked_by: request.by_hand.as_ref().map(|by_hand| by_hand.user.clone()),
            ..Self::blank(Outcome::Running, now)
        }
    }

    /// Firings up to `last` for which no host came.
    pub fn absent(series: Series, last: Timestamp) -> Self {
        Self {
            claim_id: Some(ClaimId::Firing(last)),
            series: (series.count > 1).then_some(series),
            ..Self::blank(Outcome::Absent, last)
        }
    }

    fn blank(outcome: Outcome, started: Timestamp) -> Self {
        Self {
            number: 0,
            run_id: Uuid::nil(),
            node: String::new(),
            program: String::new(),
            token: None,
            claim_id: None,
            shard: None,
            shard_name: None,
            attempt: 1,
            started,
            waited_ms: 0,
            duration_ms: None,
            outcome,
            exit_code: None,
            interrupted: false,
            degraded: false,
            captured: false,
            output_at: None,
            cpu_ms: None,
            peak_memory_bytes: None,
            utc_offset: None,
            evidence: None,
            reason: None,
            series: None,
            found_dead: None,
            asked_by: None,
            is_backfill: false,
            missed_as: None,
            unknown: Unknown::new(),
        }
    }

    pub fn firing(&self) -> Option<Timestamp> {
        self.claim_id.as_ref()?.firing()
    }

    /// Its shard's name, or else its number.
    pub fn shard_label(&self) -> Option<String> {
        self.shard_name.clone().or(self.shard.map(|index| index.to_string()))
    }

    /// How many runs or firings it stands for.
    pub fn count(&self) -> u64 {
        self.series.map_or(1, |series| series.count)
    }

    /// A firing that ran to any end is spent, and an id only if it succeeded.
    pub fn did_its_shard(&self) -> bool {
        match self.claim_id {
            Some(ClaimId::Id(_)) => self.outcome == Outcome::Succeeded,
            _ => !self.lost_its_holder(),
        }
    }

    /// A shutdown or an eviction counts as a death too.
    pub fn lost_its_holder(&self) -> bool {
        matches!(self.outcome, Outcome::Died | Outcome::Lost)
            || (self.interrupted && self.outcome == Outcome::Failed)
    }

    pub fn duration(&self) -> Option<Duration> {
        self.duration_ms.map(Duration::from_millis)
    }

    pub fn ended(&self) -> Option<Timestamp> {
        self.duration().map(|duration| later(self.started, duration)).or(self.found_dead)
    }
}

pub fn run_entry(number: u64) -> String {
    format!("run-{number}")
}
