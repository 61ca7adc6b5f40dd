//! Reading what `--capture` has stored, and following it while the job runs.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::sleep;

use super::runs::Record;
use crate::lock::{Link, Outcome, Run, RunOutput, Txn, output_entry, run_entry};
use crate::store::Result;

pub const NOT_CAPTURED: &str = "no output was kept; run the job with --capture";
pub const PRUNED: &str = "the output is no longer kept";
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Some of an attempt's output. Scripts depend on its JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Piece {
    /// The attempt as it now stands.
    #[serde(flatten)]
    pub record: Record,
    pub output: String,
    /// How much came just before `output` and is not kept.
    pub skipped_bytes: u64,
    /// When it was stored, if the job was still running then.
    pub cut_at: Option<Timestamp>,
    /// The place in the attempt's output that the next piece starts from.
    #[serde(skip)]
    pub end: u64,
    /// Whether the attempt has stored any output, even if none is new.
    #[serde(skip)]
    pub is_stored: bool,
}

impl Link {
    /// The text that is kept of an attempt's output.
    pub async fn output(&mut self, run: &Run) -> Result<Option<String>> {
        let txn = self.look(&[output_entry(run.number)]).await?;
        Ok(stored_output(&txn, run)?.map(|output| output.excerpt.text))
    }

    /// What an attempt has stored from the place `start` on, which is 0 or an earlier piece's `end`.
    /// `None` if the attempt is no longer on record.
    pub async fn output_from(&mut self, run: &Run, start: u64) -> Result<Option<Piece>> {
        if let Some(piece) = self.piece_in_place(run, start).await? {
            return Ok(Some(piece));
        }
        // A long run gets a new number when its old one leaves the history.
        let is_same = |other: &Run| (other.run_id, other.attempt) == (run.run_id, run.attempt);
        match self.history(1, is_same).await?.first() {
            Some(moved) => self.piece_in_place(moved, start).await,
            None => Ok(None),
        }
    }

    /// The record and the output come from one read, so an attempt that has ended has all its output.
    async fn piece_in_place(&mut self, run: &Run, start: u64) -> Result<Option<Piece>> {
        let txn = self.look(&[run_entry(run.number), output_entry(run.number)]).await?;
        let is_same = |other: &Run| (other.run_id, other.number) == (run.run_id, run.number);
        let running = txn.state.running().map(|holder| &holder.run).find(|other| is_same(other)).cloned();
        let Some(run) = running.or(txn.entry(&run_entry(run.number))?.filter(is_same)) else {
            return Ok(None);
        };
        let stored = stored_output(&txn, &run)?;
        let (is_stored, cut_at) = (stored.is_some(), stored.as_ref().and_then(|stored| stored.cut_at));
        let mut excerpt = stored.map(|stored| stored.excerpt).unwrap_or_default();
        excerpt.start_at(start);
        Ok(Some(Piece {
            record: Record { key: self.key.clone(), run, now: txn.now },
            skipped_bytes: excerpt.skipped.saturating_sub(start),
            end: excerpt.end().max(start),
            output: excerpt.text,
            cut_at,
            is_stored,
        }))
    }
}

/// The run whose output is meant, among `records` with the latest first, or why there is none.
/// `run_id` may be just the start of one.
pub fn choose_output(
    mut records: Vec<Record>,
    run_id: Option<&str>,
    attempt: Option<u32>,
    follow: bool,
) -> std::result::Result<Record, &'static str> {
    let prefix = run_id.unwrap_or_default().to_ascii_lowercase();
    records.retain(|Record { run, .. }| {
        run.run_id.to_string().starts_with(&prefix) && attempt.is_none_or(|number| number == run.attempt)
    });
    let latest = &records.first().ok_or("no such run is on record; `cronlock history` lists them")?.run;
    if run_id.is_some() && records.iter().any(|other| other.run.run_id != latest.run_id) {
        return Err("several runs' ids start like that; give more of it");
    }
    let why_not = match latest.outcome {
        Outcome::Running => {
            "the run has stored no output yet; with --capture it does so within seconds of writing any"
        }
        Outcome::Died => "the run's host died before it could store any output",
        outcome if outcome.is_miss() => "the firing did not run, so it has no output",
        _ => NOT_CAPTURED,
    };
    let running = records.iter().find(|record| follow && record.run.outcome == Outcome::Running);
    running.or_else(|| records.iter().find(|record| record.run.captured)).cloned().ok_or(why_not)
}

fn stored_output(txn: &Txn, run: &Run) -> Result<Option<RunOutput>> {
    Ok(txn.entry::<RunOutput>(&output_entry(run.number))?.filter(|output| output.run_id == run.run_id))
}

/// Follows a run through its retries, to its end.
pub struct Follower {
    /// `None` once the last attempt has ended.
    attempt: Option<Run>,
    place: u64,
    has_caught_up: bool,
}

impl Follower {
    pub fn new(attempt: Run) -> Self {
        Self { attempt: Some(attempt), place: 0, has_caught_up: false }
    }

    /// Whether the last piece has been given.
    pub fn is_done(&self) -> bool {
        self.attempt.is_none()
    }

    /// What is new, which may be nothing. While the job runs, each call but the first takes a second.
    /// `None` after the end, or if the run is no longer on record.
    pub async fn next(&mut self, link: &mut Link) -> Result<Option<Piece>> {
        let Some(attempt) = &self.attempt else { return Ok(None) };
        if self.has_caught_up {
            sleep(LOOK_EVERY).await;
        }
        let Some(piece) = link.output_from(attempt, self.place).await? else { return Ok(None) };
        let run = &piece.record.run;
        let next = match run.outcome {
            Outcome::Running => Some(run.clone()),
            // Only these are tried again.
            Outcome::Failed | Outcome::TimedOut => {
                let is_later = |other: &Run| other.run_id == run.run_id && other.attempt > run.attempt;
                link.history(usize::MAX, is_later).await?.pop()
            }
            _ => None,
        };
        self.has_caught_up = run.outcome == Outcome::Running;
        (self.attempt, self.place) = (next, if self.has_caught_up { piece.end } else { 0 });
        Ok(Some(piece))
    }
}
