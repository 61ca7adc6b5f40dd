//! Drains, pauses of all and moves, ordered while hosts keep coming for keys both old and new.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::pending;
use std::panic::catch_unwind;
use std::time::Duration;

use cronlock::fleet::migrate;
use cronlock::lock::rules::Edit;
use cronlock::lock::{Acquired, ClaimId, ClaimRequest, Failure, Link, Lock, Outcome, Report, Request};
use cronlock::store::Fault;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::network::Network;
use crate::scenario::{EPOCH, TTL, plain_request};
use crate::{between, chance, now, seeds, simulate};

const HOSTS: usize = 4;

/// These stories are long, so each plays one seed in ten.
fn for_seeds(story: impl AsyncFn() + std::panic::RefUnwindSafe) {
    let fails = |seed: &u64| {
        let limited = async || timeout(Duration::from_hours(1), story()).await.expect("a call is stuck");
        catch_unwind(|| simulate(*seed, limited)).is_err()
    };
    let failed: Vec<_> = seeds().step_by(10).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// A fallback whose stores fail in turn can lose any write, so it is spared.
async fn make_trouble(network: &Network) {
    if !network.fails_in_turn() {
        network.make_trouble().await;
    }
}

fn link(network: &Network, host: usize, key: &str) -> Link {
    Link { key: key.parse().unwrap(), ..network.link(host) }
}

/// Runs `job` if it is admitted, and returns whether it was.
async fn run(mut link: Link, request: Request, job: impl AsyncFnOnce()) -> Result<bool, Fault> {
    match Lock::new(request).acquire(&mut link, crate::scenario::new_run_id(), pending()).await {
        Ok(Acquired::Held(held)) => {
            job().await;
            let _ = held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await;
            Ok(true)
        }
        Err(Failure::Store(fault)) => Err(fault),
        _ => Ok(false),
    }
}

#[test]
fn once_an_order_is_given_it_holds_for_every_key() {
    for_seeds(async || {
        let (network, is_drain) = (Network::random(HOSTS, chance(0.5)), chance(0.5));
        let (is_given, is_over, keys) = (Cell::new(false), Cell::new(false), RefCell::new(Vec::new()));
        let operator = async {
            sleep(between(0.0..3.0)).await;
            let mut link = network.link(0);
            while match is_drain {
                true => link.drain("host1", "operator").await.is_err(),
                false => link.pause_all("operator", None, None).await.is_err(),
            } {}
            is_given.set(true);
            sleep(Duration::from_secs(1)).await;
            is_over.set(true);
        };
        // First runs follow each other closely, so that some straddle each step of the order.
        let host = async |host: usize| {
            while !is_over.get() {
                let key = format!("k{}", keys.borrow().len());
                keys.borrow_mut().push(key.clone());
                let is_barred = is_given.get() && (!is_drain || host == 1);
                let job = async || assert!(!is_barred, "host{host} ran {key}");
                let _ = run(link(&network, host, &key), plain_request(host), job).await;
                sleep(between(0.0..if keys.borrow().len() < 40 { 0.4 } else { 4.0 })).await;
            }
        };
        tokio::join!(biased; make_trouble(&network), operator, join_all((0..HOSTS).map(host)));
        sleep((network.quiet_after() + TTL).since(now()).max(TTL * 3)).await;

        let has_run = async |host, key: &str| {
            run(link(&network, host, key), plain_request(host), async || ()).await.unwrap()
        };
        let keys = keys.take();
        for key in &keys {
            assert!(!has_run(1, key).await, "{key} has escaped the order");
            assert_eq!(has_run(2, key).await, is_drain, "{key}");
        }
        assert!(
            network.link(0).undrain("host1").await.unwrap() != network.link(0).resume_all().await.unwrap()
        );
        for key in &keys {
            assert!(has_run(1, key).await, "{key} is stuck");
        }
    });
}

/// Leaves the key `k` in one store only, and gives a link that has found that store to be down.
async fn hide_key_in(network: &Network, store: usize, has_run: bool) -> Link {
    network.cut([(1, 1 - store)]);
    if has_run {
        assert_eq!(run(network.link(1), plain_request(1), async || ()).await, Ok(true));
    } else {
        // As a first run leaves it whose commit met a conflict half-way.
        network.link(1).update(&[], |_| Ok(Edit::Commit(()))).await.unwrap();
    }
    network.cut([(0, store)]);
    let mut operator = network.link(0);
    operator.orders().await.unwrap();
    operator
}

#[test]
fn an_order_holds_for_a_key_that_only_the_absent_store_of_a_fallback_has() {
    for seed in 0..200 {
        simulate(seed, async || {
            let network = Network::fallback();
            let mut operator = hide_key_in(&network, fastrand::usize(..2), chance(0.5)).await;
            let order = async {
                sleep(between(0.0..0.05)).await;
                operator.pause_all("operator", None, None).await.unwrap();
            };
            let rival = async {
                sleep(between(0.0..0.05)).await;
                run(network.link(1), plain_request(1), async || ()).await.unwrap();
            };
            tokio::join!(biased; order, rival);
            assert_eq!(run(network.link(1), plain_request(1), async || ()).await, Ok(false), "seed {seed}");
        });
    }
}

#[test]
fn no_firing_runs_twice_however_a_move_is_interrupted() {
    for_seeds(async || {
        let (old, new) = (Network::random(HOSTS, chance(0.3)), Network::random(HOSTS, chance(0.3)));
        let (ran, running) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
        let (has_begun, is_over) = (Cell::new(false), Cell::new(false));
        let fire = async |network: &Network, host: usize, key: &str, second: u64| {
            let claim = ClaimRequest::new(ClaimId::Firing(EPOCH + Duration::from_secs(second)), TTL * 9999);
            let job = async || {
                assert!(ran.borrow_mut().insert((key.to_owned(), second)), "{key} ran twice for {second}");
                assert!(running.borrow_mut().insert(key.to_owned()), "{key} ran twice at once");
                sleep(between(0.0..2.0)).await;
                running.borrow_mut().remove(key);
            };
            run(link(network, host, key), Request { claim: Some(claim), ..plain_request(host) }, job).await
        };
        assert_eq!(fire(&old, 0, "k0", 0).await, Ok(true));

        let host = async |host: usize| {
            while !is_over.get() {
                // Nothing can protect a host that names the new store before the move has begun.
                let network = if has_begun.get() && chance(0.5) { &new } else { &old };
                let second = now().0.as_secs();
                let key = format!("k{}", fastrand::u64(..=second.min(40) / 4));
                let _ = fire(network, host, &key, second.saturating_sub(fastrand::u64(..6)) / 2).await;
                sleep(between(0.0..0.5)).await;
            }
        };
        let follower = async {
            // One store of a fallback may show an arrival that the others lack. The departure comes after it.
            let is_announced = async || match new.backend(1).has_fallback {
                true => old.link(1).orders().await.is_ok_and(|orders| orders.departure.is_some()),
                false => new.link(1).orders().await.is_ok_and(|orders| orders.arrival.is_some()),
            };
            while !is_announced().await {
                sleep(Duration::from_millis(100)).await;
            }
            has_begun.set(true);
        };
        let operator = async {
            sleep(between(0.0..15.0)).await;
            let (from, to) = (old.backend(0), new.backend(0));
            let mut limit = between(0.01..0.3);
            while !matches!(timeout(limit, migrate(&from, &to, drop)).await, Ok(Ok(_))) {
                limit = limit.mul_f64(1.5).min(TTL * 99);
                sleep(between(0.0..2.0)).await;
            }
            sleep(TTL).await;
            is_over.set(true);
        };
        let hosts = join_all((0..HOSTS).map(host));
        tokio::join!(biased; make_trouble(&old), make_trouble(&new), operator, follower, hosts);
        sleep((old.quiet_after() + TTL).since(now()).max(TTL * 3)).await;

        let firings = ran.borrow().clone();
        for (key, second) in &firings {
            assert_eq!(fire(&new, 0, key, *second).await, Ok(false));
        }
        let keys: BTreeSet<_> = firings.iter().map(|(key, _)| key.as_str()).chain(["unseen"]).collect();
        for key in keys {
            let refusal = fire(&old, 0, key, 9999).await;
            assert!(
                matches!(&refusal, Err(Fault::Refused(text)) if text.contains("has moved")),
                "{refusal:?}"
            );
            assert_eq!(fire(&new, 0, key, 9999).await, Ok(true), "{key} is stuck");
        }
    });
}
