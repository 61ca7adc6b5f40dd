//! Runs by hand among those of the schedule.

use std::time::Duration;

use cronlock::lock::Outcome::{Absent, Failed, Succeeded};
use cronlock::lock::rules::misses::overdue_firings;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::network::Network;
use crate::scenario::{EPOCH, FIRINGS, PERIOD};
use crate::stage::{Stage, firing, forced};
use crate::{between, chance, simulate};

const HOUR: Duration = Duration::from_hours(1);

#[test]
fn under_faults_a_forced_run_joins_no_holder_and_lets_no_host_run_a_firing_twice() {
    let mut forced_runs = 0;
    for seed in 0..60 {
        simulate(seed, async || {
            let stage = Stage::new(Network::random(3, false));
            let part = || (between(0.0..4.0), u8::from(chance(0.3)));
            // Host 2 is the operator's.
            let call = async |(host, n): (usize, u32)| {
                sleep(PERIOD * n + between(0.0..8.0)).await;
                let plan = stage.plan(host, "k", firing("*/10 * * * * *", "UTC", EPOCH + PERIOD * n));
                stage.run(if host == 2 { forced(plan) } else { plan }, &part).await
            };
            let calls = (0..3).flat_map(|host| (0..FIRINGS).map(move |n| (host, n)));
            tokio::join!(biased; stage.network.make_trouble(), join_all(calls.map(call)));
            // With no store in common, a fallback promises neither.
            if stage.network.fails_in_turn() {
                return;
            }
            stage.assert_one_at_a_time("k");
            let played = stage.played("k");
            for (place, run) in played.iter().enumerate().filter(|(_, run)| run.host != 2) {
                assert!(
                    played[..place].iter().all(|earlier| earlier.tick != run.tick),
                    "seed {seed}: {played:?}"
                );
            }
            forced_runs += played.iter().filter(|run| run.host == 2).count();
        });
    }
    assert!(forced_runs > 30);
}

#[test]
fn absent_firings_stay_on_record_and_only_the_latest_mends_the_job() {
    simulate(1, async || {
        let stage = Stage::new(Network::fallback());
        let plan = |n: u32| stage.plan(0, "k", firing("0 * * * *", "UTC", EPOCH + HOUR * n));
        let exits = |code: u8| move || (Duration::ZERO, code);
        let standing = async || {
            let txn = stage.look("k").await;
            assert_eq!(txn.state.calendar.as_ref().unwrap().latest, EPOCH);
            (txn.state.tally.last.as_ref().unwrap().outcome, overdue_firings(&txn.state, txn.now).is_some())
        };
        stage.run(plan(0), &exits(0)).await;
        sleep(HOUR * 3 + HOUR / 2).await;
        stage.run(forced(plan(2)), &exits(0)).await;
        assert_eq!(standing().await, (Absent, false));
        stage.run(forced(plan(3)), &exits(0)).await;
        stage.run(forced(plan(1)), &exits(1)).await;
        assert_eq!(standing().await, (Succeeded, false));
        sleep(HOUR).await;
        assert_eq!(standing().await, (Succeeded, true));

        stage.run(plan(4), &exits(0)).await;
        let history: Vec<_> = stage.history("k").await.iter().map(|run| (run.outcome, run.count())).collect();
        let expected =
            [(Succeeded, 1), (Absent, 3), (Succeeded, 1), (Succeeded, 1), (Failed, 1), (Succeeded, 1)];
        assert_eq!(history, expected);
    });
}
