//! Going through every key of a namespace, with only a page of their states in memory.

use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::time::Duration;

use super::interface::{KeyPage, MAX_KEYS_PER_PEEK, Result, Snapshot, Store};
use super::retry::retry_until;

/// How much is kept of the states that come with a list. The others are asked for again.
const KEPT_STATE_BYTES: usize = 4 << 20;

/// The keys that have a state, in order, each with a snapshot that has no entries.
///
/// It has every key that was there from its beginning to its end, and is not of one instant.
/// It does not borrow the store, which may be used for other calls on the way.
pub struct Scan {
    /// How long each call is tried for.
    limit: Duration,
    unread: BTreeMap<String, Option<Box<Snapshot>>>,
    page: VecDeque<(String, Snapshot)>,
}

impl Scan {
    pub async fn begin(store: &mut dyn Store, limit: Duration) -> Result<Self> {
        let (mut keys, mut state_bytes, mut from) = (BTreeMap::new(), 0, Some(String::new()));
        while let Some(cursor) = from {
            let KeyPage { keys: listed, next } =
                retry_until(limit, async || store.list(&cursor).await).await?;
            for (key, snapshot) in listed {
                state_bytes += snapshot.as_ref().and_then(|found| found.used_state()).map_or(0, str::len);
                keys.insert(key, snapshot.filter(|_| state_bytes <= KEPT_STATE_BYTES));
            }
            from = next;
        }
        Ok(Self { limit, unread: keys, page: VecDeque::new() })
    }

    /// Takes out the `wanted` keys, as a scan of their own. It is for before the first [`Scan::next`].
    pub fn split_off(&mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let unread = self.unread.extract_if(.., |key, _| is_wanted(key)).collect();
        Self { limit: self.limit, unread, page: VecDeque::new() }
    }

    pub async fn next(&mut self, store: &mut dyn Store) -> Result<Option<(String, Snapshot)>> {
        while self.page.is_empty() && !self.unread.is_empty() {
            let page: Vec<_> = iter::from_fn(|| self.unread.pop_first()).take(MAX_KEYS_PER_PEEK).collect();
            let unknown = page.iter().filter(|(_, snapshot)| snapshot.is_none());
            let unknown: Vec<_> = unknown.map(|(key, _)| key.clone()).collect();
            let mut found = BTreeMap::new();
            if !unknown.is_empty() {
                found.extend(retry_until(self.limit, async || store.peek(&unknown).await).await?);
            }
            found.extend(page.into_iter().filter_map(|(key, snapshot)| Some((key, *snapshot?))));
            self.page.extend(found.into_iter().filter(|(_, snapshot)| snapshot.state.is_some()));
        }
        Ok(self.page.pop_front())
    }
}
