//! A key's entries as its head has them: the latest changes, and which page has the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use serde::{Deserialize, Serialize};

use super::objects::PageId;
use crate::store::{Change, Fault, Result};

/// With the page that it is in, an entry must fit in the 1 MiB of a Kubernetes ConfigMap.
const MAX_ENTRY_BYTES: usize = 480 << 10;
/// Beyond this many, garbage is forgotten, for the next search for strays to find.
pub const MAX_GARBAGE: usize = 256;

pub type PageContents = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entries {
    /// Changes that are in no page yet. They override the pages, and `None` deletes.
    pub journal: BTreeMap<String, Option<String>>,
    /// By first name. Ranges do not overlap.
    pub ranges: BTreeMap<String, NameRange>,
    /// Pages that no range of this or any later head points to.
    pub garbage: Vec<PageId>,
    /// How many pages were written since the last search for strays.
    pub unsearched: u32,
}

/// The last name of a range, the page with its entries, and their mean size. Several ranges may
/// share a page, so what a page holds outside the range does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NameRange(pub String, pub PageId, #[serde(default)] pub u32);

/// The changes to one range, taken out of the journal.
pub struct Flush {
    /// The range's first name. There is none if the key has no range yet.
    pub home: Option<String>,
    pub changes: Vec<(String, Option<String>)>,
}

impl Entries {
    /// The range that this name lies in, with its first name.
    pub fn range_of(&self, name: &str) -> Option<(&String, &NameRange)> {
        self.range_from(name).filter(|(_, NameRange(last, ..))| name <= last.as_str())
    }

    /// The last range that starts at or before this name.
    fn range_from(&self, name: &str) -> Option<(&String, &NameRange)> {
        self.ranges.range::<str, _>((Unbounded, Included(name))).next_back()
    }

    /// The first name of the range that a change to `name` will go into, if there is any range.
    fn home_of(&self, name: &str) -> Option<&String> {
        self.range_from(name).or(self.ranges.first_key_value()).map(|(first, _)| first)
    }

    /// Returns the pages of the ranges that the change has done away with.
    pub fn apply(&mut self, change: &Change) -> Result<Vec<PageId>> {
        let mut replaced = Vec::new();
        for name in change.put.iter().map(|(name, _)| name).chain(&change.delete) {
            if self.ranges.get(name).is_some_and(|NameRange(last, ..)| last == name) {
                replaced.extend(self.ranges.remove(name).map(|NameRange(_, page, _)| page));
            }
        }
        for (name, value) in &change.put {
            if encoded_size(name, Some(value)) > MAX_ENTRY_BYTES {
                return Err(Fault::refused("a record is over 480 KiB, which is the limit of this backend"));
            }
            self.journal.insert(name.clone(), Some(value.clone()));
        }
        for name in &change.delete {
            if self.range_of(name).is_some() {
                self.journal.insert(name.clone(), None);
            } else {
                self.journal.remove(name);
            }
        }
        Ok(replaced)
    }

    /// The bytes of the journal that belong to each range, the most first. A deletion counts as
    /// the bytes that it will free, or old output would be kept long after its run.
    pub fn backlog(&self) -> Vec<(usize, Option<String>)> {
        let mut bytes = BTreeMap::<_, usize>::new();
        for (name, value) in &self.journal {
            let freed = match (value, self.range_of(name)) {
                (None, Some((_, NameRange(_, _, mean)))) => *mean as usize,
                _ => 0,
            };
            *bytes.entry(self.home_of(name)).or_default() += encoded_size(name, value.as_ref()).max(freed);
        }
        let mut backlog: Vec<_> = bytes.into_iter().map(|(home, bytes)| (bytes, home.cloned())).collect();
        backlog.sort_by(|a, b| b.cmp(a));
        backlog
    }

    pub fn take_flush(&mut self, home: Option<String>) -> Flush {
        let journal = std::mem::take(&mut self.journal);
        let (changes, rest): (Vec<_>, Vec<_>) =
            journal.into_iter().partition(|(name, _)| self.home_of(name) == home.as_ref());
        self.journal.extend(rest);
        Flush { home, changes }
    }

    /// Makes a range of these entries of a page, if there are any. They must be in order, with no
    /// other range between them.
    pub fn add_range(&mut self, page: &PageId, contents: &[(&String, &String)]) {
        let (Some((first, _)), Some((last, _))) = (contents.first(), contents.last()) else { return };
        let bytes: usize = contents.iter().map(|(name, value)| name.len() + value.len()).sum();
        let mean = (bytes / contents.len()).try_into().unwrap_or(u32::MAX);
        self.ranges.insert((*first).clone(), NameRange((*last).clone(), page.clone(), mean));
    }

    /// Takes those of `pages` for garbage that no range points to.
    pub fn discard(&mut self, pages: impl IntoIterator<Item = PageId>) {
        let in_use: BTreeSet<_> = self.ranges.values().map(|NameRange(_, page, _)| page).collect();
        for page in pages {
            if !in_use.contains(&page) && !self.garbage.contains(&page) && self.garbage.len() < MAX_GARBAGE {
                self.garbage.push(page);
            }
        }
    }
}

/// What an entry takes in a JSON object.
pub fn encoded_size(name: &str, value: Option<&String>) -> usize {
    name.len() + r#""":,"#.len() + serde_json::to_string(&value).map_or(0, |text| text.len())
}
