//! Claims: what stops a firing from running again once its lease is gone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::claim_id::ClaimId;
use super::mode::Mode;
use super::request::{ClaimRequest, LineLaunch, Request};
use super::results::Results;
use super::retry::Retry;
use super::undone::{Shard, Undone};
use crate::clock::later;
use crate::store::record::{Unknown, is_default};

/// With `--failover`, a shard is given up once this many of its holders have died.
const MAX_DEATHS: u32 = 3;
const MAX_PROGRAMS: usize = 16;
const MAX_LAUNCHES: usize = 16;
/// Each takes room in the state, so further shards are retried where they failed.
const MAX_RETRIES_HANDED_OUT: usize = 16;

/// Shards are handed out in order, so a claim stays small however many shards it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub node: String,
    machine: String,
    pub programs: Vec<String>,
    pub since: Timestamp,
    pub keep_until: Timestamp,
    pub mode: Mode,
    /// The first shard that has never been handed out or passed over.
    next: u32,
    #[serde(flatten)]
    undone: Undone,
    /// Its host has run it again, so it stays used whatever becomes of the first run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_repeated: bool,
    /// Shards whose holder reported late, while another run had already taken them over.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    settled: BTreeSet<u32>,
    /// The lines that have run it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    launches: Vec<LineLaunch>,
    /// No run belongs to it. It only stands in for another claim: see [`ClaimRequest::alias`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_alias: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Results,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    retries: Vec<Retry>,
    /// Its latest run had `--failover`.
    #[serde(default, skip_serializing_if = "is_default")]
    has_standbys: bool,
    /// For a firing that was run by hand, which the key's calendar knows nothing of: the one after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_firing: Option<Timestamp>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Claim {
    pub fn new(request: &Request, now: Timestamp) -> Self {
        Self {
            node: request.who.node.clone(),
            machine: request.who.machine.clone(),
            programs: Vec::new(),
            since: now,
            keep_until: now,
            mode: request.mode.clone(),
            next: 0,
            undone: Undone::default(),
            was_repeated: false,
            settled: BTreeSet::new(),
            launches: Vec::new(),
            is_alias: false,
            results: Results::default(),
            retries: Vec::new(),
            has_standbys: false,
            next_firing: None,
            unknown: Unknown::new(),
        }
    }

    /// This claim as it looks under its alias, where it has nothing to hand out.
    pub fn as_alias(&self) -> Self {
        Self { next: self.mode.shard_count(), undone: Undone::default(), is_alias: true, ..self.clone() }
    }

    /// How many shards are running or settled.
    pub fn taken(&self) -> u32 {
        self.next.saturating_sub(self.undone.count(|_| true))
    }

    /// How many shards no run has started.
    pub fn untried(&self) -> u32 {
        let given_back = self.undone.count(|attempts| attempts == 0);
        self.mode.shard_count().saturating_sub(self.next).saturating_add(given_back)
    }

    /// Whether every run that took a shard has given it back unstarted.
    pub fn is_unused(&self) -> bool {
        // When release 0.1.1 resets a claim, it leaves the packed shards behind.
        self.next == 0 || (self.taken() == 0 && self.undone.count(|attempts| attempts > 0) == 0)
    }

    pub fn reset(&mut self) {
        (self.next, self.was_repeated, self.undone, self.settled, self.results, self.retries) =
            Default::default();
    }

    /// Whether a shard has been left to the hosts that stand by.
    pub fn awaits_standby(&self) -> bool {
        self.has_standbys && self.undone().any(|(shard, _)| self.is_for_standbys(shard))
    }

    /// Whether its holder has died, or has failed with a retry left.
    pub fn is_for_standbys(&self, shard: Shard) -> bool {
        (shard.is_orphan && shard.deaths < MAX_DEATHS) || self.open_retry(shard).is_some()
    }

    /// The retry that follows the shard's latest attempt.
    pub fn open_retry(&self, shard: Shard) -> Option<&Retry> {
        self.retries.iter().find(|retry| retry.shard == shard.index && retry.attempt == shard.attempts)
    }

    /// How many attempts at the shard have failed and been left to a retry.
    pub fn failures(&self, index: u32) -> u32 {
        self.retries.iter().find(|retry| retry.shard == index).map_or(0, |retry| retry.failures)
    }

    /// Whether a failure of this shard can be left to another host.
    pub fn can_hand_out_retry(&self, index: u32) -> bool {
        self.failures(index) > 0 || self.retries.len() < MAX_RETRIES_HANDED_OUT
    }

    /// Takes out what is known of the shard's failures.
    pub fn take_retry(&mut self, index: u32) -> Retry {
        let known = self.retries.extract_if(.., |retry| retry.shard == index).last();
        known.unwrap_or(Retry::of_shard(index))
    }

    pub fn put_retry(&mut self, retry: Retry) {
        let known = self.take_retry(retry.shard);
        self.retries.push(if known.attempt > retry.attempt { known } else { retry });
    }

    /// The shards that `request` may run. One who has stood by is there only for a holder's death or a retry.
    pub fn offers(&self, request: &Request, has_stood_by: bool) -> impl Iterator<Item = Shard> {
        let until_success = matches!(request.claim_id(), Some(ClaimId::Id(_))) && !has_stood_by;
        let may_retake = move |shard: &Shard| {
            shard.attempts == 0 || until_success || (request.failover && self.is_for_standbys(*shard))
        };
        let fresh = (self.next..request.mode.shard_count()).map(Shard::untried);
        self.undone().map(|(shard, _)| shard).filter(may_retake).chain(fresh)
    }

    /// A firing under cron belongs to the host that claimed it, so that a script may call cronlock
    /// several times, and twin lines both run. But a line that cron starts again, as when it
    /// catches up, does not.
    pub fn may_be_repeated_by(&self, request: &Request) -> bool {
        let Some(claiming) = request.claim.as_ref().filter(|claiming| claiming.repeatable) else {
            return false;
        };
        let is_started_again = claiming.launch.as_ref().is_some_and(|ours| {
            let others =
                self.launches.iter().filter(|other| other.line == ours.line && other.process != ours.process);
            others.count() >= ours.twins
        });
        request.mode.shards().is_none() && self.is_owned_by(request) && !is_started_again
    }

    pub fn is_owned_by(&self, request: &Request) -> bool {
        self.node == request.who.node && self.machine == request.who.machine
    }

    pub fn note_run(&mut self, request: &Request, claiming: &ClaimRequest, now: Timestamp) {
        self.keep_until = self.keep_until.max(later(now, claiming.keep_for));
        self.has_standbys = request.failover;
        if request.by_hand.is_some() {
            self.next_firing = claiming.next_firing();
        }
        if !self.programs.contains(&request.who.program) && self.programs.len() < MAX_PROGRAMS {
            self.programs.push(request.who.program.clone());
        }
        if !self.is_owned_by(request) && request.by_hand.is_none() {
            // They were another machine's processes.
            self.launches.clear();
        }
        if let Some(launch) = &claiming.launch
            && self.launches.iter().all(|other| other.process != launch.process)
            && self.launches.len() < MAX_LAUNCHES
        {
            self.launches.push(launch.clone());
        }
    }

    pub fn take(&mut self, index: u32, request: &Request, now: Timestamp) {
        self.undone.remove(index);
        self.undone.add_untried(self.next..index);
        self.next = self.next.max(index.saturating_add(1));
        (self.node, self.machine, self.since) = (request.who.node.clone(), request.who.machine.clone(), now);
        if request.by_hand.is_some() {
            // It then belongs to no host, so that not even this one's cron repeats it.
            self.machine.clear();
        }
    }

    pub fn give_back(&mut self, shard: Shard, run_id: Option<Uuid>) {
        let is_spent = self.settled.contains(&shard.index) || (self.was_repeated && shard.attempts == 0);
        if is_spent {
            return;
        }
        // With `--fallback` two runs can have had one shard, each in another store.
        let (shard, run_id) = match self.undone.remove(shard.index) {
            Some((other, its_run)) if other.attempts > shard.attempts => (other, its_run),
            Some((other, its_run)) if other.attempts == shard.attempts => {
                // Neither of two runs may recall a try that the other has made too.
                let only_run = its_run.filter(|_| its_run == run_id);
                (Shard { is_orphan: other.is_orphan && shard.is_orphan, ..other }, only_run)
            }
            _ => (shard, run_id),
        };
        self.undone.add(shard, run_id);
    }

    /// How many shards have been handed out or passed over.
    pub fn handed_out(&self) -> u32 {
        self.next
    }

    /// The shards that were given back or passed over, each with the run that left it.
    pub fn undone(&self) -> impl Iterator<Item = (Shard, Option<Uuid>)> {
        self.undone.iter()
    }

    /// The shard with the tries that it has had, unless it is running or done.
    pub fn open_shard(&self, index: u32) -> Option<Shard> {
        self.undone.get(index).or((self.next <= index).then(|| Shard::untried(index)))
    }

    /// Whether the shard is running or done.
    pub fn has_taken(&self, index: u32) -> bool {
        self.open_shard(index).is_none()
    }

    pub fn is_settled(&self, index: u32) -> bool {
        self.settled.contains(&index)
    }

    /// Adds what another store's copy of this claim knows, apart from its shards.
    pub fn note_copy(&mut self, other: &Self) {
        self.keep_until = self.keep_until.max(other.keep_until);
        self.was_repeated |= other.was_repeated;
        self.results.note_copy(&other.results);
        other.retries.iter().for_each(|retry| self.put_retry(retry.clone()));
        // A firing that two hosts have taken belongs to neither, so neither may repeat it.
        if !other.is_unused() && (&self.node, &self.machine) != (&other.node, &other.machine) {
            self.machine.clear();
        }
    }

    /// A run that was taken for dead has done its shard after all, so nobody starts it again.
    pub fn settle_late(&mut self, index: u32, is_being_rerun: bool) {
        self.undone.remove(index);
        self.settled.extend(is_being_rerun.then_some(index));
    }

    /// Takes back what was given back for this run, if no other run has taken it since.
    pub fn recall(&mut self, run_id: Uuid) -> Option<Shard> {
        self.undone.recall(run_id)
    }
}
