//! What a seed decides: the job, the stores, and how bad things get.

use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::firing::Caller;
use cronlock::lock::{ClaimId, ClaimRequest, Mode, Request, Routing, Shards, Wait, Who};
use cronlock::run::task::Task;
use cronlock::run::{AlertPlan, Plan, Policy};
use jiff::Timestamp;
use uuid::{Builder, Uuid};

use crate::checker::Checker;
use crate::network::Network;
use crate::{between, chance, now};

pub const TTL: Duration = Duration::from_secs(6);
pub const PERIOD: Duration = Duration::from_secs(10);
pub const FIRINGS: u32 = 3;
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Nothing,
    /// Cron's minute.
    Minute,
    Schedule,
    Id,
}

pub struct World {
    pub hosts: usize,
    /// `Shared` stands for a mix of readers and writers.
    pub mode: Mode,
    pub claim: Claim,
    pub wait: Wait,
    pub failover: bool,
    pub replace: bool,
    /// Nothing fails, and jobs are short.
    pub is_calm: bool,
    full_queue: usize,
    retries: u32,
    parallel: u32,
    hold: Duration,
    jitter: Duration,
    pub network: Network,
    pub checker: Checker,
}

impl World {
    pub fn random(tell: bool) -> Self {
        let modes = [
            Mode::Exclusive,
            Mode::Exclusive,
            Mode::Shared,
            Mode::Slots(2),
            Mode::Shards(Shards::numbered(3)),
        ];
        let mode = fastrand::choice(modes).unwrap();
        let claims = [Claim::Nothing, Claim::Minute, Claim::Schedule, Claim::Schedule, Claim::Id];
        let may_claim = matches!(mode, Mode::Exclusive | Mode::Shards(_));
        let claim = fastrand::choice(claims).filter(|_| may_claim).unwrap_or(Claim::Nothing);
        let (hosts, is_calm) = (fastrand::usize(2..=4), chance(0.15));
        let replace = mode == Mode::Exclusive && !is_calm && chance(0.1);
        let waits = [Wait::No, Wait::No, Wait::For(PERIOD / 2), Wait::Forever];
        let world = Self {
            hosts,
            wait: fastrand::choice(waits).filter(|_| !replace).unwrap_or(Wait::Forever),
            failover: claim != Claim::Nothing && chance(0.3),
            retries: if !is_calm && chance(0.2) { 2 } else { 0 },
            parallel: fastrand::u32(1..=2),
            hold: if !is_calm && chance(0.1) { between(0.0..4.0) } else { Duration::ZERO },
            jitter: if claim != Claim::Nothing && chance(0.1) { between(0.0..2.0) } else { Duration::ZERO },
            network: Network::random(hosts, is_calm),
            checker: Checker::new(tell),
            // So that a few hosts make a line.
            full_queue: fastrand::choice([0, 1, Request::FULL_QUEUE]).unwrap(),
            mode,
            claim,
            replace,
            is_calm,
        };
        let Self { mode, wait, failover, hold, full_queue, network, .. } = &world;
        world.checker.note(|| format!("{hosts} hosts, {mode}, {claim:?}, {wait:?}, full at {full_queue}, failover {failover}, replace {replace}, hold {hold:?}, calm {is_calm}, {network}"));
        world
    }

    pub fn plan(&self, host: usize, firing: u32) -> Plan {
        Plan {
            key: "k".parse().unwrap(),
            task: Task::Shell("job".into()),
            caller: Caller::Other,
            backend: self.network.backend(host),
            request: self.request(host, firing),
            because: String::new(),
            policy: Policy {
                parallel: self.parallel,
                kill_after: Duration::from_millis(500),
                retries: self.retries,
                retry_delay: Duration::from_millis(500),
                capture: chance(0.5),
                skip_code: 75,
                ..Policy::default()
            },
            alerts: AlertPlan::default(),
        }
    }

    fn request(&self, host: usize, firing: u32) -> Request {
        let claim_id = match self.claim {
            Claim::Nothing => None,
            Claim::Id => Some(ClaimId::Id(firing.to_string())),
            Claim::Minute | Claim::Schedule => Some(ClaimId::Firing(EPOCH + PERIOD * firing)),
        };
        let claiming = |claim_id| ClaimRequest {
            repeatable: self.claim == Claim::Minute,
            ..ClaimRequest::new(claim_id, Duration::from_hours(25))
        };
        Request {
            mode: if self.mode == Mode::Shared && chance(0.3) { Mode::Exclusive } else { self.mode.clone() },
            claim: claim_id.map(claiming),
            wait: self.wait,
            full_queue: self.full_queue,
            replace: self.replace,
            failover: self.failover,
            hold: self.hold,
            routing: Routing { jitter: self.jitter, ..Routing::default() },
            ..plain_request(host)
        }
    }

    /// When no fault, no late message and no lease of the dead is left.
    pub fn calm_after(&self) -> Moment {
        now().max(self.network.quiet_after()) + TTL + self.network.expiry_delay() + self.hold
    }
}

/// Of version 4, like a real one, but from the seed.
pub fn new_run_id() -> Uuid {
    Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid()
}

pub fn plain_request(host: usize) -> Request {
    Request::new(Who::new(&format!("host{host}"), "job"), TTL)
}
