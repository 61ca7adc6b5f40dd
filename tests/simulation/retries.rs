//! `--failover` with `--retries`.

use std::time::Duration;

use cronlock::exit::Status;
use cronlock::lock::{Mode, Retries, Shards};
use cronlock::run::Plan;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::scenario::EPOCH;
use crate::stage::{Stage, firing};
use crate::{between, chance, now, simulate};

const SECOND: Duration = Duration::from_secs(1);

fn plan(stage: &Stage, host: usize, shards: u32) -> Plan {
    let mut plan = stage.plan(host, "k", firing("0 * * * *", "UTC", EPOCH));
    (plan.request.failover, plan.request.retries) = (true, Some(Retries { count: 2, first_delay: SECOND }));
    (plan.policy.retries, plan.policy.retry_delay) = (2, SECOND);
    plan.request.claim.iter_mut().for_each(|claim| claim.repeatable = true);
    if shards > 1 {
        plan.request.mode = Mode::Shards(Shards::numbered(shards));
    }
    plan
}

#[test]
fn a_broken_host_that_always_comes_first_costs_no_firing() {
    for seed in 0..30 {
        simulate(seed, async || {
            let (stage, shards) = (Stage::new(Network::random(2, true)), fastrand::u32(1..=3));
            let broken = stage.run(plan(&stage, 0, shards), &|| (between(0.0..0.1), 1));
            let healthy = async {
                sleep(between(0.1..1.0)).await;
                stage.run(plan(&stage, 1, shards), &|| (between(0.0..0.3), 0)).await
            };
            let (broken, healthy) = tokio::join!(broken, healthy);
            assert_eq!((broken.status, healthy.status), (Status::Code(75), Status::Code(0)), "seed {seed}");
            assert_eq!(stage.played("k").iter().filter(|run| run.has_succeeded).count(), shards as usize);
        });
    }
}

#[test]
fn a_lone_host_makes_its_own_retries_and_they_count_as_one_failure() {
    simulate(1, async || {
        let stage = Stage::new(Network::fallback());
        let mut plan = plan(&stage, 0, 1);
        plan.request.start_by = Some(now() + SECOND);
        assert_eq!(stage.run(plan, &|| (SECOND, 7)).await.status, Status::Code(7));
        let attempts: Vec<_> = stage.history("k").await.iter().map(|run| run.attempt).collect();
        assert_eq!((attempts, stage.look("k").await.state.tally.failures_in_a_row), (vec![1, 2, 3], 1));
    });
}

#[test]
fn under_faults_attempts_never_overlap_and_end() {
    for seed in 0..80 {
        simulate(seed, async || {
            let stage = Stage::new(Network::random(3, false));
            let part = || (between(0.0..2.0), u8::from(chance(0.7)));
            let call = async |host| {
                sleep(between(0.0..2.0)).await;
                timeout(Duration::from_hours(1), stage.run(plan(&stage, host, 1), &part))
                    .await
                    .expect("stuck")
            };
            tokio::join!(biased; stage.network.make_trouble(), join_all((0..3).map(call)));
            if !stage.network.fails_in_turn() {
                stage.assert_one_at_a_time("k");
                // Two retries, and three holders that are taken for dead.
                assert!(stage.played("k").len() <= 6, "seed {seed}");
            }
        });
    }
}
