//! The one view of the fleet that `status`, `hosts`, `watch`, the metrics and the dashboard share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::hidden::Hidden;
use super::hosts::{HostSummary, Roster};
use super::outline::Outline;
use super::problem::{Problem, ProblemKind};
use super::sighting::{HOST_PREFIX, HostRecord};
use super::summary::{Summary, find_job};
use super::view::{View, job_in};
use super::{drift, nearest};
use crate::lock::{Key, Link, Orders, State};
use crate::store::{Result, Scan};

/// A fleet with no more jobs than this has the summary of each.
const MOST_KEPT: usize = 1000;
/// As many as `watch` can have open.
const MOST_KEPT_OF_A_KIND: usize = 1000;

/// So that its memory stays small, it has the summaries of only some jobs: the first, the first with each
/// kind of problem, those that a host has reported, and those that were asked for.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// The store's clock, or ours if the store is empty.
    pub now: Timestamp,
    /// In order of key.
    pub outlines: Vec<Outline>,
    /// The summaries that are kept, in order of key.
    pub(super) jobs: Vec<Summary>,
    /// In order of node.
    pub hosts: Vec<HostSummary>,
    /// Those of the hosts, and of the jobs whose summaries are kept. The gravest first.
    pub problems: Vec<Problem>,
    /// The pause of all keys, and the drained nodes.
    pub orders: Orders,
    /// The hosts that have been away for too long to count.
    pub(super) lapsed: Vec<String>,
}

/// A fleet whose records about hosts have been read, and whose jobs have not.
struct Census {
    scan: Scan,
    fleet: Fleet,
    /// In order of node.
    records: Vec<HostRecord>,
    /// The keys that those name.
    reported: BTreeSet<String>,
}

impl Census {
    async fn begin(link: &mut Link) -> Result<Self> {
        let mut scan = Scan::begin(&mut *link.store, link.timing.give_up_after).await?;
        let mut hidden = scan.split_off(|key| key.starts_with(HOST_PREFIX) || key == Key::orders().as_str());
        let (mut fleet, mut records) = (Fleet::default(), Vec::new());
        while let Some((key, snapshot)) = hidden.next(&mut *link.store).await? {
            fleet.now = fleet.now.max(snapshot.now);
            if key == Key::orders().as_str() {
                fleet.orders = View::of(snapshot).ok().and_then(|view| view.state.orders).unwrap_or_default();
                continue;
            }
            match Hidden::<HostRecord>::of(key, snapshot).value {
                Some(record) if record.has_lapsed(fleet.now) => fleet.lapsed.push(record.node),
                record => records.extend(record),
            }
        }
        records.sort_by(|a, b| a.node.cmp(&b.node));
        let mut reported = BTreeSet::new();
        for record in &records {
            reported
                .extend(record.jobs.keys().chain(record.unrun.values().flat_map(BTreeMap::keys)).cloned());
        }
        Ok(Self { scan, fleet, records, reported })
    }

    async fn finish(self, link: &mut Link, mut keep: impl FnMut(&Summary) -> bool) -> Result<Fleet> {
        let Self { mut scan, mut fleet, records, reported } = self;
        let (mut roster, mut seen) = (Roster::new(&records), BTreeMap::<ProblemKind, usize>::new());
        let mut runs = BTreeSet::new();
        while let Some((key, snapshot)) = scan.next(&mut *link.store).await? {
            fleet.now = fleet.now.max(snapshot.now);
            let Some((key, view)) = job_in(&key, snapshot) else { continue };
            let (outline, summary, problems) = Outline::of(key, view, &mut runs);
            roster.note_runs(&summary);
            let mut is_kept =
                keep(&summary) || fleet.outlines.len() < MOST_KEPT || reported.contains(summary.key.as_str());
            for problem in &problems {
                let count = seen.entry(problem.kind).or_default();
                *count += 1;
                is_kept |= *count <= MOST_KEPT_OF_A_KIND;
            }
            fleet.outlines.push(outline);
            if is_kept {
                fleet.jobs.push(summary);
                fleet.problems.extend(problems);
            }
        }
        if fleet.now == Timestamp::default() {
            fleet.now = Timestamp::now();
        }

        let mut hosts = roster.finish(&records, &fleet.jobs, &fleet.orders, fleet.now);
        fleet.problems.extend(drift::compare(&records, &mut fleet.jobs, &mut hosts, fleet.now));
        fleet.problems.extend(hosts.values().filter_map(HostSummary::silence));
        fleet.problems.sort_by_key(|problem| problem.kind);
        fleet.hosts = hosts.into_values().collect();
        for job in &mut fleet.outlines {
            let hosts = find_job(&fleet.jobs, job.key.as_str()).map_or(0, |summary| summary.hosts.len());
            job.hosts = hosts.try_into().unwrap_or(u32::MAX);
        }
        Ok(fleet)
    }
}

