//! Several stores that act as one while a majority of them answers.
//!
//! The key's state is a single Paxos register, and its version is the ballot that wrote it. So the
//! rules above see one consistent key, and a split vote is never taken for a run. A lease lives on
//! a majority, and counts as alive while any member that answers has it.

mod voter;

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

use self::voter::{Copy, Vote, Voter};
use super::combine::{self, Member};
use super::link::Backoff;
use crate::store::{
    Bell, Change, Commit, Fault, Finding, Lease, LeaseId, Renewal, Result, Snapshot, Store, Version,
};

/// How long the slower members get to catch up before we exit.
const PARTING_GRACE: Duration = Duration::from_millis(20);
/// Copies that differ are usually a commit in progress, which a repair would only disturb.
const LOOKS_BEFORE_REPAIR: u32 = 3;

/// Needs a [`tokio::task::LocalSet`], as calls to slow members go on in the background.
pub struct Quorum {
    voters: Vec<(String, Rc<Mutex<Voter>>)>,
    /// How long one member may take over one call.
    limit: Duration,
    /// The highest ballot or clock reading seen. The clock keeps ballots rising if data is lost.
    highest: i64,
    /// A member that answered after the majority lacked our lease.
    frayed: Rc<Cell<bool>>,
}

type Answers<T> = FuturesUnordered<JoinHandle<Result<T>>>;

impl Quorum {
    pub fn new(members: Vec<Member>, limit: Duration) -> Self {
        let voter = |Member { name, store }| (name, Rc::new(Mutex::new(Voter::new(store))));
        Self { voters: members.into_iter().map(voter).collect(), limit, highest: 0, frayed: Rc::default() }
    }

