//! A server that is flushed, or that comes back from a snapshot.

use std::time::{Duration, Instant};

use cronlock::store::{Notifier, Store};
use tokio::time::{sleep, timeout};

use super::{assert_unreachable, hold};
use crate::servers::redis::Redis;
use crate::support::cli::Site;
use crate::support::store::{open, read};
use crate::support::{block_on, wait_until};

/// Asserts that the uptime counts from no earlier than `since`, and that it goes on counting.
async fn assert_counts_from(store: &mut dyn Store, since: Instant) {
    loop {
        let uptime = read(store, "k", &[]).await.uptime.unwrap();
        assert!(
            uptime <= since.elapsed() + Duration::from_millis(1),
            "{uptime:?} after {:?}",
            since.elapsed()
        );
        if uptime > Duration::from_millis(100) {
            return;
        }
        sleep(Duration::from_millis(20)).await;
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_flush_wakes_the_holder_and_makes_newcomers_wait() {
    let redis = Redis::start(&["user plain on nopass ~* +@all -client"]);
    redis.wait_until_settled();
    block_on(async {
        for (user, flush) in [("", "FLUSHDB"), ("", "FLUSHALL"), ("plain@", "FLUSHDB")] {
            let url = format!("redis://{user}127.0.0.1:{}", redis.port);
            let (store, notifier) = (&mut *open(&url, "n"), Notifier::default());
            let lease = hold(store, "k").await;
            store.watch("k", lease.id, notifier.clone());
            notifier.notified().await;
            assert!(timeout(Duration::from_millis(1200), notifier.notified()).await.is_err());
            let flushed = Instant::now();
            redis.run::<()>(&[flush]);
            timeout(Duration::from_secs(20), notifier.notified()).await.unwrap();
            assert_counts_from(&mut *open(&url, "n"), flushed).await;
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn nobody_starts_beside_a_job_whose_lock_was_flushed() {
    let redis = Redis::start(&[]);
    let site = Site::at(&[redis.url()]);
    let holder = site.start_worker("a", "--ttl 1h");
    redis.run::<()>(&["FLUSHDB"]);
    site.call("run --key k -- true").exits(75);
    site.end_worker("a");
    holder.wait().exits(0);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_time_spent_loading_is_no_uptime() {
    // It takes 4 s to load 400 keys, and answers LOADING in between.
    let mut redis = Redis::start(&["key-load-delay 10000", "loading-process-events-interval-bytes 1024"]);
    redis.run::<()>(&["EVAL", "for i = 1, 400 do redis.call('SET', i, redis.sha1hex(i)) end", "0"]);
    redis.run::<()>(&["SAVE"]);
    redis.restart();
    let store = &mut *open(&redis.url(), "n");
    let mut still_loading = Instant::now();
    block_on(async { assert_unreachable(store.read("k", &[]).await, "LOADING") });
    wait_until("the load to end", || {
        let asked = Instant::now();
        let is_loading = redis.info("loading") == "1";
        if is_loading {
            still_loading = asked;
        }
        !is_loading
    });
    block_on(assert_counts_from(store, still_loading));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_database_of_its_own_is_advised() {
    let redis = Redis::start(&["appendonly yes"]);
    redis.run::<()>(&["SET", "cached", "x"]);
    let (shared, own) = (Site::at(&[redis.url()]), Site::at(&[format!("{}/5", redis.url())]));
    for (site, is_advised) in [(shared, true), (own, false)] {
        for command in ["doctor".into(), format!("init --config new.toml {}", site.urls[0])] {
            let output = format!("{:?}", site.call(&command));
            assert_eq!(output.contains("a database of its own"), is_advised, "{output}");
        }
    }
}
