//! Clearing away what keys leave behind once they no longer run, and reading many keys.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use cronlock::lock::{Acquired, ClaimId, Link, Outcome, Report, join_states};
use cronlock::store::fallback::Fallback;
use cronlock::store::memory::Memory;
use cronlock::store::quorum::Quorum;
use cronlock::store::{Change, KEYS_PER_PAGE, Member, Scan, Store, Version, record};
use cronlock::timing::Timing;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::network::Network;
use crate::scenario::{EPOCH, TTL};
use crate::stories::claiming;
use crate::{between, chance, now, seeds, simulate};

const DAY: Duration = Duration::from_hours(24);

fn link(memory: &Memory) -> Link {
    Link { clock: now, ..Link::new(Box::new(memory.clone()), "k".parse().unwrap(), Timing::new(TTL, TTL)) }
}

/// Runs `job` if it is admitted, and returns whether it was.
async fn run(mut link: Link, claim_id: ClaimId, keep_for: Duration, job: impl AsyncFnOnce()) -> bool {
    let (lock, run_id) = (claiming(claim_id, keep_for), crate::scenario::new_run_id());
    let Ok(Acquired::Held(held)) = lock.acquire(&mut link, run_id, pending()).await else { return false };
    job().await;
    let _ = held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await;
    true
}

async fn run_id(memory: &Memory, id: u32, keep_for: Duration) -> bool {
    run(link(memory), ClaimId::Id(id.to_string()), keep_for, async || ()).await
}

async fn sweep(memory: &Memory) {
    for _ in 0..10 {
        if !link(memory).sweep_claims().await.unwrap() {
            return;
        }
    }
    panic!("the sweep has no end");
}

#[test]
fn lapsed_claims_go_with_no_run_and_one_in_force_keeps_its_key() {
    // The long-lived claim is on a full page, or on none.
    for (count, long_lived) in [(40, 5), (40, 33), (6, 0)] {
        simulate(1, async || {
            let memory = Memory::starting_at(EPOCH);
            for id in 0..count {
                assert!(run_id(&memory, id, if id == long_lived { DAY * 90 } else { DAY }).await);
                sleep(TTL).await;
            }
            let size = memory.size();
            sweep(&memory).await;
            assert_eq!(memory.size(), size);

            for _ in 0..2 {
                sleep(DAY * 40).await;
                assert_eq!(link(&memory).forget_if_idle(DAY, false).await, Ok(None));
                sweep(&memory).await;
                assert_eq!(link(&memory).forget_if_idle(DAY, false).await, Ok(None));
                assert!(!run_id(&memory, long_lived, DAY).await);
                // The runs, that claim, and its page.
                assert_eq!(memory.size(), count as usize + 2);
            }
            sleep(DAY * 40).await;
            sweep(&memory).await;
            assert_eq!(memory.size(), count as usize);
            assert_eq!(link(&memory).forget_if_idle(DAY * 121, false).await, Ok(None));
            assert!(link(&memory).forget_if_idle(DAY * 119, false).await.unwrap().is_some());
            assert_eq!(memory.size(), 0);
        });
    }
}

#[test]
fn the_latest_firings_stay_for_a_month_after_they_have_lapsed() {
    simulate(1, async || {
        let memory = Memory::starting_at(EPOCH);
        let fire = async || run(link(&memory), ClaimId::Firing(EPOCH), DAY, async || ()).await;
        assert!(fire().await);
        sleep(DAY * 30).await;
        sweep(&memory).await;
        assert!(!fire().await);
        sleep(DAY * 3).await;
        sweep(&memory).await;
        assert_eq!(memory.size(), 1);
    });
}

#[test]
fn clearing_away_never_lets_an_id_run_twice_or_two_run_at_once() {
    const HOSTS: usize = 3;
    let cleared = Cell::new(0);
    for seed in seeds().step_by(25) {
        simulate(seed, async || {
            let (network, end) = (Network::random(HOSTS, true), now() + TTL * 40);
            let (is_running, claimed) = (Cell::new(false), RefCell::new(BTreeMap::new()));
            let host = async |host| {
                while now() < end {
                    let (id, asked) = (fastrand::u32(..6), now());
                    let keep_for = if id == 0 { TTL * 10 } else { TTL * 2 };
                    let job = async || {
                        assert!(!is_running.replace(true), "seed {seed}: two at once");
                        let earlier = claimed.borrow_mut().insert(id, asked);
                        let is_due = |earlier| now().since(earlier) + network.skew * 2 >= keep_for;
                        assert!(earlier.is_none_or(is_due), "seed {seed}: {id} ran twice");
                        sleep(between(0.0..0.1)).await;
                        is_running.set(false);
                    };
                    run(network.link(host), ClaimId::Id(id.to_string()), keep_for, job).await;
                    sleep(TTL.mul_f64(fastrand::f64() * 8.0)).await;
                }
            };
            let janitor = async {
                while now() < end {
                    let mut link = network.link(0);
                    let has_cleared = match chance(0.5) {
                        true => link.sweep_claims().await == Ok(true),
                        false => matches!(link.forget_if_idle(Duration::ZERO, false).await, Ok(Some(_))),
                    };
                    cleared.set(cleared.get() + u32::from(has_cleared));
                    sleep(TTL.mul_f64(fastrand::f64() * 0.5)).await;
                }
            };
            tokio::join!(biased; janitor, join_all((0..HOSTS).map(host)));
        });
    }
    assert!(cleared.get() > 0);
}

#[test]
fn a_scan_of_several_stores_has_the_latest_of_every_key_on_every_page() {
    const KEYS: usize = KEYS_PER_PAGE * 2;
    simulate(1, async || {
        // Each key is new in two of the stores. The third lacks it or has it old, so their pages differ.
        let stores = [0, 1, 2].map(|_| Memory::starting_at(EPOCH));
        let state = |revision| record::encode(&(), revision).unwrap();
        for (place, store) in stores.iter().enumerate() {
            for key in (0..KEYS).filter(|key| key % 3 != place || key % (place + 2) == 0) {
                let change = Change { state: state(1 + u64::from(key % 3 != place)), ..Change::default() };
                store.clone().commit(&format!("{key:05}"), Version::ABSENT, &change).await.unwrap();
            }
        }
        let member = |store: &Memory| Member { name: "member".into(), store: Box::new(store.clone()) };
        let (members, timing) = (|| stores.iter().map(member).collect(), Timing::new(TTL, TTL));
        let wholes: [Box<dyn Store>; 2] = [
            Box::new(Quorum::new(members(), timing)),
            Box::new(Fallback::new(members(), timing, join_states)),
        ];
        for mut store in wholes {
            let mut scan = Scan::begin(&mut *store, TTL).await.unwrap();
            for number in 0..KEYS {
                let (key, found) = scan.next(&mut *store).await.unwrap().unwrap();
                assert_eq!((key, found.state), (format!("{number:05}"), Some(state(2))));
            }
            assert!(scan.next(&mut *store).await.unwrap().is_none());
        }
    });
}
