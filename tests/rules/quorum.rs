//! The steps of the scripts in `quorum/`, on members `a`, `b` and `c`. `TO` names those that a step
//! reaches, as in `ab`.
//!
//! | step | what it does |
//! |---|---|
//! | `promise TO ballot=N [base=N] [lease]` | one message of a proposer, to each of those members |
//! | `accept TO ballot=N state=TEXT` | the same |
//! | `read TO` | a whole read by the real proposer, with its repair |
//! | `commit TO state=TEXT` | a whole commit, on the version that the last `read` gave |
//! | `alone TO state=TEXT [lease]` | a write by a host that names the member without the quorum |
//! | `wipe TO` | the member loses its data |
//!
//! The real proposer picks its ballots from the clock. They are shown as `P1`, `P2` and so on.

use std::time::Duration;

use async_trait::async_trait;
use cronlock::store::memory::Memory;
use cronlock::store::quorum::Quorum;
use cronlock::store::quorum::acceptor::{Acceptor, Vote};
use cronlock::store::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseChange, LeaseId, Member, Notifier, Renewal, Result,
    Snapshot, Store, Version,
};
use cronlock::timing::Timing;
use jiff::Timestamp;
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

use crate::option;

const KEY: &str = "k";
const HOUR: Duration = Duration::from_hours(1);
/// Above every ballot that a script names.
const CLOCK: Timestamp = Timestamp::constant(1, 0);

pub struct World {
    runtime: Runtime,
    members: Members,
}

struct Members {
    stores: [(char, Memory); 3],
    last_read: Version,
    /// Those of the real proposer, as they were first shown.
    ballots: Vec<i64>,
}

impl Default for World {
    fn default() -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let stores =
            runtime.block_on(async { ['a', 'b', 'c'].map(|name| (name, Memory::starting_at(CLOCK))) });
        Self { runtime, members: Members { stores, last_read: Version::ABSENT, ballots: Vec::new() } }
    }
}

impl World {
    /// Gives what came of the step, and then each member that it changed.
    pub fn step(&mut self, words: &[&str]) -> Vec<String> {
        let [verb, to, options @ ..] = words else { panic!("unknown step {words:?}") };
        LocalSet::new().block_on(&self.runtime, async {
            let before = self.members.describe().await;
            let mut lines = self.members.act(verb, to, options).await;
            // Calls to members that were not waited for end meanwhile.
            tokio::time::sleep(Duration::from_secs(1)).await;
            lines.extend(self.members.describe().await.into_iter().filter(|line| !before.contains(line)));
            lines
        })
    }
}

impl Members {
    async fn act(&mut self, verb: &str, to: &str, options: &[&str]) -> Vec<String> {
        let text =
            |name| options.iter().map(|word| option(word)).find(|pair| pair.0 == name).map(|pair| pair.1);
        let number = |name| text(name).map(|text| text.parse::<i64>().unwrap());
        let mut change = Change { state: text("state").unwrap_or_default().into(), ..Change::default() };
        change.lease = text("lease").map(|_| LeaseChange::Start(Lease { id: LeaseId::nil(), ttl: HOUR }));
        if verb == "read" || verb == "commit" {
            let result = self.propose(to, (verb == "commit").then_some(&change)).await;
            return vec![result.unwrap_or_else(|fault| format!("fails: {fault}"))];
        }
        let mut votes = Vec::new();
        for (name, mut store) in self.stores.clone().into_iter().filter(|(name, _)| to.contains(*name)) {
            let mut acceptor = Acceptor::new(Box::new(store.clone()));
            let vote = match verb {
                "promise" => {
                    let (ballot, base) = (number("ballot").unwrap(), number("base").map(Version));
                    acceptor.promise(KEY, ballot, base, &[], change.started()).await
                }
                "accept" => acceptor.accept(KEY, number("ballot").unwrap(), &change).await,
                "alone" => {
                    let version = store.read(KEY, &[]).await.unwrap().version;
                    store.commit(KEY, version, &change).await.unwrap();
                    continue;
                }
                "wipe" => {
                    store.wipe();
                    continue;
                }
                _ => panic!("unknown step {verb}"),
            };
            votes.push(match vote {
                Ok(Vote::Yes { .. }) => format!("{name} says yes"),
                Ok(Vote::No { .. }) => format!("{name} says no"),
                Err(_) => format!("{name} has no vote"),
            });
        }
        if votes.is_empty() { votes } else { vec![votes.join(", ")] }
    }

    async fn propose(&mut self, to: &str, change: Option<&Change>) -> Result<String> {
        let member = |(name, store): &(char, Memory)| Member {
            name: name.to_string(),
            store: if to.contains(*name) { Box::new(store.clone()) } else { Box::new(Down) },
        };
        let mut quorum = Quorum::new(self.stores.iter().map(member).collect(), Timing::new(HOUR, HOUR));
        // A proposer learns from a read which ballots there are to beat.
        let snapshot = quorum.read(KEY, &[]).await?;
        let Some(change) = change else {
            self.last_read = snapshot.version;
            let state = snapshot.used_state().unwrap_or("nothing");
            let lease = if snapshot.leases.is_empty() { "" } else { ", with a lease" };
            return Ok(format!("gives {state} at version {}{lease}", self.show(snapshot.version.0)));
        };
        Ok(match quorum.commit(KEY, self.last_read, change).await? {
            Commit::Done { version, .. } => format!("done at version {}", self.show(version.0)),
            Commit::Conflict => "conflict".into(),
        })
    }

    fn show(&mut self, ballot: i64) -> String {
        if ballot < CLOCK.as_microsecond() {
            return ballot.to_string();
        }
        if !self.ballots.contains(&ballot) {
            self.ballots.push(ballot);
        }
        format!("P{}", self.ballots.iter().position(|known| *known == ballot).unwrap() + 1)
    }

    async fn describe(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, store) in self.stores.clone() {
            let replica = Acceptor::new(Box::new(store)).read(KEY, &[]).await.unwrap();
            let (state, ballots) = (replica.snapshot.used_state().unwrap_or("nothing"), &replica.ballots);
            let [promised, accepted, built_on] =
                [ballots.promised, ballots.accepted, ballots.built_on].map(|ballot| self.show(ballot));
            lines.push(format!(
                "{name}: {state}, accepted {accepted}, promised {promised}, built on {built_on}"
            ));
        }
        lines
    }
}

/// A member that a step does not reach.
struct Down;

fn down<T>() -> Result<T> {
    Err(Fault::unreachable("down"))
}

#[async_trait(?Send)]
impl Store for Down {
    async fn read(&mut self, _: &str, _: &[String]) -> Result<Snapshot> {
        down()
    }

    async fn commit(&mut self, _: &str, _: Version, _: &Change) -> Result<Commit> {
        down()
    }

    async fn renew(&mut self, _: &str, _: Lease) -> Result<Renewal> {
        down()
    }

    async fn erase(&mut self, _: &str, _: Version) -> Result<bool> {
        down()
    }

    async fn list(&mut self, _: &str) -> Result<KeyPage> {
        down()
    }

    async fn peek(&mut self, _: &[String]) -> Result<Vec<(String, Snapshot)>> {
        down()
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        down()
    }

    fn watch(&mut self, _: &str, _: LeaseId, _: Notifier) -> bool {
        false
    }
}
