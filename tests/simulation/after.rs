//! `--after`: the key `b` runs after the key `a`.

use std::time::Duration;

use cronlock::lock::rules::misses::overdue_firings;
use cronlock::lock::{ClaimId, ClaimRequest, Mode, Outcome, Shards, Skip};
use cronlock::run::{Conclusion, Plan};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::scenario::{EPOCH, FIRINGS, PERIOD};
use crate::stage::{Stage, firing, forced};
use crate::{between, chance, now, simulate};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

fn succeeds() -> (Duration, u8) {
    (Duration::from_secs(1), 0)
}

fn fails() -> (Duration, u8) {
    (Duration::from_secs(1), 1)
}

fn after_a(mut plan: Plan) -> Plan {
    plan.policy.after.keys = vec!["a".parse().unwrap()];
    plan
}

fn hourly(stage: &Stage, host: usize, key: &str, n: u32) -> Plan {
    let plan = stage.plan(host, key, firing("0 * * * *", "UTC", EPOCH + HOUR * n));
    if key == "b" { after_a(plan) } else { plan }
}

#[track_caller]
fn assert_blocked(conclusion: Conclusion, text: &str) {
    assert!(
        matches!(&conclusion.skip, Some(Skip::Blocked { why, .. }) if why.contains(text)),
        "{:?}",
        conclusion.skip
    );
}

fn story(story: impl AsyncFnOnce(&Stage)) {
    simulate(1, async || story(&Stage::new(Network::fallback())).await);
}

#[test]
fn under_faults_a_job_starts_only_once_every_shard_before_it_has_succeeded() {
    let mut followers = 0;
    for seed in 0..60 {
        simulate(seed, async || {
            let (is_calm, shards, failover) = (chance(0.3), fastrand::u32(1..=3), chance(0.3));
            let stage = Stage::new(Network::random(2, is_calm));
            let part = || (between(0.0..1.0), u8::from(!is_calm && chance(0.2)));
            let call = async |(host, n, key): (usize, u32, &str)| {
                sleep(PERIOD * n + between(0.0..2.0)).await;
                let mut plan = stage.plan(host, key, firing("*/10 * * * * *", "UTC", EPOCH + PERIOD * n));
                if key == "b" {
                    plan = after_a(plan);
                } else if shards > 1 {
                    (plan.request.mode, plan.request.failover) =
                        (Mode::Shards(Shards::numbered(shards)), failover);
                }
                let life = if !is_calm && chance(0.1) { between(0.0..2.0) } else { HOUR };
                timeout(life, stage.run(plan, &part)).await
            };
            let calls = (0..FIRINGS).flat_map(|n| [(0, n, "a"), (1, n, "a"), (0, n, "b"), (1, n, "b")]);
            tokio::join!(biased; stage.network.make_trouble(), join_all(calls.map(call)));
            for run in stage.played("b") {
                let mut before = stage.played("a");
                before.retain(|a| a.tick == run.tick && a.has_succeeded && a.ended <= Some(run.began));
                assert!(before.len() >= shards as usize, "seed {seed}: {run:?}");
                followers += 1;
            }
            assert!(!is_calm || stage.played("b").len() == FIRINGS as usize, "seed {seed}");
        });
    }
    assert!(followers > 60);
}

#[test]
fn a_failure_blocks_once_for_the_fleet_until_both_are_run_by_hand() {
    story(async |stage| {
        stage.run(hourly(stage, 0, "a", 0), &fails).await;
        for host in [0, 1] {
            assert_blocked(stage.run(hourly(stage, host, "b", 0), &succeeds).await, "a failed");
        }
        assert_blocked(stage.run(forced(hourly(stage, 0, "b", 0)), &succeeds).await, "a failed");
        stage.run(forced(hourly(stage, 0, "a", 0)), &succeeds).await;
        stage.run(forced(hourly(stage, 0, "b", 0)), &succeeds).await;
        let outcomes: Vec<_> = stage.history("b").await.iter().map(|run| run.outcome).collect();
        assert_eq!(outcomes, [Outcome::Blocked, Outcome::Succeeded]);
    });
}

