//! The adapter for conditional writes by itself: each step of its safety argument, and its costs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::lock::{Acquired, ClaimId, Link, Outcome, Report};
use cronlock::store::conditional::{EXPIRY_MARGIN, MAX_SERVER_SKEW, SizeLimits};
use cronlock::store::{Change, Commit, Fault, Lease, LeaseChange, Renewal, Store, Version};
use cronlock::timing::Timing;
use futures_util::future::join_all;
use tokio::time::sleep;
use uuid::Uuid;

use crate::buckets::{Bucket, SMALL_LIMITS};
use crate::network::Route;
use crate::scenario::TTL;
use crate::stories::claiming;
use crate::{between, chance, now, simulate};

const SEEDS: u64 = 100;

fn names() -> Vec<String> {
    (0..20).map(|n| format!("e-{n}")).collect()
}

/// Reads the key and changes a few entries. The state says what the entries must be.
async fn check_and_change(store: &mut impl Store) -> Result<bool, Fault> {
    let snapshot = store.read("k", &names()).await?;
    let mut entries: BTreeMap<String, String> =
        serde_json::from_str(snapshot.state.as_deref().unwrap_or("{}")).unwrap();
    assert_eq!(snapshot.entries, entries);
    let mut change =
        Change { lease: chance(0.5).then_some(LeaseChange::End(Uuid::nil())), ..Change::default() };
    for name in fastrand::choose_multiple(names(), fastrand::usize(..6)) {
        if chance(0.35) {
            entries.remove(&name);
            change.delete.push(name);
        } else {
            let value = fastrand::alphabetic().to_string().repeat(fastrand::usize(..300));
            entries.insert(name.clone(), value.clone());
            change.put.push((name, value));
        }
    }
    change.state = serde_json::to_string(&entries).unwrap();
    Ok(store.commit("k", snapshot.version, &change).await? != Commit::Conflict)
}

#[test]
fn entries_are_always_those_of_the_state_and_no_page_is_left_behind() {
    for seed in 0..SEEDS {
        simulate(seed, async || {
            let (bucket, commits) = (Bucket::new(), Cell::new(0));
            let write = async |_| {
                let mut store = bucket.open(Route::alone(0.05), SMALL_LIMITS);
                for _ in 0..25 {
                    match check_and_change(&mut store).await {
                        Ok(is_done) => commits.set(commits.get() + usize::from(is_done)),
                        Err(Fault::Unreachable(_)) => store = bucket.open(Route::alone(0.05), SMALL_LIMITS),
                        Err(refusal) => panic!("seed {seed}: {refusal}"),
                    }
                    sleep(between(0.0..0.02)).await;
                }
            };
            join_all((0..3).map(write)).await;
            assert!(commits.get() > 5, "seed {seed}");

            sleep(Duration::from_mins(1)).await;
            let mut store = bucket.open(Route::alone(0.0), SMALL_LIMITS);
            let before = bucket.key("k").pages.clone();
            for _ in 0..20 {
                assert!(check_and_change(&mut store).await.unwrap());
            }
            let data = bucket.key("k");
            let head = data.head.clone().unwrap().body;
            let is_stray = |page: &(String, Vec<u8>)| data.pages.contains(page) && !head.contains(&page.0);
            assert!(!before.iter().any(is_stray), "seed {seed}");
        });
    }
}

#[test]
fn a_lease_lasts_its_ttl_and_once_seen_gone_is_not_renewed() {
    for seed in 0..SEEDS * 2 {
        simulate(seed, async || {
            let (bucket, lease) = (Bucket::new(), Lease { id: Uuid::nil(), ttl: TTL });
            let mut holder = bucket.open(Route::alone(0.0), SMALL_LIMITS);
            let start = Change { lease: Some(LeaseChange::Start(lease)), ..Change::default() };
            // When each write was sent that the holder was told had given it a full TTL.
            let (kept, gone) = (RefCell::new(vec![now()]), Cell::new(None::<Moment>));
            holder.commit("k", Version::ABSENT, &start).await.unwrap();
            let renew = async {
                for _ in 0..4 {
                    sleep(between(0.0..11.0)).await;
                    let sent = now();
                    if holder.renew("k", lease).await == Ok(Renewal::Kept(TTL)) {
                        kept.borrow_mut().push(sent);
                    }
                }
            };
            // Its commits must carry the lease's stamp forward, and not give it a new one.
            let watch = async |_| {
                let mut other = bucket.open(Route::alone(0.02), SMALL_LIMITS);
                while gone.get().is_none() {
                    match other.read("k", &[]).await {
                        Ok(found) if found.leases.is_empty() => gone.set(gone.get().or(Some(now()))),
                        Ok(found) if chance(0.1) => {
                            drop(other.commit("k", found.version, &Change::default()).await)
                        }
                        _ => {}
                    }
                    sleep(between(0.0..0.3)).await;
                }
            };
            tokio::join!(biased; renew, join_all((0..3).map(watch)));
            let lasted = gone.get().unwrap().since(*kept.borrow().last().unwrap());
            assert!(lasted >= TTL, "seed {seed}: {lasted:?}");
            assert!(lasted < TTL * 2 + EXPIRY_MARGIN + MAX_SERVER_SKEW, "seed {seed}: {lasted:?}");
        });
    }
}

