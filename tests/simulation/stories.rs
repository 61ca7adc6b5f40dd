//! Cases that take days or exact timing, on a store that never fails.

use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use cronlock::lock::{
    Acquired, ClaimId, ClaimRequest, Failure, Link, Lock, Loss, Mode, Outcome, Refusal, Report, Request,
    Routing, Shards, Wait,
};
use cronlock::store::Store;
use cronlock::store::memory::Memory;
use cronlock::timing::Timing;
use futures_util::future::join_all;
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
fn failed_shards_take_little_room_and_each_is_run_again_until_it_succeeds() {
    const COUNT: u32 = 600;
    let fails: [fn(u32, u32) -> bool; 3] = [
        |_, attempt| attempt < 3,
        |shard, attempt| attempt <= shard % 3,
        |shard, attempt| attempt < 3 && shard % 7 == 0,
    ];
    for fails in fails {
        simulate(1, async || {
            let (memory, mut runs) = (Memory::starting_at(EPOCH), Vec::new());
            for _call in 0..4 {
                let lock = Lock::new(Request {
                    mode: Mode::Shards(Shards::numbered(COUNT)),
                    ..claiming(ClaimId::Id("x".into()), TTL).request().clone()
                });
                while let Ok(Acquired::Held(held)) =
                    lock.acquire(&mut link(&memory), Uuid::new_v4(), pending()).await
                {
                    let (shard, attempt) = (held.run().shard.unwrap(), held.run().attempt);
                    runs.push((shard, attempt));
                    let outcome = if fails(shard, attempt) { Outcome::Failed } else { Outcome::Succeeded };
                    held.release(&Report::new(outcome, 0, Duration::ZERO)).await.unwrap();
                    assert!(memory.clone().read("k", &[]).await.unwrap().state.unwrap().len() < 7000);
                }
            }
            let attempts = |shard| (1..=3).filter(move |attempt| *attempt == 1 || fails(shard, attempt - 1));
            let due = (0..COUNT).flat_map(|shard| attempts(shard).map(move |attempt| (shard, attempt)));
            runs.sort();
            assert_eq!(runs, due.collect::<Vec<_>>());
        });
    }
}

#[test]
fn hundreds_of_waiters_run_in_order_and_the_state_does_not_grow_with_them() {
    simulate(1, async || {
        let (memory, order) = (Memory::starting_at(EPOCH), RefCell::new(Vec::new()));
        // Every tenth gives up while the first holds the key.
        let gives_up = |place: u64| place % 10 == 9;
        let call = async |place: u64| {
            sleep(Duration::from_millis(place)).await;
            let wait = if gives_up(place) { Wait::For(TTL / 2) } else { Wait::Forever };
            let (lock, mut link) = (Lock::new(Request { wait, ..plain_request(0) }), link(&memory));
            let Acquired::Held(mut held) = lock.acquire(&mut link, Uuid::new_v4(), pending()).await.unwrap()
            else {
                return;
            };
            order.borrow_mut().push(place);
            assert!(timeout(if place == 0 { TTL * 2 } else { TTL / 600 }, held.keep(drop)).await.is_err());
            assert!(memory.clone().read("k", &[]).await.unwrap().state.unwrap().len() < 4000);
            held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.unwrap();
        };
        join_all((0..200).map(call)).await;
        assert_eq!(order.take(), (0..200).filter(|place| !gives_up(*place)).collect::<Vec<_>>());
        // Each was woken, and none waited for a renewal to come round.
        assert!(now().0 < TTL * 5 / 2, "{:?}", now());
    });
}

#[test]
fn a_full_key_refuses_another_run_until_one_has_left() {
    simulate(1, async || {
        let memory = Memory::starting_at(EPOCH);
        let mut request = Request { mode: Mode::Shared, ..plain_request(0) };
        request.who.machine = "m".repeat(100_000);
        let lock = || Lock::new(request.clone());
        let (first, mut first_link) = (lock(), link(&memory));
        let Ok(Acquired::Held(held)) = first.acquire(&mut first_link, Uuid::new_v4(), pending()).await else {
            panic!("not admitted")
        };
        for _ in 0..8 {
            assert!(run(&memory, &lock(), false).await);
        }
        let refused = lock().acquire(&mut link(&memory), Uuid::new_v4(), pending()).await.err();
        assert!(matches!(refused, Some(Failure::Refused(Refusal::Full))));
        held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.unwrap();
        assert!(run(&memory, &lock(), true).await);
    });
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
