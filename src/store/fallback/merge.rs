//! Which of several stores' copies of a key counts, when they differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::combine::{self, state_revision};
use crate::store::{Result, Snapshot, record};

/// Adds the second state to the first, when each was written while the other's store was away. Only
/// the lock knows what is in a state, so it supplies this.
pub type Join = fn(&mut Snapshot, &Snapshot) -> Result<()>;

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
    /// For a commit of `revision` to stores that now have these revisions.
    pub fn advance(&mut self, revision: u64, stores: impl Iterator<Item = (usize, u64)>) {
        let sent: BTreeMap<_, _> = stores.map(|(place, before)| (place, [before, revision])).collect();
        (self.revision, self.sent_to) = (revision, sent.keys().copied().collect());
        for (place, [before, _]) in &sent {
            if *before == 0 || !self.began.contains_key(place) {
                self.began.insert(*place, revision);
            }
        }
        self.known.extend(sent);
    }

    pub fn entry(&self) -> Result<(String, String)> {
        Ok((LINEAGE.into(), record::encode(self, 0)?))
    }

    /// That store did not confirm the commit.
    pub fn miss(&mut self, place: usize) {
        self.sent_to.remove(&place);
    }
}

pub struct Replica {
    place: usize,
    pub revision: u64,
    lineage: Lineage,
    snapshot: Snapshot,
}

impl Replica {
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

    /// Whether the `earlier` store took the commit that wrote this copy, and has not lost its data since.
    fn shares_history_with(&self, earlier: &Self) -> bool {
        let began = |replica: &Self| replica.lineage.began.get(&earlier.place).copied();
        self.was_sent_to(earlier) && began(self).zip(began(earlier)).is_none_or(|(then, now)| then == now)
    }

    /// A commit goes to the stores in order, and stands only if the later ones take it too. If one
    /// of them has moved on without us, it either has this commit already or will never accept it.
    fn is_overruled_by(&self, later: &Self) -> bool {
        let has_moved_on = |[before, after]: &[u64; 2]| later.revision > *before && later.revision != *after;
        self.place < later.place
            && self.was_sent_to(later)
            && !later.shares_history_with(self)
            && self.lineage.known.get(&later.place).is_some_and(has_moved_on)
    }

    fn descends_from(&self, other: &Self) -> bool {
        let was_known =
            self.lineage.known.get(&other.place).is_some_and(|known| known.contains(&other.revision));
        let (earlier, later) = if self.place < other.place { (self, other) } else { (other, self) };
        self.revision > other.revision && (was_known || later.shares_history_with(earlier))
    }
}

/// The key as all the stores together have it.
pub fn merge(replicas: Vec<Replica>, join: Join) -> Result<(Snapshot, Lineage)> {
    let standing: Vec<_> = replicas
        .iter()
        .filter(|replica| !replicas.iter().any(|other| replica.is_overruled_by(other)))
        .collect();
    let mut latest: Vec<_> = standing
        .iter()
        .filter(|replica| !standing.iter().any(|other| other.descends_from(replica)))
        .collect();
    latest.sort_by_key(|replica| replica.revision);
    let (mut merged, lineage) =
        latest.pop().map(|replica| (replica.snapshot.clone(), replica.lineage.clone())).unwrap_or_default();
    for other in latest {
        join(&mut merged, &other.snapshot)?;
    }
    replicas.into_iter().for_each(|replica| combine::absorb(&mut merged, replica.snapshot));
    Ok((merged, lineage))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(replicas: Vec<Replica>) -> Result<(Snapshot, Lineage)> {
        super::merge(replicas, |_, _| Ok(()))
    }

    /// Written by a commit of `revision` on top of `before`, which was sent to these stores.
    fn replica(place: usize, [before, revision]: [u64; 2], sent_to: &[usize]) -> Replica {
        let mut lineage = Lineage { began: [(0, 1), (1, 1)].into(), ..Lineage::default() };
        lineage.advance(revision, sent_to.iter().map(|store| (*store, before)));
        let state = record::encode(&(), revision).ok();
        Replica { place, revision, lineage, snapshot: Snapshot { state, ..Snapshot::default() } }
    }

    #[test]
    fn a_copy_that_was_read_long_before_the_other_is_its_ancestor() {
        assert!(replica(1, [8, 9], &[0, 1]).descends_from(&replica(0, [1, 2], &[0, 1])));
        assert!(!replica(1, [8, 9], &[1]).descends_from(&replica(0, [1, 2], &[0])));
    }

    #[test]
    fn a_commit_that_the_later_store_can_no_longer_take_does_not_count() {
        let winner = |second| state_revision(&merge(vec![replica(0, [1, 9], &[0, 1]), second]).unwrap().0);
        assert_eq!(winner(replica(1, [0, 1], &[0, 1])), 9);
        assert_eq!(winner(replica(1, [1, 5], &[1])), 5);
    }

    #[test]
    fn a_store_that_lost_its_data_does_not_descend_from_what_it_took_before() {
        let winner = |first| state_revision(&merge(vec![first, replica(1, [1, 5], &[0, 1])]).unwrap().0);
        assert_eq!(winner(replica(0, [1, 9], &[0, 1])), 9);
        assert_eq!(winner(replica(0, [0, 9], &[0, 1])), 5);
    }

    #[test]
    fn damaged_copies_are_passed_on_so_that_they_can_be_forgotten() {
        let damaged = |place: usize| {
            Replica::new(place, Snapshot { state: Some(place.to_string()), ..Snapshot::default() }).unwrap()
        };
        assert_eq!(state_revision(&merge(vec![damaged(0), damaged(1)]).unwrap().0), u64::MAX);
    }
}
