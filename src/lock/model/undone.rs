//! The shards of a claim that are neither running nor settled.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::shard_set::ShardSet;
use crate::store::record::is_default;

/// How many are stored one by one, apart from orphans.
const MOST_LISTED: usize = 16;

/// A shard, or the whole of an unsharded job, with the tries that it has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shard {
    #[serde(rename = "shard", skip_serializing_if = "is_default")]
    pub index: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub deaths: u32,
    /// The last attempt was one of those deaths.
    #[serde(skip_serializing_if = "is_default")]
    pub is_orphan: bool,
}

impl Shard {
    pub fn untried(index: u32) -> Self {
        Self { index, ..Self::default() }
    }
}

/// The latest few are listed with the run that left them. Older ones are packed into sets, so that
/// a claim stays small when all its shards fail. Release 0.1.1 takes those for done, and so only
/// later releases run them again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Undone {
    #[serde(rename = "undone", skip_serializing_if = "Vec::is_empty")]
    listed: Vec<Listed>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    packed: Vec<Pack>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Listed {
    #[serde(rename = "piece")]
    shard: Shard,
    run_id: Option<Uuid>,
}

/// Shards that have had the same tries. None is an orphan, whose run may yet come back for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pack {
    attempts: u32,
    deaths: u32,
    shards: ShardSet,
}

impl Pack {
    fn shard(&self, index: u32) -> Shard {
        Shard { index, attempts: self.attempts, deaths: self.deaths, is_orphan: false }
    }
}

impl Undone {
    /// Each with the run that left it, where that is known.
    pub fn iter(&self) -> impl Iterator<Item = (Shard, Option<Uuid>)> {
        let packed =
            self.packed.iter().flat_map(|pack| pack.shards.iter().map(|index| (pack.shard(index), None)));
        packed.chain(self.listed.iter().map(|listed| (listed.shard, listed.run_id)))
    }

    /// How many there are of those whose number of attempts is `wanted`.
    pub fn count(&self, wanted: impl Fn(u32) -> bool) -> u32 {
        let listed = self.listed.iter().filter(|listed| wanted(listed.shard.attempts)).count();
        let packs = self.packed.iter().filter(|pack| wanted(pack.attempts));
        (listed + packs.map(|pack| pack.shards.len()).sum::<usize>()).try_into().unwrap_or(u32::MAX)
    }

    pub fn get(&self, index: u32) -> Option<Shard> {
        let packed =
            || self.packed.iter().find(|pack| pack.shards.contains(index)).map(|pack| pack.shard(index));
        self.listed.iter().map(|listed| listed.shard).find(|shard| shard.index == index).or_else(packed)
    }

    pub fn remove(&mut self, index: u32) -> Option<(Shard, Option<Uuid>)> {
        let listed = self.listed.extract_if(.., |listed| listed.shard.index == index).last();
        let packed =
            self.packed.iter_mut().find_map(|pack| pack.shards.remove(index).then(|| pack.shard(index)));
        self.packed.retain(|pack| !pack.shards.is_empty());
        listed.map(|listed| (listed.shard, listed.run_id)).or(packed.map(|shard| (shard, None)))
    }

    /// Takes out what this run left.
    pub fn recall(&mut self, run_id: Uuid) -> Option<Shard> {
        let place = self.listed.iter().position(|listed| listed.run_id == Some(run_id))?;
        Some(self.listed.remove(place).shard)
    }

    /// The shard must not be here yet.
    pub fn add(&mut self, shard: Shard, run_id: Option<Uuid>) {
        self.listed.push(Listed { shard, run_id });
        let can_be_packed = |listed: &Listed| !listed.shard.is_orphan;
        let surplus = self.listed.iter().filter(|it| can_be_packed(it)).count().saturating_sub(MOST_LISTED);
        let oldest: Vec<_> = self.listed.extract_if(.., |it| can_be_packed(it)).take(surplus).collect();
        for Listed { shard, .. } in oldest {
            self.pack(shard.attempts, shard.deaths, shard.index..shard.index.saturating_add(1));
        }
    }

    /// Shards that no run has had.
    pub fn add_untried(&mut self, mut shards: Range<u32>) {
        shards.by_ref().take(MOST_LISTED).for_each(|index| self.add(Shard::untried(index), None));
        if !shards.is_empty() {
            self.pack(0, 0, shards);
        }
    }

    fn pack(&mut self, attempts: u32, deaths: u32, shards: Range<u32>) {
        let is_alike = |pack: &Pack| (pack.attempts, pack.deaths) == (attempts, deaths);
        let place = self.packed.iter().position(is_alike).unwrap_or_else(|| {
            self.packed.push(Pack { attempts, deaths, shards: ShardSet::default() });
            self.packed.len() - 1
        });
        self.packed[place].shards.insert(shards);
    }
}