#[test]
fn a_lost_page_is_not_taken_for_no_claim_and_erasing_mends_it() {
    simulate(1, async || {
        let bucket = Bucket::new();
        let open = || bucket.open(Route::alone(0.0), SMALL_LIMITS);
        let put = names().into_iter().map(|name| (name, "x".repeat(200))).collect();
        open().commit("k", Version::ABSENT, &Change { put, ..Change::default() }).await.unwrap();
        bucket.key("k").pages.remove(0);
        let result = open().read("k", &names()).await;
        assert!(
            matches!(&result, Err(Fault::Refused(text)) if text.contains("cronlock forget")),
            "{result:?}"
        );

        let version = open().read("k", &[]).await.unwrap().version;
        assert!(open().erase("k", version).await.unwrap());
        assert!(bucket.key("k").pages.is_empty());
        assert!(open().read("k", &names()).await.unwrap().entries.is_empty());
    });
}

#[test]
fn a_run_takes_six_requests_at_most_and_a_skip_two_and_little_is_stored() {
    simulate(1, async || {
        let bucket = Bucket::new();
        let requests = async |id: usize, is_to_run: bool| {
            let store = Box::new(bucket.open(Route::alone(0.0), SizeLimits::default()));
            let mut link =
                Link { clock: now, ..Link::new(store, "k".parse().unwrap(), Timing::new(TTL, TTL)) };
            let lock = claiming(ClaimId::Id(id.to_string()), Duration::from_hours(24));
            bucket.key("k").requests = 0;
            let acquired = lock.acquire(&mut link, Uuid::new_v4(), pending()).await.unwrap();
            assert_eq!(matches!(acquired, Acquired::Held(_)), is_to_run, "id {id}");
            if let Acquired::Held(held) = acquired {
                held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.unwrap();
            }
            bucket.key("k").requests
        };
        for id in 0..1000 {
            let (run, skip) = (requests(id, true).await, requests(fastrand::usize(..=id), false).await);
            assert!(run <= 6 && skip <= 2, "id {id}: {run} and {skip}");
        }
        let data = bucket.key("k");
        assert!(
            data.pages.len() < 20 && data.pages.iter().map(|(_, body)| body.len()).sum::<usize>() < 1 << 20
        );
    });
}

#[test]
fn output_is_stored_no_longer_than_its_run_and_large_output_is_written_once() {
    const RUNS: usize = 150;
    const KEPT: usize = 20;
    for size in [4 << 10, 12 << 10, 64 << 10] {
        simulate(1, async || {
            let bucket = Bucket::new();
            for run in 0..RUNS {
                let mut store = bucket.open(Route::alone(0.0), SizeLimits::default());
                let dropped =
                    run.checked_sub(KEPT).map(|old| [format!("output-{old}"), format!("run-{old}")]);
                let change = Change {
                    put: vec![
                        (format!("output-{run}"), "x".repeat(size)),
                        (format!("run-{run}"), "x".repeat(300)),
                    ],
                    delete: dropped.into_iter().flatten().collect(),
                    lease: Some(LeaseChange::End(Uuid::nil())),
                    ..Change::default()
                };
                let version = store.read("k", &[]).await.unwrap().version;
                assert_ne!(store.commit("k", version, &change).await.unwrap(), Commit::Conflict);
                let stored: usize = bucket.key("k").pages.iter().map(|(_, body)| body.len()).sum();
                assert!(stored < size * KEPT * 3, "{stored} bytes after {run} runs of {size}");
            }
            let data = bucket.key("k");
            let (written, requests) = (data.page_bytes_written, data.requests);
            assert!(
                size < 64 << 10 || (written < size * RUNS * 11 / 10 && requests < RUNS * 5),
                "{written}, {requests}"
            );
        });
    }
}
