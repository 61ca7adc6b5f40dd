//! Several stores that act as one while a majority of them answers.
//!
//! The key's state is a single Paxos register, and its version is the ballot that wrote it. So the
//! rules above see one consistent key, and a split vote is never taken for a run. A lease lives on
//! a majority, and counts as alive while any member that answers has it.

pub mod acceptor;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use self::acceptor::{Acceptor, Replica, Vote};
use super::combine::{self, Member};
use super::retry::Backoff;
use crate::store::{
    Change, Commit, Fault, Finding, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store, Version,
};
use crate::timing::Timing;

/// How long the slower members get to catch up before we exit.
const PARTING_GRACE: Duration = Duration::from_millis(20);
/// Copies that differ are usually a commit in progress, which a repair would only disturb.
const LOOKS_BEFORE_REPAIR: u32 = 3;

/// Needs a [`tokio::task::LocalSet`], as calls to slow members go on in the background.
pub struct Quorum {
    acceptors: Vec<(String, Rc<Mutex<Acceptor>>)>,
    timing: Timing,
    /// The highest ballot or clock reading seen. The clock keeps ballots rising if data is lost.
    highest: i64,
    /// A member that answered after the majority lacked our lease.
    partial: Rc<Cell<bool>>,
}

type Answers<T> = FuturesUnordered<JoinHandle<Result<T>>>;

impl Quorum {
    pub fn new(members: Vec<Member>, timing: Timing) -> Self {
        let acceptor = |Member { name, store }| (name, Rc::new(Mutex::new(Acceptor::new(store))));
        Self {
            acceptors: members.into_iter().map(acceptor).collect(),
            timing,
            highest: 0,
            partial: Rc::default(),
        }
    }

    /// Asks every member at once. Each takes its calls in order.
    fn ask<T: 'static>(&self, call: impl AsyncFn(&mut Acceptor) -> Result<T> + 'static) -> Answers<T> {
        let (call, limit) = (Rc::new(call), self.timing.drop_member_after);
        let ask_one = |(name, acceptor): (String, Rc<Mutex<Acceptor>>)| {
            let call = call.clone();
            spawn_local(async move {
                let answer = combine::within(limit, async { call(&mut *acceptor.lock().await).await }).await;
                answer.map_err(|fault| combine::blame(&name, fault))
            })
        };
        self.acceptors.iter().cloned().map(ask_one).collect()
    }

    /// The first answers that make a majority. The others are not waited for.
    async fn majority<T>(&self, mut answers: Answers<T>) -> Result<Vec<T>> {
        let needed = self.acceptors.len() / 2 + 1;
        let (mut good, mut faults) = (Vec::new(), Vec::new());
        while good.len() < needed {
            match answers.next().await {
                Some(Ok(Ok(answer))) => good.push(answer),
                Some(Ok(Err(fault))) => faults.push(fault),
                _ => faults.push(Fault::unreachable("a member's call was dropped")),
            }
            if self.acceptors.len() - faults.len() < needed {
                return Err(combine::blame("no majority", combine::together(&faults)));
            }
        }
        Ok(good)
    }

    /// The yes votes of a majority, or `None` if one of them said no.
    async fn poll(&mut self, answers: Answers<Vote>) -> Result<Option<Vec<(Box<Replica>, Commit)>>> {
        let votes = self.majority(answers).await?.into_iter().map(|vote| match vote {
            Vote::Yes(replica, commit) => Some((replica, commit)),
            Vote::No(promised) => {
                self.highest = self.highest.max(promised);
                None
            }
        });
        Ok(votes.collect())
    }

    /// One round of Paxos. With no change of its own, it settles the latest state that it finds.
    async fn propose(&mut self, key: &str, proposal: Option<(Version, &Change)>) -> Result<Commit> {
        self.highest = self.highest.saturating_add(fastrand::i64(1..1000));
        let (ballot, base) = (self.highest, proposal.map(|(base, _)| base));
        let mut change = proposal.map(|(_, change)| change.clone()).unwrap_or_default();

        let (name, put) = (key.to_owned(), std::mem::take(&mut change.put));
        let promises = self.ask(async move |acceptor| acceptor.promise(&name, ballot, base, &put).await);
        let replicas = self.poll(promises).await?.into_iter().flatten().map(|(replica, _)| replica);
        let latest = replicas.max_by_key(|replica| {
            (replica.ballots.accepted, replica.snapshot.used_state().is_some(), !replica.is_foreign())
        });
        match (latest, base) {
            (Some(latest), None) => change.state = latest.text().into(),
            (Some(latest), Some(base)) if latest.ballots.accepted == base.0 => {}
            _ => return Ok(Commit::Conflict),
        }

        let name = key.to_owned();
        let acceptances = self.ask(async move |acceptor| acceptor.accept(&name, ballot, &change).await);
        let Some(accepted) = self.poll(acceptances).await? else { return Ok(Commit::Conflict) };
        let granted = accepted.into_iter().filter_map(|(_, commit)| match commit {
            Commit::Done { granted, .. } => granted,
            Commit::Conflict => None,
        });
        Ok(Commit::Done { version: Version(ballot), granted: granted.min() })
    }

    /// The key, if a majority has the same copy of it.
    async fn look(&mut self, key: &str, names: &[String]) -> Result<Option<Snapshot>> {
        let (key, names, occupant) = (key.to_owned(), names.to_vec(), Rc::new(Cell::new(None)));
        let note = occupant.clone();
        let answers = self.ask(async move |acceptor| match acceptor.read(&key, &names).await? {
            replica if replica.is_occupied() => {
                note.set(Some(replica.snapshot));
                Err(acceptor::occupied())
            }
            replica => Ok(replica),
        });
        let mut replicas = match self.majority(answers).await {
            Ok(replicas) => replicas,
            // That host's run is reason enough to skip, and no commit can succeed meanwhile.
            Err(fault) => return occupant.take().map(Some).ok_or(fault),
        };
        replicas.sort_by_key(|replica| replica.snapshot.now);
        let Some(first) = replicas.get((replicas.len() - 1) / 2).cloned() else { return Ok(None) };
        let promised = replicas.iter().map(|replica| replica.ballots.promised.max(replica.ballots.built_on));
        self.highest = promised.fold(self.highest.max(first.snapshot.now.as_microsecond()), i64::max);
        // A member that was told of a later version, as after a loss of data, would refuse this one for ever.
        let agrees = |replica: &Replica| {
            (replica.ballots.accepted, replica.text()) == (first.ballots.accepted, first.text())
                && replica.ballots.built_on <= replica.ballots.accepted
        };
        if !replicas.iter().all(agrees) {
            return Ok(None);
        }
        let mut snapshot = Snapshot { version: Version(first.ballots.accepted), ..first.snapshot };
        replicas.into_iter().for_each(|replica| combine::absorb(&mut snapshot, replica.snapshot));
        Ok(Some(snapshot))
    }
}

