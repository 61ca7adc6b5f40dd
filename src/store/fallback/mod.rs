//! Several stores that act as one while any of them answers.
//!
//! Every change goes to each store that answers, in order, and a holder or a claim in any of them
//! counts. Two hosts that reach no store in common both run: only a quorum prevents that.

mod lineage;
mod merge;

use std::cell::Cell;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use self::lineage::{LINEAGE, Lineage, StoreCopy};
pub use self::merge::Join;
use self::merge::{Merged, merge};
use super::combine::{self, Cursors, Member};
use super::record;
use crate::store::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, MAX_ENTRIES_PER_CALL, Notifier, Renewal, Result,
    Snapshot, Store, Version,
};
use crate::timing::{LeaseTiming, Timing};

/// One dropped connection does not make a store down.
const TRIES: u32 = 3;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(15);
/// Until then reads leave it out, so that a hung store does not hold up every one of them.
const RETRY_DOWN_STORE_AFTER: Duration = Duration::from_secs(5);

pub struct Fallback {
    stores: Vec<Tracked>,
    /// How long a store may take before it counts as down.
    pass_over_after: Duration,
    inspect_within: Duration,
    join: Join,
    /// Stands for the versions in `stores`.
    version: Version,
    lineage: Lineage,
}

struct Tracked {
    member: Member,
    /// `None` if it had no part in the last read.
    version: Option<Version>,
    /// Of its state at `version`.
    revision: u64,
    /// It did not confirm our last commit.
    is_behind: bool,
    down_since: Option<Instant>,
}

impl Tracked {
    async fn call<T>(
        &mut self,
        pass_over_after: Duration,
        call: &impl AsyncFn(&mut dyn Store) -> Result<T>,
    ) -> Result<T> {
        let tries = async {
            for _ in 1..TRIES {
                match call(&mut *self.member.store).await {
                    Err(Fault::Unreachable(_)) => sleep(PAUSE_BETWEEN_TRIES).await,
                    result => return result,
                }
            }
            call(&mut *self.member.store).await
        };
        let result = combine::within(pass_over_after, tries).await;
        self.down_since = result.is_err().then(Instant::now);
        result.map_err(|fault| combine::blame(&self.member.name, fault))
    }

    async fn read(
        &mut self,
        limit: Duration,
        place: usize,
        key: &str,
        names: &[String],
    ) -> Result<StoreCopy> {
        let snapshot = self.call(limit, &async |store| store.read(key, names).await).await?;
        let copy = StoreCopy::new(place, snapshot)?;
        (self.version, self.revision) = (Some(copy.snapshot.version), copy.revision);
        Ok(copy)
    }

    async fn commit(
        &mut self,
        limit: Duration,
        key: &str,
        expected: Version,
        change: &Change,
    ) -> Result<Commit> {
        let has_been_sent = Cell::new(false);
        let commit = async |store: &mut dyn Store| {
            let is_repeat = has_been_sent.replace(true);
            let commit = store.commit(key, expected, change).await?;
            // A repeat may have met its own first try, which the store applied and could not confirm.
            // That is no rival's commit, so it must not stop ours from going on to the later stores.
            if is_repeat && commit == Commit::Conflict {
                let snapshot = store.read(key, &[]).await?;
                if snapshot.used_state() == Some(&change.state) {
                    return Err(Fault::unreachable("a write was not acknowledged"));
                }
            }
            Ok(commit)
        };
        self.call(limit, &commit).await
    }

    fn is_down(&self) -> bool {
        self.down_since.is_some_and(|since| since.elapsed() < RETRY_DOWN_STORE_AFTER)
    }
}

/// The answers of the stores that gave one. A refusal is not an outage, and is not passed over.
fn answered<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    let (mut answers, mut faults) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(answer) => answers.push(answer),
            Err(refusal @ Fault::Refused(_)) => return Err(refusal),
            Err(fault) => faults.push(fault),
        }
    }
    if answers.is_empty() { Err(combine::together(&faults)) } else { Ok(answers) }
}

impl Fallback {
    pub fn new(members: Vec<Member>, timing: Timing, join: Join) -> Self {
        let stores = members.into_iter().map(|member| Tracked {
            member,
            version: None,
            revision: 0,
            is_behind: false,
            down_since: None,
        });
        Self {
            stores: stores.collect(),
            pass_over_after: timing.pass_over_after,
            inspect_within: timing.inspect_within,
            join,
            version: Version::ABSENT,
            lineage: Lineage::default(),
        }
    }

    async fn ask_all<T>(&mut self, call: impl AsyncFn(&mut dyn Store) -> Result<T>) -> Vec<Result<T>> {
        join_all(self.stores.iter_mut().map(|store| store.call(self.pass_over_after, &call))).await
    }

    /// For a call that comes many times in a row, which a hung store must not hold up each time.
    async fn ask_those_up<T>(
        &mut self,
        call: impl AsyncFn(usize, &mut dyn Store) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (all_down, limit) = (self.stores.iter().all(Tracked::is_down), self.pass_over_after);
        let asked = self.stores.iter_mut().enumerate().filter(|(_, tracked)| all_down || !tracked.is_down());
        let calls = asked
            .map(async |(place, tracked)| tracked.call(limit, &async |store| call(place, store).await).await);
        answered(join_all(calls).await)
    }

