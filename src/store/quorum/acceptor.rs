//! One member's part in a quorum: a Paxos acceptor, kept in that member's own copy of the key.

use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::store::{Change, Commit, Fault, Lease, LeaseChange, Result, Snapshot, Store, Version, record};

const BALLOTS: &str = "ballots";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ballots {
    /// No lower ballot may be accepted.
    pub promised: i64,
    /// The ballot that wrote the state.
    pub accepted: i64,
    /// The latest version that a proposer has built on.
    pub built_on: i64,
    /// Of the state as accepted, to notice a host that writes here without the quorum.
    digest: String,
}

impl Ballots {
    /// The ballots after a promise, or `None` to refuse it. `base` is the version that the proposer
    /// wants to change; a repair has none.
    fn promise(&self, ballot: i64, base: Option<Version>) -> Option<Self> {
        if ballot <= self.promised {
            return None;
        }
        let Some(Version(base)) = base else { return Some(Self { promised: ballot, ..self.clone() }) };
        // A proposer that builds on an outdated version is bound to fail. Paxos could let it find that
        // out later, but its entries come with the promise, and would overwrite newer ones.
        if base < self.accepted || base < self.built_on {
            return None;
        }
        Some(Self { promised: ballot, built_on: base, ..self.clone() })
    }

    /// The ballots after accepting `state`, or `None` if a higher ballot has been promised.
    fn accept(&self, ballot: i64, state: &str) -> Option<Self> {
        if ballot < self.promised {
            return None;
        }
        let digest = digest(state.as_bytes());
        Some(Self { promised: ballot, accepted: ballot, built_on: self.built_on, digest })
    }
}

/// A member's copy of a key.
#[derive(Clone)]
pub struct Replica {
    pub snapshot: Snapshot,
    pub ballots: Ballots,
}

impl Replica {
    pub fn text(&self) -> &str {
        self.snapshot.state.as_deref().unwrap_or_default()
    }

    /// The state is not the one that was accepted, so a host has written it without the quorum.
    pub fn is_foreign(&self) -> bool {
        self.snapshot.used_state().is_some_and(|text| digest(text.as_bytes()) != self.ballots.digest)
    }

    /// A host that uses this member alone is running or waiting here, so the member cannot vote.
    pub fn is_occupied(&self) -> bool {
        !self.snapshot.leases.is_empty() && self.is_foreign()
    }
}

pub fn occupied() -> Fault {
    Fault::unreachable("the key is in use by a host that names this backend without the quorum")
}

pub enum Vote {
    /// With the copy as it was before.
    Yes(Box<Replica>, Commit),
    /// With the ballot to beat.
    No(i64),
}

pub struct Acceptor {
    pub store: Box<dyn Store>,
    /// The copy that we last saw, which saves a read unless it has changed.
    last: Option<(String, Replica)>,
}

impl Acceptor {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, last: None }
    }

    pub async fn read(&mut self, key: &str, names: &[String]) -> Result<Replica> {
        let mut snapshot = self.store.read(key, &[names, &[BALLOTS.into()]].concat()).await?;
        let ballots = snapshot.entries.remove(BALLOTS).map(|text| record::decode(&text)).transpose()?;
        let replica = Replica { snapshot, ballots: ballots.map(|stored| stored.value).unwrap_or_default() };
        self.last = Some((key.into(), replica.clone()));
        Ok(replica)
    }

    /// Promises to accept nothing below `ballot`. The entries and the lease of a change to `base` are
    /// stored now, so that a majority has them before any member has the state that relies on them.
    /// Otherwise a repair could finish an admission whose run looks dead.
    pub async fn promise(
        &mut self,
        key: &str,
        ballot: i64,
        base: Option<Version>,
        put: &[(String, String)],
        lease: Option<Lease>,
    ) -> Result<Vote> {
        self.vote(key, |replica| {
            // Beside a foreign state, our lease would make the member look occupied.
            let lease = lease.filter(|_| !replica.is_foreign()).map(LeaseChange::Start);
            let change =
                Change { state: replica.text().into(), put: put.to_vec(), lease, ..Change::default() };
            Some((replica.ballots.promise(ballot, base)?, change))
        })
        .await
    }

    pub async fn accept(&mut self, key: &str, ballot: i64, change: &Change) -> Result<Vote> {
        self.vote(key, |replica| Some((replica.ballots.accept(ballot, &change.state)?, change.clone()))).await
    }

    /// Applies `rule` to the member's copy by compare-and-set, which makes a plain store an acceptor.
    /// A refusal needs no fresh copy: ballots only rise, so an older copy refuses less.
    async fn vote(
        &mut self,
        key: &str,
        rule: impl Fn(&Replica) -> Option<(Ballots, Change)>,
    ) -> Result<Vote> {
        loop {
            let replica = match self.last.take() {
                Some((known, replica)) if known == key => replica,
                _ => self.read(key, &[]).await?,
            };
            self.last = None;
            if replica.is_occupied() {
                return Err(occupied());
            }
            let Some((ballots, mut change)) = rule(&replica) else {
                return Ok(Vote::No(replica.ballots.promised));
            };
            change.put.push((BALLOTS.into(), record::encode(&ballots, 0)?));
            // Paxos rests on a vote never being forgotten.
            change.transient = false;
            let commit = self.store.commit(key, replica.snapshot.version, &change).await?;
            if let Commit::Done { version, .. } = commit {
                let snapshot = Snapshot { version, state: Some(change.state), ..Snapshot::default() };
                self.last = Some((key.into(), Replica { snapshot, ballots }));
                return Ok(Vote::Yes(Box::new(replica), commit));
            }
        }
    }
}
