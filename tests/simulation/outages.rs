//! A fallback whose two stores are away in turn, so that each has changes that the other lacks.

use std::future::pending;
use std::time::Duration;

use cronlock::lock::{Acquired, ClaimId, Held, Link, Lock, Mode, Outcome, Report, Request, Shards, Wait};
use cronlock::store::{Change, Commit};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::network::Network;
use crate::scenario::{EPOCH, TTL, plain_request};
use crate::simulate;
use crate::stories::claiming;

const DAY: Duration = Duration::from_hours(24);

fn id(text: &str) -> Lock {
    claiming(ClaimId::Id(text.into()), DAY)
}

fn firing() -> Lock {
    claiming(ClaimId::Firing(EPOCH), DAY)
}

fn take_down(network: &Network, store: usize) {
    network.cut([(0, store), (1, store)]);
}

async fn acquire<'a>(lock: &'a Lock, link: &'a mut Link) -> Option<Box<Held<'a>>> {
    match lock.acquire(link, Uuid::new_v4(), pending()).await.unwrap() {
        Acquired::Held(held) => Some(held),
        _ => None,
    }
}

async fn end(held: Box<Held<'_>>, outcome: Outcome) {
    held.release(&Report::new(outcome, 0, Duration::ZERO)).await.unwrap();
}

/// Returns whether it ran.
async fn run(network: &Network, lock: Lock, outcome: Outcome) -> bool {
    let mut link = network.link(1);
    let Some(held) = acquire(&lock, &mut link).await else { return false };
    end(held, outcome).await;
    true
}

/// Writes the key in the other store alone, and then has both up again.
async fn fork_without(network: &Network, store: usize) {
    take_down(network, store);
    network.link(1).pause("host1", Some(Duration::ZERO), None).await.unwrap();
    network.cut([]);
}

/// Tells the story with each store as the first to be away.
fn both_ways(story: impl AsyncFn(&Network, usize, usize)) {
    for first in [0, 1] {
        simulate(1, async || {
            let network = Network::fallback();
            assert!(run(&network, id("before"), Outcome::Succeeded).await);
            story(&network, first, 1 - first).await;
        });
    }
}

#[test]
fn a_claim_that_is_being_run_outlives_the_joining_of_the_stores() {
    both_ways(async |network, first, second| {
        take_down(network, first);
        let (lock, mut link) = (firing(), network.link(0));
        let mut held = acquire(&lock, &mut link).await.unwrap();
        fork_without(network, second).await;
        assert!(timeout(TTL, held.keep(drop)).await.is_err());
        end(held, Outcome::Succeeded).await;
        assert!(!run(network, firing(), Outcome::Succeeded).await);
    });
}

#[test]
fn a_dead_holder_keeps_its_firing_and_gives_back_its_id() {
    for (lock, runs_again) in [(firing as fn() -> Lock, false), (|| id("x"), true)] {
        both_ways(async |network, first, second| {
            take_down(network, first);
            assert!(acquire(&lock(), &mut network.link(0)).await.is_some());
            sleep(TTL).await;
            fork_without(network, second).await;
            assert!(run(network, id("other"), Outcome::Succeeded).await);
            assert_eq!(run(network, lock(), Outcome::Succeeded).await, runs_again);
        });
    }
}

#[test]
fn a_success_in_one_store_outranks_a_failure_in_the_other() {
    // Later claims push it out of the state, into its entry.
    for later_claims in [0, 5] {
        both_ways(async |network, first, second| {
            assert!(run(network, id("x"), Outcome::Failed).await);
            take_down(network, first);
            assert!(run(network, id("x"), Outcome::Succeeded).await);
            for n in 0..later_claims {
                assert!(run(network, id(&n.to_string()), Outcome::Succeeded).await);
            }
            fork_without(network, second).await;
            assert!(run(network, id("other"), Outcome::Succeeded).await);
            assert!(!run(network, id("x"), Outcome::Succeeded).await);
        });
    }
}

