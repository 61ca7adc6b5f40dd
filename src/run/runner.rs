//! The path of a run: acquire, run the job, release, report.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, maybe_done};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::attempt::Attempts;
use super::boxed::boxed;
use super::explain;
use super::host::{Finished, Host};
use super::plan::Plan;
use super::scope::LockScope;
use crate::exit::Status;
use crate::lock::{Acquired, ClaimId, ClaimResult, Failure, Link, Lock, Miss, Outcome, Report, Skip};
use crate::log::Log;
use crate::store::Fault;

/// For what is still worth trying once the job is over and we have been asked to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

pub struct Conclusion {
    /// What cronlock exits with.
    pub status: Status,
    /// Why nothing ran, if that was no error.
    pub skip: Option<Skip>,
}

pub struct Runner<'a, H> {
    plan: &'a Plan,
    host: &'a H,
    log: &'a Log,
    lock: Lock,
    /// Take no further shard.
    halt: watch::Sender<bool>,
    /// The first failure, else a success, once anything has run or gone wrong.
    status: Cell<Option<Status>>,
    skip: RefCell<Option<(Uuid, Skip)>>,
    /// A call that was held up between acquiring and starting acquires again, but only once.
    has_started_over: Cell<bool>,
    /// How an attempt ended whose retry this call has not seen any host take.
    left_for_retry: Cell<Option<Status>>,
}

impl<'a, H: Host> Runner<'a, H> {
    pub fn new(plan: &'a Plan, host: &'a H, log: &'a Log) -> Self {
        Self {
            plan,
            host,
            log,
            lock: Lock::new(plan.request.clone()),
            halt: watch::Sender::new(false),
            status: Cell::new(None),
            skip: RefCell::new(None),
            has_started_over: Cell::new(false),
            left_for_retry: Cell::new(None),
        }
    }

    pub async fn run(&self) -> Conclusion {
        let Plan { key, backend, request, policy, .. } = self.plan;
        if !policy.early_by.is_zero() {
            let _ = timeout(policy.early_by, self.host.interrupted()).await;
        }
        let worker = async || {
            let mut link = Link { clock: H::now, ..backend.link(key) };
            while self.run_one(&mut link).await && !self.lock.is_spent() {}
            link.close().await;
        };
        if self.may_follow().await {
            let count = policy.parallel.clamp(1, request.mode.shard_count());
            join_all((0..count).map(|_| boxed(worker))).await;
        }
        if !matches!(*self.skip.borrow(), Some((_, Skip::Claimed { .. }))) {
            self.note(self.left_for_retry.get(), false);
        }
        if let Some(status) = self.status.get() {
            return Conclusion { status, skip: None };
        }
        let (run_id, skip) = self.skip.take().unwrap_or((Uuid::nil(), Skip::NoShardLeft));
        self.report_skip(&skip, &self.log.of_run(run_id));
        let has_succeeded = matches!(skip, Skip::Claimed { result: ClaimResult::Succeeded, .. });
        let code = policy.done_code.filter(|_| has_succeeded).unwrap_or(policy.skip_code);
        Conclusion { status: Status::Code(code), skip: Some(skip) }
    }

    /// Waits for the keys of `--after`. False if the job is not to run, with the reason noted.
    async fn may_follow(&self) -> bool {
        let Plan { key, backend, policy, caller, .. } = self.plan;
        if policy.after.keys.is_empty() {
            return true;
        }
        let (mut link, run_id) = (Link { clock: H::now, ..backend.link(key) }, self.host.new_run_id());
        let tell = |what| match caller.is_cron() {
            true => self.log.info("waiting", format!("waiting, as {what}")),
            false => self.log.notice("waiting", format!("waiting, as {what}")),
        };
        let result = tokio::select! {
            biased;
            () = self.host.interrupted() => Err(Failure::Cancelled),
            result = boxed(|| self.lock.await_keys(&mut link, &policy.after, run_id, tell)) => result,
        };
        link.close().await;
        match result {
            Ok(None) => return true,
            Ok(Some(skip)) => drop(self.skip.replace(Some((run_id, skip)))),
            Err(failure) => self.note_failure(failure, self.log),
        }
        false
    }

