//! What a run needs of the machine that it is on: processes, signals and a clock.

#![expect(async_fn_in_trait, reason = "a run has one thread, so no future need be Send")]

use std::time::Duration;

use uuid::Uuid;

use crate::clock::Moment;
use crate::exit::{Exit, Result, Status};
use crate::job::{Ending, EnvChanges, Order, Spec, Survivor, Usage};
use crate::lock::{Excerpt, Miss, Outcome, Report, Request};
use crate::log::Log;

pub trait Host {
    type Job<'a>: RunningJob
    where
        Self: 'a;

    /// What is kept from the start of a run until its end is told.
    type Alerts;

    fn now() -> Moment;

    fn new_run_id(&self) -> Uuid;

    /// An error means that the command was not started.
    fn start_job(&self, spec: &Spec) -> Result<Self::Job<'_>>;

    /// The signal that asked cronlock to stop, if one has come.
    fn interruption(&self) -> Option<i32>;

    /// Returns once there is such a signal.
    async fn interrupted(&self);

    /// Whether a store that is away has not been reported for this job yet.
    fn is_outage_news(&self, request: &Request) -> bool;

    fn run_started(&self, run_id: Uuid) -> Self::Alerts;

    /// The key has been given back by now, unless the store is away. `variables` are the job's.
    async fn run_ended(&self, alerts: Self::Alerts, finished: &Finished, variables: EnvChanges, log: &Log);
}

/// A job under its guard.
pub trait RunningJob {
    fn order(&self, order: Order);

    /// Returns once the job is over. An error means that the command could not be executed.
    async fn wait(&self) -> Result<Ending>;

    /// Returns if a part of the job outlives KILL. The job is not over until that has ended too.
    async fn survivor(&self) -> Survivor;

    /// The end of what the running job has written. It is empty unless that is captured.
    fn output_so_far(&self) -> Excerpt;

    /// The end of the job's output, if it was captured.
    async fn output(&self) -> Option<Excerpt>;
}

/// How a run ended, for the caller and for the record.
pub struct Finished {
    pub status: Status,
    pub report: Report,
    /// Of the last attempt. `None` if it never started, or its guard was killed.
    pub usage: Option<Usage>,
    pub has_started: bool,
    /// The store has acknowledged the report.
    pub is_recorded: bool,
}

impl Finished {
    pub(super) fn unstarted(status: Status) -> Self {
        let report = Report::new(Outcome::Failed, status.code(), Duration::ZERO);
        Self { status, report, usage: None, has_started: false, is_recorded: false }
    }

    /// A clause for the end of a message, or nothing.
    pub(super) fn cost(&self) -> String {
        let Some(Usage { cpu_time, peak_memory_bytes }) = self.usage else { return String::new() };
        format!("; it used {:.2} s of CPU and {} MiB", cpu_time.as_secs_f64(), peak_memory_bytes >> 20)
    }

    /// For the record of a firing whose job never started.
    pub(super) fn miss(&self) -> Miss {
        let reason = match self.status {
            status if status == Exit::NotFound.into() => "the command was not found",
            status if status == Exit::CannotExecute.into() => "the command cannot be executed",
            _ if self.was_too_late() => "the lease ran out before the job could start",
            Status::Signal(_) => "cronlock was asked to stop",
            Status::Code(_) => "the system refused cronlock a process or a descriptor",
        };
        Miss {
            outcome: Outcome::NotStarted,
            reason: Some(reason.into()),
            exit_code: Some(self.status.code()),
        }
    }

    /// Whether the lease ran out before the job could start.
    pub(super) fn was_too_late(&self) -> bool {
        !self.has_started && self.status == Exit::Lost.into()
    }
}