impl Fleet {
    /// From one scan of the store. The link's key does not matter.
    pub async fn read(link: &mut Link) -> Result<Self> {
        Self::read_keeping(link, |_| false).await
    }

    /// Shows each job to `keep`, in order of key and before its hosts are known. That asks for its
    /// summary to be kept by returning true.
    pub async fn read_keeping(link: &mut Link, keep: impl FnMut(&Summary) -> bool) -> Result<Self> {
        Census::begin(link).await?.finish(link, keep).await
    }

    /// For showing one job, and the `others` beside it. Most other jobs are left out, and are not read.
    pub async fn read_about(link: &mut Link, key: &Key, others: &[String]) -> Result<Self> {
        let is_wanted = |name: &str| name == key.as_str() || others.iter().any(|other| other == name);
        let keep = |job: &Summary| is_wanted(job.key.as_str());
        let mut census = Census::begin(link).await?;
        census.scan = census.scan.split_off(|name| is_wanted(name) || census.reported.contains(name));
        let fleet = census.finish(link, keep).await?;
        // A run of any job can show that a host is not silent, and any key may be the one that was meant.
        let is_in_doubt = |host: &HostSummary| host.silent && host.jobs.iter().any(|job| job == key.as_str());
        if fleet.outline(key.as_str()).is_none() || fleet.hosts.iter().any(is_in_doubt) {
            return Self::read_keeping(link, keep).await;
        }
        Ok(fleet)
    }

    pub fn outline(&self, key: &str) -> Option<&Outline> {
        self.outlines.get(self.outlines.binary_search_by(|job| job.key.as_str().cmp(key)).ok()?)
    }

    /// `None` also if it was not kept.
    pub fn job(&self, key: &str) -> Option<&Summary> {
        find_job(&self.jobs, key)
    }

    /// Whether it is too large to have every summary.
    pub fn is_large(&self) -> bool {
        self.outlines.len() > MOST_KEPT
    }

    pub fn host(&self, node: &str) -> Option<&HostSummary> {
        self.hosts.iter().find(|host| host.node == node)
    }

    pub fn problems_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Problem> {
        self.problems.iter().filter(move |problem| problem.key.as_ref() == Some(key))
    }

    /// The jobs that have been unused for `span`, and that no host is known to have a line for.
    /// [`Link::forget_if_idle`] has the last word, as it also reads their earlier claims.
    pub fn unused_for(&self, span: Duration) -> impl Iterator<Item = &Outline> {
        let reporters = self.hosts.iter().filter(|host| host.version.is_some());
        let carried: BTreeSet<_> = reporters.flat_map(|host| &host.jobs).map(String::as_str).collect();
        self.outlines
            .iter()
            .filter(move |job| job.unused_for >= Some(span) && !carried.contains(job.key.as_str()))
    }

    /// Leaves only one job, which must have been kept, and its problems. A key that has never been used is idle.
    pub fn narrow_to(&mut self, key: &Key) {
        let (outline, summary, _) = Outline::of(
            key.clone(),
            Ok(View { state: State::default(), now: self.now }),
            &mut BTreeSet::new(),
        );
        self.outlines = vec![self.outline(key.as_str()).cloned().unwrap_or(outline)];
        self.jobs = vec![self.job(key.as_str()).cloned().unwrap_or(summary)];
        self.problems.retain(|problem| problem.key.as_ref() == Some(key));
        self.hosts.clear();
    }

    /// Says that no job has this key, and which one may have been meant.
    pub fn no_such_job(&self, key: &Key) -> String {
        let hint = match nearest::nearest(key.as_str(), self.outlines.iter().map(|job| job.key.as_str())) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "`cronlock status` lists those that have".into(),
        };
        format!("{key}: no job has run under this key; {hint}")
    }
}
