//! A host: its cron, and the machine that its calls of cronlock run on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;

use cronlock::clock::Moment;
use cronlock::exit::{Exit, Result};
use cronlock::job::{EnvChanges, Spec};
use cronlock::lock::{Mode, Outcome, Request, Skip};
use cronlock::log::{Level, Log};
use cronlock::run::{Conclusion, Finished, Host, Runner};
use futures_util::future::join_all;
use tokio::time::sleep;
use uuid::Uuid;

use crate::checker::{Call, End};
use crate::guard::Guarded;
use crate::scenario::{FIRINGS, PERIOD, World};
use crate::{between, chance, now};

/// Fires by a wall clock that is off, and that may step back and fire again.
pub async fn live(world: &Rc<World>, host: usize) {
    let skew = between(0.0..if chance(0.2) && !world.is_calm { 12.0 } else { 0.02 });
    let mut firings: Vec<_> = (0..FIRINGS).map(|firing| (firing, PERIOD * firing + skew)).collect();
    if chance(0.2) && !world.is_calm {
        firings.push((fastrand::u32(..FIRINGS), between(0.0..30.0)));
    }
    let fire = async |(firing, at)| {
        sleep(at).await;
        let call = Call { host, firing, began: now() };
        let end = with_bad_luck(world, run(world, call)).await;
        world.checker.call_ended(call, end);
    };
    join_all(firings.into_iter().map(fire)).await;
}

/// Whether a new firing runs.
pub async fn last_call(world: &Rc<World>) -> bool {
    let call = Call { host: 0, firing: FIRINGS, began: now() };
    run(world, call).await == End::Ran
}

/// cronlock may be killed, or frozen for a while. Neither touches the guard.
async fn with_bad_luck(world: &World, cronlock: impl Future<Output = End>) -> End {
    let mut cronlock = pin!(cronlock);
    if world.is_calm || chance(0.6) {
        return cronlock.await;
    }
    // Often within the few messages of an acquire.
    let mut lifetime = pin!(sleep(between(0.0..if chance(0.4) { 0.03 } else { 6.0 })));
    let before = poll_fn(|context| {
        if lifetime.as_mut().poll(context).is_ready() {
            None.into()
        } else {
            cronlock.as_mut().poll(context).map(Some)
        }
    });
    match before.await {
        Some(end) => end,
        None if chance(0.5) => End::Crashed,
        None => {
            sleep(between(0.0..14.0)).await;
            cronlock.await
        }
    }
}

async fn run(world: &Rc<World>, call: Call) -> End {
    let plan = world.plan(call.host, call.firing);
    let may_fail = !world.is_calm && call.firing < FIRINGS;
    let machine = Machine {
        world,
        call,
        mode: &plan.request.mode,
        may_fail,
        // Often within the few messages of an acquire.
        signal_at: (may_fail && chance(0.08))
            .then(|| now() + between(0.0..if chance(0.6) { 0.02 } else { 6.0 })),
        runs: RefCell::default(),
        has_run: Cell::new(false),
        has_trouble: Cell::new(false),
    };
    let name = format!("{}/{}", plan.backend.node, call.firing);
    let sink = if world.checker.tell { print_and_note } else { note };
    let log = Log { level: Level::Info, key: Some(name.clone()), sink, ..Log::default() };
    let said_before = OUTAGES_TOLD.with_borrow(Vec::len);
    let Conclusion { status, skip } = Runner::new(&plan, &machine, &log).run().await;
    if OUTAGES_TOLD.with_borrow(|lines| lines[said_before..].iter().any(|line| line.contains(&name))) {
        machine.has_trouble.set(true);
    }
    match skip {
        Some(Skip::Claimed { .. }) => End::FoundClaimed,
        Some(_) => End::FoundBusy,
        // A job exits 0 or 1, and the first failure hides what follows it.
        None if status.code() > 1 || machine.has_trouble.get() => End::Error,
        None => {
            assert!(machine.has_run.get(), "exit {} with no run", status.code());
            End::Ran
        }
    }
}

thread_local!(static OUTAGES_TOLD: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

/// A call whose first shard failed shows a later outage only in its messages.
fn note(line: String) {
    if line.contains("cannot reach") {
        OUTAGES_TOLD.with_borrow_mut(|lines| lines.push(line));
    }
}

fn print_and_note(line: String) {
    print!("{:8.3} {line}", now().0.as_secs_f64());
    note(line);
}

struct Machine<'a> {
    world: &'a Rc<World>,
    call: Call,
    mode: &'a Mode,
    may_fail: bool,
    /// When cronlock gets TERM.
    signal_at: Option<Moment>,
    /// By run id: when its acquire began, and the checker's number of its job.
    runs: RefCell<BTreeMap<String, (Moment, Option<usize>)>>,
    has_run: Cell<bool>,
    has_trouble: Cell<bool>,
}

impl Host for Machine<'_> {
    type Job<'a>
        = Guarded
    where
        Self: 'a;
    type Alerts = Uuid;

    fn now() -> Moment {
        now()
    }

    fn new_run_id(&self) -> Uuid {
        let run_id = crate::scenario::new_run_id();
        self.runs.borrow_mut().insert(run_id.to_string(), (now(), None));
        run_id
    }

    fn start_job(&self, spec: &Spec) -> Result<Guarded> {
        if self.may_fail && chance(0.03) {
            return Err(Exit::NotFound.because("the job is missing"));
        }
        Ok(Guarded::start(self.world, spec, self.may_fail, self.signal_at, || {
            let run_id = spec.variables.iter().find(|(name, _)| *name == "CRONLOCK_RUN_ID").unwrap();
            let mut runs = self.runs.borrow_mut();
            let (asked, job) = runs.get_mut(run_id.1.as_ref().unwrap()).unwrap();
            self.has_run.set(true);
            *job.insert(self.world.checker.job_started(
                self.world,
                self.call,
                self.mode,
                *asked,
                &spec.variables,
            ))
        }))
    }

    fn interruption(&self) -> Option<i32> {
        self.signal_at.filter(|at| *at <= now()).map(|_| libc::SIGTERM)
    }

    async fn interrupted(&self) {
        match self.signal_at {
            Some(at) => sleep(at.since(now())).await,
            None => pending().await,
        }
    }

    fn is_outage_news(&self, _: &Request) -> bool {
        true
    }

    fn run_started(&self, run_id: Uuid) -> Uuid {
        run_id
    }

    async fn run_ended(&self, run_id: Uuid, finished: &Finished, _: EnvChanges, _: &Log) {
        let Finished { report, is_recorded, has_started, .. } = finished;
        // A shutdown counts as a death.
        let is_cut_off = report.interrupted && report.outcome == Outcome::Failed;
        let outcome = if is_cut_off { Outcome::Lost } else { report.outcome };
        if !is_recorded || !has_started || matches!(outcome, Outcome::Lost | Outcome::Stopped) {
            self.has_trouble.set(true);
        }
        if let Some(job) = self.runs.borrow()[&run_id.to_string()].1 {
            self.world.checker.job_reported(self.world, job, outcome, *is_recorded);
        }
    }
}
