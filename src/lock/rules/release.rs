//! Giving the key back, with the result.

use std::time::Duration;

use uuid::Uuid;

use super::txn::{Edit, Txn};
use crate::clock::{later, millis};
use crate::lock::model::{
    Breaker, Claim, Excerpt, Holder, Outcome, Pause, Request, Run, RunOutput, output_entry, run_entry,
};
use crate::store::{LeaseChange, Result};

/// How an attempt ended.
#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    pub exit_code: u8,
    pub duration: Duration,
    pub output: Option<Excerpt>,
    pub cpu_time: Option<Duration>,
    pub peak_memory_bytes: Option<u64>,
    /// See [`Run::interrupted`].
    pub interrupted: bool,
}

/// Records a failed attempt and begins the one numbered `attempt`, unless that has been done.
pub fn begin_attempt(txn: &mut Txn, run_id: Uuid, attempt: u32, failed: &Report) -> Result<Edit<()>> {
    let mut holder = match txn.state.running_as(run_id) {
        Some(listed) if listed.run.attempt < attempt => listed.clone(),
        _ => return Ok(Edit::Leave(())),
    };
    txn.take_holder(run_id);
    let mut ended = holder.run.clone();
    failed.fill(&mut ended);
    txn.record(&mut ended)?;
    failed.store_output(txn, &ended)?;
    (holder.run.number, holder.run.attempt) = (txn.next_number(), attempt);
    (holder.run.started, holder.run.waited_ms) = (txn.now, 0);
    (holder.run.captured, holder.run.output_at) = (false, None);
    txn.state.holders.push(holder);
    Ok(Edit::Commit(()))
}

/// Writes the result and frees the key. Returns the pause, if this run tripped the breaker.
pub fn release(txn: &mut Txn, request: &Request, ours: &Holder, report: &Report) -> Result<Option<Pause>> {
    let run_id = ours.run.run_id;
    txn.lease = Some(LeaseChange::End(run_id));
    txn.transient = request.claim.is_none() && request.hold.is_zero() && request.breaker.is_none();
    let listed = txn.state.running_as(run_id).cloned();
    let is_listed = listed.is_some();
    let mut holder = listed.unwrap_or_else(|| ours.clone());
    (holder.run.attempt, holder.run.degraded) = (ours.run.attempt, ours.run.degraded);
    report.fill(&mut holder.run);
    if !is_listed {
        claim_if_unknown(txn, request, &holder)?;
        if report_late(txn, &holder)? {
            report.store_output(txn, &holder.run)?;
        }
        return Ok(None);
    }
    txn.take_holder(run_id);
    txn.retire(&mut holder)?;
    report.store_output(txn, &holder.run)?;
    if report.interrupted {
        // This call takes no further shard.
        txn.record_untried_shards(|firing| Some(firing) == holder.run.firing())?;
    }
    Ok(apply_breaker(txn, &holder.run, request.breaker))
}

impl Report {
    pub fn new(outcome: Outcome, exit_code: u8, duration: Duration) -> Self {
        Self {
            outcome,
            exit_code,
            duration,
            output: None,
            cpu_time: None,
            peak_memory_bytes: None,
            interrupted: false,
        }
    }

    pub fn fill(&self, run: &mut Run) {
        (run.outcome, run.exit_code, run.interrupted) =
            (self.outcome, Some(self.exit_code), self.interrupted);
        (run.duration_ms, run.captured) = (Some(millis(self.duration)), self.output.is_some());
        (run.cpu_ms, run.peak_memory_bytes) = (self.cpu_time.map(millis), self.peak_memory_bytes);
        run.output_at = None;
    }

    fn store_output(&self, txn: &mut Txn, run: &Run) -> Result<()> {
        let Some(excerpt) = self.output.clone() else { return Ok(()) };
        txn.state.tally.has_output = true;
        txn.put(output_entry(run.number), &RunOutput { run_id: run.run_id, excerpt, cut_at: None })
    }
}

/// A store that has forgotten this run, or that was away when it began, must still learn that its
/// shard is done.
fn claim_if_unknown(txn: &mut Txn, request: &Request, holder: &Holder) -> Result<()> {
    let Some(claiming) = &request.claim else { return Ok(()) };
    if !holder.owns_shard || !holder.has_settled_its_shard() {
        return Ok(());
    }
    let stored = txn.claim(&claiming.id)?;
    let is_new = stored.is_none();
    let mut claim = stored.unwrap_or_else(|| Claim::new(request, txn.now));
    if claim.mode == holder.mode && claim.handed_out() <= holder.shard.index {
        claim.note_run(request, claiming, txn.now);
        claim.take(holder.shard.index, request, holder.run.started);
        if is_new {
            txn.schedule_sweep(claiming.id.entry(), claim.keep_until)?;
        }
        txn.state.claims.insert(claiming.id.entry(), claim);
        txn.note_result(holder)?;
    }
    Ok(())
}

/// For a run that is no longer listed: others took it for dead, or this is a repeat of its release.
/// Returns whether its record had to be corrected.
fn report_late(txn: &mut Txn, holder: &Holder) -> Result<bool> {
    let Holder { run, shard, .. } = holder;
    let is_being_rerun =
        txn.state.running().any(|other| (&other.run.claim_id, other.run.shard) == (&run.claim_id, run.shard));
    if holder.owns_shard && holder.has_settled_its_shard() {
        txn.edit_claim(run.claim_id.as_ref(), |claim| claim.settle_late(shard.index, is_being_rerun))?;
    }
    let name = run_entry(run.number);
    let says_dead =
        txn.entry::<Run>(&name)?.is_some_and(|old| old.run_id == run.run_id && old.outcome == Outcome::Died);
    if says_dead {
        txn.state.tally.correct(run);
        txn.note_result(holder)?;
        if txn.state.tally.failed_shards.iter().any(|failed| failed.run_id == run.run_id) {
            txn.note_shard(holder);
        }
        txn.put(name, run)?;
    }
    Ok(says_dead)
}

/// Returns the pause if this run began it.
fn apply_breaker(txn: &mut Txn, run: &Run, breaker: Option<Breaker>) -> Option<Pause> {
    let (state, now) = (&mut txn.state, txn.now);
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
