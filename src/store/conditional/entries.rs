//! A key's entries: the latest changes in its head, and the rest in pages that the head points to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::objects::{Objects, PageId};
use crate::store::{Change, Fault, LeaseChange, Result};

/// With the page that it is in, an entry must fit in the 1 MiB of a Kubernetes ConfigMap.
const MAX_ENTRY_BYTES: usize = 480 << 10;
/// Beyond this many, garbage is forgotten, for the next search for strays to find.
const MAX_GARBAGE: usize = 256;
/// A chore is at most two requests.
const DELETIONS_PER_CHORE: usize = 2;

/// Tests make these small, so that a few entries go through every case.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimits {
    /// A journal this large is worth moving to pages when a run ends.
    pub journal_due_bytes: usize,
    /// A journal this large is moved by any commit, since each heartbeat writes all of it.
    pub journal_full_bytes: usize,
    /// A page is this large at most, and one entry more.
    pub page_bytes: usize,
    pub entries_per_range: usize,
    pub pages_between_searches: u32,
}

impl Default for SizeLimits {
    fn default() -> Self {
        Self {
            journal_due_bytes: 8 << 10,
            journal_full_bytes: 32 << 10,
            page_bytes: 512 << 10,
            entries_per_range: 256,
            pages_between_searches: 32,
        }
    }
}

type PageContents = BTreeMap<String, String>;

/// The part that is kept in the head.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entries {
    /// Changes that are in no page yet. They override the pages, and `None` deletes.
    journal: BTreeMap<String, Option<String>>,
    /// By first name. Ranges do not overlap.
    ranges: BTreeMap<String, NameRange>,
    /// Pages that no range of this or any later head points to.
    garbage: Vec<PageId>,
    /// How many pages were written since the last search for strays.
    unsearched: u32,
}

/// The last name of a range, and the page with its entries. Several ranges may share a page, so
/// what a page holds outside the range does not count.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct NameRange(String, PageId);

impl Entries {
    /// The page that has this name, if any page has.
    fn page_of(&self, name: &str) -> Option<&PageId> {
        let (_, NameRange(last, page)) = self.range_from(name)?;
        (name <= last.as_str()).then_some(page)
    }

    /// The last range that starts at or before this name.
    fn range_from(&self, name: &str) -> Option<(&String, &NameRange)> {
        self.ranges.range::<str, _>((Unbounded, Included(name))).next_back()
    }

    /// The first name of the range that a change to `name` will go into, if there is any range.
    fn home_of(&self, name: &str) -> Option<&String> {
        self.range_from(name).or(self.ranges.first_key_value()).map(|(first, _)| first)
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        for (name, value) in &change.put {
            if encoded_size(name, Some(value)) > MAX_ENTRY_BYTES {
                return Err(Fault::refused("a record is over 480 KiB, which is the limit of this backend"));
            }
            self.journal.insert(name.clone(), Some(value.clone()));
        }
        for name in &change.delete {
            if self.page_of(name).is_some() {
                self.journal.insert(name.clone(), None);
            } else {
                self.journal.remove(name);
            }
        }
        Ok(())
    }

    /// The bytes of the journal that belong to each range, the most first.
    fn backlog(&self) -> Vec<(usize, Option<String>)> {
        let mut bytes = BTreeMap::<_, usize>::new();
        for (name, value) in &self.journal {
            *bytes.entry(self.home_of(name)).or_default() += encoded_size(name, value.as_ref());
        }
        let mut backlog: Vec<_> = bytes.into_iter().map(|(home, bytes)| (bytes, home.cloned())).collect();
        backlog.sort_by(|a, b| b.cmp(a));
        backlog
    }

    /// Takes those of `pages` for garbage that no range points to.
    fn discard(&mut self, pages: impl IntoIterator<Item = PageId>) {
        let in_use: BTreeSet<_> = self.ranges.values().map(|NameRange(_, page)| page).collect();
        for page in pages {
            if !in_use.contains(&page) && !self.garbage.contains(&page) && self.garbage.len() < MAX_GARBAGE {
                self.garbage.push(page);
            }
        }
    }
}

