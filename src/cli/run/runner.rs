//! The path of a run: acquire, run the job, release, report.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::alerts::Alerts;
use super::attempt::{Attempts, Cover};
use super::options::OnUnavailable;
use super::{Invocation, explain};
use crate::cli::backend::Backend;
use crate::cli::exit::{Error, Exit};
use crate::cli::log::Log;
use crate::job::{Program, Status, Supervisor};
use crate::lock::{Acquired, Failure, Link, Lock, Outcome, Refusal, Report, Request, Skip};
use crate::store::Fault;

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
            while self.run_one(&mut link).await && !self.lock.is_spent() {}
            link.close().await;
        };
        join_all((0..options.sharing.parallel.min(plan.request.mode.pieces())).map(worker)).await;
        self.supervisor.drain_output().await;
        match (self.status.get(), self.skip.take()) {
            (Some(status), _) => status,
            (None, skip) => self.report_skip(skip.unwrap_or((Uuid::nil(), Skip::NoShardLeft))),
        }
    }

    /// One run, from acquiring to reporting. Returns whether to look for another shard.
    async fn run_one(&self, link: &mut Link) -> bool {
        let run_id = Uuid::new_v4();
        let log = &self.log.of_run(run_id);
        let Some(mut cover) = self.acquire(link, run_id, log).await else { return false };
        log.info("started", explain::start(&cover));
        let alerts = Alerts::start(self.invocation, run_id);

        let mut attempts = Attempts::new(self, log, run_id, &cover);
        let finished = attempts.run(cover.held()).await;
        let may_go_on = cover.held().is_some() && finished.leaves_all_well();
        self.give_back(cover, finished.has_started.then_some(&finished.report), log).await;
        self.note(Some(finished.status), !may_go_on);

        log.info("finished", explain::end(&finished.report));
        alerts.finish(&finished.report, attempts.environment(), self.supervisor, log).await;
        if attempts.store_forgot() {
            name_unsafe_settings(link, log).await;
        }
        may_go_on
    }

    /// `None` if the job is not to run, with the reason noted.
    async fn acquire<'l>(&'l self, link: &'l mut Link, run_id: Uuid, log: &Log) -> Option<Cover<'l>> {
        let Invocation { options, backend, .. } = self.invocation;
        let cover = match self.lock.acquire(link, run_id, self.cancelled()).await {
            Ok(Acquired::Held(held)) => Ok(Cover::Own(held)),
            Ok(Acquired::Nested(ancestor)) => Ok(Cover::Ancestor(ancestor)),
            Ok(Acquired::Skipped(skip)) => {
                self.skip.replace(Some((run_id, skip)));
                return None;
            }
            Err(Failure::Store(fault @ Fault::Unreachable(_)))
                if options.lease.on_unavailable == OnUnavailable::Run =>
            {
                log.error("unlocked", format!("{}; running unlocked", backend.error(&fault).message));
                Ok(Cover::Unlocked)
            }
            Err(Failure::Cancelled) => Err(self.supervisor.interruption().map(Status::Signal)),
            Err(failure) => Err(Some(log.fail(error(backend, &self.lock.request, failure)))),
        };
        let status = match (cover, self.supervisor.interruption()) {
            (Ok(cover), None) => return Some(cover),
            (Ok(cover), Some(signal)) => {
                self.give_back(cover, None, log).await;
                Some(Status::Signal(signal))
            }
            (Err(status), _) => status,
        };
        self.note(status, true);
        None
    }

    /// With no report the job never started, and its claim goes back too. A failure here never
    /// changes the job's status.
    async fn give_back(&self, cover: Cover<'_>, report: Option<&Report>, log: &Log) {
        let Cover::Own(held) = cover else { return };
        let release = async {
            match report {
                Some(report) => held.release(report).await,
                None => held.abandon().await.map(|()| None),
            }
        };
        let impatience = async {
            self.supervisor.interrupted().await;
            sleep(LAST_WORDS).await;
            Err(Fault::unreachable("no answer before we were asked to stop"))
        };
        match tokio::select! { result = release => result, result = impatience => result } {
            Ok(Some(pause)) => log.error("breaker_opened", explain::pause(&pause)),
            Err(fault) if report.is_none_or(|report| report.outcome != Outcome::Lost) => {
                let cause = self.invocation.backend.error(&fault).message;
                log.error(
                    "release_failed",
                    format!("{cause}; the result is not recorded, and the lock will expire by itself"),
                );
            }
            _ => {}
        }
    }

    async fn cancelled(&self) {
        let mut halt = self.halt.subscribe();
        tokio::select! {
            () = self.supervisor.interrupted() => {}
            _ = halt.wait_for(|halt| *halt) => {}
        }
    }

    fn note(&self, status: Option<Status>, halt: bool) {
        let earlier = self.status.get();
        self.status.set(earlier.filter(|earlier| *earlier != Status::Code(0)).or(status).or(earlier));
        self.halt.send_modify(|halted| *halted |= halt);
    }

    fn report_skip(&self, (run_id, skip): (Uuid, Skip)) -> Status {
        let (log, ours) = (&self.log.of_run(run_id), &self.lock.request.who.program);
        match &skip {
            Skip::Claimed { occasion, node, programs, .. } if !programs.contains(ours) => {
                let clash = format!(
                    "{occasion} was claimed by {node} for a different program, {}",
                    programs.join(", ")
                );
                log.error("skipped", format!("skipped {ours}: {clash}; give each job a key of its own"));
            }
            // Under cron any byte is a mail.
            _ if self.invocation.caller.is_cron() => {
                log.info("skipped", format!("skipped: {}", explain::skip(&skip)))
            }
            _ => log.notice("skipped", format!("skipped: {}", explain::skip(&skip))),
        }
        Status::Code(self.invocation.options.reporting.skip_code)
    }
}

/// For a store that lost or forgot a lease, as one that evicts keys does.
async fn name_unsafe_settings(link: &mut Link, log: &Log) {
    for finding in timeout(LAST_WORDS, link.store.inspect()).await.into_iter().flatten().flatten() {
        log.error("unsafe_backend", format!("{}; {}", finding.problem, finding.remedy));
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
