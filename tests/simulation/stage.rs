//! The real run on a machine whose jobs follow a script, with a record of what ran where and when.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::exit::{Result, Status};
use cronlock::firing::Caller;
use cronlock::job::{Cause, Ending, EnvChanges, Order, Spec, Survivor};
use cronlock::lock::{ByHand, ClaimRequest, Evidence, Excerpt, Link, Request, Run, Txn};
use cronlock::log::{Level, Log};
use cronlock::run::task::Task;
use cronlock::run::{AlertPlan, Conclusion, Finished, Host, Plan, Policy, Runner, RunningJob};
use cronlock::schedule::Timetable;
use jiff::Timestamp;
use tokio::time::sleep;
use uuid::Uuid;

use crate::network::Network;
use crate::now;
use crate::scenario::plain_request;

const STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Debug)]
pub struct Played {
    pub key: String,
    pub host: usize,
    pub tick: Option<Timestamp>,
    pub began: Moment,
    pub ended: Option<Moment>,
    pub has_succeeded: bool,
}

pub struct Stage {
    pub network: Network,
    played: RefCell<Vec<Played>>,
}

/// How long a job takes, and its exit code.
pub type Part<'a> = &'a dyn Fn() -> (Duration, u8);

pub fn firing(schedule: &str, zone: &str, firing: Timestamp) -> Option<ClaimRequest> {
    let timetable = Timetable { schedules: vec![schedule.parse().unwrap()], zone: zone.parse().unwrap() };
    assert!(timetable.fires_at(firing), "{firing}");
    Some(ClaimRequest::of_firing(firing, Some(timetable), Evidence::Line))
}

pub fn forced(mut plan: Plan) -> Plan {
    plan.request.by_hand = Some(ByHand { user: "operator".into(), force: true });
    plan
}

impl Stage {
    pub fn new(network: Network) -> Self {
        Self { network, played: RefCell::default() }
    }

    pub fn plan(&self, host: usize, key: &str, claim: Option<ClaimRequest>) -> Plan {
        Plan {
            key: key.parse().unwrap(),
            task: Task::Shell("job".into()),
            caller: Caller::Other,
            backend: self.network.backend(host),
            request: Request { claim, ..plain_request(host) },
            because: String::new(),
            policy: Policy { skip_code: 75, ..Policy::default() },
            alerts: AlertPlan::default(),
        }
    }

    /// To drop this future is to kill the host.
    pub async fn run(&self, plan: Plan, part: Part<'_>) -> Conclusion {
        self.run_until(plan, part, None).await
    }

    /// cronlock gets TERM at `signal_at`.
    pub async fn run_until(&self, plan: Plan, part: Part<'_>, signal_at: Option<Moment>) -> Conclusion {
        let log = Log { level: Level::Error, sink: drop, ..Log::default() };
        let machine = Machine { stage: self, plan: &plan, part, signal_at };
        // Unoptimised, a few of these futures side by side would overflow a test's stack.
        Box::pin(Runner::new(&plan, &machine, &log).run()).await
    }

    pub fn played(&self, key: &str) -> Vec<Played> {
        self.played.borrow().iter().filter(|played| played.key == key).cloned().collect()
    }

    #[track_caller]
    pub fn assert_one_at_a_time(&self, key: &str) {
        for pair in self.played(key).windows(2) {
            assert!(pair[0].ended.is_some_and(|end| end <= pair[1].began), "{pair:?}");
        }
    }

    pub fn link(&self, key: &str) -> Link {
        Link { key: key.parse().unwrap(), ..self.network.link(0) }
    }

    pub async fn look(&self, key: &str) -> Txn {
        self.link(key).look(&[]).await.unwrap()
    }

    /// Oldest first.
    pub async fn history(&self, key: &str) -> Vec<Run> {
        let mut runs = self.link(key).history(usize::MAX, |_| true).await.unwrap();
        runs.sort_by_key(|run| run.number);
        runs
    }
}

struct Machine<'a> {
    stage: &'a Stage,
    plan: &'a Plan,
    part: Part<'a>,
    signal_at: Option<Moment>,
}

impl Host for Machine<'_> {
    type Job<'a>
        = Scripted<'a>
    where
        Self: 'a;
    type Alerts = ();

    fn now() -> Moment {
        now()
    }

    fn new_run_id(&self) -> Uuid {
        crate::scenario::new_run_id()
    }

    fn start_job(&self, spec: &Spec) -> Result<Scripted<'_>> {
        let (length, code) = (self.part)();
        let tick = spec.variables.iter().find(|(name, _)| *name == "CRONLOCK_TICK").unwrap();
        let mut played = self.stage.played.borrow_mut();
        played.push(Played {
            key: self.plan.key.to_string(),
            host: self.plan.backend.node["host".len()..].parse().unwrap(),
            tick: tick.1.as_ref().map(|text| text.parse().unwrap()),
            began: now(),
            ended: None,
            has_succeeded: false,
        });
        Ok(Scripted {
            stage: self.stage,
            place: played.len() - 1,
            end: (now() + length, code),
            signal_at: self.signal_at,
            term: Cell::new(spec.deadline.unwrap().term()),
            cause: Cell::new(None),
        })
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

    fn run_started(&self, _: Uuid) {}

    async fn run_ended(&self, (): (), _: &Finished, _: EnvChanges, _: &Log) {}
}

/// A job that obeys TERM at once.
struct Scripted<'a> {
    stage: &'a Stage,
    place: usize,
    end: (Moment, u8),
    signal_at: Option<Moment>,
    term: Cell<Moment>,
    cause: Cell<Option<Cause>>,
}

impl RunningJob for Scripted<'_> {
    fn order(&self, order: Order) {
        match order {
            Order::Extend(deadline) => self.term.set(deadline.term()),
            Order::End(cause, _) => self.cause.set(Some(cause)),
            Order::Forward(_) | Order::Insist => {}
        }
    }

    async fn wait(&self) -> Result<Ending> {
        loop {
            let cause = self.cause.get().or((self.term.get() <= now()).then_some(Cause::Lost));
            let status = if cause.is_some() || self.signal_at.is_some_and(|at| at <= now()) {
                Status::Signal(libc::SIGTERM)
            } else if self.end.0 <= now() {
                Status::Code(self.end.1)
            } else {
                sleep(STEP).await;
                continue;
            };
            let played = &mut self.stage.played.borrow_mut()[self.place];
            (played.ended, played.has_succeeded) = (Some(now()), status == Status::Code(0));
            return Ok(Ending { status: Some(status), cause, usage: None });
        }
    }

    async fn survivor(&self) -> Survivor {
        pending().await
    }

    fn output_so_far(&self) -> Excerpt {
        Excerpt { text: String::new(), skipped: 0 }
    }

    async fn output(&self) -> Option<Excerpt> {
        None
    }
}

impl Drop for Scripted<'_> {
    fn drop(&mut self) {
        self.stage.played.borrow_mut()[self.place].ended.get_or_insert(now());
    }
}