/// Reads and writes the pages of one key.
pub struct Pager {
    key: String,
    limits: SizeLimits,
    /// The pages of the last read. A page never changes, so a copy is never stale.
    cache: BTreeMap<PageId, Rc<PageContents>>,
    /// Pages that we wrote for a commit which is not known to have landed.
    strays: Vec<PageId>,
}

impl Pager {
    pub fn new(key: &str, limits: SizeLimits) -> Self {
        Self { key: key.into(), limits, cache: BTreeMap::new(), strays: Vec::new() }
    }

    /// Those of `names` that exist, or `None` if one of their pages is gone.
    pub async fn read(
        &mut self,
        objects: &mut impl Objects,
        entries: &Entries,
        names: &[String],
    ) -> Result<Option<PageContents>> {
        let (mut found, mut used) = (PageContents::new(), BTreeSet::new());
        for name in names {
            let value = match (entries.journal.get(name), entries.page_of(name)) {
                (Some(value), _) => value.clone(),
                (None, Some(page)) => {
                    let Some(contents) = self.load(objects, page).await? else { return Ok(None) };
                    used.insert(page);
                    contents.get(name).cloned()
                }
                (None, None) => None,
            };
            found.extend(value.map(|value| (name.clone(), value)));
        }
        self.cache.retain(|page, _| used.contains(page));
        Ok(Some(found))
    }

    /// The entries after `change`, with every page that they need written. `None` if a page is gone.
    pub async fn prepare(
        &mut self,
        objects: &mut impl Objects,
        before: &Entries,
        change: &Change,
    ) -> Result<Option<Entries>> {
        let mut entries = before.clone();
        entries.apply(change)?;
        // A chore makes a commit slower, and so more likely to lose again.
        let has_lost_before = !self.strays.is_empty();
        let strays = self.strays.clone();

        let backlog = entries.backlog();
        let mut journal_bytes: usize = backlog.iter().map(|(bytes, _)| bytes).sum();
        if journal_bytes > self.limits.journal_full_bytes {
            self.delete_garbage(objects, &mut entries, MAX_GARBAGE).await;
            self.search_if_due(objects, &mut entries).await;
            // Flushing one range moves its first name, so all the changes are taken out first.
            let mut flushes = Vec::new();
            for (bytes, home) in backlog {
                if journal_bytes > self.limits.journal_full_bytes / 2 {
                    flushes.push(Flush::take(&mut entries, home));
                    journal_bytes -= bytes;
                }
            }
            for flush in flushes {
                if !self.flush(objects, &mut entries, flush).await? {
                    return Ok(None);
                }
            }
        } else if matches!(change.lease, Some(LeaseChange::End(_))) && !has_lost_before {
            self.do_one_chore(objects, &mut entries, journal_bytes).await;
        }
        entries.discard(strays);
        Ok(Some(entries))
    }

    /// The head that [`Self::prepare`] was called for has been written.
    pub fn landed(&mut self) {
        self.strays.clear();
    }

    /// No job waits for the end of a run, so that is when the key is tidied. A chore that fails is
    /// left for the next run.
    async fn do_one_chore(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
        journal_bytes: usize,
    ) {
        if !entries.garbage.is_empty() {
            self.delete_garbage(objects, entries, DELETIONS_PER_CHORE).await;
        } else if journal_bytes <= self.limits.journal_due_bytes {
            self.search_if_due(objects, entries).await;
        } else if let Some((_, home)) = entries.backlog().into_iter().next() {
            let mut flushed = entries.clone();
            let flush = Flush::take(&mut flushed, home);
            if self.flush(objects, &mut flushed, flush).await == Ok(true) {
                *entries = flushed;
            }
        }
    }

    /// Only for garbage that a stored head lists. What this commit makes garbage is still in use
    /// if the commit fails.
    async fn delete_garbage(&mut self, objects: &mut impl Objects, entries: &mut Entries, most: usize) {
        let mut deleted = 0;
        for page in entries.garbage.iter().take(most) {
            if objects.delete_page(&self.key, page).await.is_err() {
                break;
            }
            deleted += 1;
        }
        entries.garbage.drain(..deleted);
    }

