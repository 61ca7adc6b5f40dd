//! Prunes old claims at a cost that does not depend on how many there are.
//!
//! New claims' names gather in the state. Each full page of them becomes an entry at the back of a
//! queue, and a run that finds the front page due sweeps it.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::draft::Draft;
use super::link::Link;
use super::record::Unknown;
use crate::clock::later;
use crate::store::Result;

const PAGE_LENGTH: usize = 16;
/// So that one long-lived claim does not hold up the pages behind it.
const LONGEST_STAY: Duration = Duration::from_hours(31 * 24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    newest: Vec<String>,
    pages: Range<u64>,
    /// When the front page is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    due: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Serialize, Deserialize)]
struct Page {
    claims: Vec<String>,
    due: Timestamp,
}

fn page_entry(number: u64) -> String {
    format!("sweep-{number}")
}

impl Draft {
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

/// Deletes a page's expired claims and queues the others again. On a conflict a later run will.
pub(super) async fn sweep(link: &mut Link, number: u64) -> Result<()> {
    let next = number.saturating_add(1);
    let mut claims = link.read(&[page_entry(number)]).await?.page(number).claims;
    claims.truncate(PAGE_LENGTH);
    let mut draft = link.read(&[&claims[..], &[page_entry(next)]].concat()).await?;
    if draft.page_to_sweep() != Some(number) {
        return Ok(());
    }
    draft.delete(page_entry(number));
    draft.state.ledger.pages.start = next;
    draft.state.ledger.due = (!draft.state.ledger.pages.is_empty()).then(|| draft.page(next).due);
    for name in claims {
        let in_state = draft.state.claims.get(&name).map(|claim| claim.keep_until.max(draft.now));
        let stored = draft.entry::<Claim>(&name).ok().flatten().map(|claim| claim.keep_until);
        match in_state.or(stored.filter(|until| *until >= draft.now)) {
            Some(keep_until) => draft.schedule_sweep(name, keep_until)?,
            None => draft.delete(name),
        }
    }
    link.commit(&mut draft).await.map(drop)
}
