//! What is wrong with one job, by its own record.

use std::time::Duration;

use super::problem::{Problem, ProblemKind, command_for};
use super::runs::Record;
use super::summary::Summary;
use crate::clock::later;
use crate::lock::Outcome;
use crate::text::span;

impl Summary {
    /// All but what takes the hosts' records to see. [`Fleet`](super::Fleet) has those too.
    pub fn problems(&self) -> Vec<Problem> {
        if let Some(error) = &self.error {
            let text = format!("{} cannot be read: {error}", self.key);
            return vec![self.problem(ProblemKind::Unreadable, text, "status")];
        }
        let overdue = self.overdue_problem();
        // Firings that were absent before say no more than that the job is overdue now.
        let failure = self.failure().filter(|it| overdue.is_none() || it.kind != ProblemKind::Overdue);
        [overdue, failure, self.slowness()].into_iter().flatten().collect()
    }

    fn problem(&self, kind: ProblemKind, text: String, subcommand: &str) -> Problem {
        let command = command_for(subcommand, &self.key);
        Problem { kind, key: Some(self.key.clone()), node: None, since: None, text, command, run: None }
    }

    fn overdue_problem(&self) -> Option<Problem> {
        let since = self.overdue_at.filter(|_| self.overdue)?;
        let firing = self.next_at.map_or("its latest firing".into(), |time| format!("the firing of {time}"));
        let key = &self.key;
        let text = match self.is_worker {
            true => format!("{key} is to be kept running, but runs on no host, and none stands by"),
            false => format!(
                "{key} is overdue: no host came for {firing}, so its line is gone, or cron or the store was down"
            ),
        };
        Some(Problem { since: Some(since), ..self.problem(ProblemKind::Overdue, text, "status") })
    }

    fn failure(&self) -> Option<Problem> {
        let last = self.last.as_ref().filter(|_| self.is_failing())?;
        let mut problem = last.as_problem();
        if let Some(exits) = self.crash_loop {
            let text = format!(
                "{} is in a crash loop, with {exits} exits in a row; last, {}",
                self.key, problem.text
            );
            return Some(Problem { kind: ProblemKind::Failing, text, ..problem });
        }
        let misses = if last.run.outcome.is_miss() { last.run.count() } else { 0 };
        let in_a_row = u64::from(self.failures_in_a_row).saturating_add(misses).max(1);
        // The successes of other shards end a streak, so a shard's failure could never add up.
        let is_counted =
            matches!(problem.kind, ProblemKind::Failing | ProblemKind::Blocked) && last.run.shard.is_none();
        let has_broken = self.pause.as_ref().is_some_and(|pause| pause.breaker);
        if is_counted && in_a_row < self.alert_after.into() && !has_broken {
            return None;
        }
        if is_counted && in_a_row > last.run.count() {
            problem.text += &format!("; that is {in_a_row} in a row");
        }
        if has_broken {
            problem.text += "; its breaker has paused it";
        }
        Some(problem)
    }

    fn slowness(&self) -> Option<Problem> {
        let limit = Duration::from_millis(self.warn_after_ms.filter(|_| !self.is_worker)?);
        let is_slow = |record: &&Record| record.elapsed().is_some_and(|elapsed| elapsed > limit);
        let record = self.holders.iter().chain(&self.last).find(is_slow)?;
        let (node, elapsed) = (&record.run.node, span(record.elapsed()?));
        let verb = if record.run.outcome == Outcome::Running { "has been running for" } else { "took" };
        let text = format!(
            "{} {verb} {elapsed} on {node}, which is over its warn_after of {}",
            self.key,
            span(limit)
        );
        Some(Problem {
            node: Some(node.clone()),
            since: Some(later(record.run.started, limit)),
            run: Some(record.clone()),
            ..self.problem(ProblemKind::Slow, text, "status")
        })
    }

