//! The one view of the fleet that `status`, `hosts`, `watch`, the metrics and the dashboard share.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::hidden::Hidden;
use super::hosts::{HostSummary, hosts};
use super::problem::Problem;
use super::sighting::{HOST_PREFIX, HostRecord};
use super::summary::{Summary, find_job};
use super::view::{View, scan, views};
use super::{drift, nearest};
use crate::lock::{Key, Orders, State};
use crate::store::{Result, Snapshot, Store};

#[derive(Clone, Debug)]
pub struct Fleet {
    /// The store's clock, or ours if the store is empty.
    pub now: Timestamp,
    /// In order of key.
    pub jobs: Vec<Summary>,
    /// In order of node.
    pub hosts: Vec<HostSummary>,
    /// The gravest first.
    pub problems: Vec<Problem>,
    /// The pause of all keys, and the drained nodes.
    pub orders: Orders,
    /// The hosts that have been away for too long to count.
    pub(super) lapsed: Vec<String>,
}

/// A job as `status --json` prints it.
#[derive(Serialize)]
pub struct JobStatus<'a> {
    #[serde(flatten)]
    pub summary: &'a Summary,
    problems: Vec<&'a Problem>,
    /// The nodes that take no new work.
    drained: Vec<&'a String>,
}

impl Fleet {
    /// From one scan of the store, which is tried for at most `limit`.
    pub async fn read(store: &mut dyn Store, limit: Duration) -> Result<Self> {
        Ok(Self::of(scan(store, limit).await?))
    }

    /// `found` is in order of key.
    fn of(mut found: Vec<(String, Snapshot)>) -> Self {
        let now = found.iter().map(|(_, snapshot)| snapshot.now).max().unwrap_or_else(Timestamp::now);
        let (mut lapsed, mut records) = (Vec::new(), Vec::new());
        for (key, snapshot) in found.extract_if(.., |(key, _)| key.starts_with(HOST_PREFIX)) {
            match Hidden::<HostRecord>::of(key, snapshot).value {
                Some(record) if record.has_lapsed(now) => lapsed.push(record.node),
                record => records.extend(record),
            }
        }
        records.sort_by(|a, b| a.node.cmp(&b.node));

        let orders = found.iter().find(|(key, _)| key == Key::orders().as_str());
        let orders = orders.and_then(|(_, snapshot)| View::of(snapshot.clone()).ok()?.state.orders);
        let orders = orders.unwrap_or_default();

        let mut jobs: Vec<_> = views(found).map(|(key, view)| Summary::new(key, view)).collect();
        let mut hosts = hosts(&records, &jobs, &orders, now);
        let mut problems = drift::compare(&records, &mut jobs, &mut hosts, now);
        problems.extend(hosts.values().filter_map(HostSummary::silence));
        problems.extend(jobs.iter().flat_map(Summary::problems));
        problems.sort_by_key(|problem| problem.kind);
        Self { now, jobs, hosts: hosts.into_values().collect(), problems, orders, lapsed }
    }

    pub fn job(&self, key: &str) -> Option<&Summary> {
        find_job(&self.jobs, key)
    }

    pub fn host(&self, node: &str) -> Option<&HostSummary> {
        self.hosts.iter().find(|host| host.node == node)
    }

    pub fn problems_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Problem> {
        self.problems.iter().filter(move |problem| problem.key.as_ref() == Some(key))
    }

    pub fn statuses(&self) -> Vec<JobStatus<'_>> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for problem in &self.problems {
            by_key.entry(problem.key.as_ref()).or_default().push(problem);
        }
        let mut statuses = Vec::new();
        for summary in &self.jobs {
            let problems = by_key.remove(&Some(&summary.key)).unwrap_or_default();
            statuses.push(JobStatus { summary, problems, drained: self.orders.drained.keys().collect() });
        }
        statuses
    }

    /// Leaves only one job and its problems. A key that has never been used is idle.
    pub fn narrow_to(&mut self, key: &Key) {
        let unused = || Summary::new(key.clone(), Ok(View { state: State::default(), now: self.now }));
        self.jobs = vec![self.job(key.as_str()).cloned().unwrap_or_else(unused)];
        self.problems.retain(|problem| problem.key.as_ref() == Some(key));
        self.hosts.clear();
    }

    /// Says that no job has this key, and which one may have been meant.
    pub fn no_such_job(&self, key: &Key) -> String {
        let hint = match nearest::nearest(key.as_str(), self.jobs.iter().map(|job| job.key.as_str())) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "`cronlock status` lists those that have".into(),
        };
        format!("{key}: no job has run under this key; {hint}")
    }
}
