//! What every store must do.

use std::rc::Rc;
use std::time::Duration;

use cronlock::lock::Ticket;
use cronlock::store::memory::Memory;
use cronlock::store::{
    Access, Change, Commit, Lease, LeaseChange, MAX_ENTRIES_PER_CALL, Notifier, Opener, Renewal, Store,
    Version,
};
use cronlock::timing::Timing;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::servers::Backend;
use crate::support::store::{access, opener_of, patiently, read, scan, write};
use crate::support::{DEADLINE, block_on, unique};

/// For the tests that outlast a lease.
const SHORT_TTL: Duration = Duration::from_secs(6);

struct Namespaces<'a> {
    /// Gives the stores of a new namespace, for leases of this TTL.
    new: &'a dyn Fn(Duration) -> Opener,
    is_quorum: bool,
}

macro_rules! suite {
    ($($case:ident),* $(,)?) => {
        mod real {
            $(fn $case(backend: &super::Backend) {
                super::block_on(super::$case(super::Namespaces { new: &|ttl| super::new_namespace(backend, ttl), is_quorum: backend.urls.len() > 1 }));
            })*
            crate::on_backends!(all: $($case),*);
        }
        mod memory {
            $(#[tokio::test(start_paused = true)]
            async fn $case() {
                super::$case(super::Namespaces { new: &super::new_memory, is_quorum: false }).await;
            })*
        }
    };
}

suite!(
    a_commit_needs_the_current_version,
    of_many_first_commits_one_wins,
    entries_are_kept_until_deleted,
    keys_and_values_stay_text,
    a_lease_lasts_while_it_is_renewed,
    a_lease_of_a_dead_owner_expires,
    an_ended_lease_is_not_revived,
    the_first_ticket_is_shown_and_the_others_live_on,
    a_scan_gives_one_namespace,
    an_erased_key_is_gone_for_good,
    a_commit_wakes_a_watcher,
    the_lowest_ticket_is_woken_though_it_came_last,
);

fn new_namespace(backend: &Backend, ttl: Duration) -> Opener {
    opener_of(&backend.urls, &Access { timing: Timing::new(DEADLINE, ttl), ..access(&unique()) })
}

fn new_memory(_ttl: Duration) -> Opener {
    let memory = Memory::starting_at(Timestamp::now());
    Rc::new(move || Box::new(memory.clone()))
}

fn state(text: &str) -> Change {
    Change { state: text.into(), ..Change::default() }
}

fn putting(name: &str, value: &str) -> Change {
    Change { put: vec![(name.into(), value.into())], ..state("{}") }
}

fn new_lease(ttl: Duration) -> Lease {
    Lease { id: Uuid::new_v4(), ttl }
}

fn starting(lease: Lease) -> Change {
    Change { lease: Some(LeaseChange::Start(lease)), ..state("{}") }
}

async fn a_commit_needs_the_current_version(namespace: Namespaces<'_>) {
    let store = &mut *(namespace.new)(DEADLINE)();
    let empty = read(store, "k", &["a"]).await;
    assert_eq!((empty.version, empty.state, empty.entries.len()), (Version::ABSENT, None, 0));
    assert!(empty.now.duration_since(Timestamp::now()).abs().as_secs() < 30);
    let elsewhere = write(store, "other", state("1")).await;
    assert_eq!(store.commit("k", elsewhere, &state("1")).await.unwrap(), Commit::Conflict);

    let first = write(store, "k", state("1")).await;
    let second = write(store, "k", state("2")).await;
    let refused = Change { put: vec![("a".into(), "{}".into())], ..starting(new_lease(DEADLINE)) };
    for stale in [Version::ABSENT, first] {
        assert_eq!(store.commit("k", stale, &refused).await.unwrap(), Commit::Conflict);
    }
    let found = read(store, "k", &["a"]).await;
    assert_eq!((found.version, found.state.as_deref()), (second, Some("2")));
    assert!(found.entries.is_empty() && found.leases.is_empty());
    store.inspect().await.unwrap();
}

async fn of_many_first_commits_one_wins(namespace: Namespaces<'_>) {
    let open = (namespace.new)(DEADLINE);
    let mut stores: Vec<_> = (0..12).map(|_| open()).collect();
    for key in ["a", "b", "c", "a", "b", "c"] {
        let seen = join_all(stores.iter_mut().map(|store| read(&mut **store, key, &[]))).await;
        let commit = async |(index, store): (usize, &mut Box<dyn Store>)| {
            let change = state(&index.to_string());
            patiently(async || store.commit(key, seen[index].version, &change).await).await.unwrap()
        };
        let results = join_all(stores.iter_mut().enumerate().map(commit)).await;
        let winners: Vec<_> = (0..12).filter(|index| results[*index] != Commit::Conflict).collect();
        match winners[..] {
            [winner] => assert_eq!(read(&mut *stores[0], key, &[]).await.state, Some(winner.to_string())),
            // A quorum's members may each have favoured another.
            _ => assert!(winners.is_empty() && namespace.is_quorum, "{results:?}"),
        }
    }
}

