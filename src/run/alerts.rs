//! When `--ping` and `--on-failure` fire. Neither can hold up a heartbeat or change the job's status.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::time::Duration;

use uuid::Uuid;

use super::host::Finished;
use super::ping::{PingResult, Pings};
use super::plan::Plan;
use crate::exit::Status;
use crate::job::{EnvChanges, Job, Program, Spec, Streams, Supervisor};
use crate::lock::{ClaimId, Excerpt, Outcome, Report};
use crate::log::Log;

const HOOK_TIMEOUT: Duration = Duration::from_mins(1);
const HOOK_KILL_AFTER: Duration = Duration::from_secs(2);

/// The alerts of one call of `cronlock run`, which with shards is many runs.
pub struct Alerts<'a> {
    plan: &'a Plan,
    supervisor: &'a Supervisor,
    /// The one pair of a call with shards. A pair for each would let a success hide a failure.
    shared_pings: RefCell<Option<Pings>>,
    /// Of the run with the highest exit code so far.
    worst: RefCell<Option<PingResult>>,
    is_outage_known: Cell<bool>,
}

impl<'a> Alerts<'a> {
    pub fn new(plan: &'a Plan, supervisor: &'a Supervisor) -> Self {
        Self {
            plan,
            supervisor,
            shared_pings: RefCell::default(),
            worst: RefCell::default(),
            is_outage_known: Cell::new(false),
        }
    }

    /// The store is away, and an earlier firing on this host has already told of that.
    pub fn note_known_outage(&self) {
        self.is_outage_known.set(true);
    }

    /// Gives the run's own pings, if it has any.
    pub fn run_started(&self, run_id: Uuid) -> Option<Pings> {
        let url = self.plan.alerts.ping.as_ref()?;
        let start = || Pings::start(url, self.plan.key.as_str(), run_id);
        if self.plan.request.mode.shards().is_none() {
            return Some(start());
        }
        self.shared_pings.borrow_mut().get_or_insert_with(start);
        None
    }

    pub async fn run_ended(
        &self,
        pings: Option<Pings>,
        finished: &Finished,
        variables: EnvChanges,
        log: &Log,
    ) {
        let mut report = finished.report.clone();
        if !finished.has_started {
            report.outcome = Outcome::NotStarted;
        }
        let result =
            PingResult { exit_code: report.exit_code, output: report.output.take().unwrap_or_default() };
        if self.worst.borrow().as_ref().is_none_or(|worst| worst.exit_code <= result.exit_code) {
            self.worst.replace(Some(result.clone()));
        }
        tokio::join!(finish(pings, result, log), self.call_hook(&report, variables, log));
    }

    /// For a call that was not skipped, and that exits with `status`.
    pub async fn call_ended(&self, status: Status, log: &Log) {
        let (worst, mut pings) = (self.worst.take(), self.shared_pings.take());
        // A failure that no run has told of is cronlock's own: the job, or its next shard, never started.
        let is_untold = status.code() != 0 && worst.as_ref().is_none_or(|worst| worst.exit_code == 0);
        let result = match worst {
            Some(worst) if !is_untold => worst,
            _ => PingResult { exit_code: status.code(), output: Excerpt::default() },
        };
        // Whoever sent a signal knows of it, and the firing stays free for another host.
        let is_news = is_untold && matches!(status, Status::Code(_)) && !self.is_outage_known.get();
        if !is_news {
            return finish(pings, result, log).await;
        }
        let run_id = Uuid::new_v4();
        if let (None, Some(url)) = (&pings, &self.plan.alerts.ping) {
            pings = Some(Pings::without_start(url, self.plan.key.as_str(), run_id));
        }
        let report = Report::new(Outcome::NotStarted, status.code(), Duration::ZERO);
        tokio::join!(
            finish(pings, result, log),
            self.call_hook(&report, self.variables_of_no_run(run_id), log)
        );
    }

    async fn call_hook(&self, report: &Report, variables: EnvChanges, log: &Log) {
        if let Some(text) = &self.plan.alerts.on_failure
            && report.outcome.is_failure()
        {
            run_hook(text, report, &self.plan.backend.node, variables, self.supervisor, log).await;
        }
    }

    /// Those that do not apply are removed, so that none leaks in from an outer run.
    fn variables_of_no_run(&self, run_id: Uuid) -> EnvChanges {
        let firing = self.plan.request.claim_id().and_then(ClaimId::firing);
        vec![
            ("CRONLOCK_KEY", Some(self.plan.key.to_string())),
            ("CRONLOCK_RUN_ID", Some(run_id.to_string())),
            ("CRONLOCK_TICK", firing.map(|time| time.to_string())),
            ("CRONLOCK_ATTEMPT", Some("1".into())),
            ("CRONLOCK_TOKEN", None),
            ("CRONLOCK_SHARD", None),
            ("CRONLOCK_SHARD_INDEX", None),
            ("CRONLOCK_SHARDS", None),
        ]
    }
}

async fn finish(pings: Option<Pings>, result: PingResult, log: &Log) {
    if let Some(pings) = pings {
        pings.finish(result, log).await;
    }
}

/// `variables` are the job's.
async fn run_hook(
    text: &OsStr,
    report: &Report,
    node: &str,
    mut variables: EnvChanges,
    supervisor: &Supervisor,
    log: &Log,
) {
    variables.extend([
        ("CRONLOCK_OUTCOME", Some(report.outcome.to_string())),
        ("CRONLOCK_EXIT_CODE", Some(report.exit_code.to_string())),
        ("CRONLOCK_DURATION", Some(format!("{:.3}", report.duration.as_secs_f64()))),
        ("CRONLOCK_HOLDER", Some(node.into())),
    ]);
    let spec = Spec {
        variables,
        streams: Streams::Aside,
        is_last: false,
        deadline: None,
        outlives_lease: false,
        ends_leftovers: false,
        timeout: Some(HOOK_TIMEOUT),
        kill_after: HOOK_KILL_AFTER,
    };
    let problem = match async { Job::start(supervisor, &Program::shell(text), &spec)?.wait().await }.await {
        Ok(ending) if ending.cause.is_some() => "was ended, as it took too long".into(),
        Ok(ending) => match ending.status.map(Status::code) {
            Some(code @ 1..) => format!("exited with {code}"),
            _ => return,
        },
        Err(error) => format!("could not be started: {error}"),
    };
    log.error("hook_failed", format!("the --on-failure command {problem}"));
}
