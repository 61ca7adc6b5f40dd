//! One server: its costs, its limits and its replicas.

use std::time::{Duration, Instant};

use cronlock::store::{Change, Commit, Fault, LeaseChange, Notifier, Renewal, Store, Version};

use super::{assert_renews, assert_unreachable, hold, new_lease, starting, state, wake};
use crate::servers::redis::Redis;
use crate::support::process::free_port;
use crate::support::relay::Relay;
use crate::support::store::{assert_refused, open, read, scan, write};
use crate::support::{block_on, wait_until};

async fn problems(store: &mut dyn Store) -> String {
    store.inspect().await.unwrap().into_iter().map(|finding| finding.problem + "\n").collect()
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_run_is_three_round_trips_with_cold_scripts_and_a_replica() {
    let redis = Redis::start(&[]);
    let _replica = redis.replica(&[]);
    let relay = Relay::to(&[redis.port]);
    block_on(async {
        let (store, lease) = (&mut *open(&relay.reroute(&redis.url()), "n"), new_lease());
        let version = write(store, "k", starting(lease)).await;
        let release = Change { lease: Some(LeaseChange::End(lease.id)), ..state("{}") };
        assert_ne!(store.commit("k", version, &release).await.unwrap(), Commit::Conflict);
    });
    assert_eq!(relay.round_trips(), 3);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_scan_is_two_round_trips_and_skips_stale_members() {
    let redis = Redis::start(&["rename-command SCAN \"\"", "rename-command KEYS \"\""]);
    let relay = Relay::to(&[redis.port]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        for key in 0..20 {
            write(store, &key.to_string(), state("{}")).await;
        }
        redis.run::<()>(&["DEL", "cronlock:n:{key:7}"]);
        assert_eq!(scan(&mut *open(&relay.reroute(&redis.url()), "n")).await.len(), 19);
    });
    assert_eq!(relay.round_trips(), 2);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_restart_rings_and_shows_in_the_uptime() {
    let mut redis = Redis::start(&[]);
    block_on(async {
        let (store, notifier) = (&mut *open(&redis.url(), "n"), Notifier::default());
        let lease = hold(store, "k").await;
        store.watch("k", lease.id, notifier.clone());
        notifier.notified().await;
        let restarted = Instant::now();
        redis.restart_empty();
        notifier.notified().await;
        loop {
            let found = read(store, "k", &[]).await;
            assert_eq!(found.version, Version::ABSENT);
            assert!(found.uptime.unwrap() <= restarted.elapsed());
            if found.uptime > Some(Duration::ZERO) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(store.renew("k", lease).await, Ok(Renewal::Gone));
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn bells_and_leases_do_not_pile_up() {
    let redis = Redis::start(&[]);
    block_on(async {
        let (store, lease) = (&mut *open(&redis.url(), "n"), new_lease());
        let notifier = format!("cronlock:n:{{key:k}}:bell:{}", lease.id);
        wake(store, "k", lease).await;
        assert!(!redis.run::<bool>(&["EXISTS", &notifier]));
        write(store, "k", starting(lease)).await;
        let ending = Change { lease: Some(LeaseChange::End(lease.id)), wake: vec![lease.id], ..state("{}") };
        write(store, "k", ending.clone()).await;
        write(store, "k", ending).await;
        assert_eq!(redis.run::<usize>(&["LLEN", &notifier]), 1);
        assert!(redis.run::<i64>(&["PTTL", &notifier]) > 0);

        write(store, "k", starting(cronlock::store::Lease { ttl: Duration::from_millis(1), ..lease })).await;
        while !read(store, "k", &[]).await.leases.is_empty() {}
        write(store, "k", state("{}")).await;
        assert_eq!(redis.run::<String>(&["HGET", "cronlock:n:{key:k}", "leases"]), "");
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_full_server_refuses_newcomers_but_lets_a_holder_finish() {
    let redis = Redis::start(&["maxmemory-policy volatile-lru"]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        let lease = hold(store, "k").await;
        redis.run::<()>(&["SETEX", "cached", "1000", "x"]);
        redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        assert_renews(store, "k", lease).await;
        assert!(!redis.run::<bool>(&["EXISTS", "cached"]));
        write(store, "k", Change { lease: Some(LeaseChange::End(lease.id)), ..state("done") }).await;
        assert_eq!(scan(store).await[0].1.state.as_deref(), Some("done"));
    });
    assert_refused(&redis.url(), "raise maxmemory");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn an_evicted_lease_is_gone_and_the_policy_is_named() {
    let redis = Redis::start(&["maxmemory-policy allkeys-lru"]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        let lease = hold(store, "k").await;
        redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        wait_until("eviction", || redis.run::<usize>(&["DBSIZE"]) == 0);
        assert_eq!(store.renew("k", lease).await, Ok(Renewal::Gone));
        let found = problems(store).await;
        assert!(found.contains("allkeys-lru") && found.contains("no persistence"), "{found}");
        redis.run::<()>(&["ACL", "SETUSER", "default", "-config"]);
        assert!(problems(store).await.contains("allkeys-lru"));
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_sound_server_has_no_findings() {
    let redis = Redis::start(&["appendonly yes"]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        assert_eq!(problems(store).await, "");
        let _replica = redis.replica(&[]);
        assert!(problems(store).await.contains("cut off from its replicas"));
        redis.run::<()>(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
        assert_eq!(problems(store).await, "");
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn foreign_data_is_refused() {
    let redis = Redis::start(&[]);
    redis.run::<()>(&["SET", "cronlock:n:{key:string}", "x"]);
    redis.run::<()>(&["HSET", "cronlock:n:{key:hash}", "leases", "x"]);
    block_on(async {
        for (key, cause) in [("string", "WRONGTYPE"), ("hash", "nothing else writes")] {
            let result = open(&redis.url(), "n").read(key, &[]).await;
            assert!(matches!(&result, Err(Fault::Refused(text)) if text.contains(cause)), "{result:?}");
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_crowded_or_busy_server_is_worth_another_try() {
    let redis = Redis::start(&["busy-reply-threshold 10"]);
    let mut only = redis.connect().unwrap();
    let mut limit =
        |clients| redis::cmd("CONFIG").arg(&["SET", "maxclients", clients]).exec(&mut only).unwrap();
    block_on(async {
        limit("1");
        // The server's reset may overtake its reason.
        assert_unreachable(open(&format!("{}/1", redis.url()), "n").read("k", &[]).await, "");
        limit("100");
    });
    only.send_packed_command(&redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command())
        .unwrap();
    wait_until("the script to hang", || redis.try_run::<()>(&["PING"]).is_err());
    block_on(async { assert_unreachable(open(&redis.url(), "n").read("k", &[]).await, "BUSY") });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_replica_is_an_outage_even_for_reads() {
    let redis = Redis::start(&[]);
    let replica = redis.replica(&["user blind on nopass ~* +@all -info"]);
    for url in [replica.url(), format!("redis://blind@127.0.0.1:{}", replica.port)] {
        let result = block_on(async { open(&url, "n").read("k", &[]).await });
        assert_unreachable(result, "replica");
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn each_stage_of_a_failover_is_an_outage() {
    let redis = Redis::start(&[]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        let lease = hold(store, "k").await;
        let nobody = free_port().to_string();
        for (stage, undo) in [
            (
                vec!["CONFIG", "SET", "min-replicas-to-write", "1"],
                vec!["CONFIG", "SET", "min-replicas-to-write", "0"],
            ),
            (vec!["REPLICAOF", "127.0.0.1", &nobody], vec!["PING"]),
            (vec!["CONFIG", "SET", "replica-serve-stale-data", "no"], vec!["REPLICAOF", "NO", "ONE"]),
        ] {
            redis.run::<()>(&stage);
            assert_unreachable(store.renew("k", lease).await, "");
            assert_unreachable(store.commit("new", Version::ABSENT, &state("{}")).await, "");
            redis.run::<()>(&undo);
        }
        assert_renews(store, "k", lease).await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn an_expiry_that_is_too_far_ahead_shows_and_is_put_right() {
    let redis = Redis::start(&[]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        let lease = hold(store, "k").await;
        for by_renewal in [true, false] {
            // As after the server's clock has been set back by an hour.
            let expiry = jiff::Timestamp::now().as_millisecond() + 3_900_000;
            redis.run::<()>(&["HSET", "cronlock:n:{key:k}", "leases", &format!("{}={expiry}", lease.id)]);
            assert!(read(store, "k", &[]).await.time_left[&lease.id] > lease.ttl * 10);
            if by_renewal {
                assert_renews(store, "k", lease).await;
            } else {
                write(store, "k", starting(lease)).await;
            }
            assert!((lease.ttl / 2..=lease.ttl).contains(&read(store, "k", &[]).await.time_left[&lease.id]));
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_needs_a_replica_to_have_it() {
    let redis = Redis::start(&[]);
    let replica = redis.replica(&[]);
    block_on(async {
        let store = &mut *open(&redis.url(), "n");
        let lease = hold(store, "k").await;
        assert!(
            replica.run::<String>(&["HGET", "cronlock:n:{key:k}", "leases"]).contains(&lease.id.to_string())
        );
        replica.freeze();
        // Each failure ends the connection, so the later calls are the first on a new one.
        assert_unreachable(store.renew("k", lease).await, "no replica");
        assert_unreachable(store.renew("k", lease).await, "no replica");
        let start = Change { transient: true, ..starting(new_lease()) };
        assert_unreachable(store.commit("a", Version::ABSENT, &start).await, "no replica");
        assert_unreachable(store.commit("b", Version::ABSENT, &state("{}")).await, "no replica");
        write(store, "a", Change { transient: true, ..state("rolled back") }).await;
        replica.thaw();
        assert_renews(store, "k", lease).await;
    });
}
