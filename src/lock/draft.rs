//! A key as it was read, with the changes that the rules have made to it since.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::claim::{Claim, Occasion, Piece};
use super::history::{Outcome, Run, output_entry, run_entry};
use super::record::{self, Stored};
use super::state::{Holder, State};
use crate::store::{Change, LeaseChange, LeaseId, MAX_ENTRIES_PER_CALL, Result, Snapshot, Version};

const RESTING_CLAIMS_IN_STATE: usize = 3;

#[derive(Clone)]
pub(super) struct Draft {
    pub state: State,
    pub now: Timestamp,
    pub version: Version,
    pub leases: BTreeSet<LeaseId>,
    pub uptime: Option<Duration>,
    pub degraded: bool,
    /// What to do to our own lease.
    pub lease: Option<LeaseChange>,
    pub wake: Vec<LeaseId>,
    /// See [`Change::transient`].
    pub transient: bool,
    /// Of the state as read. Entries get it, so that those of a commit that failed never outrank later ones.
    base_revision: u64,
    /// The claims in the state whose entries are up to date.
    filed: BTreeMap<String, Claim>,
    entries: BTreeMap<String, String>,
    /// `None` deletes.
    edits: BTreeMap<String, Option<String>>,
}

impl Draft {
    pub fn new(snapshot: Snapshot) -> Result<Self> {
        let (state, revision): (State, _) = match snapshot.used_state() {
            None => (State::default(), 0),
            Some(text) => record::decode(text).map(|Stored { value, revision, .. }| (value, revision))?,
        };
        Ok(Self {
            filed: state.resting_claims(),
            state,
            now: snapshot.now,
            version: snapshot.version,
            leases: snapshot.leases,
            uptime: snapshot.uptime,
            degraded: snapshot.degraded,
            lease: None,
            wake: Vec::new(),
            transient: false,
            base_revision: revision,
            entries: snapshot.entries,
            edits: BTreeMap::new(),
        })
    }