#[test]
fn it_waits_for_a_late_host_without_counting_as_absent_but_not_past_its_next_firing() {
    story(async |stage| {
        let is_overdue = async || {
            let txn = stage.look("b").await;
            overdue_firings(&txn.state, txn.now).is_some()
        };
        stage.run(hourly(stage, 0, "a", 0), &succeeds).await;
        stage.run(hourly(stage, 0, "b", 0), &succeeds).await;
        sleep(HOUR).await;
        let late = async {
            sleep(MINUTE * 30).await;
            assert!(!is_overdue().await);
            assert_eq!(stage.link("b").summary().await.unwrap().notes(), ["waiting for a"]);
            stage.run(hourly(stage, 1, "a", 1), &succeeds).await;
        };
        assert!(tokio::join!(stage.run(hourly(stage, 0, "b", 1), &succeeds), late).0.skip.is_none());
        assert_eq!(stage.link("b").summary().await.unwrap().waits_for, None);

        sleep(MINUTE * 30).await;
        let began = now();
        assert_blocked(stage.run(hourly(stage, 0, "b", 2), &succeeds).await, "no run on record");
        assert!((MINUTE * 59..HOUR).contains(&now().since(began)));

        // A host that dies as it waits leaves no silent miss.
        assert!(timeout(MINUTE * 20, stage.run(hourly(stage, 0, "b", 3), &succeeds)).await.is_err());
        sleep(MINUTE * 5).await;
        assert!(is_overdue().await);
    });
}

#[test]
fn a_key_that_is_unknown_or_paused_or_has_no_schedule_blocks() {
    story(async |stage| {
        assert_blocked(stage.run(hourly(stage, 0, "b", 0), &succeeds).await, "has never run");
        // As release 0.1.1 claims the minute of a crontab line.
        stage.run(stage.plan(0, "a", Some(ClaimRequest::new(ClaimId::Firing(EPOCH), DAY))), &succeeds).await;
        sleep(HOUR).await;
        assert_blocked(stage.run(hourly(stage, 0, "b", 1), &succeeds).await, "no schedule on record");
        stage.link("a").pause("host0", None, None).await.unwrap();
        assert_blocked(stage.run(hourly(stage, 0, "b", 1), &succeeds).await, "is paused");
    });
}

#[test]
fn yesterdays_run_in_a_zone_behind_ours_does_not_count() {
    story(async |stage| {
        let zoned = |key: &str, schedule: &str, (zone, hours): (&str, i32), time: &str| {
            let mut plan = stage.plan(0, key, firing(schedule, zone, time.parse().unwrap()));
            plan.request.who.utc_offset = Some(hours * 3600);
            plan
        };
        let (new_york, berlin) = (("America/New_York", -5), ("Europe/Berlin", 1));
        stage.run(zoned("a", "0 1 * * *", new_york, "2027-01-14T06:00Z"), &succeeds).await;
        let b = stage.run(after_a(zoned("b", "0 2 * * *", berlin, "2027-01-15T01:00Z")), &succeeds);
        let a = async {
            sleep(MINUTE).await;
            assert!(stage.played("b").is_empty());
            stage.run(zoned("a", "0 1 * * *", berlin, "2027-01-15T00:00Z"), &succeeds).await;
        };
        assert!(tokio::join!(b, a).0.skip.is_none());
    });
}

#[test]
fn same_host_runs_only_where_the_earlier_job_did() {
    story(async |stage| {
        stage.run(hourly(stage, 1, "a", 0), &succeeds).await;
        for host in [0, 1] {
            let mut plan = hourly(stage, host, "b", 0);
            plan.policy.after.same_host = true;
            stage.run(plan, &succeeds).await;
        }
        assert_eq!(stage.played("b").iter().map(|run| run.host).collect::<Vec<_>>(), [1]);
    });
}