    /// What an operator can do about the state that the job is in.
    pub fn advice(&self) -> Vec<String> {
        let command = |subcommand| command_for(subcommand, &self.key);
        let mut advice = Vec::new();
        if self.overdue {
            advice.push(format!(
                "check cron and its line on the hosts; if the job is gone for good, `{}`",
                command("forget")
            ));
        }
        if let Some(Record { run, .. }) = self.last.as_ref().filter(|_| self.is_failing()) {
            let (node, program) = (&run.node, &run.program);
            advice.push(match run.outcome {
                Outcome::NotStarted => format!("check that {program} is on {node}, and can be executed"),
                Outcome::Died => format!("check whether {node} went down, or ran out of memory"),
                Outcome::Lost => {
                    format!("run `cronlock doctor` on {node}; a longer --ttl outlasts an outage")
                }
                Outcome::Missed => {
                    format!("let it queue with --wait, or end a stuck run with `{}`", command("stop"))
                }
                Outcome::TooLate => format!("check cron and the clock on {node}"),
                Outcome::Blocked => "mend the job that it runs after".into(),
                Outcome::Absent => "check whether cron or the store was down at that time".into(),
                _ if run.captured => format!("read its output with `{}`", command("logs")),
                _ => format!("read its output on {node}; with --capture, `cronlock logs` shows it anywhere"),
            });
            if run.firing().is_some() && self.holders.is_empty() {
                advice.push(format!("`{}`, on a host that has its line, runs it again", command("rerun")));
            }
        }
        if self.pause.is_some() {
            advice.push(format!("`{}` lifts the pause", command("resume")));
        }
        advice
    }
}

impl Record {
    /// For a run that went wrong.
    pub(super) fn as_problem(&self) -> Problem {
        let run = &self.run;
        let (kind, subcommand) = match run.outcome {
            Outcome::Died | Outcome::Lost => (ProblemKind::Died, "status"),
            Outcome::Absent => (ProblemKind::Overdue, "history"),
            Outcome::Missed => (ProblemKind::Blocked, "status"),
            _ if run.captured => (ProblemKind::Failing, "logs"),
            _ => (ProblemKind::Failing, "status"),
        };
        Problem {
            kind,
            key: Some(self.key.clone()),
            node: Some(run.node.clone()).filter(|node| !node.is_empty()),
            since: self.ended(),
            text: self.sentence(),
            command: command_for(subcommand, &self.key),
            run: Some(self.clone()),
        }
    }

    /// What became of it, with the job, the host, the firing and the exit code.
    pub fn sentence(&self) -> String {
        let (key, run, node) = (&self.key, &self.run, &self.run.node);
        let job = run.shard_label().map_or(key.to_string(), |shard| format!("shard {shard} of {key}"));
        let firings = match (&run.claim_id, run.series) {
            (_, Some(series)) => format!("{} firings since {}", series.count, series.first),
            (Some(claim_id), None) => claim_id.to_string(),
            (None, None) => format!("the run of {:.0}", run.started),
        };
        let exit = run.exit_code.map(|code| format!(" with exit {code}")).unwrap_or_default();
        let reason = run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        match run.outcome {
            Outcome::Running => format!("{job} is running on {node}, for {firings}"),
            Outcome::Succeeded => format!("{job} succeeded on {node}, for {firings}"),
            Outcome::Failed => format!("{job} failed on {node}{exit}, for {firings}"),
            Outcome::TimedOut => format!("{job} reached its --timeout on {node}{exit}, for {firings}"),
            Outcome::Stopped => format!("{job} was stopped on {node}, for {firings}"),
            Outcome::Lost => {
                format!("{job} was ended on {node}, which could not keep the lock, for {firings}")
            }
            Outcome::Died => {
                format!("{job} died on {node}, for {firings}: the host went down, or cronlock was killed")
            }
            Outcome::NotStarted => format!("{job} could not start on {node}{exit}, for {firings}{reason}"),
            Outcome::Missed => format!("{job} missed {firings}, as an earlier run had the key{reason}"),
            Outcome::Paused => format!("{job} was paused for {firings}{reason}"),
            Outcome::TooLate => format!("{job} missed {firings}, as {node} came later than --max-late"),
            Outcome::Blocked => format!("{job} did not run for {firings}{reason}"),
            Outcome::Absent => format!("{job} missed {firings}, as no host reached the store"),
        }
    }
}
