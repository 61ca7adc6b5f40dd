//! Five hosts run the real binary against each backend, while processes, links and servers fail.
//!
//! `CHAOS=long` runs the long round, and `CHAOS_SEED=N` repeats a round's choice of faults.

mod backends;
mod checker;
mod faults;
mod fleet;
mod network;
mod redis;

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;

use self::backends::Servers;
use self::checker::Checker;
use self::faults::Storm;
use self::fleet::Fleet;
use crate::support::wait_until;

/// With fewer, a round proves too little.
const LEAST_FAULTS: usize = 5;
const MOST_FIRINGS_PER_RUN: usize = 10;

macro_rules! rounds {
    ($($name:ident: $start:path),* $(,)?) => {$(
        #[test]
        #[ignore = "needs root and servers: see tests/run.sh"]
        fn $name() {
            network::in_private(concat!("chaos::", stringify!($name)), || round(stringify!($name), $start()));
        }
    )*};
}

rounds! {
    on_redis: redis::single,
    on_sentinel: redis::sentinel,
    on_cluster: redis::cluster,
    on_postgres: backends::postgres,
    on_mysql: backends::mysql,
    on_quorum: backends::quorum,
    on_etcd: backends::etcd,
    on_zookeeper: backends::zookeeper,
    on_minio: backends::s3,
    on_kube_apiserver: backends::kubernetes,
}

fn round(name: &str, mut servers: impl Servers) {
    let (ticks, scale) = match env::var("CHAOS").as_deref() {
        Ok("long") => (80, 2),
        Ok(other) => panic!("CHAOS is {other:?}; set it to long, or unset it"),
        Err(_) => (16, 1),
    };
    let seed = env::var("CHAOS_SEED").map_or_else(|_| fastrand::u32(..).into(), |seed| seed.parse().unwrap());
    println!("{name}: CHAOS_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let mut fleet = Fleet::new(servers.urls(), scale, rng.fork());
    let mut checker = Checker::new(&fleet);
    let storm = Storm::new(fleet.hosts.clone(), &mut servers, fleet.messages());

    let firings = thread::scope(|scope| {
        let _raging = storm.begin(scope, &mut servers, scale, &mut rng);
        (0..ticks).map(|_| (fleet.fire(), checker.check()).0).sum::<usize>()
    });
    wait_until("every call to end", || fleet.reap() == 0);
    checker.check();
    let (ran, runs, faults) = (checker.firings(), checker.runs(), storm.faults());
    let fault_count: usize = faults.values().sum();
    println!("{name}: {firings} firings, {ran} of them ran, {runs} runs, {fault_count} faults");
    println!("  faults: {faults:?}\n  calls by exit status: {:?}", fleet.exits);
    assert!(ran * MOST_FIRINGS_PER_RUN >= firings && fault_count >= LEAST_FAULTS, "too little happened");

    let calm = Instant::now();
    checker.expect_all_to_run_again();
    wait_until("every key to work again", || {
        let idle = checker.check();
        fleet.call_and_wait(&idle);
        idle.is_empty()
    });
    println!("  every key worked again after {:.1?}", calm.elapsed());
}

fn millis(rng: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}