#[test]
fn a_store_that_missed_a_success_does_not_turn_it_into_a_death() {
    both_ways(async |network, first, second| {
        let (lock, mut link) = (id("x"), network.link(0));
        let held = acquire(&lock, &mut link).await.unwrap();
        take_down(network, first);
        end(held, Outcome::Succeeded).await;
        fork_without(network, second).await;
        sleep(TTL).await;
        assert!(!run(network, id("x"), Outcome::Succeeded).await);
    });
}

fn shards() -> Lock {
    Lock::new(Request { mode: Mode::Shards(Shards::numbered(4)), ..firing().request().clone() })
}

/// Runs the shards that are left, and gives their numbers.
async fn run_shards(network: &Network) -> Vec<u32> {
    let (lock, mut link, mut ran) = (shards(), network.link(1), Vec::new());
    while let Some(held) = acquire(&lock, &mut link).await {
        ran.extend(held.run().shard);
        end(held, Outcome::Succeeded).await;
    }
    ran
}

#[test]
fn shards_that_were_done_in_different_stores_are_all_done() {
    for later_claims in [0, 5] {
        both_ways(async |network, first, second| {
            let (lock, mut link) = (shards(), network.link(0));
            take_down(network, first);
            end(acquire(&lock, &mut link).await.unwrap(), Outcome::Succeeded).await;
            for n in 0..later_claims {
                assert!(run(network, id(&n.to_string()), Outcome::Succeeded).await);
            }
            // The same call goes on to shard 1, so the other store has shard 0 as passed over.
            take_down(network, second);
            end(acquire(&lock, &mut link).await.unwrap(), Outcome::Succeeded).await;
            network.cut([]);
            for n in 5..10 {
                assert!(run(network, id(&n.to_string()), Outcome::Succeeded).await);
            }
            assert_eq!(run_shards(network).await, [2, 3]);
        });
    }
}

#[test]
fn a_success_counts_in_a_store_that_missed_the_start() {
    both_ways(async |network, first, second| {
        take_down(network, first);
        let (lock, mut link) = (id("x"), network.link(0));
        let held = acquire(&lock, &mut link).await.unwrap();
        take_down(network, second);
        end(held, Outcome::Succeeded).await;
        assert!(!run(network, id("x"), Outcome::Succeeded).await);
        network.cut([]);
        sleep(TTL).await;
        assert!(!run(network, id("x"), Outcome::Succeeded).await);
    });
}

#[test]
fn a_store_that_knew_the_holder_only_as_a_waiter_catches_up_at_a_renewal() {
    both_ways(async |network, first, second| {
        let (earlier, mut link) = (id("earlier"), network.link(1));
        let earlier = acquire(&earlier, &mut link).await.unwrap();
        let (lock, mut link) =
            (Lock::new(Request { wait: Wait::Forever, ..plain_request(0) }), network.link(0));
        let make_way = async {
            sleep(Duration::from_millis(100)).await;
            take_down(network, first);
            end(earlier, Outcome::Succeeded).await;
        };
        let mut held = tokio::join!(acquire(&lock, &mut link), make_way).0.unwrap();
        network.cut([]);
        assert!(timeout(TTL * 2, held.keep(drop)).await.is_err());
        take_down(network, second);
        let state = network.link(1).look(&[]).await.unwrap().state;
        assert!(state.running_as(held.run().run_id).is_some());
    });
}

#[test]
fn a_dropped_connection_does_not_hide_a_conflict() {
    simulate(1, async || {
        let network = Network::fallback();
        let commit = async |host: u32| {
            let mut store = network.link(host as usize).store;
            let version = store.read("k", &[]).await.unwrap().version;
            sleep(Duration::from_millis(100) * (host + 1)).await;
            let change = Change { state: host.to_string(), ..Change::default() };
            store.commit("k", version, &change).await.unwrap()
        };
        // Each host's first try at one of the stores is lost.
        let drops = async {
            sleep(Duration::from_millis(50)).await;
            network.cut([(0, 0), (1, 1)]);
            sleep(Duration::from_millis(250)).await;
            network.cut([]);
        };
        let (first, second, ()) = tokio::join!(commit(0), commit(1), drops);
        assert!([first, second].contains(&Commit::Conflict));
    });
}
