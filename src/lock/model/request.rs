//! What a contender asks for.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::alerting::Alerting;
use super::claim_id::ClaimId;
use super::mode::Mode;
use super::retry::Retries;
use crate::clock::{Moment, between};
use crate::schedule::{Timetable, Zone};
use crate::store::Lease;
use crate::timing::OutageLimits;
use uuid::Uuid;

/// Longer than the longest day, so that it also outlasts a host in another time zone.
const KEEP_FIRING: Duration = Duration::from_hours(25);

#[derive(Clone, Debug)]
pub struct Request {
    pub who: Who,
    pub mode: Mode,
    /// Empty where shards are numbered.
    pub shard_names: Vec<String>,
    pub claim: Option<ClaimRequest>,
    pub ttl: Duration,
    /// Nothing chose `ttl`, so it may follow a period that is learnt from the key.
    pub ttl_follows_period: bool,
    pub outage: OutageLimits,
    pub wait: Wait,
    /// With this many in the queue, it waits in the line behind it.
    pub full_queue: usize,
    /// Wait this long for a holder with another [`Who::command`], as it is another job that only
    /// shares our derived key.
    pub takes_turns: Option<Duration>,
    /// Do not begin after this.
    pub start_by: Option<Moment>,
    /// Ask whoever is in the way to stop.
    pub replace: bool,
    /// Stand by while another host runs this claim, and run it again if that host dies.
    pub failover: bool,
    /// With `failover`: the retries that any host may make.
    pub retries: Option<Retries>,
    /// Keep the key at least this long after the start.
    pub hold: Duration,
    pub breaker: Option<Breaker>,
    pub alerting: Alerting,
    /// The keys of `--after`, for the record.
    pub runs_after: Vec<String>,
    pub routing: Routing,
    /// How many runs the key's history keeps. `None` leaves it as it is.
    pub keep_runs: Option<u32>,
    pub by_hand: Option<ByHand>,
    /// The job is a worker, of which one copy is to be running at all times.
    pub keep_running: bool,
}

/// An operator asked for this run.
#[derive(Clone, Debug)]
pub struct ByHand {
    pub user: String,
    /// Run although the claim is used up or the key is paused.
    pub force: bool,
}

impl Request {
    pub const FULL_QUEUE: usize = 16;

    /// Plain mutual exclusion.
    pub fn new(who: Who, ttl: Duration) -> Self {
        Self {
            who,
            mode: Mode::Exclusive,
            claim: None,
            ttl,
            ttl_follows_period: false,
            outage: OutageLimits::default(),
            wait: Wait::No,
            full_queue: Self::FULL_QUEUE,
            takes_turns: None,
            start_by: None,
            replace: false,
            failover: false,
            retries: None,
            hold: Duration::ZERO,
            breaker: None,
            alerting: Alerting::default(),
            routing: Routing::default(),
            keep_runs: None,
            shard_names: Vec::new(),
            runs_after: Vec::new(),
            by_hand: None,
            keep_running: false,
        }
    }

    pub fn is_forced(&self) -> bool {
        self.by_hand.as_ref().is_some_and(|by_hand| by_hand.force)
    }

    pub fn lease(&self, id: Uuid) -> Lease {
        Lease { id, ttl: self.ttl }
    }

    pub fn claim_id(&self) -> Option<&ClaimId> {
        self.claim.as_ref().map(|claim| &claim.id)
    }