    /// In the order of commits, so that a later store's copy is never the older by our own doing.
    async fn read_all(&mut self, key: &str, names: &[String]) -> Result<Merged> {
        let all_down = self.stores.iter().all(Tracked::is_down);
        self.stores.iter_mut().for_each(|tracked| tracked.version = None);
        let mut results = Vec::new();
        for (place, tracked) in self.stores.iter_mut().enumerate() {
            if all_down || !tracked.is_down() {
                results.push(tracked.read(self.pass_over_after, place, key, names).await);
            }
        }
        let copies = answered(results)?;
        let degraded = copies.len() < self.stores.len();
        let mut merged = merge(copies, self.join)?;
        merged.snapshot.degraded = degraded;
        Ok(merged)
    }

    /// The stores before one that missed a commit were told that it would get it. They must learn
    /// otherwise, or what it does next would overrule a commit that stood.
    async fn correct_lineage(&mut self, key: &str, change: &Change, missed: usize) -> Result<()> {
        let put = vec![self.lineage.entry()?];
        let change =
            Change { state: change.state.clone(), put, transient: change.transient, ..Change::default() };
        for tracked in self.stores.iter_mut().take(missed) {
            let Some(expected) = tracked.version else { continue };
            let commit = async |store: &mut dyn Store| store.commit(key, expected, &change).await;
            // On a conflict another host has built on the commit, with a lineage of its own.
            if let Ok(Commit::Done { version, .. }) = tracked.call(self.pass_over_after, &commit).await {
                tracked.version = Some(version);
            }
        }
        Ok(())
    }

    fn next_version(&mut self) -> Version {
        self.version.0 += 1;
        self.version
    }
}

#[async_trait(?Send)]
impl Store for Fallback {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let version = self.next_version();
        let mut names = [names, &[LINEAGE.into()]].concat();
        let mut merged = self.read_all(key, &names).await?;
        // Only the first reads after a store's return need more.
        merged.needs.retain(|name| !names.contains(name));
        merged.needs.truncate(MAX_ENTRIES_PER_CALL.saturating_sub(names.len()));
        if !merged.needs.is_empty() {
            names.append(&mut merged.needs);
            merged = self.read_all(key, &names).await?;
        }
        self.lineage = merged.lineage;
        Ok(Snapshot { version, ..merged.snapshot })
    }

    /// Goes to the stores of the last read, in order. So of two hosts that reach one store in common,
    /// one meets a conflict there, or has read what the other wrote.
    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        if version != self.version {
            return Ok(Commit::Conflict);
        }
        let (version, mut results, mut missed) = (self.next_version(), Vec::new(), None);
        let revision = record::revision_of(&change.state);
        let reached = self.stores.iter().enumerate().filter(|(_, store)| store.version.is_some());
        self.lineage.advance(revision, reached.map(|(place, store)| (place, store.revision)));
        for (place, tracked) in self.stores.iter_mut().enumerate() {
            let Some(expected) = tracked.version.take() else { continue };
            let mut change = change.clone();
            change.put.push(self.lineage.entry()?);
            results.push(match tracked.commit(self.pass_over_after, key, expected, &change).await {
                Ok(Commit::Conflict) => return Ok(Commit::Conflict),
                Ok(Commit::Done { version, granted }) => {
                    (tracked.version, tracked.revision) = (Some(version), revision);
                    Ok(granted)
                }
                Err(fault) => {
                    self.lineage.miss(place);
                    missed = Some(place);
                    Err(fault)
                }
            });
        }
        self.stores.iter_mut().for_each(|tracked| tracked.is_behind = tracked.version.is_none());
        if let Some(missed) = missed {
            self.correct_lineage(key, change, missed).await?;
        }
        Ok(Commit::Done { version, granted: answered(results)?.into_iter().flatten().min() })
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.pass_over_after = self.pass_over_after.min(LeaseTiming::of(lease.ttl).pass_over_after);
        let mut answers = self.ask_all(async |store| store.renew(key, lease).await).await;
        for (tracked, answer) in self.stores.iter().zip(&mut answers) {
            // A store may have the lease from our time in the queue, and not know that we now hold the key.
            if tracked.is_behind && matches!(answer, Ok(Renewal::Kept(_))) {
                *answer = Ok(Renewal::Partial);
            }
        }
        Ok(combine::renewal(&answered(answers)?))
    }

    /// Needs every store, as one that missed it would bring the key back.
    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        if let Some(away) = self.stores.iter().find(|store| store.version.is_none()) {
            return Err(combine::blame(&away.member.name, Fault::unreachable("no answer")));
        }
        let mut erased = version == self.version;
        for Tracked { member, version, .. } in &mut self.stores {
            if let Some(version) = version.filter(|version| erased && *version != Version::ABSENT) {
                erased = member.store.erase(key, version).await?;
            }
        }
        Ok(erased)
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let cursors = Cursors::of(from, self.stores.len());
        let pages = self.ask_those_up(async |place, store| cursors.list(place, store).await).await?;
        Ok(cursors.merge(pages))
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        Ok(combine::merge_peeks(self.ask_those_up(async |_, store| store.peek(keys).await).await?))
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for Tracked { member, .. } in &mut self.stores {
            findings
                .extend(combine::inspect(&member.name, self.inspect_within, member.store.inspect()).await);
        }
        Ok(findings)
    }

    /// The store that can notify may be the one that is down, so polling goes on.
    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        for store in &mut self.stores {
            store.member.store.watch(key, lease, notifier.clone());
        }
        false
    }

    async fn close(&mut self) {
        join_all(
            self.stores.iter_mut().filter(|store| !store.is_down()).map(|store| store.member.store.close()),
        )
        .await;
    }
}
