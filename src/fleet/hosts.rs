//! The hosts of the fleet, by what they have reported and by the runs on record.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::problem::{Problem, ProblemKind};
use super::sighting::HostRecord;
use super::summary::{Summary, find_job};
use crate::clock::later;
use crate::lock::{Drain, Orders, Outcome};

/// Scripts depend on the names of these fields.
#[derive(Clone, Debug, Default, Serialize)]
pub struct HostSummary {
    pub node: String,
    pub last_seen: Timestamp,
    /// `None`, like the next two, for a host that is known only by its runs, as 0.1.1 is.
    pub version: Option<String>,
    pub zone: Option<String>,
    /// How far its clock is ahead of the store's.
    pub clock_offset_ms: Option<i64>,
    /// The keys that it comes for, in order.
    pub jobs: Vec<String>,
    /// The keys that it is running now.
    pub running: Vec<String>,
    /// The keys in its crontabs that have no record.
    pub never_run: Vec<String>,
    /// It has stopped coming, and since when that could be known.
    pub silent: bool,
    pub silent_since: Option<Timestamp>,
    /// It takes no new work, and is not missed if it stays away.
    pub drained: Option<Drain>,
    /// How it differs from the others, in a few words each.
    pub differences: Vec<String>,
}

/// The hosts by node, while the jobs are being read.
pub(super) struct Roster(BTreeMap<String, HostSummary>);

impl Roster {
    pub fn new(records: &[HostRecord]) -> Self {
        Self(records.iter().map(|record| (record.node.clone(), HostSummary::new(record))).collect())
    }

    /// For each job, in order of key.
    pub fn note_runs(&mut self, job: &Summary) {
        for record in job.holders.iter().chain(&job.last) {
            let run = &record.run;
            // A run with no firing may have been started by hand, on somebody's laptop.
            let is_member = self.0.contains_key(&run.node) || run.firing().is_some();
            if !is_member || run.node.is_empty() {
                continue;
            }
            let blank = || HostSummary { node: run.node.clone(), ..HostSummary::default() };
            let host = self.0.entry(run.node.clone()).or_insert_with(blank);
            let seen = match run.outcome {
                Outcome::Running => job.now,
                // Its death was found by another host.
                _ if run.duration_ms.is_none() => run.started,
                _ => run.ended().unwrap_or(run.started),
            };
            host.last_seen = host.last_seen.max(seen);
            if run.outcome == Outcome::Running {
                host.running.push(job.key.to_string());
            }
            if host.version.is_none() {
                host.jobs.push(job.key.to_string());
            }
        }
    }

    /// `jobs` are in order, and have all that the `records` name.
    pub fn finish(
        self,
        records: &[HostRecord],
        jobs: &[Summary],
        orders: &Orders,
        now: Timestamp,
    ) -> BTreeMap<String, HostSummary> {
        let mut hosts = self.0;
        for record in records {
            let Some(host) = hosts.get_mut(&record.node) else { continue };
            let listed = record.unrun.values().flat_map(BTreeMap::keys);
            host.never_run = listed.filter(|key| find_job(jobs, key).is_none()).cloned().collect();
            host.never_run.sort();
            host.never_run.dedup();
            let grace = record.grace();
            let is_ahead = |due: &Timestamp| *due > host.last_seen;
            let by_jobs = record.jobs.iter().filter_map(|(key, sighting)| {
                find_job(jobs, key)?.misses_host_at(sighting.due.filter(is_ahead)?, grace)
            });
            let by_watch = record.watch_due.filter(is_ahead).map(|due| later(due, grace));
            host.silent_since = by_jobs.chain(by_watch).filter(|missed| *missed < now).min();
            host.silent = host.silent_since.is_some();
        }
        for host in hosts.values_mut() {
            host.drained = orders.drained.get(&host.node).cloned();
            host.jobs.dedup();
            host.running.dedup();
        }
        hosts
    }
}

impl HostSummary {
    /// Its `jobs` are added once they have been compared with the other hosts'.
    fn new(record: &HostRecord) -> Self {
        Self {
            node: record.node.clone(),
            last_seen: record.seen,
            version: Some(record.version.clone()),
            zone: record.zone.clone(),
            clock_offset_ms: Some(record.clock_offset_ms),
            ..Self::default()
        }
    }

    pub(super) fn silence(&self) -> Option<Problem> {
        let since = self.silent_since.filter(|_| self.drained.is_none())?;
        Some(Problem {
            kind: ProblemKind::HostSilent,
            key: None,
            node: Some(self.node.clone()),
            since: Some(since),
            text: format!(
                "{} has not come since {:.0}: it is down, its lines are gone, or it uses another \
                 backend and runs the same jobs a second time",
                self.node, self.last_seen
            ),
            command: "cronlock hosts".into(),
            run: None,
        })
    }
}
