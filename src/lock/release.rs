//! Giving the key back, with the result.

use std::time::Duration;

use super::admission::Candidate;
use super::draft::Draft;
use super::held::{Held, Output, RENEWALS_PER_TTL};
use super::history::{Outcome, Run, output_entry, run_entry};
use super::link::Edit;
use super::request::Breaker;
use super::state::{Holder, Pause};
use crate::clock::{later, millis};
use crate::store::{LeaseChange, Result};

/// A run that lost its lease is not kept long by a store that is still away.
const TIME_TO_REPORT_LOSS: Duration = Duration::from_secs(1);

/// How an attempt ended.
#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub exit_code: u8,
    pub duration: Duration,
    pub output: Option<String>,
    /// See [`Run::interrupted`].
    pub interrupted: bool,
}

impl Held<'_> {
    /// Records a failed attempt and begins the next, keeping the key. It returns in time to renew.
    pub async fn next_attempt(&mut self, report: &Report) {
        let (run_id, attempt) = (self.holder.run.run_id, self.holder.run.attempt.saturating_add(1));
        let rule = |draft: &mut Draft| {
            let Some(mut holder) =
                draft.state.running_as(run_id).filter(|holder| holder.run.attempt < attempt).cloned()
            else {
                return Ok(Edit::Leave(()));
            };
            draft.take_holder(run_id);
            let mut ended = holder.run.clone();
            report.fill(&mut ended);
            draft.record(&mut ended)?;
            report.store_output(draft, &ended)?;
            (holder.run.number, holder.run.attempt) = (draft.next_number(), attempt);
            (holder.run.started, holder.run.waited_ms) = (draft.now, 0);
            draft.state.holders.push(holder);
            Ok(Edit::Commit(()))
        };
        // The record is worth less than the lease.
        let _ = self.link.update(self.deadline.ttl / RENEWALS_PER_TTL, None, &[], rule).await;
        self.holder.run.attempt = attempt;
    }

    /// Writes the result and frees the key in one step. Returns the pause, if it tripped the breaker.
    pub async fn release(self, report: &Report) -> Result<Option<Pause>> {
        let guess = self.current_view();
        let Self { link, request, holder: ours, deadline, bell, .. } = self;
        let run_id = ours.run.run_id;
        let mut tripped = None;
        let rule = |draft: &mut Draft| {
            draft.lease = Some(LeaseChange::End(run_id));
            draft.transient = request.claim.is_none() && request.hold.is_zero() && request.breaker.is_none();
            draft.wake.extend(bell.as_ref().map(|_| run_id));
            let listed = draft.state.running_as(run_id).cloned();
            let mut holder = listed.clone().unwrap_or_else(|| ours.clone());
            (holder.run.attempt, holder.run.degraded) = (ours.run.attempt, ours.run.degraded);
            report.fill(&mut holder.run);
            if listed.is_some() {
                draft.take_holder(run_id);
                draft.retire(&mut holder)?;
                tripped = apply_breaker(draft, &holder.run, request.breaker);
            } else if !report_late(draft, &holder)? {
                return Ok(Edit::Commit(()));
            }
            report.store_output(draft, &holder.run).map(Edit::Commit)
        };
        let limit = match (report.outcome, &request.claim) {
            (Outcome::Lost, _) => TIME_TO_REPORT_LOSS,
            // Without its result, an id or a failover would run again.
            (_, Some(_)) => deadline.ttl,
            (_, None) => deadline.ttl.min(link.timeout),
        };
        let entries = [request.entries(), vec![run_entry(ours.run.number)]].concat();
        link.update(limit, Some(guess), &entries, rule).await?;
        Ok(tripped)
    }

    /// Gives back the key and the claim of a job that could not be started.
    pub async fn abandon(self) -> Result<()> {
        let candidate = Candidate::new(self.request, self.holder.run.run_id);
        let rule = |draft: &mut Draft| candidate.withdraw(draft).map(Edit::Commit);
        self.link.update(self.link.timeout, Some(self.current_view()), &self.request.entries(), rule).await
    }

    fn current_view(&self) -> Draft {
        let (mut draft, seen) = self.view.clone();
        draft.now = later(draft.now, self.now().since(seen));
        draft
    }
}

impl Report {
    pub fn new(outcome: Outcome, exit_code: u8, duration: Duration) -> Self {
        Self { outcome, exit_code, duration, output: None, interrupted: false }
    }

    fn fill(&self, run: &mut Run) {
        (run.outcome, run.exit_code, run.interrupted) =
            (self.outcome, Some(self.exit_code), self.interrupted);
        (run.duration_ms, run.captured) = (Some(millis(self.duration)), self.output.is_some());
    }

    fn store_output(&self, draft: &mut Draft, run: &Run) -> Result<()> {
        let Some(text) = self.output.clone() else { return Ok(()) };
        draft.state.tally.has_output = true;
        draft.put(output_entry(run.number), &Output { run_id: run.run_id, text })
    }
}

/// For a run that is no longer listed: others took it for dead, or this is a repeat of its release.
/// Returns whether its record had to be corrected.
fn report_late(draft: &mut Draft, holder: &Holder) -> Result<bool> {
    let Holder { run, piece, .. } = holder;
    let is_being_rerun = draft
        .state
        .running()
        .any(|other| (&other.run.occasion, other.run.shard) == (&run.occasion, run.shard));
    draft.edit_claim(
        run.occasion.as_ref().filter(|_| holder.owns_piece && run.did_its_piece()),
        |claim| {
            claim.settle_late(piece.shard, is_being_rerun);
        },
    )?;
    let name = run_entry(run.number);
    let says_dead = draft
        .entry::<Run>(&name)?
        .is_some_and(|old| old.run_id == run.run_id && old.outcome == Outcome::Died);
    if says_dead {
        draft.state.tally.correct(run);
        draft.put(name, run)?;
    }
    Ok(says_dead)
}

/// Returns the pause if this run began it.
fn apply_breaker(draft: &mut Draft, run: &Run, breaker: Option<Breaker>) -> Option<Pause> {
    let (state, now) = (&mut draft.state, draft.now);
    if run.outcome == Outcome::Succeeded {
        state.pause.take_if(|pause| pause.breaker);
    }
    let failures = state.tally.failures_in_a_row;
    let breaker = breaker.filter(|breaker| failures >= breaker.failures)?;
    if state.paused_at(now).is_some_and(|pause| !pause.breaker) {
        return None;
    }
    let pause = Pause {
        node: run.node.clone(),
        since: now,
        until: Some(later(now, breaker.cooldown)),
        reason: Some(match failures {
            1 => "a run failed".into(),
            _ => format!("{failures} runs in a row failed"),
        }),
        breaker: true,
        ..Pause::default()
    };
    let was_open = state.pause.replace(pause.clone()).is_some_and(|before| before.breaker);
    (!was_open).then_some(pause)
}
