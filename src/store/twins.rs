//! Finds out that two members of a quorum or fallback are one store, as behind a proxy or under
//! two names. Each write through one would then spoil the write through the other, for ever.
//!
//! It costs a run no call. A version is never used twice, so a member that shows a version which we
//! wrote through another member has that member's data. Of the two, the later one then counts as
//! away, so that what has been begun can be finished or taken back.
//!
//! A quorum does not wait for its slowest member, so a run may be admitted before a twin shows.
//! That is safe: twins never both vote for one ballot. `inspect` makes sure with a write of its own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use uuid::Uuid;

use super::access::Opener;
use super::combine::{Member, within};
use super::interface::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store,
    Version,
};
use crate::timing::Timing;

/// A twin shows itself within a few calls of each of up to 15 members.
const KEPT_SIGHTINGS: usize = 128;

/// The store that `combine` makes of `members`. It refuses once two of them turn out to be one.
pub fn refuse_twins(
    members: &[(String, Opener)],
    timing: Timing,
    combine: impl FnOnce(Vec<Member>) -> Box<dyn Store>,
) -> Box<dyn Store> {
    let evidence = Rc::new(RefCell::new(TwinEvidence { members: members.into(), ..TwinEvidence::default() }));
    let observed = |store, role| Box::new(Observed { store, role, evidence: evidence.clone() });
    let members = members.iter().enumerate().map(|(place, (name, open))| Member {
        name: name.clone(),
        store: observed(open(), ObservedRole::Member(place)),
    });
    observed(combine(members.collect()), ObservedRole::Whole { probe_within: timing.inspect_within })
}

/// Has each member create the same new key, which only one of two twins can. One that is away is left out.
async fn probe(members: Vec<(String, Opener)>, limit: Duration) -> Vec<VersionSighting> {
    let key = &format!("cronlock-probe-{}", Uuid::new_v4());
    let mut stores: Vec<_> = members.iter().map(|(_, open)| open()).collect();
    let create = async |(member, store): (usize, &mut Box<dyn Store>)| {
        let (version, is_our_write) = match store.commit(key, Version::ABSENT, &Change::default()).await? {
            Commit::Done { version, .. } => (version, true),
            Commit::Conflict => (store.read(key, &[]).await?.version, false),
        };
        Ok(VersionSighting { version, member, is_our_write })
    };
    let sightings = join_all(stores.iter_mut().enumerate().map(|member| within(limit, create(member)))).await;
    let tidy_up = async |(store, sighting): (&mut Box<dyn Store>, &Result<VersionSighting>)| {
        if let Ok(VersionSighting { version, is_our_write: true, .. }) = sighting {
            store.erase(key, *version).await?;
        }
        store.close().await;
        Ok(())
    };
    join_all(stores.iter_mut().zip(&sightings).map(|member| within(limit, tidy_up(member)))).await;
    sightings.into_iter().flatten().collect()
}

#[derive(Default)]
struct TwinEvidence {
    members: Vec<(String, Opener)>,
    sightings: VecDeque<VersionSighting>,
    /// The places of two members that are one, the earlier first.
    twins: Vec<(usize, usize)>,
    /// The caller has been told, or has a lease. A job is not ended over this.
    may_go_on: bool,
}

struct VersionSighting {
    version: Version,
    member: usize,
    /// Two reads prove nothing: one store may have been set up from a copy of the other.
    is_our_write: bool,
}

impl TwinEvidence {
    /// The answer to a read may come before the answer to the write that it saw.
    fn note(&mut self, new: VersionSighting) {
        for old in &self.sightings {
            let pair = (old.member.min(new.member), old.member.max(new.member));
            let is_proof = old.version == new.version && old.is_our_write != new.is_our_write;
            if is_proof && old.member != new.member && !self.twins.contains(&pair) {
                self.twins.push(pair);
            }
        }
        self.sightings.push_front(new);
        self.sightings.truncate(KEPT_SIGHTINGS);
    }

    fn refusal(&self) -> Option<Fault> {
        let (first, second) = self.twins.first()?;
        let ((first, _), (second, _)) = (self.members.get(*first)?, self.members.get(*second)?);
        Some(Fault::refused(format!(
            "{first} and {second} are the same store, which would count twice; name each store once"
        )))
    }
}

#[derive(Clone, Copy)]
enum ObservedRole {
    Member(usize),
    /// The quorum or fallback.
    Whole {
        probe_within: Duration,
    },
}

struct Observed {
    store: Box<dyn Store>,
    role: ObservedRole,
    evidence: Rc<RefCell<TwinEvidence>>,
}

impl Observed {
    async fn call<T>(&mut self, call: impl AsyncFnOnce(&mut dyn Store) -> Result<T>) -> Result<T> {
        match self.role {
            ObservedRole::Member(place) => {
                if self.evidence.borrow().twins.iter().any(|(_, later)| *later == place) {
                    return Err(Fault::unreachable("it is the same store as another"));
                }
                call(&mut *self.store).await
            }
            // This is no outage, so nothing may run unlocked because of it.
            ObservedRole::Whole { .. } => call(&mut *self.store)
                .await
                .map_err(|fault| self.evidence.borrow().refusal().unwrap_or(fault)),
        }
    }
}

#[async_trait(?Send)]
impl Store for Observed {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let snapshot = self.call(async |store| store.read(key, names).await).await?;
        let mut evidence = self.evidence.borrow_mut();
        match self.role {
            ObservedRole::Member(member) => {
                evidence.note(VersionSighting { version: snapshot.version, member, is_our_write: false });
            }
            ObservedRole::Whole { .. } => {
                if let Some(refusal) = evidence.refusal().filter(|_| !evidence.may_go_on) {
                    evidence.may_go_on = true;
                    return Err(refusal);
                }
            }
        }
        Ok(snapshot)
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let commit = self.call(async |store| store.commit(key, version, change).await).await?;
        if let Commit::Done { version, .. } = commit {
            let mut evidence = self.evidence.borrow_mut();
            match self.role {
                ObservedRole::Member(member) => {
                    evidence.note(VersionSighting { version, member, is_our_write: true });
                }
                ObservedRole::Whole { .. } => evidence.may_go_on |= change.started().is_some(),
            }
        }
        Ok(commit)
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.call(async |store| store.renew(key, lease).await).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.call(async |store| store.erase(key, version).await).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        self.call(async |store| store.list(from).await).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.call(async |store| store.peek(keys).await).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let ObservedRole::Whole { probe_within } = self.role else { return self.store.inspect().await };
        let members = self.evidence.borrow().members.clone();
        let (sightings, findings) = tokio::join!(probe(members, probe_within), self.store.inspect());
        let mut evidence = self.evidence.borrow_mut();
        for sighting in sightings {
            evidence.note(sighting);
        }
        evidence.refusal().map_or(findings, Err)
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        self.store.watch(key, lease, notifier)
    }

    async fn close(&mut self) {
        self.store.close().await;
    }
}
