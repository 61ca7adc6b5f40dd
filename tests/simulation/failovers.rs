//! A store that is away for minutes, comes back from a snapshot, or has its clock set back.

use std::future::pending;
use std::time::Duration;

use cronlock::lock::{
    Acquired, ClaimId, ClaimRequest, Held, Link, Lock, Loss, Outcome, Report, Request, Wait,
};
use cronlock::store::memory::Memory;
use cronlock::timing::{OutageLimits, Timing, ttl_for_period};
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::scenario::{EPOCH, TTL, plain_request};
use crate::{between, now, simulate};

const DAY: Duration = Duration::from_hours(24);

fn daily(host: usize) -> Lock {
    Lock::new(Request {
        claim: Some(ClaimRequest::new(ClaimId::Firing(EPOCH), DAY)),
        ttl: ttl_for_period(DAY),
        outage: OutageLimits::of_firing(Some(DAY)),
        ..plain_request(host)
    })
}

fn link(memory: &Memory) -> Link {
    Link { clock: now, ..Link::new(Box::new(memory.clone()), "k".parse().unwrap(), Timing::new(TTL, TTL)) }
}

async fn acquire<'a>(lock: &'a Lock, link: &'a mut Link) -> Option<Box<Held<'a>>> {
    match lock.acquire(link, crate::scenario::new_run_id(), pending()).await.unwrap() {
        Acquired::Held(held) => Some(held),
        _ => None,
    }
}

/// Cuts both hosts off from every store for a time.
async fn outage(network: &Network, span: Duration) {
    network.cut((0..2).flat_map(|host| (0..5).map(move |store| (host, store))));
    sleep(span).await;
    network.cut([]);
}

#[test]
fn a_failover_loses_no_firing_and_kills_no_job() {
    for seed in 0..40 {
        simulate(seed, async || {
            let network = Network::random(2, true);
            let host = async |host| {
                let (lock, mut link) = (daily(host), network.link(host));
                let Some(mut held) = acquire(&lock, &mut link).await else { return 0 };
                assert!(
                    timeout(Duration::from_mins(20), held.keep(drop)).await.is_err(),
                    "seed {seed}: the job was killed"
                );
                held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.unwrap();
                1
            };
            let outages = async {
                outage(&network, between(15.0..590.0)).await;
                sleep(between(30.0..300.0)).await;
                outage(&network, Duration::from_mins(3)).await;
            };
            let ((), first, second) = tokio::join!(biased; outages, host(0), host(1));
            assert_eq!(first + second, 1, "seed {seed}");
        });
    }
}

#[test]
fn a_job_that_an_outage_ended_is_not_on_record_as_dead() {
    for seed in 0..20 {
        simulate(seed, async || {
            let network = Network::random(2, true);
            let (lock, mut link) = (daily(0), network.link(0));
            let mut held = acquire(&lock, &mut link).await.unwrap();
            let cut_off = async {
                assert_eq!(held.keep(drop).await, Loss::Silence);
                held.release(&Report::new(Outcome::Lost, 76, Duration::ZERO)).await.unwrap();
            };
            let another = async {
                outage(&network, Duration::from_mins(8)).await;
                let (lock, mut link) = (Lock::new(plain_request(1)), network.link(1));
                drop(acquire(&lock, &mut link).await);
            };
            tokio::join!(biased; another, cut_off);
            let runs = network.link(1).history(10, |run| run.node == "host0").await.unwrap();
            assert_eq!(
                runs.iter().map(|run| run.outcome).collect::<Vec<_>>(),
                [Outcome::Lost],
                "seed {seed}"
            );
        });
    }
}

#[test]
fn a_holder_takes_back_a_lease_that_was_old_in_the_snapshot_before_a_newcomer_may_start() {
    simulate(1, async || {
        let memory = Memory::starting_at(EPOCH);
        let (lock, mut holders_link) = (Lock::new(plain_request(0)), link(&memory));
        let mut held = acquire(&lock, &mut holders_link).await.unwrap();
        let snapshot = memory.backup();
        let restart = async {
            sleep(TTL * 3).await;
            memory.restore(snapshot);
            assert!(acquire(&Lock::new(plain_request(1)), &mut link(&memory)).await.is_none());
        };
        let (kept, ()) = tokio::join!(timeout(TTL * 6, held.keep(drop)), restart);
        assert!(kept.is_err());
    });
}

#[test]
fn a_clock_that_is_set_back_keeps_no_dead_holder_and_harms_no_living_one() {
    for is_alive in [false, true] {
        simulate(1, async || {
            let memory = Memory::starting_at(EPOCH);
            let (lock, mut holders_link) = (Lock::new(plain_request(0)), link(&memory));
            let mut held = acquire(&lock, &mut holders_link).await.unwrap();
            memory.set_clock_back(Duration::from_hours(1));
            let holder = async { is_alive && timeout(TTL * 4, held.keep(drop)).await.is_err() };
            let waiter = async {
                let lock = Lock::new(Request { wait: Wait::For(TTL * 2), ..plain_request(1) });
                acquire(&lock, &mut link(&memory)).await.is_some()
            };
            assert_eq!(tokio::join!(holder, waiter), (is_alive, !is_alive));
        });
    }
}
