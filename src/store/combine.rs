//! What a quorum and a fallback both do with the answers of several stores.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::record::revision_of;
use crate::store::{Fault, Finding, KeyPage, Renewal, Result, Snapshot, Store};

/// A store, and its URL as it may be shown.
pub struct Member {
    pub name: String,
    pub store: Box<dyn Store>,
}

/// The time is counted in slices, so that a store is not blamed for a freeze of this process.
pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    const SLICES: u32 = 4;
    let mut call = std::pin::pin!(call);
    for _ in 0..SLICES {
        if let Ok(result) = tokio::time::timeout(limit / SLICES, &mut call).await {
            return result;
        }
    }
    Err(Fault::unreachable("no answer"))
}

pub(super) fn blame(name: &str, fault: Fault) -> Fault {
    match fault {
        Fault::Unreachable(cause) => Fault::Unreachable(format!("{name}: {cause}")),
        Fault::Refused(cause) => Fault::Refused(format!("{name}: {cause}")),
    }
}

/// One fault for several. It is final only if they all are.
pub(super) fn together(faults: &[Fault]) -> Fault {
    let text = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ");
    if faults.iter().all(|fault| matches!(fault, Fault::Refused(_))) {
        Fault::Refused(text)
    } else {
        Fault::Unreachable(text)
    }
}

/// What one member's inspection adds to the whole. A member that is away is a finding too.
pub(super) async fn inspect(
    name: &str,
    limit: Duration,
    call: impl Future<Output = Result<Vec<Finding>>>,
) -> Vec<Finding> {
    let result = within(limit, call).await;
    let away = |fault: Fault| {
        vec![Finding { problem: fault.to_string(), remedy: "bring it back before another fails".into() }]
    };
    let named = |finding: Finding| Finding { problem: format!("{name}: {}", finding.problem), ..finding };
    result.unwrap_or_else(away).into_iter().map(named).collect()
}

/// Adds what another store knows: a lease counts if any store has it, and the latest entry wins.
pub(super) fn absorb(into: &mut Snapshot, other: Snapshot) {
    into.leases.extend(other.leases);
    for (id, left) in other.time_left {
        into.time_left.entry(id).and_modify(|ours| *ours = left.max(*ours)).or_insert(left);
    }
    // Any store that has just restarted may have forgotten a holder.
    into.uptime = into.uptime.into_iter().chain(other.uptime).min();
    for (name, text) in other.entries {
        let is_later = |ours: &String| *ours != text && revision_of(ours) < revision_of(&text);
        if into.entries.get(&name).is_none_or(is_later) {
            into.entries.insert(name, text);
        }
    }
}

pub(super) fn state_revision(snapshot: &Snapshot) -> u64 {
    snapshot.used_state().map_or(0, revision_of)
}

/// How far each member's list has been read, by its place. The list of the whole ends
/// when that of every member which answered has ended.
#[derive(Clone)]
pub(super) struct Cursors(Vec<Option<String>>);

impl Cursors {
    pub fn of(from: &str, members: usize) -> Self {
        Self(serde_json::from_str(from).unwrap_or_else(|_| vec![Some(String::new()); members]))
    }

    /// The next page of the member at `place`.
    pub async fn list(&self, place: usize, store: &mut dyn Store) -> Result<(usize, KeyPage)> {
        match self.0.get(place) {
            Some(Some(from)) => Ok((place, store.list(from).await?)),
            _ => Ok((place, KeyPage::default())),
        }
    }

    /// It has no snapshots, since one member's may be out of date.
    pub fn merge(mut self, pages: Vec<(usize, KeyPage)>) -> KeyPage {
        let has_more = pages.iter().any(|(_, page)| page.next.is_some());
        let mut keys = BTreeSet::new();
        for (place, page) in pages {
            keys.extend(page.keys.into_iter().map(|(key, _)| key));
            if let Some(cursor) = self.0.get_mut(place) {
                *cursor = page.next;
            }
        }
        KeyPage { next: has_more.then(|| serde_json::json!(self.0).to_string()), ..KeyPage::last(keys) }
    }
}

/// Each key with its latest state. That is good enough to show, though not to decide by.
pub(super) fn merge_peeks(
    peeks: impl IntoIterator<Item = Vec<(String, Snapshot)>>,
) -> Vec<(String, Snapshot)> {
    let mut keys = BTreeMap::<String, Snapshot>::new();
    for (key, mut snapshot) in peeks.into_iter().flatten() {
        let ours = keys.entry(key).or_default();
        if ours.state.is_none()
            || (ours.state != snapshot.state && state_revision(ours) < state_revision(&snapshot))
        {
            std::mem::swap(ours, &mut snapshot);
        }
        absorb(ours, snapshot);
    }
    keys.into_iter().collect()
}

/// A lease is kept only if every store that answered kept it, and then for the shortest of their times.
pub(super) fn renewal(answers: &[Renewal]) -> Renewal {
    if answers.iter().all(|answer| *answer == Renewal::Gone) {
        return Renewal::Gone;
    }
    let mut shortest = Duration::MAX;
    for answer in answers {
        match answer {
            Renewal::Kept(granted) => shortest = shortest.min(*granted),
            Renewal::Partial | Renewal::Gone => return Renewal::Partial,
        }
    }
    Renewal::Kept(shortest)
}
