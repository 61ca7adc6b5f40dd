//! Cases that take days or exact timing, on a store that never fails.

use std::future::pending;
use std::time::Duration;

use cronlock::lock::{
    Acquired, ClaimId, ClaimRequest, Link, Lock, Loss, Mode, Outcome, Report, Request, Routing, Shards,
};
use cronlock::store::Store;
use cronlock::store::memory::Memory;
use cronlock::timing::Timing;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::scenario::{EPOCH, TTL, plain_request};
use crate::{chance, now, simulate};

fn link(memory: &Memory) -> Link {
    Link { clock: now, ..Link::new(Box::new(memory.clone()), "k".parse().unwrap(), Timing::new(TTL, TTL)) }
}

pub fn claiming(claim_id: ClaimId, keep_for: Duration) -> Lock {
    Lock::new(Request { claim: Some(ClaimRequest::new(claim_id, keep_for)), ..plain_request(0) })
}

/// Returns whether it ran. A run that does not `finish` is as good as killed.
async fn run(memory: &Memory, lock: &Lock, finish: bool) -> bool {
    match lock.acquire(&mut link(memory), Uuid::new_v4(), pending()).await.unwrap() {
        Acquired::Held(held) => {
            !finish || held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.is_ok()
        }
        _ => false,
    }
}

#[test]
fn claims_last_their_time_and_are_then_pruned_however_runs_end() {
    const STEP: Duration = Duration::from_mins(15);
    let firing = |n: u32| claiming(ClaimId::Firing(EPOCH + STEP * n), Duration::from_hours(25));
    let id = || claiming(ClaimId::Id("long-lived".into()), Duration::from_hours(30 * 24));
    for finish in [0.0, 0.8] {
        simulate(1, async || {
            let memory = Memory::starting_at(EPOCH);
            assert!(run(&memory, &id(), true).await);
            for n in 0..1000 {
                assert!(run(&memory, &firing(n), chance(finish)).await);
                sleep(STEP).await;
                assert!(!run(&memory, &firing(n.saturating_sub(98)), true).await);
                // A hundred claims are due to be kept, and a hundred runs.
                assert!(memory.size() < 250, "{} entries after {n} firings", memory.size());
            }
            assert!(!run(&memory, &id(), true).await);
            sleep(Duration::from_hours(20 * 24)).await;
            assert!(run(&memory, &id(), true).await);
        });
    }
}

#[test]
fn the_state_does_not_grow_with_the_number_of_shards() {
    simulate(1, async || {
        let memory = Memory::starting_at(EPOCH);
        let lock = Lock::new(Request {
            mode: Mode::Shards(Shards::numbered(1000)),
            ..claiming(ClaimId::Firing(EPOCH), TTL).request().clone()
        });
        for _ in 0..1000 {
            assert!(run(&memory, &lock, true).await);
            assert!(memory.clone().read("k", &[]).await.unwrap().state.unwrap().len() < 1500);
        }
        assert!(lock.is_spent() && memory.size() == 101);
    });
}

#[test]
fn a_forgotten_holder_takes_its_key_back_unless_another_has_had_it() {
    simulate(1, async || {
        let (memory, lock) = (Memory::starting_at(EPOCH), claiming(ClaimId::Firing(EPOCH), TTL));
        let mut link = link(&memory);
        let Ok(Acquired::Held(mut held)) = lock.acquire(&mut link, Uuid::new_v4(), pending()).await else {
            panic!()
        };
        memory.wipe();
        assert!(timeout(TTL * 3, held.keep(drop)).await.is_err());
        assert!(!run(&memory, &Lock::new(plain_request(1)), true).await);

        memory.wipe();
        assert!(run(&memory, &Lock::new(plain_request(1)), true).await);
        assert!(matches!(held.keep(drop).await, Loss::Taken));
    });
}

#[test]
fn without_a_claim_a_head_start_yields_only_to_the_same_program() {
    for (other, runs) in [("unrelated", true), ("job", false)] {
        simulate(1, async || {
            let memory = Memory::starting_at(EPOCH);
            let routing = Routing { prefer: vec!["host1".into()], step: TTL, ..Routing::default() };
            let (late, mut first) = (Lock::new(Request { routing, ..plain_request(0) }), plain_request(1));
            first.who.program = other.into();
            let meanwhile = async {
                sleep(TTL / 2).await;
                run(&memory, &Lock::new(first), true).await
            };
            assert_eq!(tokio::join!(run(&memory, &late, true), meanwhile), (runs, true));
        });
    }
}

#[test]
fn a_holder_that_was_frozen_past_its_deadline_does_not_blame_the_store() {
    simulate(1, async || {
        let memory = Memory::starting_at(EPOCH);
        let (lock, mut link) = (Lock::new(plain_request(0)), link(&memory));
        let Ok(Acquired::Held(mut held)) = lock.acquire(&mut link, Uuid::new_v4(), pending()).await else {
            panic!("the key was free");
        };
        sleep(TTL * 2).await;
        assert!(run(&memory, &Lock::new(plain_request(1)), true).await);
        assert!(matches!(held.keep(drop).await, Loss::Silence));
    });
}