    /// One run, from acquiring to reporting. Returns whether to look for another shard, or start a worker again.
    async fn run_one(&self, link: &mut Link) -> bool {
        let run_id = self.host.new_run_id();
        let log = &self.log.of_run(run_id);
        let Some(mut scope) = self.acquire(link, run_id, log).await else { return false };
        log.info("started", explain::start(&scope) + &self.evidence());
        let alerts = self.host.run_started(run_id);

        let mut attempts = Attempts::new(self.plan, self.host, log, run_id, &scope);
        let mut finished = attempts.run(scope.held()).await;
        let was_cut_short = matches!(finished.report.outcome, Outcome::Lost | Outcome::Stopped);
        let mut may_go_on = scope.held().is_some() && finished.has_started && !was_cut_short;
        let is_restarted = self.plan.request.keep_running && scope.held().is_some() && finished.has_started;
        let leaves_retry = may_go_on && scope.held().is_some_and(|held| held.leaves_retry(&finished.report));
        self.left_for_retry.set(leaves_retry.then_some(finished.status));
        let shard = scope.held().and_then(|held| held.run().shard);
        {
            // Alerts wait for the release, but not for a store that stays away.
            let ending = finished.has_started.then(|| finished.report.clone()).ok_or_else(|| finished.miss());
            let mut release = pin!(maybe_done(self.give_back(scope, ending, log)));
            let _ = timeout(self.plan.backend.timing.give_up_after, &mut release).await;
            finished.is_recorded = release.as_mut().output_mut().is_some_and(|is_recorded| *is_recorded);
            if finished.was_too_late() && finished.is_recorded && !self.has_started_over.replace(true) {
                log.notice("starting_over", "gave the key back; asking for it again");
                self.lock.revisit(shard);
                return true;
            }
            if leaves_retry && finished.is_recorded {
                log.info("retrying", format!("{}; a standby may try next", explain::end(&finished.report)));
                self.lock.revisit_for_retry(shard);
                return true;
            }
            if is_restarted && self.host.interruption().is_none() {
                self.lock.revisit(shard);
                may_go_on = true;
            } else {
                may_go_on &= !is_restarted;
                self.note(Some(finished.status), !may_go_on);
            }
            log.info("finished", format!("{}{}", explain::end(&finished.report), finished.cost()));
            tokio::join!(biased; release, self.host.run_ended(alerts, &finished, attempts.variables(), log));
        }
        if attempts.store_forgot() {
            name_unsafe_settings(link, log).await;
        }
        may_go_on
    }

    /// `None` if the job is not to run, with the reason noted.
    async fn acquire<'l>(&'l self, link: &'l mut Link, run_id: Uuid, log: &Log) -> Option<LockScope<'l>> {
        let Plan { backend, policy, .. } = self.plan;
        let scope = match boxed(|| self.lock.acquire(link, run_id, self.cancelled())).await {
            Ok(Acquired::Held(held)) => LockScope::Own(held),
            Ok(Acquired::Nested(ancestor)) => LockScope::Ancestor(ancestor),
            Ok(Acquired::Skipped(skip)) => {
                self.skip.replace(Some((run_id, skip)));
                return None;
            }
            Err(Failure::Store(fault @ Fault::Unreachable(_))) if policy.runs_without_store => {
                log.error("unlocked", format!("{}; running unlocked", backend.error(&fault).message));
                LockScope::Unlocked
            }
            Err(failure) => {
                self.note_failure(failure, log);
                return None;
            }
        };
        let Some(signal) = self.host.interruption() else { return Some(scope) };
        self.give_back(scope, Err(Finished::unstarted(Status::Signal(signal)).miss()), log).await;
        self.note(Some(Status::Signal(signal)), true);
        None
    }