async fn entries_are_kept_until_deleted(namespace: Namespaces<'_>) {
    let store = &mut *(namespace.new)(DEADLINE)();
    let names: Vec<_> = (0..MAX_ENTRIES_PER_CALL).map(|n| format!("e-{n}")).collect();
    let put = names.iter().map(|name| (name.clone(), name.to_uppercase())).collect();
    write(store, "k", Change { put, ..starting(new_lease(DEADLINE)) }).await;
    assert_eq!(store.read("k", &names).await.unwrap().entries.len(), names.len());

    let large = "x".repeat(400_000);
    write(store, "k", Change { delete: vec!["e-2".into(), "never".into()], ..putting("e-1", &large) }).await;
    let found = read(store, "k", &["e-1", "e-2", "e-3"]).await.entries;
    assert!(found == [("e-1".into(), large), ("e-3".into(), "E-3".into())].into());
}

async fn keys_and_values_stay_text(namespace: Namespaces<'_>) {
    let store = &mut *(namespace.new)(DEADLINE)();
    let long = "é".repeat(100);
    let mut keys =
        ["a", "A", "a ", "á", "a/b", "a/", ".", "..", "%2F", "{a}", "}", "*", "'; --\\", "🙂", &long];
    for key in keys {
        write(store, key, Change { state: format!("{key}\"\n"), ..putting("e", key) }).await;
    }
    for key in keys {
        let found = read(store, key, &["e"]).await;
        assert_eq!((found.state, &*found.entries["e"]), (Some(format!("{key}\"\n")), key));
    }
    let mut listed: Vec<_> = scan(store).await.into_iter().map(|(key, _)| key).collect();
    listed.sort();
    keys.sort();
    assert_eq!(listed, keys);
}

async fn a_lease_lasts_while_it_is_renewed(namespace: Namespaces<'_>) {
    let open = (namespace.new)(SHORT_TTL);
    let (owner, other, lease) = (&mut *open(), &mut *open(), new_lease(SHORT_TTL));
    write(owner, "k", starting(lease)).await;
    let version = write(owner, "k", starting(lease)).await;
    for _ in 0..8 {
        assert_eq!(owner.renew("k", lease).await.unwrap(), Renewal::Kept(SHORT_TTL));
        sleep(SHORT_TTL / 6).await;
    }
    let found = read(other, "k", &[]).await;
    assert_eq!((found.version, found.leases), (version, [lease.id].into()));
}

async fn a_lease_of_a_dead_owner_expires(namespace: Namespaces<'_>) {
    let open = (namespace.new)(SHORT_TTL);
    let (mut owner, other, lease) = (open(), &mut *open(), new_lease(SHORT_TTL));
    let version = read(&mut *owner, "k", &[]).await.version;
    let sent = Instant::now();
    let Ok(Commit::Done { granted: Some(granted), .. }) = owner.commit("k", version, &starting(lease)).await
    else {
        panic!("no lease was granted");
    };
    assert_eq!(granted, SHORT_TTL);
    drop(owner);
    while !read(other, "k", &[]).await.leases.is_empty() {
        sleep(SHORT_TTL / 50).await;
    }
    assert!(sent.elapsed() >= granted);
    // A quorum's slowest member may still have it.
    let renewal = other.renew("k", lease).await.unwrap();
    assert!(renewal == Renewal::Gone || (namespace.is_quorum && renewal == Renewal::Partial), "{renewal:?}");
    assert_eq!(read(other, "k", &[]).await.state.as_deref(), Some("{}"));
}

async fn an_ended_lease_is_not_revived(namespace: Namespaces<'_>) {
    let open = (namespace.new)(DEADLINE);
    let (first, second, ended, kept) = (&mut *open(), &mut *open(), new_lease(DEADLINE), new_lease(DEADLINE));
    write(second, "k", starting(kept)).await;
    write(first, "k", starting(ended)).await;
    for _ in 0..2 {
        write(first, "k", Change { lease: Some(LeaseChange::End(ended.id)), ..state("{}") }).await;
    }
    assert_eq!(first.renew("k", ended).await.unwrap(), Renewal::Gone);
    assert_eq!(read(first, "k", &[]).await.leases, [kept.id].into());
    write(first, "k", starting(ended)).await;
    assert_eq!(read(first, "k", &[]).await.leases, [kept.id, ended.id].into());
}

