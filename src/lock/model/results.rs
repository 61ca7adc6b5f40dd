//! How the runs of one claim ended. The history says so too, but it may be shorter than a claim's life.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::shard_set::ShardSet;
use crate::store::record::is_default;

/// Release 0.1 writes none of this, so a shard that is not listed may have ended in any way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// The shards that stand as succeeded.
    #[serde(skip_serializing_if = "ShardSet::is_empty")]
    succeeded: ShardSet,
    /// A run has failed, and not every shard has succeeded since.
    #[serde(skip_serializing_if = "is_default")]
    pub has_failure: bool,
    /// A forced run has begun all the shards anew, so these results are of that round alone.
    #[serde(skip_serializing_if = "is_default")]
    pub is_redone: bool,
    /// Where the latest success was.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    /// Shards have succeeded on more than one node.
    #[serde(skip_serializing_if = "is_default")]
    is_spread: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<Timestamp>,
}

impl Results {
    pub fn redone(now: Timestamp) -> Self {
        Self { is_redone: true, changed: Some(now), ..Self::default() }
    }

    pub fn all_succeeded(&self, count: u32) -> bool {
        self.succeeded.is_all_of(count)
    }

    /// The node that has all the successes. `first_guess` stands where none is on record.
    pub fn only_node<'a>(&'a self, first_guess: Option<&'a str>) -> Option<&'a str> {
        self.node.as_deref().or(first_guess).filter(|_| !self.is_spread)
    }

    pub fn note_success(&mut self, index: u32, count: u32, node: &str, now: Timestamp) {
        self.is_spread |= count > 1 && self.node.as_ref().is_some_and(|other| other != node);
        self.succeeded.insert(index..index.saturating_add(1));
        self.has_failure &= !self.all_succeeded(count);
        (self.node, self.changed) = (Some(node.into()), Some(now));
    }

    pub fn note_failure(&mut self, index: u32, now: Timestamp) {
        self.succeeded.remove(index);
        (self.has_failure, self.changed) = (true, Some(now));
    }

    /// Adds what another store of a fallback knows. Successes add up only where no failure can
    /// have undone one. Otherwise the later copy stands.
    pub fn note_copy(&mut self, other: &Self) {
        let mut earlier = other.clone();
        if self.changed < other.changed {
            std::mem::swap(self, &mut earlier);
        }
        if !self.has_failure && !earlier.has_failure && !self.is_redone {
            let is_elsewhere = earlier.node.is_some() && earlier.node != self.node;
            self.is_spread |= earlier.is_spread || (is_elsewhere && earlier.succeeded != self.succeeded);
            self.succeeded.extend(earlier.succeeded);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shard_stands_as_it_last_ended() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut results, mut model) = (Results::default(), [false; 5]);
            for _ in 0..40 {
                let (index, succeeds) = (random.u32(..5), random.u8(..4) > 0);
                model[index as usize] = succeeds;
                match succeeds {
                    true => results.note_success(index, 5, "a", Timestamp::UNIX_EPOCH),
                    false => results.note_failure(index, Timestamp::UNIX_EPOCH),
                }
                assert_eq!(results.all_succeeded(5), model == [true; 5], "seed {seed}");
            }
        }
    }
}
