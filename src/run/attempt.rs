//! One run of the job, with its retries, under a lease or without one.

use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use tokio::task::spawn_local;
use uuid::Uuid;

use super::boxed::boxed;
use super::explain;
use super::host::{Finished, Host, RunningJob};
use super::plan::Plan;
use super::scope::LockScope;
use crate::exit::{Exit, Result, Status};
use crate::job::{Cause, Ending, EnvChanges, Order, Spec, Streams, Survivor};
use crate::lock::{Excerpt, FIRST_OUTPUT_AFTER, Held, LeaseEvent, Link, Loss, Outcome, Report, Retries, Run};
use crate::log::Log;
use crate::store::Fault;
use crate::text::span;

/// What has happened to the lease while the job ran.
#[derive(Default)]
struct LeaseStatus {
    stopped_by: Option<String>,
    loss: Option<Loss>,
    /// Why renewals have been failing since the last that got through.
    fault: Option<Fault>,
    was_restored: bool,
    /// What has outlived KILL in this attempt.
    survivor: Option<Survivor>,
}

pub struct Attempts<'a, H> {
    plan: &'a Plan,
    host: &'a H,
    log: &'a Log,
    run_id: Uuid,
    /// The run whose lease covers the job: our own or an ancestor's.
    covered_by: Option<Run>,
    number: u32,
    lease: RefCell<LeaseStatus>,
}

impl<'a, H: Host> Attempts<'a, H> {
    pub fn new(plan: &'a Plan, host: &'a H, log: &'a Log, run_id: Uuid, scope: &LockScope) -> Self {
        let (covered_by, number) = match scope {
            LockScope::Own(held) => (Some(held.run().clone()), held.run().attempt),
            LockScope::Ancestor(run) => (Some(*run.clone()), 1),
            LockScope::Unlocked => (None, 1),
        };
        Self { plan, host, log, run_id, covered_by, number, lease: RefCell::default() }
    }

    pub async fn run(&mut self, mut held: Option<&mut Held<'_>>) -> Finished {
        let policy = &self.plan.policy;
        let mut finished = self.attempt(held.as_deref_mut()).await;
        let count = if held.as_ref().is_some_and(|held| held.shares_retries()) { 0 } else { policy.retries };
        let retries = Retries { count, first_delay: policy.retry_delay };
        for pause in (0..count).map_while(|earlier| retries.pause(earlier)) {
            if !self.should_retry(&finished) {
                break;
            }
            let (number, code) = (self.number, finished.status.code());
            self.log.info(
                "retrying",
                format!("attempt {number} gave exit {code}; trying again in {}", span(pause)),
            );
            self.pause(pause, held.as_deref_mut()).await;
            if !self.should_retry(&finished) {
                let Some(cause) = self.lease.borrow().cause() else {
                    finished.report.interrupted = true;
                    break;
                };
                let ending = Ending { status: None, cause: Some(cause), usage: finished.usage };
                return self.conclude(ending, finished.report.duration, finished.report.output);
            }
            if let Some(held) = &mut held {
                boxed(|| held.next_attempt(&finished.report)).await;
            }
            self.number += 1;
            finished = self.attempt(held.as_deref_mut()).await;
            if finished.was_too_late() {
                return self.conclude(Ending::TOO_LATE, Duration::ZERO, None);
            }
            finished.has_started = true;
        }
        if finished.was_too_late() {
            let why = "cronlock was held up until its lease had all but run out";
            self.log.error("not_started", format!("{why}; the job was not started"));
        }
        finished
    }

    /// Whether the store lost or forgot our lease, for which its settings may be to blame.
    pub fn store_forgot(&self) -> bool {
        let lease = self.lease.borrow();
        lease.was_restored || matches!(lease.loss, Some(Loss::Revoked | Loss::Taken))
    }

    fn should_retry(&self, finished: &Finished) -> bool {
        let failed = matches!(
            (finished.report.outcome, finished.status),
            (Outcome::Failed, Status::Code(_)) | (Outcome::TimedOut, _)
        );
        failed
            && finished.has_started
            && self.lease.borrow().cause().is_none()
            && self.host.interruption().is_none()
    }

    async fn attempt(&self, held: Option<&mut Held<'_>>) -> Finished {
        // From here until the job exists nothing is awaited, so no signal falls in between.
        if let Some(signal) = self.host.interruption() {
            return Finished::unstarted(Status::Signal(signal));
        }
        self.supervise(held).await.unwrap_or_else(|error| Finished::unstarted(self.log.fail(error)))
    }

