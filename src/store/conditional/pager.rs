//! Reads a key's pages, and moves entries from its head into new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use uuid::Uuid;

use super::entries::{Entries, Flush, MAX_GARBAGE, NameRange, PageContents, encoded_size};
use super::objects::{Objects, PageId};
use crate::store::{Change, Fault, LeaseChange, Result};

/// A chore is at most two requests.
const DELETIONS_PER_CHORE: usize = 2;
/// Each range takes room in the head, so past this many, large entries share pages too.
const MAX_RANGES_TO_SET_APART: usize = 500;
/// Each takes a request, so the others of a commit that has many share pages.
const MAX_SET_APART_AT_ONCE: usize = 4;

/// Tests make these small, so that a few entries go through every case.
#[derive(Clone, Copy, Debug)]
pub struct SizeLimits {
    /// A journal this large is worth moving to pages when a run ends.
    pub journal_due_bytes: usize,
    /// A journal this large is moved by any commit, since each heartbeat writes all of it.
    pub journal_full_bytes: usize,
    /// A page is this large at most, and one entry more.
    pub page_bytes: usize,
    /// An entry this large, as output is, gets a page of its own, so that it is replaced and deleted alone.
    pub large_entry_bytes: usize,
    pub entries_per_range: usize,
    pub pages_between_searches: u32,
}