async fn the_first_ticket_is_shown_and_the_others_live_on(namespace: Namespaces<'_>) {
    let store = &mut *(namespace.new)(DEADLINE)();
    let mut line: Vec<_> = (0..9).map(|number| Ticket::new(number, new_lease(DEADLINE)).lease()).collect();
    // Starting one again does not move it.
    for ticket in line.iter().chain([&line[6], &line[0]]) {
        write(store, "k", starting(*ticket)).await;
    }
    for place in [7, 0, 0, 1, 0, 0, 0, 0, 0] {
        let last = *line.last().unwrap();
        assert_ne!(store.renew("k", last).await.unwrap(), Renewal::Gone);
        assert_eq!(read(store, "k", &[]).await.leases.first(), Some(&line[0].id));
        let ended = line.remove(place);
        write(store, "k", Change { lease: Some(LeaseChange::End(ended.id)), ..state("{}") }).await;
        assert_eq!(store.renew("k", ended).await.unwrap(), Renewal::Gone);
    }
    assert!(read(store, "k", &[]).await.leases.is_empty());
}

async fn a_scan_gives_one_namespace(namespace: Namespaces<'_>) {
    let (store, other, lease) =
        (&mut *(namespace.new)(DEADLINE)(), &mut *(namespace.new)(DEADLINE)(), new_lease(DEADLINE));
    assert!(scan(store).await.is_empty());
    write(other, "theirs", state("2")).await;
    write(store, "ours", starting(lease)).await;
    read(store, "only read", &[]).await;
    let [(key, found)] = &scan(store).await[..] else { panic!("expected one key") };
    assert_eq!((&**key, found.state.as_deref(), &found.leases), ("ours", Some("{}"), &[lease.id].into()));
    assert_eq!(read(store, "theirs", &[]).await.state, None);
}

async fn an_erased_key_is_gone_for_good(namespace: Namespaces<'_>) {
    let store = &mut *(namespace.new)(DEADLINE)();
    let first = write(store, "k", putting("e", "{}")).await;
    let second = write(store, "k", state("2")).await;
    write(store, "k2", putting("e", "{}")).await;
    assert!(!store.erase("k", first).await.unwrap());
    assert!(store.erase("k", second).await.unwrap());
    assert_eq!(scan(store).await.len(), 1);

    write(store, "k", state("3")).await;
    assert!(read(store, "k", &["e"]).await.entries.is_empty());
    assert_eq!(read(store, "k2", &["e"]).await.entries.len(), 1);
    assert_eq!(store.commit("k", first, &state("4")).await.unwrap(), Commit::Conflict);
}

async fn the_lowest_ticket_is_woken_though_it_came_last(namespace: Namespaces<'_>) {
    let open = (namespace.new)(DEADLINE);
    let (waiter, other, notifier) = (&mut *open(), &mut *open(), Notifier::default());
    let [early, lowest] = [&[1, 2, 3, 4][..], &[0]].map(|numbers| {
        numbers.iter().map(|n| Ticket::new(*n, new_lease(DEADLINE)).lease()).collect::<Vec<_>>()
    });
    for ticket in &early {
        write(other, "k", starting(*ticket)).await;
    }
    write(waiter, "k", starting(lowest[0])).await;
    let rings = waiter.watch("k", lowest[0].id, notifier.clone());
    // A store may notify as it begins to listen.
    let _ = tokio::time::timeout(Duration::from_millis(300), notifier.notified()).await;
    let next = read(other, "k", &[]).await.leases.into_iter().find(|id| *id != early[0].id);
    let lease = Some(LeaseChange::End(early[0].id));
    // As an admission and then a release do, on one read.
    for lease in [lease, None] {
        write(other, "k", Change { lease, wake: next.into_iter().collect(), ..state("{}") }).await;
        if rings {
            notifier.notified().await;
        }
    }
    assert_eq!(read(waiter, "k", &[]).await.leases.first(), Some(&lowest[0].id));
}

async fn a_commit_wakes_a_watcher(namespace: Namespaces<'_>) {
    let open = (namespace.new)(DEADLINE);
    let (waiter, other, lease, notifier) =
        (&mut *open(), &mut *open(), new_lease(DEADLINE), Notifier::default());
    write(waiter, "k", starting(lease)).await;
    let rings = waiter.watch("k", lease.id, notifier.clone());
    for round in ["1", "2", "3"] {
        write(other, "k", Change { wake: vec![lease.id, Uuid::new_v4()], ..state(round) }).await;
        if rings {
            notifier.notified().await;
        }
        assert_eq!(read(waiter, "k", &[]).await.state.as_deref(), Some(round));
    }
}
