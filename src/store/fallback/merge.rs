//! The key as all the stores together have it.

use super::lineage::{Lineage, StoreCopy};
use crate::store::{Result, Snapshot, Version, combine};

/// Adds to the newest copy of a key what the stores know beside it. Only the lock knows what is in a
/// state, so it supplies this.
///
/// It gets every store's copy, with its entries. A copy has its state only if it is a fork: one with
/// changes that the newest lacks. It returns the names of the entries that the states stand in for.
pub type Join = fn(&mut Snapshot, &[Snapshot]) -> Result<Vec<String>>;

#[derive(Default)]
pub struct Merged {
    pub snapshot: Snapshot,
    pub lineage: Lineage,
    /// The next commit may overwrite these entries in a store that it brings up to date. So the join
    /// must have seen them.
    pub needs: Vec<String>,
}

pub fn merge(copies: Vec<StoreCopy>, join: Join) -> Result<Merged> {
    let is_overruled = |copy: &StoreCopy| copies.iter().any(|later| copy.is_overruled_by(later));
    let is_superseded =
        |copy: &StoreCopy| copies.iter().any(|other| !is_overruled(other) && other.descends_from(copy));
    // The last store is never overruled, so there is one unless there are no copies.
    let standing = copies.iter().filter(|copy| !is_overruled(copy));
    let Some(newest) = standing.max_by_key(|copy| copy.revision) else { return Ok(Merged::default()) };

    let mut snapshot = newest.snapshot.clone();
    let (mut others, mut has_fork) = (Vec::new(), false);
    for copy in &copies {
        // Even an overruled copy is joined: it may be built on commits that stood while only its
        // store answered.
        let is_fork = copy.snapshot.state != newest.snapshot.state && !is_superseded(copy);
        has_fork |= is_fork;
        others.push(Snapshot {
            state: copy.snapshot.state.clone().filter(|_| is_fork),
            ..copy.snapshot.clone()
        });
        combine::absorb(&mut snapshot, copy.snapshot.clone());
    }

    // Otherwise the stores are in step, or one is only behind by a commit that is on its way.
    let was_one_away = has_fork || copies.iter().any(|copy| !newest.was_sent_to(copy));
    let entries_differ = copies.iter().any(|copy| copy.snapshot.entries != newest.snapshot.entries);
    let is_one_empty = copies.iter().any(|copy| copy.snapshot.version == Version::ABSENT);
    let mut needs = Vec::new();
    if was_one_away {
        needs = join(&mut snapshot, &others)?;
    } else if entries_differ || is_one_empty {
        join(&mut snapshot, &others)?;
    }
    Ok(Merged { snapshot, lineage: newest.lineage.clone(), needs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_copies_are_passed_on_so_that_they_can_be_forgotten() {
        let damaged = |place: usize| {
            StoreCopy::new(place, Snapshot { state: Some(place.to_string()), ..Snapshot::default() }).unwrap()
        };
        let merged = merge(vec![damaged(0), damaged(1)], |_, _| Ok(Vec::new())).unwrap();
        assert_eq!(combine::state_revision(&merged.snapshot), u64::MAX);
    }
}
