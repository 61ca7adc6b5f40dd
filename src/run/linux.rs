//! This machine as the [`Host`] of a run.

use std::io;

use uuid::Uuid;

use super::alerts::{Pings, run_hook};
use super::host::{Finished, Host, RunningJob};
use super::outage;
use super::plan::Plan;
use super::runner::Runner;
use super::task::Task;
use crate::clock::Moment;
use crate::exit::{Error, Exit, OrExit, Result, Status};
use crate::firing::Caller;
use crate::job::{Ending, Job, Order, Program, Spec, Supervisor, Survivor, Variables};
use crate::lock::{Lock, Request};
use crate::log::Log;

pub async fn run_here(plan: &Plan, log: &Log) -> Result<Status> {
    let program = match plan.task.find() {
        Ok(program) => program,
        Err(error) => return Ok(record_unstarted(plan, log.fail(error), log).await),
    };
    let supervisor = Supervisor::new().or_exit(Exit::System)?;
    if plan.caller == Caller::Ci {
        supervisor.heed_cancels().or_exit(Exit::System)?;
    }
    if plan.caller.is_cron() && plan.backend.is_unchosen {
        // We only look like cron's, or the plan would have been refused.
        let remedy = "name a backend with `cronlock init URL`, or say --backend local";
        log.notice("local", format!("this locks this host only; {remedy}"));
    }
    let host = Linux { plan, program, supervisor };
    let run = async {
        let conclusion = Runner::new(plan, &host, log).run().await;
        host.supervisor.drain_output().await;
        conclusion.status
    };
    tokio::select! {
        biased;
        never = host.supervisor.serve() => match never {},
        status = run => Ok(status),
    }
}

/// The command is missing here. The firing stays free for a host that has it.
async fn record_unstarted(plan: &Plan, status: Status, log: &Log) -> Status {
    let (lock, mut link) = (Lock::new(plan.request.clone()), plan.backend.link(&plan.key));
    if let Err(fault) = lock.record_miss(&mut link, Uuid::new_v4(), &Finished::unstarted(status).miss()).await
    {
        log.info("release_failed", plan.backend.error(&fault).message);
    }
    link.close().await;
    status
}

struct Linux<'a> {
    plan: &'a Plan,
    program: Program,
    supervisor: Supervisor,
}

impl Host for Linux<'_> {
    type Job<'a>
        = LinuxJob<'a>
    where
        Self: 'a;
    type Alerts = Option<Pings>;

    fn now() -> Moment {
        Moment::now()
    }

    fn new_run_id(&self) -> Uuid {
        Uuid::new_v4()
    }

    fn start_job(&self, spec: &Spec) -> Result<LinuxJob<'_>> {
        let task = &self.plan.task;
        let job =
            Job::start(&self.supervisor, &self.program, spec).map_err(|error| cannot_start(task, &error))?;
        Ok(LinuxJob { job, task })
    }

    fn interruption(&self) -> Option<i32> {
        self.supervisor.interruption()
    }

    async fn interrupted(&self) {
        self.supervisor.interrupted().await;
    }

    fn is_outage_news(&self, request: &Request) -> bool {
        let Plan { key, backend, caller, .. } = self.plan;
        match &request.claim {
            Some(claim) if caller.is_cron() => outage::is_news(&format!("{}\n{key}", backend.name()), claim),
            _ => true,
        }
    }

    fn run_started(&self, run_id: Uuid) -> Option<Pings> {
        self.plan.alerts.ping.as_ref().map(|url| Pings::start(url, run_id))
    }

    async fn run_ended(&self, pings: Option<Pings>, finished: &Finished, variables: Variables, log: &Log) {
        let report = &finished.report;
        let ping = async {
            if let Some(pings) = pings {
                pings.finish(report.exit_code, log).await;
            }
        };
        let hook = async {
            if let Some(text) = &self.plan.alerts.on_failure
                && report.outcome.is_failure()
            {
                run_hook(text, report, &self.plan.backend.node, variables, &self.supervisor, log).await;
            }
        };
        tokio::join!(ping, hook);
    }
}

struct LinuxJob<'a> {
    job: Job<'a>,
    task: &'a Task,
}

impl RunningJob for LinuxJob<'_> {
    fn order(&self, order: Order) {
        self.job.order(&order);
    }

    async fn wait(&self) -> Result<Ending> {
        self.job.wait().await.map_err(|error| cannot_start(self.task, &error))
    }

    async fn survivor(&self) -> Survivor {
        self.job.survivor().await
    }

    async fn output(&self) -> Option<String> {
        self.job.output().await
    }
}

/// The program was there a moment ago, so what is missing is likely its interpreter.
fn cannot_start(task: &Task, error: &io::Error) -> Error {
    task.cannot_start(error, "check the interpreter on its #! line, and its line ends")
}
