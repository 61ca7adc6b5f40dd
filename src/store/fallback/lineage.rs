//! What each commit notes about where it went, and what that says of two stores' copies of a key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::combine::state_revision;
use crate::store::{Result, Snapshot, record};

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
    /// Each store's first revision since it was last empty. Commits that it took before are lost.
    began: BTreeMap<usize, u64>,
}

impl Lineage {
    /// For a commit of `revision`. `stores` has the place and the present revision of each that it goes to.
    pub fn advance(&mut self, revision: u64, stores: impl Iterator<Item = (usize, u64)>) {
        self.revision = revision;
        self.sent_to.clear();
        for (place, before) in stores {
            self.sent_to.insert(place);
            self.known.insert(place, [before, revision]);
            let was_empty = before == 0;
            if was_empty || !self.began.contains_key(&place) {
                self.began.insert(place, revision);
            }
        }
    }

    pub fn entry(&self) -> Result<(String, String)> {
        Ok((LINEAGE.into(), record::encode(self, 0)?))
    }

    /// That store did not confirm the commit.
    pub fn miss(&mut self, place: usize) {
        self.sent_to.remove(&place);
    }
}

/// One store's copy of a key.
pub struct StoreCopy {
    place: usize,
    pub revision: u64,
    pub lineage: Lineage,
    pub snapshot: Snapshot,
}

impl StoreCopy {
    pub fn new(place: usize, mut snapshot: Snapshot) -> Result<Self> {
        let lineage = match snapshot.entries.remove(LINEAGE) {
            Some(text) => record::decode(&text)?.value,
            None => Lineage::default(),
        };
        Ok(Self { place, revision: state_revision(&snapshot), lineage, snapshot })
    }

    /// Whether the commit that wrote this copy involved the `other` store.
    pub fn was_sent_to(&self, other: &Self) -> bool {
        // A host that uses this store alone writes no lineage, and leaves that of an older commit.
        let is_current = self.lineage.revision == self.revision;
        is_current && self.lineage.sent_to.contains(&other.place)
    }

    /// Whether the `earlier` store took the commit that wrote this copy, and has not lost its data since.
    fn shares_history_with(&self, earlier: &Self) -> bool {
        let began_then = self.lineage.began.get(&earlier.place);
        let began_now = earlier.lineage.began.get(&earlier.place);
        let has_lost_its_data = began_then.is_some() && began_now.is_some() && began_then != began_now;
        self.was_sent_to(earlier) && !has_lost_its_data
    }

    /// Whether this copy is from a commit that has failed. A commit goes to the stores in order, and
    /// stands only if each later one that answers takes it too.
    pub fn is_overruled_by(&self, later: &Self) -> bool {
        if later.place <= self.place || !self.was_sent_to(later) {
            return false;
        }
        // Whatever `later` has came through this store, so it is this commit or an ancestor of it.
        if later.shares_history_with(self) {
            return false;
        }
        // The commit expects `later` to be at `before`. If a host that did not reach this store has
        // moved it on, it either builds on this commit already or will never accept it.
        match self.lineage.known.get(&later.place) {
            Some([before, after]) => later.revision > *before && later.revision != *after,
            None => false,
        }
    }

    /// Whether this copy has all that `other` has.
    pub fn descends_from(&self, other: &Self) -> bool {
        // Each commit raises the revision above the one that it builds on.
        if self.revision <= other.revision {
            return false;
        }
        // A commit behind this copy read or wrote the very revision that `other` still has.
        if self.lineage.known.get(&other.place).is_some_and(|known| known.contains(&other.revision)) {
            return true;
        }
        // Or both copies passed through the earlier store, whose commits form one line.
        if self.place < other.place {
            other.shares_history_with(self)
        } else {
            self.shares_history_with(other)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by a commit of `revision` on top of `before`, which was sent to these stores.
    fn copy(place: usize, [before, revision]: [u64; 2], sent_to: &[usize]) -> StoreCopy {
        let mut lineage = Lineage { began: [(0, 1), (1, 1)].into(), ..Lineage::default() };
        lineage.advance(revision, sent_to.iter().map(|store| (*store, before)));
        StoreCopy { place, revision, lineage, snapshot: Snapshot::default() }
    }

    #[test]
    fn a_copy_that_was_read_long_before_the_other_is_its_ancestor() {
        assert!(copy(1, [8, 9], &[0, 1]).descends_from(&copy(0, [1, 2], &[0, 1])));
        assert!(!copy(1, [8, 9], &[1]).descends_from(&copy(0, [1, 2], &[0])));
    }

    #[test]
    fn a_commit_that_the_later_store_can_no_longer_take_does_not_count() {
        let first = copy(0, [1, 9], &[0, 1]);
        assert!(!first.is_overruled_by(&copy(1, [0, 1], &[0, 1])));
        assert!(first.is_overruled_by(&copy(1, [1, 5], &[1])));
    }

    #[test]
    fn a_store_that_lost_its_data_does_not_descend_from_what_it_took_before() {
        let second = copy(1, [1, 5], &[0, 1]);
        let (kept, emptied) = (copy(0, [1, 9], &[0, 1]), copy(0, [0, 9], &[0, 1]));
        assert!(kept.descends_from(&second) && !kept.is_overruled_by(&second));
        assert!(!emptied.descends_from(&second) && emptied.is_overruled_by(&second));
    }
}