    /// Asks every member at once. Each takes its calls in order.
    fn ask<T: 'static>(&self, call: impl AsyncFn(&mut Voter) -> Result<T> + 'static) -> Answers<T> {
        let (call, limit) = (Rc::new(call), self.limit);
        let ask_one = |(name, voter): (String, Rc<Mutex<Voter>>)| {
            let call = call.clone();
            spawn_local(async move {
                let answer = combine::within(limit, async { call(&mut *voter.lock().await).await }).await;
                answer.map_err(|fault| combine::blame(&name, fault))
            })
        };
        self.voters.iter().cloned().map(ask_one).collect()
    }

    /// The first answers that make a majority. The others are not waited for.
    async fn majority<T>(&self, mut answers: Answers<T>) -> Result<Vec<T>> {
        let needed = self.voters.len() / 2 + 1;
        let (mut good, mut faults) = (Vec::new(), Vec::new());
        while good.len() < needed {
            match answers.next().await {
                Some(Ok(Ok(answer))) => good.push(answer),
                Some(Ok(Err(fault))) => faults.push(fault),
                _ => faults.push(Fault::unreachable("a member's call was dropped")),
            }
            if self.voters.len() - faults.len() < needed {
                return Err(combine::blame("no majority", combine::together(&faults)));
            }
        }
        Ok(good)
    }

    /// The yes votes of a majority, or `None` if one of them said no.
    async fn poll(&mut self, answers: Answers<Vote>) -> Result<Option<Vec<(Box<Copy>, Commit)>>> {
        let votes = self.majority(answers).await?.into_iter().map(|vote| match vote {
            Vote::Yes(copy, commit) => Some((copy, commit)),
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
        let promises = self.ask(async move |voter| voter.promise(&name, ballot, base, &put).await);
        let copies = self.poll(promises).await?.into_iter().flatten().map(|(copy, _)| copy);
        let latest = copies.max_by_key(|copy| {
            (copy.ballots.accepted, copy.snapshot.used_state().is_some(), !copy.is_foreign())
        });
        match (latest, base) {
            (Some(latest), None) => change.state = latest.text().into(),
            (Some(latest), Some(base)) if latest.ballots.accepted == base.0 => {}
            _ => return Ok(Commit::Conflict),
        }

        let name = key.to_owned();
        let acceptances = self.ask(async move |voter| voter.accept(&name, ballot, &change).await);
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
        let answers = self.ask(async move |voter| match voter.read(&key, &names).await? {
            copy if copy.is_occupied() => {
                note.set(Some(copy.snapshot));
                Err(voter::occupied())
            }
            copy => Ok(copy),
        });
        let mut copies = match self.majority(answers).await {
            Ok(copies) => copies,
            // That host's run is reason enough to skip, and no commit can succeed meanwhile.
            Err(fault) => return occupant.take().map(Some).ok_or(fault),
        };
        copies.sort_by_key(|copy| copy.snapshot.now);
        let Some(first) = copies.get((copies.len() - 1) / 2).cloned() else { return Ok(None) };
        let promised = copies.iter().map(|copy| copy.ballots.promised.max(copy.ballots.built_on));
        self.highest = promised.fold(self.highest.max(first.snapshot.now.as_microsecond()), i64::max);
        // A member that was told of a later version, as after a loss of data, would refuse this one for ever.
        let agrees = |copy: &Copy| {
            (copy.ballots.accepted, copy.text()) == (first.ballots.accepted, first.text())
                && copy.ballots.built_on <= copy.ballots.accepted
        };
        if !copies.iter().all(agrees) {
            return Ok(None);
        }
        let mut snapshot = Snapshot { version: Version(first.ballots.accepted), ..first.snapshot };
        copies.into_iter().for_each(|copy| combine::absorb(&mut snapshot, copy.snapshot));
        Ok(Some(snapshot))
    }
}

#[async_trait(?Send)]
impl Store for Quorum {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let mut backoff = Backoff::up_to(self.limit / 16);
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
        let (key, frayed) = (key.to_owned(), self.frayed.clone());
        let answers = self.ask(async move |voter| {
            let renewal = voter.store.renew(&key, lease).await?;
            frayed.set(frayed.get() || renewal == Renewal::Gone);
            Ok(renewal)
        });
        let renewals = self.majority(answers).await?;
        Ok(match (combine::renewal(&renewals), self.frayed.take()) {
            (Renewal::Kept(_), true) => Renewal::Frayed,
            (renewal, _) => renewal,
        })
    }

    /// Needs every member, as one that missed it would bring the key back.
    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let name = key.to_owned();
        for answer in join_all(self.ask(async move |voter| voter.read(&name, &[]).await)).await {
            answer.map_err(Fault::unreachable)??;
        }
        let Commit::Done { version, .. } = self.commit(key, version, &Change::default()).await? else {
            return Ok(false);
        };
        let name = key.to_owned();
        let erasures = self.ask(async move |voter| {
            let copy = voter.read(&name, &[]).await?;
            Ok(copy.ballots.promised == version.0 && voter.store.erase(&name, copy.snapshot.version).await?)
        });
        for answer in join_all(erasures).await {
            answer.map_err(Fault::unreachable)??;
        }
        Ok(true)
    }

    async fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        Ok(combine::merge_scans(self.majority(self.ask(async |voter| voter.store.scan().await)).await?))
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for (name, voter) in &self.voters {
            let call = async { voter.lock().await.store.inspect().await };
            findings.extend(combine::inspect(name, self.limit / 4, call).await);
        }
        Ok(findings)
    }

    /// Any member may ring, but the one that does may be ahead of the others, so polling goes on.
    fn watch(&mut self, key: &str, lease: LeaseId, bell: Bell) -> bool {
        let key = key.to_owned();
        drop(self.ask(async move |voter| Ok(voter.store.watch(&key, lease, bell.clone()))));
        false
    }

    async fn close(&mut self) {
        let closings = self.ask(async |voter| {
            voter.store.close().await;
            Ok(())
        });
        let _ = timeout(PARTING_GRACE, join_all(closings)).await;
    }
}