    /// An entry that was asked for in the read, or that has been put since.
    pub fn entry<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let text = self.edits.get(name).map_or(self.entries.get(name), Option::as_ref);
        text.map(|text| Ok(record::decode(text)?.value)).transpose()
    }

    /// On a quorum an entry may be stored though the commit fails. So it may only say what is true
    /// whether or not the commit succeeds, and what decides an admission goes in the state.
    pub fn put(&mut self, name: String, value: &impl Serialize) -> Result<()> {
        self.edits.insert(name, Some(record::encode(value, self.base_revision)?));
        Ok(())
    }

    pub fn delete(&mut self, name: String) {
        self.edits.insert(name, None);
    }

    pub fn claim(&self, occasion: &Occasion) -> Result<Option<Claim>> {
        let name = occasion.entry();
        self.state.claims.get(&name).cloned().map_or_else(|| self.entry(&name), |claim| Ok(Some(claim)))
    }

    /// Changes a claim, if there is one.
    pub fn edit_claim(&mut self, occasion: Option<&Occasion>, edit: impl FnOnce(&mut Claim)) -> Result<()> {
        if let Some(occasion) = occasion
            && let Some(mut claim) = self.claim(occasion)?
        {
            edit(&mut claim);
            self.state.claims.insert(occasion.entry(), claim);
        }
        Ok(())
    }

    /// Makes room in the history for one more run.
    pub fn next_number(&mut self) -> u64 {
        let (number, dropped) = self.state.tally.next_number();
        for old in dropped {
            self.delete(run_entry(old));
            if self.state.tally.has_output {
                self.delete(output_entry(old));
            }
        }
        number
    }

    /// Writes an ended run into the history, and counts it.
    pub fn record(&mut self, run: &mut Run) -> Result<()> {
        // A long run may have seen a whole history pass by.
        if !self.state.tally.numbers.contains(&run.number) {
            run.number = self.next_number();
        }
        self.state.tally.count(run);
        self.put(run_entry(run.number), run)
    }

    pub fn take_holder(&mut self, run_id: Uuid) -> Option<Holder> {
        let place = self.state.holders.iter().position(|holder| holder.run.run_id == run_id)?;
        Some(self.state.holders.remove(place))
    }

    /// Settles what an ended run leaves: its record, its piece of the claim, and its `--hold`.
    pub fn retire(&mut self, holder: &mut Holder) -> Result<()> {
        self.record(&mut holder.run)?;
        let streak = &mut self.state.tally.failures_in_a_row;
        match holder.run.outcome {
            Outcome::Succeeded => *streak = 0,
            Outcome::Failed | Outcome::TimedOut | Outcome::Died => *streak = streak.saturating_add(1),
            _ => {}
        }
        self.settle_piece(holder)?;
        if holder.hold_until.is_some_and(|until| self.now < until) {
            self.state.holders.push(holder.clone());
        }
        Ok(())
    }

    fn settle_piece(&mut self, holder: &Holder) -> Result<()> {
        let Holder { run, piece, .. } = holder;
        let (is_orphan, deaths) =
            (run.lost_its_holder(), piece.deaths.saturating_add(run.lost_its_holder().into()));
        self.edit_claim(
            run.occasion.as_ref().filter(|_| holder.owns_piece && !run.did_its_piece()),
            |claim| {
                claim.give_back(
                    Piece { attempts: run.attempt, deaths, is_orphan, ..*piece },
                    Some(run.run_id),
                );
            },
        )
    }

    /// Clears away the holders and waiters whose leases are gone, other than `me`.
    pub fn bury_the_dead(&mut self, me: Option<Uuid>) -> Result<()> {
        let (leases, now) = (&self.leases, self.now);
        let is_dead = |id: Uuid| Some(id) != me && !leases.contains(&id);
        self.state.queue.retain(|waiter| !is_dead(waiter.run_id));
        self.state
            .holders
            .retain(|holder| holder.is_running() || holder.hold_until.is_some_and(|until| now < until));
        let dead: Vec<_> = self
            .state
            .holders
            .extract_if(.., |holder| holder.is_running() && is_dead(holder.run.run_id))
            .collect();
        for mut holder in dead {
            // One that was asked to stop must not be failed over.
            holder.run.outcome = if holder.stop.is_some() { Outcome::Stopped } else { Outcome::Died };
            if self.edits.len() < MAX_ENTRIES_PER_CALL / 2 {
                self.retire(&mut holder)?;
            } else {
                // So many died at once that their records would not fit in one commit.
                self.state.tally.count(&holder.run);
                self.settle_piece(&holder)?;
            }
        }
        Ok(())
    }

    /// Returns whether any of the chosen holders had not been asked before.
    pub fn ask_to_stop(&mut self, asker: &str, chosen: impl Fn(&Holder) -> bool) -> bool {
        let asked_before = self.wake.len();
        for holder in &mut self.state.holders {
            if holder.is_running() && holder.stop.is_none() && chosen(holder) {
                holder.stop = Some(asker.into());
                self.wake.push(holder.run.run_id);
            }
        }
        self.wake.len() > asked_before
    }

    /// Copies each claim that has come to rest into its entry. The latest few also stay in the
    /// state, where no commit that failed on a quorum or a fallback can overwrite them.
    fn file_claims(&mut self) -> Result<()> {
        let mut resting: Vec<_> = self.state.resting_claims().into_iter().collect();
        resting.sort_by_key(|(_, claim)| Reverse(claim.since));
        for (place, (name, claim)) in resting.into_iter().enumerate() {
            let is_old = place >= RESTING_CLAIMS_IN_STATE && self.edits.len() < MAX_ENTRIES_PER_CALL;
            if is_old {
                self.state.claims.remove(&name);
            }
            if is_old || (place < RESTING_CLAIMS_IN_STATE && self.filed.get(&name) != Some(&claim)) {
                self.put(name, &claim)?;
            }
        }
        self.filed = self.state.resting_claims();
        Ok(())
    }

    /// Turns the draft into a change, and into the key as it will be once that is committed.
    pub fn seal(&mut self) -> Result<Change> {
        self.file_claims()?;
        self.wake.extend(self.state.next_in_line().map(|waiter| waiter.run_id));
        // A fallback tells rival commits on one base apart by their revisions.
        self.base_revision = above(self.base_revision, self.now).saturating_add(fastrand::u64(..1000));
        let mut change = Change {
            state: record::encode(&self.state, self.base_revision)?,
            lease: self.lease.take(),
            wake: mem::take(&mut self.wake),
            transient: mem::take(&mut self.transient),
            ..Change::default()
        };
        self.leases.extend(change.started().map(|lease| lease.id));
        for (name, edit) in mem::take(&mut self.edits) {
            self.entries.remove(&name);
            match edit {
                Some(value) => change.put.push((name, value)),
                None => change.delete.push(name),
            }
        }
        Ok(change)
    }
}

/// A number above `last` that also rises if `last` was forgotten.
pub(super) fn above(last: u64, now: Timestamp) -> u64 {
    last.saturating_add(1).max(now.as_microsecond().try_into().unwrap_or(0))
}
