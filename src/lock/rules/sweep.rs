//! Prunes old claims at a cost that does not depend on how many there are.
//!
//! New claims' names gather in the state. Each full page of them becomes an entry at the back of a
//! queue, and a run that finds the front page due sweeps it.

use std::mem;
use std::time::Duration;

use jiff::Timestamp;

use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Claim, Page, page_entry};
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
        let page = Page {
            claims: mem::take(&mut ledger.newest),
            due: keep_until.min(later(self.now, LONGEST_STAY)),
        };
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