    fn note_failure(&self, failure: Failure, log: &Log) {
        let Plan { backend, request, .. } = self.plan;
        let status = match failure {
            Failure::Cancelled => self.host.interruption().map(Status::Signal),
            Failure::Store(fault @ Fault::Unreachable(_))
                if !self.host.is_outage_news(self.lock.request()) =>
            {
                let error = backend.error(&fault);
                log.info("error", error.message);
                Some(error.exit.into())
            }
            failure => Some(log.fail(explain::failure(backend, request, failure))),
        };
        self.note(status, true);
    }

    /// After a miss the job never started, and its claim goes back too. Returns whether the store
    /// took it. A failure here never changes the job's status.
    async fn give_back(&self, scope: LockScope<'_>, ending: Result<Report, Miss>, log: &Log) -> bool {
        let LockScope::Own(held) = scope else { return false };
        let release = async {
            match &ending {
                Ok(report) => boxed(|| held.release(report)).await,
                Err(miss) => boxed(|| held.abandon(miss)).await.map(|()| None),
            }
        };
        let shutdown = async {
            self.host.interrupted().await;
            sleep(SHUTDOWN_GRACE).await;
            Err(Fault::unreachable("no answer before we were asked to stop"))
        };
        let result = tokio::select! { biased; result = release => result, result = shutdown => result };
        match &result {
            Ok(Some(pause)) => log.error("breaker_opened", explain::pause(pause)),
            Err(fault) if !ending.as_ref().is_ok_and(|report| report.outcome == Outcome::Lost) => {
                let cause = self.plan.backend.error(fault).message;
                log.error(
                    "release_failed",
                    format!("{cause}; the result is not recorded, and the lock will expire by itself"),
                );
            }
            _ => {}
        }
        result.is_ok()
    }

    async fn cancelled(&self) {
        let mut halt = self.halt.subscribe();
        tokio::select! {
            biased;
            () = self.host.interrupted() => {}
            _ = halt.wait_for(|halt| *halt) => {}
        }
    }

    fn note(&self, status: Option<Status>, halt: bool) {
        let has_failed = self.status.get().is_some_and(|earlier| earlier != Status::Code(0));
        if status.is_some() && !has_failed {
            self.status.set(status);
        }
        self.halt.send_modify(|halted| *halted |= halt);
    }

    fn report_skip(&self, skip: &Skip, log: &Log) {
        let ours = &self.plan.request.who.program;
        let is_cron = self.plan.caller.is_cron();
        let why = explain::skip(skip) + &explain::how_to_repeat(skip, &self.plan.key, is_cron);
        match skip {
            Skip::Claimed { claim_id, node, programs, .. } if !programs.contains(ours) => {
                let clash = format!(
                    "{claim_id} was taken by {node} for a different program, {}",
                    programs.join(", ")
                );
                log.error("skipped", format!("skipped {ours}: {clash}; give each job a key of its own"));
            }
            Skip::Clash { .. } => {
                log.error(
                    "skipped",
                    format!(
                        "skipped {ours}: {}; give each job a key of its own, or add --wait",
                        explain::skip(skip)
                    ),
                );
            }
            Skip::Blocked { is_news, .. } if *is_news || !is_cron => log.error("blocked", why),
            // Under cron any byte is a mail.
            _ if is_cron => log.info("skipped", format!("skipped: {why}{}", self.evidence())),
            _ => log.notice("skipped", format!("skipped: {why}")),
        }
    }

    /// A clause that says how the firing was chosen, if there is one.
    fn evidence(&self) -> String {
        let request = self.lock.request();
        let firing = request.claim_id().and_then(ClaimId::firing);
        firing
            .map(|firing| {
                format!("; the firing is {firing}, as {}", explain::evidence(request, &self.plan.because))
            })
            .unwrap_or_default()
    }
}

/// For a store that lost or forgot a lease, as one that evicts keys does.
async fn name_unsafe_settings(link: &mut Link, log: &Log) {
    for finding in timeout(SHUTDOWN_GRACE, link.store.inspect()).await.into_iter().flatten().flatten() {
        log.error("unsafe_backend", format!("{}; {}", finding.problem, finding.remedy));
    }
}
