//! This machine as the [`Host`] of a run.

use std::cell::Cell;
use std::io;

use uuid::Uuid;

use super::alerts::Alerts;
use super::boxed::boxed;
use super::host::{Finished, Host, RunningJob};
use super::outage;
use super::ping::Pings;
use super::plan::Plan;
use super::runner::Runner;
use super::task::Task;
use super::unstarted::leave_to_others;
use crate::clock::Moment;
use crate::exit::{Error, Exit, OrExit, Result, Status};
use crate::firing::Caller;
use crate::job::{Ending, EnvChanges, IdleGuard, Job, Order, Program, Spec, Streams, Supervisor, Survivor};
use crate::lock::{Excerpt, Request};
use crate::log::Log;

pub async fn run_here(plan: &Plan, log: &Log) -> Result<Status> {
    let supervisor = Supervisor::new().or_exit(Exit::System)?;
    if plan.caller == Caller::Ci {
        supervisor.heed_cancels().or_exit(Exit::System)?;
    }
    let alerts = Alerts::new(plan, &supervisor);
    let run = async {
        match plan.task.find() {
            Ok(program) => {
                // Now, while there is no other thread. If this fails, the job's start tries again.
                let streams = if plan.policy.capture { Streams::Captured } else { Streams::Inherited };
                let idle = Cell::new(IdleGuard::new(&supervisor, &program, streams).ok());
                run_found(&Linux { plan, program, supervisor: &supervisor, alerts: &alerts, idle }, log).await
            }
            Err(error) => {
                let status = log.fail(error);
                let is_taken = tokio::select! {
                    biased;
                    is_taken = boxed(|| leave_to_others(plan, status, log)) => is_taken,
                    () = supervisor.interrupted() => return status,
                };
                if !is_taken {
                    alerts.call_ended(status, log).await;
                }
                status
            }
        }
    };
    tokio::select! {
        biased;
        never = supervisor.serve() => match never {},
        status = run => Ok(status),
    }
}

async fn run_found(host: &Linux<'_>, log: &Log) -> Status {
    let plan = host.plan;
    if plan.caller.is_cron() && plan.backend.is_unchosen {
        // We only look like cron's, or the plan would have been refused.
        let remedy = "name a backend with `cronlock init URL`, or say --backend local";
        log.notice("local", format!("this locks this host only; {remedy}"));
    }
    let conclusion = Runner::new(plan, host, log).run().await;
    drop(host.idle.take());
    if conclusion.skip.is_none() {
        host.alerts.call_ended(conclusion.status, log).await;
    }
    host.supervisor.drain_output().await;
    conclusion.status
}

struct Linux<'a> {
    plan: &'a Plan,
    program: Program,
    supervisor: &'a Supervisor,
    alerts: &'a Alerts<'a>,
    /// For the first job. It gets ready while we ask for the key, or wait for it.
    idle: Cell<Option<IdleGuard<'a>>>,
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
        let job = match self.idle.take().and_then(|idle| Job::start_under(idle, spec)) {
            Some(job) => job,
            None => Job::start(self.supervisor, &self.program, spec)
                .map_err(|error| cannot_start(task, &error))?,
        };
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
        let is_news = !caller.is_cron() || outage::is_news(&format!("{}\n{key}", backend.name()), request);
        if !is_news {
            self.alerts.note_known_outage();
        }
        is_news
    }

    fn run_started(&self, run_id: Uuid) -> Option<Pings> {
        self.alerts.run_started(run_id)
    }

    async fn run_ended(&self, pings: Option<Pings>, finished: &Finished, variables: EnvChanges, log: &Log) {
        self.alerts.run_ended(pings, finished, variables, log).await;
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

    fn output_so_far(&self) -> Excerpt {
        self.job.output_so_far()
    }

    async fn output(&self) -> Option<Excerpt> {
        self.job.output().await
    }
}

/// The program was there a moment ago, so what is missing is likely its interpreter.
fn cannot_start(task: &Task, error: &io::Error) -> Error {
    task.cannot_start(error, "check the interpreter on its #! line, and its line ends")
}
