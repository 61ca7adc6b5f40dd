//! One member's part in a quorum: a Paxos acceptor, kept in that member's own copy of the key.

use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::store::{Change, Commit, Fault, Result, Snapshot, Store, Version, record};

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

    /// Promises to accept nothing below `ballot`. The entries of a change to `base` are stored now,
    /// so that a majority has them before any member has the state that relies on them.
    pub async fn promise(
        &mut self,
        key: &str,
        ballot: i64,
        base: Option<Version>,
        put: &[(String, String)],
    ) -> Result<Vote> {
        self.vote(key, |replica| {
            let old = &replica.ballots;
            let is_stale = base.is_some_and(|base| base.0 < old.accepted.max(old.built_on));
            let ballots = Ballots {
                promised: ballot,
                built_on: base.map_or(old.built_on, |base| base.0),
                ..old.clone()
            };
            let change = Change { state: replica.text().into(), put: put.to_vec(), ..Change::default() };
            (ballot > old.promised && !is_stale).then_some((ballots, change))
        })
        .await
    }

    pub async fn accept(&mut self, key: &str, ballot: i64, change: &Change) -> Result<Vote> {
        self.vote(key, |replica| {
            let digest = digest(change.state.as_bytes());
            let ballots = Ballots { promised: ballot, accepted: ballot, digest, ..replica.ballots };
            (ballot >= replica.ballots.promised).then(|| (ballots, change.clone()))
        })
        .await
    }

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
