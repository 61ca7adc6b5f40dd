//! Taking one key from one store to another, through two links that name it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::lock::rules::{Edit, sweep};
use crate::lock::{Link, Orders, State, Txn, output_entry, page_entry, run_entry};
use crate::store::retry::{contended, retry_until};
use crate::store::{Change, Commit, Fault, Result, record};
use crate::timing::SETTLING_TIME;

/// Captured output is the largest entry. This many of those fit in one call on every store.
const OUTPUTS_AT_ONCE: usize = 2;
const OTHERS_AT_ONCE: usize = 32;

/// How the new store has a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reservation {
    Reserved,
    Arrived,
    /// A job has used it there.
    Taken,
}

/// The entries that a state refers to. A store cannot list them.
pub(super) struct EntryNames {
    claims: Vec<String>,
    runs: Vec<String>,
    outputs: Vec<String>,
}

impl EntryNames {
    /// Each batch, and whether an entry in it may be left behind if it is damaged.
    pub fn batches(&self) -> impl Iterator<Item = (&[String], bool)> {
        let history = self.runs.chunks(OTHERS_AT_ONCE).chain(self.outputs.chunks(OUTPUTS_AT_ONCE));
        self.claims
            .chunks(OTHERS_AT_ONCE)
            .map(|names| (names, false))
            .chain(history.map(|names| (names, true)))
    }
}

/// In the old store.
impl Link {
    /// Gives the state once it has been closed. It is barred if no job is running.
    pub(super) async fn close_for_move(&mut self, orders: &Orders, was_closed: bool) -> Result<State> {
        self.update(&[], |txn| {
            // In both cases a holder may be alive whose lease does not show.
            if txn.degraded {
                return Err(Fault::unreachable("a move needs every store of a fallback"));
            }
            if txn.uptime.is_some_and(|uptime| uptime < SETTLING_TIME) {
                return Err(Fault::unreachable("it has only just started"));
            }
            let before = record::encode(&txn.state, 0)?;
            txn.close(orders)?;
            // What looks like no change may be one for a store of a fallback that missed a commit.
            let is_news = !was_closed || txn.state.is_barred() || record::encode(&txn.state, 0)? != before;
            Ok(if is_news { Edit::Commit(txn.state.clone()) } else { Edit::Leave(txn.state.clone()) })
        })
        .await
    }

    /// The names of all the key's claims, and of the pages that list them.
    pub(super) async fn claims_and_pages(
        &mut self,
        state: &State,
    ) -> Result<(BTreeSet<String>, Vec<String>)> {
        let mut claims: BTreeSet<_> = state.claims.keys().chain(&state.ledger.newest).cloned().collect();
        let pages: Vec<_> = state.ledger.pages.clone().collect();
        for numbers in pages.chunks(OTHERS_AT_ONCE) {
            let names: Vec<_> = numbers.iter().copied().map(page_entry).collect();
            let txn = self.look(&names).await?;
            claims.extend(numbers.iter().flat_map(|number| sweep::claims_on(&txn, *number)));
        }
        Ok((claims, pages.into_iter().map(page_entry).collect()))
    }

    pub(super) async fn entry_names(&mut self, state: &State) -> Result<EntryNames> {
        let (mut claims, pages) = self.claims_and_pages(state).await?;
        claims.extend(pages);
        let tally = &state.tally;
        let numbers: BTreeSet<_> =
            tally.numbers.clone().chain(tally.failed_shards.iter().map(|run| run.number)).collect();
        Ok(EntryNames {
            claims: claims.into_iter().collect(),
            runs: numbers.iter().copied().map(run_entry).collect(),
            outputs: numbers.iter().copied().filter(|_| tally.has_output).map(output_entry).collect(),
        })
    }

    pub(super) async fn entries(&mut self, names: &[String], may_skip: bool) -> Result<Vec<(String, Value)>> {
        let txn = self.look(names).await?;
        if txn.degraded {
            return Err(Fault::unreachable("a move needs every store of a fallback"));
        }
        let mut entries = Vec::new();
        for name in names {
            match txn.entry(name) {
                Ok(value) => entries.extend(value.map(|value| (name.clone(), value))),
                Err(_) if may_skip => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(entries)
    }
}

/// In the new store.
impl Link {
    /// Bars the key until it arrives.
    pub(super) async fn reserve(&mut self, orders: &Orders) -> Result<Reservation> {
        self.update(&[], |txn| {
            Ok(if txn.state.is_barred() {
                Edit::Leave(Reservation::Reserved)
            } else if txn.state.has_arrived() {
                Edit::Leave(Reservation::Arrived)
            } else if !txn.state.is_blank() || !txn.state.holders.is_empty() {
                Edit::Leave(Reservation::Taken)
            } else {
                txn.close(orders)?;
                Edit::Commit(Reservation::Reserved)
            })
        })
        .await
    }

    /// Changes a key only while it is reserved. Once it has arrived, jobs may have changed it.
    pub(super) async fn update_reserved(&mut self, rule: impl Fn(&mut Txn) -> Result<()>) -> Result<()> {
        self.update(&[], |txn| {
            if txn.state.is_barred() {
                rule(txn).map(Edit::Commit)
            } else if txn.state.has_arrived() {
                Ok(Edit::Leave(()))
            } else {
                Err(Fault::refused("a key was removed there while it was moving; run this again"))
            }
        })
        .await
    }

    /// For a hidden record, which decides nothing. One that a host has already made there stays.
    pub(super) async fn create_if_absent(&mut self, key: &str, state: &str) -> Result<()> {
        let change = Change { state: state.into(), ..Change::default() };
        retry_until(self.timing.give_up_after, async || {
            let found = self.store.read(key, &[]).await?;
            if found.used_state().is_none()
                && self.store.commit(key, found.version, &change).await? == Commit::Conflict
            {
                return Err(contended());
            }
            Ok(())
        })
        .await
    }
}
