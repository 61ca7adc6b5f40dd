//! `--keep-running`.

use std::cell::Cell;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::lock::{Skip, Wait};
use cronlock::run::Plan;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::scenario::TTL;
use crate::stage::Stage;
use crate::{between, chance, now, simulate};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

fn worker(stage: &Stage, host: usize) -> Plan {
    let mut plan = stage.plan(host, "k", None);
    (plan.request.keep_running, plan.request.wait) = (true, Wait::Forever);
    plan
}

fn works() -> (Duration, u8) {
    (Duration::from_hours(1000), 0)
}

/// Whether it is in a crash loop, and whether it runs nowhere.
async fn troubles(stage: &Stage) -> (bool, bool) {
    let summary = stage.link("k").summary().await.unwrap();
    assert_eq!(summary.problems().is_empty(), !summary.is_failing() && !summary.overdue);
    (summary.is_failing(), summary.overdue)
}

#[test]
fn under_faults_one_copy_runs_and_calls_do_not_pile_up() {
    for seed in 0..25 {
        simulate(seed, async || {
            let (stage, alive) = (Stage::new(Network::random(3, false)), Cell::new(0));
            let is_stormy = || now() < stage.network.quiet_after();
            let part = || if is_stormy() && chance(0.5) { (between(0.0..9.0), 1) } else { works() };
            let call = async |(host, n): (usize, u32)| {
                sleep(SECOND * 10 * n + between(0.0..0.02)).await;
                let life =
                    if is_stormy() && chance(0.3) { between(0.0..9.0) } else { Duration::from_hours(1) };
                alive.set(alive.get() + 1);
                let _ = timeout(life, stage.run(worker(&stage, host), &part)).await;
                alive.set(alive.get() - 1);
            };
            let calls = join_all((0..3).flat_map(|host| (0..12).map(move |n| (host, n))).map(call));
            let check = async {
                sleep(MINUTE * 2).await;
                assert_eq!(alive.get(), 3, "seed {seed}");
                assert_eq!(
                    stage.played("k").iter().filter(|run| run.ended.is_none()).count(),
                    1,
                    "seed {seed}"
                );
                // With no store in common, a fallback does not promise this.
                if !stage.network.fails_in_turn() {
                    stage.assert_one_at_a_time("k");
                }
            };
            let fleet = async { tokio::join!(biased; stage.network.make_trouble(), calls) };
            tokio::select! { biased; () = check => {}, _ = fleet => panic!("seed {seed}: every call ended") }
        });
    }
}

#[test]
fn a_standby_takes_over_at_once_after_a_stop_and_in_a_ttl_after_a_death() {
    simulate(1, async || {
        let stage = Stage::new(Network::fallback());
        let stopped = stage.run_until(worker(&stage, 0), &works, Some(Moment(MINUTE)));
        let killed = async |host: usize, from, life| {
            sleep(from).await;
            assert!(timeout(life, stage.run(worker(&stage, host), &works)).await.is_err());
        };
        let twin = async {
            sleep(SECOND * 9).await;
            assert!(matches!(stage.run(worker(&stage, 1), &works).await.skip, Some(Skip::KeptHere)));
        };
        tokio::join!(stopped, twin, killed(1, SECOND, SECOND * 99), killed(2, SECOND * 2, MINUTE * 9));
        let played = stage.played("k");
        let gap = |n: usize| played[n + 1].began.since(played[n].ended.unwrap());
        assert!(played.len() == 3 && gap(0) < SECOND / 4 && gap(1) < TTL + TTL / 4, "{played:?}");
        assert_eq!(troubles(&stage).await, (false, false));
        sleep(TTL * 2).await;
        assert_eq!(troubles(&stage).await, (false, true));
    });
}

#[test]
fn a_crash_loop_slows_down_for_the_whole_fleet_and_shows_until_a_steady_run() {
    simulate(1, async || {
        let stage = Stage::new(Network::fallback());
        let part = || if now() < Moment(MINUTE * 5) { (Duration::ZERO, 1) } else { works() };
        let hosts = join_all([0, 1].map(|host| stage.run(worker(&stage, host), &part)));
        let check = async {
            sleep(MINUTE * 5).await;
            assert_eq!((stage.played("k").len(), troubles(&stage).await), (10, (true, false)));
            sleep(MINUTE * 6).await;
            assert_eq!(troubles(&stage).await, (false, false));
        };
        tokio::select! { biased; () = check => {}, _ = hosts => panic!("the calls ended") }
    });
}

#[test]
fn a_worker_is_not_overdue_as_soon_as_a_long_pause_ends() {
    simulate(1, async || {
        let stage = Stage::new(Network::fallback());
        stage.run_until(worker(&stage, 0), &works, Some(Moment(SECOND))).await;
        stage.link("k").pause("host0", Some(MINUTE * 10), None).await.unwrap();
        for _ in 0..10 {
            assert!(matches!(stage.run(worker(&stage, 0), &works).await.skip, Some(Skip::Paused(_))));
            sleep(MINUTE).await;
        }
        assert_eq!(troubles(&stage).await, (false, false));
        sleep(MINUTE * 3).await;
        assert_eq!(troubles(&stage).await, (false, true));
    });
}
