//! Several stores that act as one while a majority of them answers.
//!
//! The key's state is a single Paxos register, much as in CASPaxos, and its version is the ballot
//! that wrote it. So the rules above see one consistent key, and a split vote is never taken for a
//! run. A lease lives on a majority, and counts as alive while any member that answers has it.
//! `docs/protocol.md` has the argument.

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
use super::combine::{self, Cursors, Member};
use super::retry::Backoff;
use crate::store::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store,
    Version,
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
        self.ask_each(async move |_, acceptor| call(acceptor).await)
    }

    /// The same for a call that depends on the member's place.
    fn ask_each<T: 'static>(
        &self,
        call: impl AsyncFn(usize, &mut Acceptor) -> Result<T> + 'static,
    ) -> Answers<T> {
        let (call, limit) = (Rc::new(call), self.timing.drop_member_after);
        let ask_one = |(place, (name, acceptor)): (usize, (String, Rc<Mutex<Acceptor>>))| {
            let call = call.clone();
            spawn_local(async move {
                let answer =
                    combine::within(limit, async { call(place, &mut *acceptor.lock().await).await }).await;
                answer.map_err(|fault| combine::blame(&name, fault))
            })
        };
        self.acceptors.iter().cloned().enumerate().map(ask_one).collect()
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
        let mut yes = Vec::new();
        for vote in self.majority(answers).await? {
            match vote {
                Vote::Yes(replica, commit) => yes.push((replica, commit)),
                Vote::No(promised) => {
                    self.highest = self.highest.max(promised);
                    return Ok(None);
                }
            }
        }
        Ok(Some(yes))
    }

    /// One round of Paxos. With no change of its own, it settles the latest state that it finds.
    async fn propose(&mut self, key: &str, proposal: Option<(Version, &Change)>) -> Result<Commit> {
        // Two proposers may pick the same ballot. A member promises it once, so only one gets a majority.
        self.highest = self.highest.saturating_add(fastrand::i64(1..1000));
        let (ballot, base) = (self.highest, proposal.map(|(base, _)| base));
        let mut change = proposal.map(|(_, change)| change.clone()).unwrap_or_default();

        let (name, put, lease) = (key.to_owned(), std::mem::take(&mut change.put), change.started());
        let promises =
            self.ask(async move |acceptor| acceptor.promise(&name, ballot, base, &put, lease).await);
        let Some(promised) = self.poll(promises).await? else { return Ok(Commit::Conflict) };
        // Every commit that is done is on a majority, and so on one of these members. The highest
        // ballot among them is therefore that commit or a later one. Copies with one ballot differ
        // only where a host has used a member alone: then any state beats none, and ours beats theirs.
        let latest = promised.into_iter().map(|(replica, _)| replica).max_by_key(|replica| {
            (replica.ballots.accepted, replica.snapshot.used_state().is_some(), !replica.is_foreign())
        });
        let Some(latest) = latest else { return Ok(Commit::Conflict) };
        match base {
            None => change.state = latest.text().into(),
            Some(base) if base.0 != latest.ballots.accepted => return Ok(Commit::Conflict),
            Some(_) => {}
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
        // The median clock stands for the quorum's, so that one that runs ahead ends no pause or claim.
        let Some(median) = replicas.get((replicas.len() - 1) / 2).cloned() else { return Ok(None) };
        self.highest = self.highest.max(median.snapshot.now.as_microsecond());
        for replica in &replicas {
            self.highest = self.highest.max(replica.ballots.promised).max(replica.ballots.built_on);
        }
        if !replicas.iter().all(|replica| agrees(replica, &median)) {
            return Ok(None);
        }
        let mut snapshot = Snapshot { version: Version(median.ballots.accepted), ..median.snapshot };
        replicas.into_iter().for_each(|replica| combine::absorb(&mut snapshot, replica.snapshot));
        Ok(Some(snapshot))
    }
}

/// A state that a majority has accepted at one ballot is chosen: every later round builds on it.
fn agrees(replica: &Replica, other: &Replica) -> bool {
    let is_same = replica.ballots.accepted == other.ballots.accepted && replica.text() == other.text();
    // A member that was told of a later version, as after a loss of data, would refuse every commit
    // on this one. A repair gives the state a version above that.
    let is_outdated = replica.ballots.built_on > replica.ballots.accepted;
    is_same && !is_outdated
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
        // A lease on a bare majority would go with the next member that fails, so it is started again.
        let is_missing_somewhere = self.partial.take();
        Ok(match combine::renewal(&renewals) {
            Renewal::Kept(_) if is_missing_somewhere => Renewal::Partial,
            renewal => renewal,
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
            // A later promise means that another host has begun to use the key again.
            Ok(replica.ballots.promised == version.0
                && acceptor.store.erase(&name, replica.snapshot.version).await?)
        });
        for answer in join_all(erasures).await {
            answer.map_err(Fault::unreachable)??;
        }
        Ok(true)
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let cursors = Cursors::of(from, self.acceptors.len());
        let asked = cursors.clone();
        let pages = self.ask_each(async move |place, acceptor| asked.list(place, &mut *acceptor.store).await);
        Ok(cursors.merge(self.majority(pages).await?))
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let keys = keys.to_vec();
        let peeks = self.ask(async move |acceptor| acceptor.store.peek(&keys).await);
        Ok(combine::merge_peeks(self.majority(peeks).await?))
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