#[async_trait(?Send)]
impl Store for Quorum {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let mut backoff = Backoff::within(self.timing.drop_member_after);
        loop {
            for _ in 0..LOOKS_BEFORE_REPAIR {
                if let Some(snapshot) = self.look(key, names).await? {
                    return Ok(snapshot);
                }
                backoff.pause().await;
            }
            self.propose(key, None).await?;
        }
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        self.propose(key, Some((version, change))).await
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let (key, partial) = (key.to_owned(), self.partial.clone());
        let answers = self.ask(async move |acceptor| {
            let renewal = acceptor.store.renew(&key, lease).await?;
            partial.set(partial.get() || renewal == Renewal::Gone);
            Ok(renewal)
        });
        let renewals = self.majority(answers).await?;
        Ok(match (combine::renewal(&renewals), self.partial.take()) {
            (Renewal::Kept(_), true) => Renewal::Partial,
            (renewal, _) => renewal,
        })
    }

    /// Needs every member, as one that missed it would bring the key back.
    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let name = key.to_owned();
        for answer in join_all(self.ask(async move |acceptor| acceptor.read(&name, &[]).await)).await {
            answer.map_err(Fault::unreachable)??;
        }
        let Commit::Done { version, .. } = self.commit(key, version, &Change::default()).await? else {
            return Ok(false);
        };
        let name = key.to_owned();
        let erasures = self.ask(async move |acceptor| {
            let replica = acceptor.read(&name, &[]).await?;
            Ok(replica.ballots.promised == version.0
                && acceptor.store.erase(&name, replica.snapshot.version).await?)
        });
        for answer in join_all(erasures).await {
            answer.map_err(Fault::unreachable)??;
        }
        Ok(true)
    }

    async fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        Ok(combine::merge_scans(self.majority(self.ask(async |acceptor| acceptor.store.scan().await)).await?))
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for (name, acceptor) in &self.acceptors {
            let call = async { acceptor.lock().await.store.inspect().await };
            findings.extend(combine::inspect(name, self.timing.inspect_within, call).await);
        }
        Ok(findings)
    }

    /// Any member may notify, but the one that does may be ahead of the others, so polling goes on.
    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        let key = key.to_owned();
        drop(self.ask(async move |acceptor| Ok(acceptor.store.watch(&key, lease, notifier.clone()))));
        false
    }

    async fn close(&mut self) {
        let closings = self.ask(async |acceptor| {
            acceptor.store.close().await;
            Ok(())
        });
        let _ = timeout(PARTING_GRACE, join_all(closings)).await;
    }
}