    async fn supervise(&self, held: Option<&mut Held<'_>>) -> Result<Finished> {
        let Plan { key, backend, policy, request, .. } = self.plan;
        let spec = Spec {
            variables: self.variables(),
            streams: if policy.capture && held.is_some() { Streams::Captured } else { Streams::Inherited },
            is_last: policy.retries == 0 && request.mode.shards().is_none() && !request.keep_running,
            deadline: held.as_ref().map(|held| held.deadline()),
            outlives_lease: policy.outlives_lease,
            // A worker is started again, and must then be the only copy.
            ends_leftovers: request.keep_running,
            timeout: policy.timeout,
            kill_after: policy.kill_after,
        };
        let started = H::now();
        self.lease.borrow_mut().survivor = None;
        let job = self.host.start_job(&spec)?;
        let to_the_end = async {
            let ending = job.wait().await;
            (ending, H::now().since(started), job.output().await)
        };
        let keep_the_lease = async {
            self.keep(held, Some(&job)).await;
            self.tell_of_survivor();
        };
        let await_a_survivor = async {
            let survivor = job.survivor().await;
            self.lease.borrow_mut().survivor = Some(survivor);
            self.tell_of_survivor();
        };
        // A link of its own, which connects only once there is something to store.
        let mut output_link =
            (spec.streams == Streams::Captured).then(|| Link { clock: H::now, ..backend.link(key) });
        let store_the_output = async {
            if let Some(link) = &mut output_link {
                boxed(|| link.stream_output(self.run_id, self.number, || job.output_so_far())).await;
            }
        };
        let guard_the_job = async {
            tokio::join!(biased; keep_the_lease, await_a_survivor, store_the_output);
            pending().await
        };
        let (ending, duration, output) = tokio::select! {
            biased;
            end = to_the_end => end,
            never = guard_the_job => never,
        };
        if let Some(mut link) = output_link.filter(|_| duration >= FIRST_OUTPUT_AFTER) {
            // The release does not wait for this.
            spawn_local(async move { link.close().await });
        }
        let mut ending = ending?;
        if ending == Ending::TOO_LATE {
            return Ok(Finished::unstarted(Exit::Lost.into()));
        }
        if self.ends_on_loss() && matches!(self.lease.borrow().loss, Some(Loss::Revoked | Loss::Taken)) {
            ending.cause = ending.cause.max(Some(Cause::Lost));
        }
        Ok(self.conclude(ending, duration, output))
    }

    async fn pause(&self, span: Duration, held: Option<&mut Held<'_>>) {
        tokio::select! {
            biased;
            () = tokio::time::sleep(span) => {}
            () = self.host.interrupted() => {}
            () = self.keep(held, None) => {}
        }
    }

    /// Renews the lease, and passes what comes of that on to the job. It returns on a loss, and
    /// between attempts also on a request to stop.
    async fn keep(&self, held: Option<&mut Held<'_>>, job: Option<&H::Job<'_>>) {
        let Some(held) = held else { return pending().await };
        let (kill_after, stop) = (self.plan.policy.kill_after, tokio::sync::Notify::new());
        let tell = |event| match (event, job) {
            (LeaseEvent::Renewed(deadline), _) => {
                job.inspect(|job| job.order(Order::Extend(deadline)));
                self.lease.borrow_mut().fault = None;
            }
            (LeaseEvent::Trouble(fault), _) => self.lease.borrow_mut().fault = Some(fault),
            (LeaseEvent::Restored, _) => {
                self.lease.borrow_mut().was_restored = true;
                self.log.notice("restored", "the backend had lost this key; took the lock back");
            }
            (LeaseEvent::StopAsked(asker), _) => {
                self.lease.borrow_mut().stopped_by = Some(asker);
                job.map_or_else(
                    || stop.notify_one(),
                    |job| job.order(Order::End(Cause::Stopped, kill_after)),
                );
            }
        };
        let loss = tokio::select! {
            biased;
            loss = boxed(|| held.keep(tell)) => loss,
            () = stop.notified() => return,
        };
        match job {
            Some(job) if self.ends_on_loss() => {
                // Grace is time in which no other run can have the key.
                let grace = if loss == Loss::Taken { Duration::ZERO } else { held.deadline().grace() };
                job.order(Order::End(Cause::Lost, grace.min(kill_after)));
            }
            Some(_) => self.log.error(
                "lost",
                format!(
                    "lost the lock: {}; the job runs on unlocked",
                    explain::loss(Some(&loss), self.lease.borrow().fault.as_ref())
                ),
            ),
            None => {}
        }
        self.lease.borrow_mut().loss = Some(loss);
    }