    /// The entries that the rules need beside the state.
    pub fn entries(&self) -> Vec<String> {
        let ids = self.claim.iter().flat_map(|claim| [Some(claim.id.clone()), claim.alias_id()]);
        ids.flatten().map(|id| id.entry()).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Who {
    pub node: String,
    /// Tells apart machines and containers that share a name.
    pub machine: String,
    pub process: Process,
    /// Whether a process of this machine is a living ancestor of ours. If so, that one keeps its
    /// lock from now on until we have ended.
    pub descends_from: fn(Process) -> bool,
    /// Whether that process of this machine is surely gone, and the job of that run with it.
    pub is_gone: fn(Process, Uuid) -> bool,
    /// Tells apart two commands that are run under one key. It is a digest of the folder and the
    /// arguments, too short to give them away.
    pub command: Option<String>,
    /// The name of the job's program. Its arguments may be secret.
    pub program: String,
    /// Seconds east of UTC, where the host's time zone decided when the job fires.
    pub utc_offset: Option<i32>,
}

impl Who {
    /// One that knows nothing of processes or zones.
    pub fn new(node: &str, program: &str) -> Self {
        Self {
            node: node.into(),
            machine: node.into(),
            process: Process::default(),
            descends_from: |_| false,
            is_gone: |_, _| false,
            command: None,
            program: program.into(),
            utc_offset: None,
        }
    }
}

/// A process id alone may be used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub start_ticks: u64,
}

/// What to claim, so that no other host runs it afterwards.
#[derive(Clone, Debug)]
pub struct ClaimRequest {
    pub id: ClaimId,
    /// The host that claimed it may run it again, as cron's minute covers a whole script.
    pub repeatable: bool,
    pub keep_for: Duration,
    /// How the firing was chosen.
    pub evidence: Option<Evidence>,
    /// All the times at which the job fires, if they are known.
    pub timetable: Option<Timetable>,
    /// Where they are not: the zone in which to read the schedule that the key has on record.
    pub zone: Option<Zone>,
    /// How long after the next firing the job is overdue. `None` chooses by its period.
    pub grace: Option<Duration>,
    /// How late a healthy scheduler may start a firing. It adds to the default grace.
    pub leeway: Duration,
    /// From the launch to this call, as after a `sleep`.
    pub delay: Duration,
    pub regularity: Regularity,
    /// What a host that goes by the launch alone calls this firing, where that differs. Such a host
    /// cannot read its crontab, or has an older release.
    pub alias: Option<Timestamp>,
    pub launch: Option<LineLaunch>,
}

impl ClaimRequest {
    pub fn new(id: ClaimId, keep_for: Duration) -> Self {
        Self {
            id,
            repeatable: false,
            keep_for,
            evidence: None,
            timetable: None,
            zone: None,
            grace: None,
            leeway: Duration::ZERO,
            delay: Duration::ZERO,
            regularity: Regularity::Certain,
            alias: None,
            launch: None,
        }
    }

    /// It is kept until a day past the next firing, since until then a late host may still name it.
    pub fn of_firing(firing: Timestamp, timetable: Option<Timetable>, evidence: Evidence) -> Self {
        let keep_for = period(firing, timetable.as_ref()).unwrap_or_default().saturating_add(KEEP_FIRING);
        Self { evidence: Some(evidence), timetable, ..Self::new(ClaimId::Firing(firing), keep_for) }
    }

    /// From this firing to the next.
    pub fn period(&self) -> Option<Duration> {
        period(self.id.firing()?, self.timetable.as_ref())
    }

    pub fn next_firing(&self) -> Option<Timestamp> {
        self.timetable.as_ref()?.after(self.id.firing()?)
    }

    /// The zone that the firing is read in.
    pub fn zone(&self) -> Option<&Zone> {
        self.timetable.as_ref().map(|timetable| &timetable.zone).or(self.zone.as_ref())
    }

    pub fn alias_id(&self) -> Option<ClaimId> {
        self.alias.map(ClaimId::Firing)
    }
}

fn period(firing: Timestamp, timetable: Option<&Timetable>) -> Option<Duration> {
    Some(between(firing, timetable?.after(firing)?))
}

/// Whether cronlock is called at every firing of the timetable. Only then can a firing be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regularity {
    Certain,
    /// A script makes the call. It counts as regular once it has come for two firings in a row.
    Likely,
    /// The line asks for the date first, which is how cron is told "the first Monday".
    Conditional,
}

/// What a firing was worked out from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The crontab line that launched us.
    Line,
    /// `--schedule`.
    Option,
    /// The line was not found, but the launch fits the schedule that the key has on record.
    Record,
    /// Nothing but the minute of the launch.
    Minute,
    /// Another scheduler, of this name, told us.
    Scheduler(&'static str),
    /// An operator asked for it.
    Hand,
}

impl Evidence {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Line => "crontab",
            Self::Option => "schedule",
            Self::Record => "stored-schedule",
            Self::Minute => "launch-minute",
            Self::Scheduler(name) => name,
            Self::Hand => "by-hand",
        }
    }
}

/// One start of one crontab line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineLaunch {
    /// A digest of the command line of `process`, too short to give it away.
    pub line: String,
    /// The one that cron started.
    pub process: Process,
    /// How many of this host's lines give such a process for this firing.
    #[serde(skip)]
    pub twins: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    For(Duration),
    Forever,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub failures: u32,
    pub cooldown: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Routing {
    pub jitter: Duration,
    /// Nodes, best first.
    pub prefer: Vec<String>,
    pub rotate: bool,
    /// The lead of one place in the order over the next.
    pub step: Duration,
}
