//! Keys that are no longer used: since when, and clearing away their claims or all of them.

use std::time::Duration;

use jiff::Timestamp;

use super::sighting::KEPT_AFTER_DUE;
use super::summary::Summary;
use super::view::View;
use crate::clock::between;
use crate::lock::rules::{Edit, sweep};
use crate::lock::{Claim, Link, Run, Txn, page_entry};
use crate::store::retry::{contended, retry_until};
use crate::store::{MAX_ENTRIES_PER_CALL, Result};

impl View {
    /// When a run last came or went. `None` if the key is held, waited for, paused or moving, or if its
    /// state has a claim in force. A death that is not on record yet may have happened just now.
    pub(super) fn last_use(&self) -> Option<Timestamp> {
        let Self { state, now } = self;
        let is_in_use = !state.holders.is_empty()
            || !state.queue.is_empty()
            || state.paused_at(*now).is_some()
            || state.refuse_if_moving().is_err()
            || state.claims.values().any(|claim| claim.keep_until >= *now);
        let end = |run: &Run| run.ended().unwrap_or(if run.outcome.is_miss() { run.started } else { *now });
        let ends = state.tally.last.iter().chain(&state.tally.open_miss).map(end);
        let resumed = state.own_pause().and_then(|pause| pause.until);
        // A token is at least its run's start in microseconds.
        let admitted = Timestamp::from_microsecond(state.token.cast_signed()).unwrap_or(*now);
        (!is_in_use).then(|| ends.chain(resumed).fold(admitted, Timestamp::max))
    }
}

/// `None` while the job is expected to run. Its schedule stays on record after its line has gone, so it
/// is expected until it has been overdue for as long as it takes a host to drop out of the fleet.
pub(super) fn unused_since(job: &Summary, last_use: Timestamp) -> Option<Timestamp> {
    match job.overdue_at.max(job.next_at) {
        Some(due) => (between(due, job.now) > KEPT_AFTER_DUE).then(|| due.max(last_use)),
        None => Some(last_use),
    }
}

impl Link {
    /// Removes all of the key if it has been unused for `span`, and gives since when it was. With
    /// `is_trial` it only tells that. It reads no host's record, so those are the caller's to check.
    pub async fn forget_if_idle(&mut self, span: Duration, is_trial: bool) -> Result<Option<Timestamp>> {
        let first = self.snapshot().await?;
        if first.used_state().is_none() {
            return Ok(None);
        }
        let Ok(view) = View::of(first.clone()) else { return Ok(None) };
        let (state, last_use) = (view.state.clone(), view.last_use());
        let job = Summary::new(self.key.clone(), Ok(view));
        let since = last_use.and_then(|last_use| unused_since(&job, last_use));
        if since.is_none_or(|since| between(since, job.now) < span) {
            return Ok(None);
        }
        // An earlier claim may outlast the latest ones, which are all that the state has.
        let (claims, _) = self.claims_and_pages(&state).await?;
        for names in Vec::from_iter(claims).chunks(MAX_ENTRIES_PER_CALL) {
            let txn = self.look(names).await?;
            let has_lapsed = |name: &String| {
                txn.entry::<Claim>(name).is_ok_and(|claim| claim.is_none_or(|it| it.keep_until < txn.now))
            };
            if txn.degraded || !names.iter().all(has_lapsed) {
                return Ok(None);
            }
        }
        if is_trial {
            return Ok(since);
        }
        let is_gone = retry_until(self.timing.give_up_after, async || {
            // A fallback erases only at the version of its latest read.
            let latest = self.store.read(self.key.as_str(), &[]).await?;
            match latest.used_state() {
                // The answer to an earlier try was lost.
                None => Ok(true),
                Some(_) if latest.state != first.state => Ok(false),
                Some(_) if self.store.erase(self.key.as_str(), latest.version).await? => Ok(true),
                Some(_) => Err(contended()),
            }
        });
        Ok(if is_gone.await? { since } else { None })
    }

    /// Prunes some lapsed claims, as a run of the key would. Returns false if none were due.
    pub async fn sweep_claims(&mut self) -> Result<bool> {
        let seen = self.look(&[]).await?;
        let page = seen.page_to_sweep();
        let (claims, next_page) = match page {
            Some(page) => (
                sweep::claims_on(&self.look(&[page_entry(page)]).await?, page),
                Some(page_entry(page.saturating_add(1))),
            ),
            None => (seen.state.ledger.newest.clone(), None),
        };
        let names: Vec<_> = claims.iter().cloned().chain(next_page).take(MAX_ENTRIES_PER_CALL).collect();
        let prune = |txn: &mut Txn| {
            // What we have read is of no use if the ledger has changed since.
            let is_same = txn.page_to_sweep() == page && txn.state.ledger.newest == seen.state.ledger.newest;
            if !is_same || txn.degraded || !sweep::has_lapsed_claims(&txn.state, txn.now) {
                return Ok(Edit::Leave(false));
            }
            match page {
                Some(page) => sweep::sweep(txn, page, claims.clone())?,
                None => sweep::sweep_the_last(txn)?,
            }
            Ok(Edit::Commit(true))
        };
        self.update(&names, prune).await
    }
}