    /// Once when it is found, and once more if the lease is lost after that.
    fn tell_of_survivor(&self) {
        let lease = self.lease.borrow();
        let Some(Survivor { pid }) = lease.survivor else { return };
        let who = pid.map_or("a process".into(), |pid| format!("process {pid}"));
        let meanwhile = if self.covered_by.is_some() && lease.loss.is_none() {
            "keeping the lock until it ends"
        } else {
            "it runs on without the lock, so end it by hand"
        };
        self.log.error(
            "survived",
            format!("{who} of the job cannot be killed, as happens under another user; {meanwhile}"),
        );
    }

    fn ends_on_loss(&self) -> bool {
        !self.plan.policy.outlives_lease
    }

    fn conclude(&self, ending: Ending, duration: Duration, output: Option<Excerpt>) -> Finished {
        let lease = self.lease.borrow();
        let fate = match (ending.status, ending.cause) {
            _ if lease.survivor.is_some() => "what could not be killed has now ended",
            (None, Some(Cause::Lost | Cause::Stopped)) => "the job was not tried again",
            _ => "the job was ended",
        };
        let ended = |outcome: Outcome, exit: Exit, why: String| {
            self.log.error(outcome.as_str(), format!("{why}; {fate}"));
            (outcome, exit.into())
        };
        let (outcome, status) = match (ending.cause, ending.status) {
            (None, Some(status @ Status::Code(0))) => (Outcome::Succeeded, status),
            (None, Some(status)) => (Outcome::Failed, status),
            (Some(Cause::TimedOut), _) => {
                ended(Outcome::TimedOut, Exit::TimedOut, "--timeout has passed".into())
            }
            (Some(Cause::Stopped), _) => ended(
                Outcome::Stopped,
                Exit::Lost,
                format!("stopped by {}", lease.stopped_by.as_deref().unwrap_or("request")),
            ),
            (Some(Cause::Lost), _) => ended(
                Outcome::Lost,
                Exit::Lost,
                format!("lost the lock: {}", explain::loss(lease.loss.as_ref(), lease.fault.as_ref())),
            ),
            (Some(Cause::GuardDied), _) | (None, None) => {
                ended(Outcome::Lost, Exit::Lost, "lost the lock: the job's guard process was killed".into())
            }
        };
        // A run that was asked to stop is not failed over, even if it then lost its lease too.
        let outcome =
            if outcome == Outcome::Lost && lease.stopped_by.is_some() { Outcome::Stopped } else { outcome };
        let interrupted = self.host.interruption().is_some();
        Finished {
            status,
            report: Report {
                output,
                interrupted,
                cpu_time: ending.usage.map(|usage| usage.cpu_time),
                peak_memory_bytes: ending.usage.map(|usage| usage.peak_memory_bytes),
                ..Report::new(outcome, status.code(), duration)
            },
            usage: ending.usage,
            has_started: true,
            is_recorded: false,
        }
    }

    /// Variables that do not apply are removed, so that none leaks in from an outer run.
    pub fn variables(&self) -> EnvChanges {
        let (request, run) = (&self.plan.request, self.covered_by.as_ref());
        let firing = run
            .and_then(|run| run.claim_id.as_ref())
            .or(request.claim.as_ref().map(|claim| &claim.id))
            .and_then(|of| of.firing());
        let mut variables = vec![
            ("CRONLOCK_KEY", Some(self.plan.key.to_string())),
            ("CRONLOCK_RUN_ID", Some(run.map_or(self.run_id, |run| run.run_id).to_string())),
            ("CRONLOCK_TOKEN", run.and_then(|run| run.token).map(|token| token.to_string())),
            ("CRONLOCK_ATTEMPT", Some(self.number.to_string())),
            ("CRONLOCK_TICK", firing.map(|time| time.to_string())),
        ];
        // A nested run works on its ancestor's shard.
        if run.is_none_or(|run| run.run_id == self.run_id) {
            let index = run.and_then(|run| run.shard);
            let name = |index: u32| {
                request.shard_names.get(index as usize).cloned().unwrap_or_else(|| index.to_string())
            };
            variables.extend([
                ("CRONLOCK_SHARD", index.map(name)),
                ("CRONLOCK_SHARD_INDEX", index.map(|index| index.to_string())),
                ("CRONLOCK_SHARDS", index.map(|_| request.mode.shard_count().to_string())),
            ]);
        }
        variables
    }
}

impl LeaseStatus {
    fn cause(&self) -> Option<Cause> {
        self.loss.as_ref().map(|_| Cause::Lost).or(self.stopped_by.as_ref().map(|_| Cause::Stopped))
    }
}