    /// Finds the pages of commits whose host died before it wrote the head.
    async fn search_if_due(&mut self, objects: &mut impl Objects, entries: &mut Entries) {
        if entries.unsearched >= self.limits.pages_between_searches
            && let Ok(pages) = objects.list_pages(&self.key).await
        {
            entries.discard(pages);
            entries.unsearched = 0;
        }
    }

    /// Replaces one range by new ones that have its changes. Returns false if its page is gone.
    async fn flush(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
        flush: Flush,
    ) -> Result<bool> {
        let (mut merged, mut old_page) = (PageContents::new(), None);
        if let Some((first, NameRange(last, page))) =
            flush.home.and_then(|first| entries.ranges.remove_entry(&first))
        {
            let Some(contents) = self.load(objects, &page).await? else { return Ok(false) };
            let in_range = contents.iter().filter(|(name, _)| (&first..=&last).contains(name));
            merged.extend(in_range.map(|(name, value)| (name.clone(), value.clone())));
            old_page = Some(page);
        }
        for (name, value) in flush.changes {
            match value {
                Some(value) => merged.insert(name, value),
                None => merged.remove(&name),
            };
        }
        for contents in cut_into_pages(merged, self.limits.page_bytes) {
            let page = format!("{:016x}", Uuid::new_v4().as_u64_pair().1);
            self.strays.push(page.clone());
            objects
                .put_page(&self.key, &page, &serde_json::to_vec(&contents).map_err(Fault::refused)?)
                .await?;
            entries.unsearched = entries.unsearched.saturating_add(1);
            // A range that has grown long is split in the head alone, which costs no request.
            let names: Vec<_> = contents.keys().collect();
            let length = names.len().div_ceil(names.len().div_ceil(self.limits.entries_per_range));
            for range in names.chunks(length) {
                if let (Some(first), Some(last)) = (range.first(), range.last()) {
                    entries.ranges.insert((*first).clone(), NameRange((*last).clone(), page.clone()));
                }
            }
        }
        entries.discard(old_page);
        Ok(true)
    }

    async fn load(&mut self, objects: &mut impl Objects, page: &PageId) -> Result<Option<Rc<PageContents>>> {
        if !self.cache.contains_key(page) {
            let Some(body) = objects.get_page(&self.key, page).await? else { return Ok(None) };
            let contents = serde_json::from_slice(&body).map_err(|_| lost_page())?;
            self.cache.insert(page.clone(), Rc::new(contents));
        }
        Ok(self.cache.get(page).cloned())
    }
}

/// The changes to one range, taken out of the journal.
struct Flush {
    home: Option<String>,
    changes: Vec<(String, Option<String>)>,
}

impl Flush {
    fn take(entries: &mut Entries, home: Option<String>) -> Self {
        let journal = std::mem::take(&mut entries.journal);
        let (changes, rest): (Vec<_>, Vec<_>) =
            journal.into_iter().partition(|(name, _)| entries.home_of(name) == home.as_ref());
        entries.journal.extend(rest);
        Self { home, changes }
    }
}

/// As few pages as will do, of about the same size. None is empty.
fn cut_into_pages(entries: PageContents, page_bytes: usize) -> Vec<PageContents> {
    let sizes: Vec<_> = entries.iter().map(|(name, value)| encoded_size(name, Some(value))).collect();
    let total: usize = sizes.iter().sum();
    let share = total.div_ceil(total.div_ceil(page_bytes).max(1));
    let (mut pages, mut page, mut filled) = (Vec::new(), PageContents::new(), 0);
    for ((name, value), size) in entries.into_iter().zip(sizes) {
        page.insert(name, value);
        filled += size;
        if filled >= share {
            pages.push(std::mem::take(&mut page));
            filled = 0;
        }
    }
    pages.extend((!page.is_empty()).then_some(page));
    pages
}

/// What an entry takes in a JSON object.
fn encoded_size(name: &str, value: Option<&String>) -> usize {
    name.len() + r#""":,"#.len() + serde_json::to_string(&value).map_or(0, |text| text.len())
}

/// Claims may be among what is lost, so the key cannot be used as if they had never been made.
pub fn lost_page() -> Fault {
    Fault::refused(
        "a page of the key's claims and history is missing or damaged; see that no lifecycle rule or \
         clean-up job deletes cronlock's objects, and then run `cronlock forget KEY`",
    )
}
