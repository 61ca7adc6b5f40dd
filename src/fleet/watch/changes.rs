//! Which changes in the fleet's problems are told. It reads no store and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::journal::{Journal, Told};
use super::notice::Notice;
use crate::clock::between;
use crate::fleet::overview::Fleet;
use crate::fleet::problem::{Problem, ProblemKind};
use crate::lock::Outcome;

/// To a fleet's first pass, what went wrong before this is old history.
const OLDEST_NEWS: Duration = Duration::from_hours(24);

pub struct Comparison<'a> {
    pub fleet: &'a Fleet,
    pub remind: Option<Duration>,
    /// How long another host has to take a firing that one could not start.
    pub settle: Duration,
    pub is_first_pass: bool,
    /// This host has been away too, so the others may only have lacked the store.
    pub was_away: bool,
}

impl Comparison<'_> {
    /// Posts what is new, what is due a reminder, and what has cleared.
    pub fn apply(&self, journal: &mut Journal, incidents: &[Problem]) {
        let mut current = BTreeMap::<&str, Vec<ProblemKind>>::new();
        for problem in incidents {
            if journal.has_room() {
                self.post(journal, problem, false);
            }
        }
        // A death sorts before its host's silence.
        for problem in &self.fleet.problems {
            match (&problem.key, &problem.node) {
                (Some(key), _) => {
                    current.entry(key.as_str()).or_default().push(problem.kind);
                    self.note_job(journal, key.as_str(), problem);
                }
                (None, Some(node)) if !self.was_away => self.note_host(journal, node, problem),
                (None, _) => {}
            }
        }
        self.clear_jobs(journal, &current);
        self.clear_hosts(journal);
    }

    fn note_job(&self, journal: &mut Journal, key: &str, problem: &Problem) {
        let run = problem.run.as_ref().map(|record| &record.run);
        let may_yet_be_taken = run.is_some_and(|run| {
            let is_fresh = between(run.started, self.fleet.now) < self.settle;
            run.outcome == Outcome::NotStarted && run.count() == 1 && is_fresh
        });
        if may_yet_be_taken || !journal.has_room_for(key) {
            return;
        }
        let run_id = run.map(|run| run.run_id).filter(|_| problem.kind == ProblemKind::Died);
        let open = journal.jobs.entry(key.into()).or_default();
        let earlier = open.iter().find(|told| told.kind == problem.kind && told.run_id == run_id).copied();
        if earlier.is_some_and(|told| !self.is_due_again(told.at)) {
            return;
        }
        open.retain(|told| told.kind != problem.kind);
        let last_success = self.fleet.job(key).and_then(|job| job.last_success);
        open.push(Told { kind: problem.kind, at: self.fleet.now, run_id, last_success });
        self.post(journal, problem, earlier.is_some());
    }

    fn note_host(&self, journal: &mut Journal, node: &str, problem: &Problem) {
        let earlier = journal.hosts.get(node).copied();
        if earlier.is_some_and(|told| !self.is_due_again(told.at)) || !journal.has_room_for(node) {
            return;
        }
        journal.hosts.insert(
            node.into(),
            Told { kind: problem.kind, at: self.fleet.now, run_id: None, last_success: None },
        );
        // A host that went down under a job has had its message.
        let last_seen = self.fleet.host(node).map(|host| host.last_seen);
        let has_died = journal.deaths.get(node).is_some_and(|told| Some(*told) >= last_seen);
        if earlier.is_some() || !has_died {
            self.post(journal, problem, earlier.is_some());
        }
    }

    fn is_due_again(&self, told: Timestamp) -> bool {
        self.remind.is_some_and(|remind| between(told, self.fleet.now) >= remind)
    }

    fn post(&self, journal: &mut Journal, problem: &Problem, reminder: bool) {
        let now = self.fleet.now;
        if self.is_first_pass && problem.since.is_some_and(|since| between(since, now) > OLDEST_NEWS) {
            return;
        }
        if problem.kind == ProblemKind::Died {
            journal.deaths.extend(problem.node.clone().map(|node| (node, now)));
        }
        journal.post(Notice { reminder, ..Notice::of_problem(problem, now) });
    }

    /// A job has recovered only once a run has succeeded. Until then its problems stay open, so that
    /// one which is hidden for a while, as by a pause or a retry, is not told again.
    fn clear_jobs(&self, journal: &mut Journal, current: &BTreeMap<&str, Vec<ProblemKind>>) {
        for (key, mut open) in std::mem::take(&mut journal.jobs) {
            let current = current.get(key.as_str()).map_or(&[][..], Vec::as_slice);
            let is_over = |told: &Told| !current.contains(&told.kind);
            match self.fleet.job(&key) {
                // It was forgotten, or its line was removed before it ever ran.
                None => open.retain(|told| !is_over(told)),
                Some(_) if !journal.has_room() => {}
                Some(job) => {
                    if open.iter().any(|told| is_over(told) && told.kind == ProblemKind::Drift) {
                        let notice = self.recovery(format!("hosts no longer disagree about {key}"));
                        journal.post(Notice { key: Some(key.clone()), ..notice });
                    }
                    open.retain(|told| !(is_over(told) && told.kind.is_about_hosts()));

                    let has_other_trouble = current.iter().any(|kind| !kind.is_about_hosts());
                    let is_mended = |told: &Told| is_over(told) && told.last_success != job.last_success;
                    let has_recovered = !has_other_trouble && job.is_well() && open.iter().any(is_mended);
                    if let Some(last) = job.last.as_ref().filter(|_| has_recovered) {
                        journal.post(self.recovery(last.sentence()).about(Some(last)));
                    }
                    if has_other_trouble || has_recovered {
                        open.retain(|told| !is_over(told));
                    }
                }
            }
            if !open.is_empty() {
                journal.jobs.insert(key, open);
            }
        }
    }

    fn clear_hosts(&self, journal: &mut Journal) {
        for (node, told) in std::mem::take(&mut journal.hosts) {
            let Some(host) = self.fleet.host(&node) else { continue };
            if host.last_seen > told.at && journal.has_room() {
                let notice = self.recovery(format!("{node} has come again"));
                journal.post(Notice { node: Some(node), ..notice });
            } else {
                journal.hosts.insert(node, told);
            }
        }
        journal.deaths.retain(|node, told| self.fleet.host(node).is_some_and(|host| host.last_seen <= *told));
    }

    fn recovery(&self, text: String) -> Notice {
        Notice::new("recovered", text, self.fleet.now)
    }
}
