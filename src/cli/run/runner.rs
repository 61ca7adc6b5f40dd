//! The path of a run: acquire, run the job, release, report.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::alerts::{Pings, run_hook};
use super::attempt::{Attempts, Finished};
use super::options::OnUnavailable;
use super::{Invocation, explain};
use crate::cli::backend::Backend;
use crate::cli::exit::{Error, Exit};
use crate::cli::log::{Level, Log};
use crate::job::{Program, Status, Supervisor};
use crate::lock::{Acquired, Failure, Held, Link, Lock, Outcome, Refusal, Report, Request, Run, Skip};
use crate::store::Fault;
use crate::text::span;

/// For what is still worth trying once the job is over and we have been asked to stop.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Runner<'a> {
    pub invocation: &'a Invocation,
    pub program: &'a Program,
    pub supervisor: &'a Supervisor,
    log: &'a Log,
    lock: Lock,
    /// Take no further shard.
    halt: watch::Sender<bool>,
    /// The first failure, else a success, once anything has run or gone wrong.
    status: Cell<Option<Status>>,
    skip: RefCell<Option<(Uuid, Skip)>>,
}

/// Whether a worker should look for another shard.
#[derive(PartialEq)]
enum Next {
    More,
    Done,
}

impl<'a> Runner<'a> {
    pub fn new(
        invocation: &'a Invocation,
        program: &'a Program,
        supervisor: &'a Supervisor,
        log: &'a Log,
    ) -> Self {
        let lock = Lock::new(invocation.plan.request.clone());
        Self {
            invocation,
            program,
            supervisor,
            log,
            lock,
            halt: watch::Sender::new(false),
            status: Cell::new(None),
            skip: RefCell::new(None),
        }
    }

    pub async fn run(&self) -> Status {
        let Invocation { options, plan, backend, key, .. } = self.invocation;
        if !plan.early_by.is_zero() {
            let _ = timeout(plan.early_by, self.supervisor.interrupted()).await;
        }
        let worker = async |_| {
            let mut link = backend.link(key);
            while self.run_one(&mut link).await == Next::More && !self.lock.is_spent() {}
            link.close().await;
        };
        join_all((0..options.sharing.parallel.min(plan.request.mode.pieces())).map(worker)).await;
        self.supervisor.drain_output().await;
        match (self.status.get(), self.skip.take()) {
            (Some(status), _) => status,
            (None, skip) => self.report_skip(skip.unwrap_or((Uuid::nil(), Skip::NoShardLeft))),
        }
    }

    /// One run, from acquiring to reporting.
    async fn run_one(&self, link: &mut Link) -> Next {
        let run_id = Uuid::new_v4();
        let log = &self.log.of_run(run_id);
        let may_run_unlocked = self.invocation.options.lease.on_unavailable == OnUnavailable::Run;
        let (covered_by, held) = match self.lock.acquire(link, run_id, self.cancelled()).await {
            Ok(Acquired::Held(held)) => (Some(held.run().clone()), Some(held)),
            Ok(Acquired::Nested(ancestor)) => (Some(*ancestor), None),
            Ok(Acquired::Skipped(skip)) => {
                self.skip.replace(Some((run_id, skip)));
                return Next::Done;
            }
            Err(Failure::Store(fault @ Fault::Unreachable(_))) if may_run_unlocked => {
                log.say(
                    Level::Error,
                    "unlocked",
                    format!("{}; running unlocked", self.invocation.backend.error(&fault).message),
                );
                (None, None)
            }
            Err(Failure::Cancelled) => return self.stop(self.supervisor.interruption().map(Status::Signal)),
            Err(failure) => {
                return self.stop(Some(log.fail(error(
                    &self.invocation.backend,
                    &self.lock.request,
                    failure,
                ))));
            }
        };
        let (next, store_forgot) = self.run_job(run_id, covered_by, held, log).await;
        if store_forgot {
            for finding in timeout(LAST_WORDS, link.store.inspect()).await.into_iter().flatten().flatten() {
                log.say(Level::Error, "unsafe_backend", format!("{}; {}", finding.problem, finding.remedy));
            }
        }
        next
    }

