//! The real run, lock rules and watchdog, on in-memory stores and a paused clock, under faults that a seed chooses.
//!
//! `SEEDS=5000` runs that many, and `SEEDS=71..72` replays one and prints its story.
//! `SHAPE=InTurn` keeps to one arrangement of stores: see `network.rs`.

mod after;
mod buckets;
mod by_hand;
mod checker;
mod conditional;
mod failovers;
mod firings;
mod guard;
mod host;
mod idle;
mod maintenance;
mod network;
mod outages;
mod output;
mod retries;
mod scenario;
mod stage;
mod stories;
mod witness;
mod workers;

use std::cell::Cell;
use std::ops::Range;
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use cronlock::clock::Moment;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use self::network::Network;
use self::scenario::World;

const DEFAULT_SEEDS: u64 = 300;

thread_local!(static START: Cell<Option<Instant>> = const { Cell::new(None) });

/// Time since the simulation began.
fn now() -> Moment {
    Moment(START.get().unwrap().elapsed())
}

fn between(range: Range<f64>) -> Duration {
    Duration::from_secs_f64(range.start + fastrand::f64() * (range.end - range.start))
}

fn chance(probability: f64) -> bool {
    fastrand::f64() < probability
}

fn simulate<T>(seed: u64, story: impl AsyncFnOnce() -> T) -> T {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        START.set(Some(Instant::now()));
        story().await
    })
}

/// Gives the story, which the same seed always repeats.
fn run_seed(seed: u64, tell: bool, arrange: fn(&mut Network)) -> Vec<String> {
    simulate(seed, async || {
        let mut world = World::random(tell);
        arrange(&mut world.network);
        let world = Rc::new(world);
        let storm = async {
            tokio::join!(biased; world.network.make_trouble(), join_all((0..world.hosts).map(|host| host::live(&world, host))))
        };
        tokio::time::timeout(Duration::from_hours(1), storm).await.expect("a call is stuck");
        world.checker.check_firings(&world);

        // Once all is well and the last lease has run out, the key must work.
        sleep(world.calm_after().since(now())).await;
        let is_run = host::last_call(&world).await;
        assert!(is_run, "the key is stuck");
        world.checker.story()
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..DEFAULT_SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold() {
    check_seeds(seeds(), |_| {});
}

#[test]
fn the_promises_hold_on_buckets() {
    // The first third, as these take longer.
    let Range { start, end } = seeds();
    check_seeds(start..start + (end - start).div_ceil(3), Network::use_buckets);
}

fn check_seeds(seeds: Range<u64>, arrange: fn(&mut Network)) {
    let tell = seeds.end - seeds.start == 1;
    let failed = seeds.filter(|seed| catch_unwind(|| run_seed(*seed, tell, arrange)).is_err());
    let replays: Vec<_> = failed.take(5).map(|seed| format!("SEEDS={seed}..{}", seed + 1)).collect();
    assert!(replays.is_empty(), "replay with {replays:?}");
}

#[test]
fn a_seed_replays() {
    for seed in 0..20 {
        for arrange in [|_: &mut Network| {}, Network::use_buckets] {
            assert_eq!(run_seed(seed, false, arrange), run_seed(seed, false, arrange));
        }
    }
}
