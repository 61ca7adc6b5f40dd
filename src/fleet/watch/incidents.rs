//! Runs that went wrong between two passes, and that a later run has already hidden.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::journal::{Counts, Journal};
use crate::digest::digest;
use crate::fleet::overview::Fleet;
use crate::fleet::problem::{Problem, ProblemKind};
use crate::fleet::runs::Record;
use crate::fleet::summary::Summary;
use crate::lock::{Link, Outcome};
use crate::store::{Fault, Result};

/// As many as a key's state has the outcomes of.
const RUNS_READ: usize = 24;

/// Brings the journal's counts up to date, and gives the latest hidden failure of each job.
pub async fn find(
    link: &mut Link,
    fleet: &Fleet,
    journal: &mut Journal,
    is_first_pass: bool,
) -> Result<Vec<Problem>> {
    let mut shown = BTreeMap::<_, Vec<_>>::new();
    for problem in fleet.problems.iter().filter(|problem| is_of_a_failure(problem.kind)) {
        shown.entry(problem.key.as_ref()).or_default().push(problem.kind);
    }
    let (before, mut incidents) = (std::mem::take(&mut journal.counts), Vec::new());
    for job in fleet.jobs.iter().filter(|job| job.recent.iter().any(|outcome| outcome.is_failure())) {
        let name = format!("{:.10}", digest(job.key.as_str().as_bytes()));
        let (old, new) = (before.get(&name).copied().unwrap_or_default(), counts(job));
        journal.counts.insert(name, new);

        let shown = shown.remove(&Some(&job.key)).unwrap_or_default();
        let mut told = journal.jobs.get(job.key.as_str()).into_iter().flatten();
        let is_known = !shown.is_empty() || told.any(|told| is_of_a_failure(told.kind));
        let wants_death = new.1 > old.1 && !shown.contains(&ProblemKind::Died);
        let wants_failure = new.0 > old.0 && !is_known && job.alert_after == 1;
        if is_first_pass || !(wants_death || wants_failure) {
            continue;
        }
        let runs = match link.at(job.key.clone(), async |link| link.history(RUNS_READ, |_| true).await).await
        {
            Err(Fault::Refused(_)) => continue,
            runs => runs?,
        };
        let records: Vec<_> =
            runs.into_iter().map(|run| Record { key: job.key.clone(), run, now: fleet.now }).collect();
        let failures = failures_since(&records, journal.as_of);
        let death = failures.iter().find(|record| wants_death && is_death(record.run.outcome));
        let is_made_good = |failed: &Record| {
            let is_good =
                |record: &&Record| matches!(record.run.outcome, Outcome::Running | Outcome::Succeeded);
            records.iter().filter(is_good).any(|record| record.takes_over_from(failed))
        };
        let failure = failures.iter().find(|record| wants_failure && !is_made_good(record));
        if let Some(record) = death.or(failure) {
            let mut problem = record.as_problem();
            if job.is_well() {
                problem.text += "; it has succeeded since";
            }
            incidents.push(problem);
        }
    }
    Ok(incidents)
}

/// The other kinds can last for weeks, and say nothing of whether the job's runs succeed.
fn is_of_a_failure(kind: ProblemKind) -> bool {
    !kind.is_about_hosts() && kind != ProblemKind::Slow
}

/// A host that could not start the job is left out, as another may have run the same firing.
fn is_counted(outcome: Outcome) -> bool {
    outcome.is_failure() && outcome != Outcome::NotStarted
}

fn is_death(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Died | Outcome::Lost)
}

fn counts(job: &Summary) -> Counts {
    let sum = |is_wanted: fn(Outcome) -> bool| {
        let totals = job.totals.iter().filter(|(outcome, _)| is_wanted(**outcome));
        totals.fold(0, |sum: u64, (_, count)| sum.saturating_add(*count))
    };
    Counts(sum(is_counted), sum(is_death))
}

/// Both lists have the latest first.
fn failures_since(records: &[Record], since: Timestamp) -> Vec<&Record> {
    let mut failures = Vec::new();
    for (place, record) in records.iter().enumerate().filter(|(_, record)| is_counted(record.run.outcome)) {
        let recorded = match record.run.outcome {
            // It is put on record by the run after it.
            Outcome::Absent => records[..place].last().map(|next| next.run.started),
            _ => record.ended(),
        };
        if recorded.is_none_or(|time| time >= since) {
            failures.push(record);
        }
    }
    failures
}