    async fn run_job(
        &self,
        run_id: Uuid,
        covered_by: Option<Run>,
        mut held: Option<Box<Held<'_>>>,
        log: &Log,
    ) -> (Next, bool) {
        if let Some(signal) = self.supervisor.interruption() {
            self.abandon(held, log).await;
            return (self.stop(Some(Status::Signal(signal))), false);
        }
        log.say(
            Level::Info,
            "started",
            explain::start(covered_by.as_ref(), held.as_ref().map(|held| held.deadline().ttl)),
        );
        let pings = self.invocation.ping.as_ref().map(|url| Pings::start(url, run_id));
        let has_lease = held.is_some();
        let mut attempts = Attempts::new(self, log, run_id, covered_by);
        let (Finished { status, report }, has_run) = match attempts.run(held.as_deref_mut()).await {
            Ok(finished) => {
                self.release(held, &finished.report, log).await;
                (finished, true)
            }
            Err(error) => {
                self.abandon(held, log).await;
                (Finished::unstarted(log.fail(error)), false)
            }
        };
        log.say(
            Level::Info,
            "finished",
            format!("{} after {}, exit {}", report.outcome, span(report.duration), status.code()),
        );
        let next = if has_run && has_lease && !matches!(report.outcome, Outcome::Lost | Outcome::Stopped) {
            self.note(status);
            Next::More
        } else {
            self.stop(Some(status))
        };
        let ping = async {
            if let Some(pings) = pings {
                pings.finish(status, log).await
            }
        };
        tokio::join!(ping, self.call_hook(&attempts, &report, log));
        (next, attempts.store_forgot())
    }

    /// A failure here never changes the job's status.
    async fn release(&self, held: Option<Box<Held<'_>>>, report: &Report, log: &Log) {
        let Some(held) = held else { return };
        let impatience = async {
            self.supervisor.interrupted().await;
            sleep(LAST_WORDS).await;
        };
        let result = tokio::select! {
            result = held.release(report) => result,
            () = impatience => Err(Fault::unreachable("no answer before we were asked to stop")),
        };
        match result {
            Ok(Some(pause)) => log.say(Level::Error, "breaker_opened", explain::pause(&pause)),
            Err(fault) if report.outcome != Outcome::Lost => self.warn_unreleased(&fault, log),
            _ => {}
        }
    }

    async fn abandon(&self, held: Option<Box<Held<'_>>>, log: &Log) {
        if let Some(held) = held
            && let Err(fault) = held.abandon().await
        {
            self.warn_unreleased(&fault, log);
        }
    }

    fn warn_unreleased(&self, fault: &Fault, log: &Log) {
        let cause = self.invocation.backend.error(fault).message;
        log.say(
            Level::Error,
            "release_failed",
            format!("{cause}; the result is not recorded, and the lock will expire by itself"),
        );
    }

    async fn call_hook(&self, attempts: &Attempts<'_>, report: &Report, log: &Log) {
        if let Some(text) =
            self.invocation.options.reporting.on_failure.as_ref().filter(|_| report.outcome.is_failure())
        {
            let mut environment = attempts.environment();
            environment.extend([
                ("CRONLOCK_OUTCOME", Some(report.outcome.to_string())),
                ("CRONLOCK_EXIT_CODE", Some(report.exit_code.to_string())),
                ("CRONLOCK_DURATION", Some(format!("{:.3}", report.duration.as_secs_f64()))),
                ("CRONLOCK_HOLDER", Some(self.invocation.backend.node.clone())),
            ]);
            run_hook(text, environment, self.supervisor, log).await;
        }
    }

    async fn cancelled(&self) {
        let mut halt = self.halt.subscribe();
        tokio::select! {
            () = self.supervisor.interrupted() => {}
            _ = halt.wait_for(|halt| *halt) => {}
        }
    }

    fn note(&self, status: Status) {
        self.status.set(self.status.get().filter(|earlier| *earlier != Status::Code(0)).or(Some(status)));
    }

    fn stop(&self, status: Option<Status>) -> Next {
        status.into_iter().for_each(|status| self.note(status));
        self.halt.send_replace(true);
        Next::Done
    }

    fn report_skip(&self, (run_id, skip): (Uuid, Skip)) -> Status {
        let (log, ours) = (&self.log.of_run(run_id), &self.lock.request.who.program);
        match &skip {
            Skip::Claimed { occasion, node, programs, .. } if !programs.contains(ours) => {
                let clash = format!(
                    "{occasion} was claimed by {node} for a different program, {}",
                    programs.join(", ")
                );
                log.say(
                    Level::Error,
                    "skipped",
                    format!("skipped {ours}: {clash}; give each job a key of its own"),
                );
            }
            // Under cron any byte is a mail.
            _ if self.invocation.caller.is_cron() => {
                log.say(Level::Info, "skipped", format!("skipped: {}", explain::skip(&skip)))
            }
            _ => log.say(Level::Notice, "skipped", format!("skipped: {}", explain::skip(&skip))),
        }
        Status::Code(self.invocation.options.reporting.skip_code)
    }
}

pub fn error(backend: &Backend, request: &Request, failure: Failure) -> Error {
    match failure {
        Failure::Store(fault) => backend.error(&fault),
        Failure::Refused(Refusal::Nested(wanted)) => Exit::Usage.because(format!(
            "the run that started this one holds the key, but not with {wanted}; use another key"
        )),
        Failure::Refused(Refusal::Disagreement { node, mode }) => Exit::Config.because(format!(
            "{node} uses this key with {mode}, and this host with {}; use the same on every host",
            request.mode
        )),
        Failure::Cancelled => Exit::Lost.because("interrupted"),
    }
}
