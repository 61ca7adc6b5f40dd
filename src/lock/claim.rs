//! Claims: what stops a firing from running again once its lease is gone.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::record::{Unknown, digest, is_default};
use super::request::{Claiming, Mode, Request};
use crate::clock::later;

/// With `--failover`, a piece is given up once this many of its holders have died.
const MAX_DEATHS: u32 = 3;
const MAX_PROGRAMS: usize = 16;

/// What is claimed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Firing(Timestamp),
    Id(String),
}

impl Occasion {
    pub(super) fn entry(&self) -> String {
        match self {
            Self::Firing(time) => format!("firing-{}", time.as_second()),
            Self::Id(text) => format!("id-{}", digest(text.as_bytes())),
        }
    }

    pub fn firing(&self) -> Option<Timestamp> {
        match self {
            Self::Firing(time) => Some(*time),
            Self::Id(_) => None,
        }
    }
}

impl fmt::Display for Occasion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Firing(time) => write!(f, "the firing of {time}"),
            Self::Id(text) => write!(f, "id {text}"),
        }
    }
}

/// A shard, or the whole of an unsharded job, with the tries that it has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Piece {
    #[serde(skip_serializing_if = "is_default")]
    pub shard: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub deaths: u32,
    /// The last attempt was one of those deaths.
    #[serde(skip_serializing_if = "is_default")]
    pub is_orphan: bool,
}

impl Piece {
    pub(super) fn untried(shard: u32) -> Self {
        Self { shard, ..Self::default() }
    }
}

/// A piece that is neither running nor settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Undone {
    piece: Piece,
    /// The run that left it.
    run_id: Option<Uuid>,
}

/// Pieces are handed out in order, so a claim stays small however many shards it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub node: String,
    machine: String,
    pub programs: Vec<String>,
    pub since: Timestamp,
    pub(super) keep_until: Timestamp,
    pub mode: Mode,
    /// The first piece that has never been handed out or passed over.
    next: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    undone: Vec<Undone>,
    /// Its host has run it again, so it stays used whatever becomes of the first run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) was_repeated: bool,
    /// Shards whose holder reported late, while another run had already taken them over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    settled: BTreeSet<u32>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Claim {
    pub(super) fn new(request: &Request, now: Timestamp) -> Self {
        Self {
            node: request.who.node.clone(),
            machine: request.who.machine.clone(),
            programs: Vec::new(),
            since: now,
            keep_until: now,
            mode: request.mode.clone(),
            next: 0,
            undone: Vec::new(),
            was_repeated: false,
            settled: BTreeSet::new(),
            unknown: Unknown::new(),
        }
    }

    /// How many pieces are running or settled.
    pub fn taken(&self) -> u32 {
        self.next.saturating_sub(self.undone.len().try_into().unwrap_or(u32::MAX))
    }

    /// Whether every run that took a piece has given it back unstarted.
    pub(super) fn is_unused(&self) -> bool {
        self.taken() == 0 && self.undone.iter().all(|undone| undone.piece.attempts == 0)
    }

    pub(super) fn reset(&mut self) {
        (self.next, self.was_repeated, self.undone, self.settled) = Default::default();
    }

    /// The pieces that `request` may run. One who has stood by is there only for a holder's death.
    pub(super) fn offers(&self, request: &Request, has_stood_by: bool) -> impl Iterator<Item = Piece> {
        let until_success = matches!(request.occasion(), Some(Occasion::Id(_))) && !has_stood_by;
        let may_retake = move |piece: &Piece| {
            piece.attempts == 0
                || until_success
                || (request.failover && piece.is_orphan && piece.deaths < MAX_DEATHS)
        };
        let fresh = (self.next..request.mode.pieces()).map(Piece::untried);
        self.undone.iter().map(|undone| undone.piece).filter(may_retake).chain(fresh)
    }

    /// Cron's minute belongs to the host that claimed it.
    pub(super) fn may_be_repeated_by(&self, request: &Request) -> bool {
        request.claim.as_ref().is_some_and(|claiming| claiming.repeatable)
            && request.mode.shards().is_none()
            && (&self.node, &self.machine) == (&request.who.node, &request.who.machine)
    }

    pub(super) fn note_run(&mut self, request: &Request, claiming: &Claiming, now: Timestamp) {
        self.keep_until = self.keep_until.max(later(now, claiming.keep_for));
        if !self.programs.contains(&request.who.program) && self.programs.len() < MAX_PROGRAMS {
            self.programs.push(request.who.program.clone());
        }
    }

    pub(super) fn take(&mut self, shard: u32, request: &Request, now: Timestamp) {
        self.undone.retain(|undone| undone.piece.shard != shard);
        let passed_over =
            (self.next..shard).map(|shard| Undone { piece: Piece::untried(shard), run_id: None });
        self.undone.extend(passed_over);
        self.next = self.next.max(shard.saturating_add(1));
        (self.node, self.machine, self.since) = (request.who.node.clone(), request.who.machine.clone(), now);
    }

    pub(super) fn give_back(&mut self, piece: Piece, run_id: Option<Uuid>) {
        let is_spent = self.settled.contains(&piece.shard) || (self.was_repeated && piece.attempts == 0);
        if !is_spent {
            self.undone.push(Undone { piece, run_id });
        }
    }

    /// A run that was taken for dead has done its piece after all, so nobody starts it again.
    pub(super) fn settle_late(&mut self, shard: u32, is_being_rerun: bool) {
        self.undone.retain(|undone| undone.piece.shard != shard);
        self.settled.extend(is_being_rerun.then_some(shard));
    }

    /// Takes back what was given back for this run, if no other run has taken it since.
    pub(super) fn recall(&mut self, run_id: Uuid) -> Option<Piece> {
        let place = self.undone.iter().position(|undone| undone.run_id == Some(run_id))?;
        Some(self.undone.remove(place).piece)
    }
}