impl Default for SizeLimits {
    fn default() -> Self {
        Self {
            journal_due_bytes: 8 << 10,
            journal_full_bytes: 32 << 10,
            page_bytes: 512 << 10,
            large_entry_bytes: 16 << 10,
            entries_per_range: 256,
            pages_between_searches: 32,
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
        let page_of = |name: &String| {
            let range = entries.range_of(name).filter(|_| !entries.journal.contains_key(name));
            range.map(|(_, NameRange(_, page, _))| page)
        };
        let needed: BTreeSet<_> = names.iter().filter_map(page_of).collect();
        self.cache.retain(|page, _| needed.contains(page));
        let missing: Vec<_> =
            needed.into_iter().filter(|page| !self.cache.contains_key(*page)).cloned().collect();
        for (page, body) in missing.iter().zip(objects.get_pages(&self.key, &missing).await?) {
            let Some(body) = body else { return Ok(None) };
            self.remember(page, &body)?;
        }

        let mut found = PageContents::new();
        for name in names {
            let value = match page_of(name) {
                Some(page) => self.cache.get(page).ok_or_else(lost_page)?.get(name).cloned(),
                None => entries.journal.get(name).cloned().flatten(),
            };
            found.extend(value.map(|value| (name.clone(), value)));
        }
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
        let mut unwanted = entries.apply(change)?;
        // A chore makes a commit slower, and so more likely to lose again.
        let has_lost_before = !self.strays.is_empty();
        unwanted.extend(self.strays.iter().cloned());

        let journal_bytes = entries.backlog().iter().map(|(bytes, _)| bytes).sum();
        if journal_bytes > self.limits.journal_full_bytes {
            self.delete_garbage(objects, &mut entries, MAX_GARBAGE).await;
            self.search_if_due(objects, &mut entries).await;
            if !self.set_large_entries_apart(objects, &mut entries).await?
                || !self.make_room(objects, &mut entries).await?
            {
                return Ok(None);
            }
        } else if matches!(change.lease, Some(LeaseChange::End(_))) && !has_lost_before {
            self.do_one_chore(objects, &mut entries, journal_bytes).await;
        }
        entries.discard(unwanted);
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
            let flush = flushed.take_flush(home);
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

    /// Returns false if a page is gone, as the functions below do.
    async fn set_large_entries_apart(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
    ) -> Result<bool> {
        let values = entries.journal.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let large = values.filter(|(_, value)| value.len() >= self.limits.large_entry_bytes);
        let large: Vec<_> =
            large.take(MAX_SET_APART_AT_ONCE).map(|(name, value)| (name.clone(), value.clone())).collect();
        for (name, value) in large {
            if entries.ranges.len() >= MAX_RANGES_TO_SET_APART {
                break;
            }
            if let Some(first) = entries.range_of(&name).map(|(first, _)| first.clone()) {
                let Some((page, contents)) = self.take_range(objects, entries, first).await? else {
                    return Ok(false);
                };
                let (below, above): (Vec<_>, Vec<_>) = contents
                    .iter()
                    .filter(|(other, _)| **other != name)
                    .partition(|(other, _)| **other < name);
                entries.add_range(&page, &below);
                entries.add_range(&page, &above);
                entries.discard([page]);
            }
            entries.journal.remove(&name);
            self.write(objects, entries, &[(name, value)].into()).await?;
        }
        Ok(true)
    }

    /// Flushes the ranges with the most changes, until the journal is at most half full.
    async fn make_room(&mut self, objects: &mut impl Objects, entries: &mut Entries) -> Result<bool> {
        let backlog = entries.backlog();
        let mut journal_bytes: usize = backlog.iter().map(|(bytes, _)| bytes).sum();
        // Flushing one range moves its first name, so all the changes are taken out first.
        let mut flushes = Vec::new();
        for (bytes, home) in backlog {
            if journal_bytes > self.limits.journal_full_bytes / 2 {
                flushes.push(entries.take_flush(home));
                journal_bytes -= bytes;
            }
        }
        for flush in flushes {
            if !self.flush(objects, entries, flush).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Replaces one range by new ones that have its changes.
    async fn flush(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
        flush: Flush,
    ) -> Result<bool> {
        let (mut merged, mut old_page) = (PageContents::new(), None);
        if let Some(first) = flush.home {
            let Some((page, contents)) = self.take_range(objects, entries, first).await? else {
                return Ok(false);
            };
            (merged, old_page) = (contents, Some(page));
        }
        for (name, value) in flush.changes {
            match value {
                Some(value) => merged.insert(name, value),
                None => merged.remove(&name),
            };
        }
        for contents in cut_into_pages(merged, self.limits.page_bytes) {
            self.write(objects, entries, &contents).await?;
        }
        entries.discard(old_page);
        Ok(true)
    }

    /// Removes the range that starts at `first`, and gives its page and its entries.
    async fn take_range(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
        first: String,
    ) -> Result<Option<(PageId, PageContents)>> {
        let Some(NameRange(last, page, _)) = entries.ranges.remove(&first) else { return Ok(None) };
        let Some(contents) = self.load(objects, &page).await? else { return Ok(None) };
        let in_range = contents.iter().filter(|(name, _)| (&first..=&last).contains(name));
        Ok(Some((page, in_range.map(|(name, value)| (name.clone(), value.clone())).collect())))
    }

    /// Writes a page that is not empty, and adds its ranges.
    async fn write(
        &mut self,
        objects: &mut impl Objects,
        entries: &mut Entries,
        contents: &PageContents,
    ) -> Result<()> {
        let page = format!("{:016x}", Uuid::new_v4().as_u64_pair().1);
        self.strays.push(page.clone());
        objects.put_page(&self.key, &page, &serde_json::to_vec(contents).map_err(Fault::refused)?).await?;
        entries.unsearched = entries.unsearched.saturating_add(1);
        // A range that has grown long is split in the head alone, which costs no request.
        let contents: Vec<_> = contents.iter().collect();
        let ranges = contents.len().div_ceil(self.limits.entries_per_range);
        for range in contents.chunks(contents.len().div_ceil(ranges)) {
            entries.add_range(&page, range);
        }
        Ok(())
    }

    async fn load(&mut self, objects: &mut impl Objects, page: &PageId) -> Result<Option<Rc<PageContents>>> {
        if !self.cache.contains_key(page) {
            let Some(body) = objects.get_page(&self.key, page).await? else { return Ok(None) };
            self.remember(page, &body)?;
        }
        Ok(self.cache.get(page).cloned())
    }

    fn remember(&mut self, page: &PageId, body: &[u8]) -> Result<()> {
        let contents = serde_json::from_slice(body).map_err(|_| lost_page())?;
        self.cache.insert(page.clone(), Rc::new(contents));
        Ok(())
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

/// Claims may be among what is lost, so the key cannot be used as if they had never been made.
pub fn lost_page() -> Fault {
    Fault::refused(
        "a page of the key's claims and history is missing or damaged; see that no lifecycle rule or \
         clean-up job deletes cronlock's objects, and then run `cronlock forget KEY`",
    )
}
