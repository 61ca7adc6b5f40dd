//! A set of shard numbers that is small when stored, however its members are spread.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

/// No job has more shards, so a stored set that names more is damaged.
pub const MAX_SHARDS: u32 = 100_000;

/// Ranges in order, with a gap between any two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "StoredSet", try_from = "StoredSet")]
pub struct ShardSet(Vec<Range<u32>>);

impl ShardSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    pub fn is_all_of(&self, count: u32) -> bool {
        self.0.first() == Some(&(0..count))
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.get(self.place_of(index)).is_some_and(|range| range.contains(&index))
    }

    pub fn insert(&mut self, mut new: Range<u32>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let last = self.0.partition_point(|range| range.start <= new.end);
        for touching in self.0.drain(first..last) {
            new = new.start.min(touching.start)..new.end.max(touching.end);
        }
        self.0.insert(first, new);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, index: u32) -> bool {
        let place = self.place_of(index);
        let Some(range) = self.0.get(place).filter(|range| range.contains(&index)) else { return false };
        let around = [range.start..index, index + 1..range.end];
        self.0.splice(place..=place, around.into_iter().filter(|part| !part.is_empty()));
        true
    }

    pub fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|range| self.insert(range));
    }

    /// Of the first range that does not end before `index`.
    fn place_of(&self, index: u32) -> usize {
        self.0.partition_point(|range| range.end <= index)
    }
}

/// Whichever is shorter. So a set takes at most a sixth of a byte for each shard of its job.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredSet {
    Ranges(Vec<Range<u32>>),
    /// In base64. Shard 0 is the lowest bit of the first byte.
    Bitmap(String),
}

impl From<ShardSet> for StoredSet {
    fn from(set: ShardSet) -> Self {
        const BYTES_FOR_A_RANGE: usize = 26;
        const BITS_IN_A_BASE64_BYTE: usize = 6;
        let end = set.0.last().map_or(0, |range| range.end as usize);
        if set.0.len() <= 1 || set.0.len() * BYTES_FOR_A_RANGE <= end / BITS_IN_A_BASE64_BYTE {
            return Self::Ranges(set.0);
        }
        let mut bitmap = vec![0_u8; end.div_ceil(8)];
        set.iter().for_each(|index| bitmap[index as usize / 8] |= 1 << (index % 8));
        Self::Bitmap(BASE64_STANDARD.encode(bitmap))
    }
}

impl TryFrom<StoredSet> for ShardSet {
    type Error = &'static str;

    fn try_from(stored: StoredSet) -> Result<Self, Self::Error> {
        let mut set = Self::default();
        match stored {
            StoredSet::Ranges(ranges) => ranges.into_iter().for_each(|range| set.insert(range)),
            StoredSet::Bitmap(text) => {
                let bitmap = BASE64_STANDARD.decode(text).map_err(|_| "a bitmap is not base64")?;
                let bits = bitmap.into_iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1));
                for (index, _) in (0..=MAX_SHARDS).zip(bits).filter(|(_, is_set)| *is_set) {
                    match set.0.last_mut() {
                        Some(last) if last.end == index => last.end += 1,
                        _ => set.0.push(index..index + 1),
                    }
                }
            }
        }
        if set.0.last().is_some_and(|last| last.end > MAX_SHARDS) { Err("too many shards") } else { Ok(set) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_is_a_set_before_and_after_it_is_stored() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (ShardSet::default(), BTreeSet::new());
            let end = random.u32(1..3000);
            for _ in 0..random.u32(..100) {
                let index = random.u32(..end);
                assert_eq!(set.contains(index), model.contains(&index), "seed {seed}");
                if random.bool() {
                    assert_eq!(set.remove(index), model.remove(&index), "seed {seed}");
                } else {
                    let range = index..index + random.u32(..9);
                    set.insert(range.clone());
                    model.extend(range);
                }
            }
            let stored: ShardSet = serde_json::from_str(&serde_json::to_string(&set).unwrap()).unwrap();
            assert_eq!((&stored, set.len()), (&set, model.len()), "seed {seed}");
            assert!(stored.iter().eq(model), "seed {seed}");
        }
    }

    #[test]
    fn every_other_shard_of_the_largest_job_fits_in_17_kb() {
        let set = ShardSet((0..MAX_SHARDS).step_by(2).map(|index| index..index + 1).collect());
        assert!(serde_json::to_string(&set).unwrap().len() < 17_000);
        assert!(serde_json::from_str::<ShardSet>(r#"[{"start":0,"end":4000000000}]"#).is_err());
    }
}
