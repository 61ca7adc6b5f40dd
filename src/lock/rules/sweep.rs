//! Prunes old claims at a cost that does not depend on how many there are.
//!
//! New claims' names gather in the state. Each full page of them becomes an entry at the back of a
//! queue, and a run that finds the front page due sweeps it. A key that no longer runs is swept by
//! `watch`, which also takes the names that never filled a page.

use std::mem;
use std::time::Duration;

use jiff::Timestamp;

use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Claim, ClaimId, Page, State, page_entry};
use crate::store::Result;

const PAGE_LENGTH: usize = 16;
/// So that one long-lived claim does not hold up the pages behind it.
const LONGEST_STAY: Duration = Duration::from_hours(31 * 24);

impl Txn {
    pub fn schedule_sweep(&mut self, claim: String, keep_until: Timestamp) -> Result<()> {
        let ledger = &mut self.state.ledger;
        ledger.newest.push(claim);
        if ledger.newest.len() < PAGE_LENGTH {
            return Ok(());
        }
        let claims = mem::take(&mut ledger.newest);
        self.queue_page(claims, keep_until)
    }

    fn queue_page(&mut self, claims: Vec<String>, keep_until: Timestamp) -> Result<()> {
        let ledger = &mut self.state.ledger;
        let page = Page { claims, due: keep_until.min(later(self.now, LONGEST_STAY)) };
        ledger.due.get_or_insert(page.due);
        let number = ledger.pages.end;
        ledger.pages.end = number.saturating_add(1);
        self.put(page_entry(number), &page)
    }

    /// The number of the front page, if it is due.
    pub fn page_to_sweep(&self) -> Option<u64> {
        let ledger = &self.state.ledger;
        ledger.due.is_some_and(|due| due < self.now).then_some(ledger.pages.start)
    }

    /// A page that cannot be read must not block the rest.
    fn page(&self, number: u64) -> Page {
        self.entry(&page_entry(number)).ok().flatten().unwrap_or_default()
    }
}

/// The names of the claims on a page, which must have been read.
pub fn claims_on(txn: &Txn, number: u64) -> Vec<String> {
    let mut claims = txn.page(number).claims;
    claims.truncate(PAGE_LENGTH);
    claims
}

/// Deletes the front page's expired `claims` and queues the others again. They and the next page
/// must have been read.
pub fn sweep(txn: &mut Txn, number: u64, claims: Vec<String>) -> Result<()> {
    let next = number.saturating_add(1);
    txn.delete(page_entry(number));
    txn.state.ledger.pages.start = next;
    txn.state.ledger.due = (!txn.state.ledger.pages.is_empty()).then(|| txn.page(next).due);
    for name in claims {
        let in_state = txn.state.claims.get(&name).map(|claim| claim.keep_until.max(txn.now));
        let stored = txn.entry::<Claim>(&name).ok().flatten().map(|claim| claim.keep_until);
        match in_state.or(stored.filter(|until| *until >= txn.now)) {
            Some(keep_until) => txn.schedule_sweep(name, keep_until)?,
            None => txn.delete(name),
        }
    }
    Ok(())
}

/// Whether nobody is at the key who would sweep it, and [`sweep`] or [`sweep_the_last`] has work to do.
pub fn has_lapsed_claims(state: &State, now: Timestamp) -> bool {
    let is_at_rest = state.running().next().is_none() && state.queue.is_empty();
    let has_stopped = state.claims.values().all(|claim| claim.keep_until < now);
    let has_rest = state.ledger.newest.iter().any(|name| !state.claims.contains_key(name))
        || state.claims.iter().any(|(name, claim)| is_spent(state, name, claim, now));
    let has_work = state.ledger.due.is_some_and(|due| due < now) || (has_stopped && has_rest);
    is_at_rest && has_work && state.refuse_if_moving().is_ok()
}

/// Whether a claim in the state has no more use. A lapsed id has none. The latest firings still stop a
/// very late host, so they stay longer. One that release 0.1.1 took stays, as the calendar lacks it.
fn is_spent(state: &State, name: &str, claim: &Claim, now: Timestamp) -> bool {
    match ClaimId::firing_of_entry(name) {
        None => claim.keep_until < now,
        Some(firing) => {
            later(claim.keep_until, LONGEST_STAY) < now
                && state.calendar.as_ref().is_none_or(|calendar| firing <= calendar.latest)
        }
    }
}

/// Deletes the expired claims that are on no page, whose entries must have been read. Those in force
/// get a short page. Afterwards there is nothing to do until a page is due or another claim is spent.
pub fn sweep_the_last(txn: &mut Txn) -> Result<()> {
    let spent = txn.state.claims.iter().filter(|(name, claim)| is_spent(&txn.state, name, claim, txn.now));
    for name in Vec::from_iter(spent.map(|(name, _)| name.clone())) {
        txn.state.claims.remove(&name);
        txn.state.ledger.newest.retain(|other| *other != name);
        txn.delete(name);
    }
    let (mut in_force, mut latest) = (Vec::new(), txn.now);
    for name in mem::take(&mut txn.state.ledger.newest) {
        let stored = txn.entry::<Claim>(&name).ok().flatten().map(|claim| claim.keep_until);
        match stored.filter(|until| *until >= txn.now) {
            _ if txn.state.claims.contains_key(&name) => txn.state.ledger.newest.push(name),
            Some(keep_until) => {
                latest = latest.max(keep_until);
                in_force.push(name);
            }
            None => txn.delete(name),
        }
    }
    if in_force.is_empty() { Ok(()) } else { txn.queue_page(in_force, latest) }
}
