//! Which of several stores' copies of a key counts, when they differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::lock::combine::{self, state_revision};
use crate::lock::record::{self, Stored};
use crate::lock::state::{Holder, State};
use crate::store::{Result, Snapshot};

pub const LINEAGE: &str = "lineage";

/// Written with every commit. Stores are known by their place in the list.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lineage {
    /// Of the state that the commit wrote.
    revision: u64,
    /// The earlier stores that took the commit, and the later ones that it was to go to.
    sent_to: BTreeSet<usize>,
    /// Each store's revision before and after the last commit that was sent to it.
    known: BTreeMap<usize, [u64; 2]>,
}

impl Lineage {
    /// For a commit of `revision` to stores that now have these revisions.
    pub fn advance(&mut self, revision: u64, stores: impl Iterator<Item = (usize, u64)>) {
        let sent: BTreeMap<_, _> = stores.map(|(place, before)| (place, [before, revision])).collect();
        (self.revision, self.sent_to) = (revision, sent.keys().copied().collect());
        self.known.extend(sent);
    }

    /// That store did not confirm the commit.
    pub fn miss(&mut self, place: usize) {
        self.sent_to.remove(&place);
    }
}

pub struct Copy {
    place: usize,
    pub revision: u64,
    lineage: Lineage,
    snapshot: Snapshot,
}

impl Copy {
    pub fn new(place: usize, mut snapshot: Snapshot) -> Result<Self> {
        let lineage = snapshot.entries.remove(LINEAGE).map(|text| record::decode(&text)).transpose()?;
        Ok(Self {
            place,
            revision: state_revision(&snapshot),
            lineage: lineage.map(|stored| stored.value).unwrap_or_default(),
            snapshot,
        })
    }

    /// Whether the commit that wrote this copy involved the `other` store.
    fn was_sent_to(&self, other: &Self) -> bool {
        self.lineage.revision == self.revision && self.lineage.sent_to.contains(&other.place)
    }

    /// A commit goes to the stores in order, and stands only if the later ones take it too. If one
    /// of them has moved on without us, it either has this commit already or will never accept it.
    fn is_overruled_by(&self, later: &Self) -> bool {
        let has_moved_on = |[before, after]: &[u64; 2]| later.revision > *before && later.revision != *after;
        self.place < later.place
            && self.was_sent_to(later)
            && !later.was_sent_to(self)
            && self.lineage.known.get(&later.place).is_some_and(has_moved_on)
    }

    fn descends_from(&self, other: &Self) -> bool {
        let was_known =
            self.lineage.known.get(&other.place).is_some_and(|known| known.contains(&other.revision));
        // If the earlier store took the later one's last commit, the two share one history.
        let (earlier, later) = if self.place < other.place { (self, other) } else { (other, self) };
        self.revision > other.revision && (was_known || later.was_sent_to(earlier))
    }
}

/// The key as all the stores together have it.
pub fn merge(copies: Vec<Copy>) -> Result<(Snapshot, Lineage)> {
    let standing: Vec<_> =
        copies.iter().filter(|copy| !copies.iter().any(|other| copy.is_overruled_by(other))).collect();
    let mut latest: Vec<_> =
        standing.iter().filter(|copy| !standing.iter().any(|other| other.descends_from(copy))).collect();
    latest.sort_by_key(|copy| copy.revision);
    let (mut merged, lineage) =
        latest.pop().map(|copy| (copy.snapshot.clone(), copy.lineage.clone())).unwrap_or_default();
    for other in latest {
        join(&mut merged, &other.snapshot)?;
    }
    copies.into_iter().for_each(|copy| combine::absorb(&mut merged, copy.snapshot));
    Ok((merged, lineage))
}

/// Adds the live holders and the claims of a store that was written without the other.
fn join(merged: &mut Snapshot, other: &Snapshot) -> Result<()> {
    let (Some(ours), Some(theirs)) = (merged.used_state(), other.used_state()) else { return Ok(()) };
    if ours == theirs {
        return Ok(());
    }
    let (Stored { value: mut ours, revision, .. }, theirs) =
        (record::decode::<State>(ours)?, record::decode::<State>(theirs)?);
    let is_news = |holder: &&Holder| {
        other.leases.contains(&holder.run.run_id) && ours.running_as(holder.run.run_id).is_none()
    };
    let unknown: Vec<_> = theirs.value.running().filter(is_news).cloned().collect();
    ours.holders.extend(unknown);
    ours.token = ours.token.max(theirs.value.token);
    ours.admitted = ours.admitted.max(theirs.value.admitted);
    merged.state = Some(record::encode(&ours, revision)?);
    for (name, claim) in &theirs.value.claims {
        combine::offer_entry(merged, name.clone(), record::encode(claim, theirs.revision)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by a commit of `revision` on top of `before`, which was sent to these stores.
    fn copy(place: usize, [before, revision]: [u64; 2], sent_to: &[usize]) -> Copy {
        let mut lineage = Lineage::default();
        lineage.advance(revision, sent_to.iter().map(|store| (*store, before)));
        let state = record::encode(&State::default(), revision).ok();
        Copy { place, revision, lineage, snapshot: Snapshot { state, ..Snapshot::default() } }
    }

    #[test]
    fn a_copy_that_was_read_long_before_the_other_is_its_ancestor() {
        assert!(copy(1, [8, 9], &[0, 1]).descends_from(&copy(0, [1, 2], &[0, 1])));
        assert!(!copy(1, [8, 9], &[1]).descends_from(&copy(0, [1, 2], &[0])));
    }

    #[test]
    fn a_commit_that_the_later_store_can_no_longer_take_does_not_count() {
        let winner = |second| state_revision(&merge(vec![copy(0, [1, 9], &[0, 1]), second]).unwrap().0);
        assert_eq!(winner(copy(1, [0, 1], &[0, 1])), 9);
        assert_eq!(winner(copy(1, [1, 5], &[1])), 5);
    }
}
