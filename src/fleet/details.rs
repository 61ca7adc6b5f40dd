//! The summaries and problems of any of a fleet's jobs. Those that it has not kept are read again,
//! so they may be newer than the rest, and a job that has been forgotten since is left out.

use std::collections::BTreeMap;

use serde::Serialize;

use super::outline::Outline;
use super::overview::Fleet;
use super::problem::{Problem, ProblemKind};
use super::summary::Summary;
use super::view::views_of;
use crate::lock::Link;
use crate::store::{MAX_KEYS_PER_PEEK, Result};

/// A job as `status --json` prints it.
#[derive(Serialize)]
pub struct JobStatus<'a> {
    #[serde(flatten)]
    pub summary: Summary,
    problems: Vec<Problem>,
    /// The nodes that take no new work.
    drained: Vec<&'a String>,
}

/// Some of the problems of one kind.
pub struct ProblemPage<'a> {
    kind: ProblemKind,
    /// Empty for a kind that is about hosts, as the fleet keeps all of those.
    jobs: Vec<&'a Outline>,
}

impl Fleet {
    /// In the order of `jobs`.
    pub async fn summaries(&self, link: &mut Link, jobs: &[&Outline]) -> Result<Vec<Summary>> {
        let unkept = jobs.iter().map(|job| &job.key).filter(|key| self.job(key.as_str()).is_none());
        let mut views = views_of(link, unkept).await?;
        let summary = |job: &&Outline| match views.remove(&job.key) {
            Some(view) => Some(Summary::new(job.key.clone(), view)),
            None => self.job(job.key.as_str()).cloned(),
        };
        Ok(jobs.iter().filter_map(summary).collect())
    }

    /// All the jobs, in parts that are small enough to have their summaries at once.
    pub fn job_pages(&self) -> impl Iterator<Item = Vec<&Outline>> {
        self.outlines.chunks(MAX_KEYS_PER_PEEK).map(Vec::from_iter)
    }

    pub async fn statuses(&self, link: &mut Link, jobs: &[&Outline]) -> Result<Vec<JobStatus<'_>>> {
        let mut about_hosts = BTreeMap::<_, Vec<_>>::new();
        for problem in self.problems.iter().filter(|problem| problem.kind.is_about_hosts()) {
            about_hosts.entry(problem.key.as_ref()).or_default().push(problem);
        }
        let status = |summary: Summary| {
            let mut problems = summary.problems();
            problems.extend(about_hosts.get(&Some(&summary.key)).into_iter().flatten().copied().cloned());
            problems.sort_by_key(|problem| problem.kind);
            JobStatus { summary, problems, drained: self.orders.drained.keys().collect() }
        };
        Ok(self.summaries(link, jobs).await?.into_iter().map(status).collect())
    }

    /// All the problems, the gravest first.
    pub fn problem_pages(&self) -> Vec<ProblemPage<'_>> {
        let mut pages = Vec::new();
        for kind in ProblemKind::ALL {
            let jobs: Vec<_> = self.outlines.iter().filter(|job| job.has(kind)).collect();
            pages.extend(jobs.chunks(MAX_KEYS_PER_PEEK).map(|jobs| ProblemPage { kind, jobs: jobs.into() }));
            pages.extend(kind.is_about_hosts().then(|| ProblemPage { kind, jobs: Vec::new() }));
        }
        pages
    }

    pub async fn problems_on(&self, link: &mut Link, page: &ProblemPage<'_>) -> Result<Vec<Problem>> {
        let is_wanted = |problem: &Problem| problem.kind == page.kind;
        if page.kind.is_about_hosts() {
            return Ok(self.problems.iter().filter(|problem| is_wanted(problem)).cloned().collect());
        }
        let summaries = self.summaries(link, &page.jobs).await?;
        Ok(summaries.iter().flat_map(Summary::problems).filter(is_wanted).collect())
    }
}
