//! Checks that hold for every SQL server.

use std::time::Duration;

use cronlock::store::{Change, Commit, Fault, Lease, LeaseChange, Renewal, Store, Version};
use futures_util::future::join_all;
use uuid::Uuid;

use super::assert_unreachable;
use crate::support::relay::{Mishap, Relay};
use crate::support::store::{open, patiently, read, scan, write};
use crate::support::{DEADLINE, block_on, unique, wait_until};

pub type Sql<'a> = &'a dyn Fn(&str) -> String;

pub fn lease() -> Lease {
    Lease { id: Uuid::new_v4(), ttl: DEADLINE * 2 }
}

/// A change that writes to every table.
pub fn acquiring(lease: Lease) -> Change {
    Change {
        state: lease.id.to_string(),
        put: vec![("e".into(), lease.id.to_string())],
        delete: vec!["old".into()],
        lease: Some(LeaseChange::Start(lease)),
        ..Change::default()
    }
}

/// What one read gives, with no second try.
pub fn first_read(url: &str) -> Result<(), Fault> {
    block_on(open(url, "n").read("k", &[])).map(drop)
}

pub fn findings(url: &str) -> String {
    let found = block_on(open(url, "n").inspect()).unwrap();
    found.into_iter().map(|finding| finding.problem + "\n").collect()
}

/// Thirty contenders start on an empty database, and each key has one winner. No call fails.
pub fn one_contender_wins_each_key(url: &str, keys: usize) {
    block_on(async {
        let namespace = unique();
        let mut stores: Vec<_> = (0..30).map(|_| open(url, &namespace)).collect();
        let contend = async |(index, store): (usize, &mut Box<dyn Store>)| {
            let mut won = Vec::new();
            // They start at five places, so that neighbouring keys are written at once too.
            for key in (0..keys).map(|step| format!("k{}", (step + index % 5) % keys)) {
                let (seen, lease) = (store.read(&key, &[]).await.unwrap(), lease());
                if seen.state.is_none()
                    && store.commit(&key, seen.version, &acquiring(lease)).await.unwrap() != Commit::Conflict
                {
                    assert_eq!(store.renew(&key, lease).await.unwrap(), Renewal::Kept(lease.ttl));
                    won.push((key, lease.id));
                }
            }
            won
        };
        let winners = join_all(stores.iter_mut().enumerate().map(contend)).await.concat();
        assert_eq!(winners.len(), keys);
        for (key, id) in winners {
            let found = read(&mut *stores[0], &key, &["e"]).await;
            assert_eq!((found.leases, &found.entries["e"]), ([id].into(), &id.to_string()));
        }
        let version = read(&mut *stores[0], "k0", &[]).await.version;
        let change = acquiring(lease());
        let results = join_all(stores.iter_mut().map(|store| store.commit("k0", version, &change))).await;
        assert_eq!(
            results.into_iter().filter(|result| *result.as_ref().unwrap() != Commit::Conflict).count(),
            1
        );
    });
}

pub fn texts_and_leases_are_exact(url: &str) {
    block_on(async {
        let store = &mut *open(url, &unique());
        let texts = ["a", "A", "a ", "", "'", "\\", "\\'", "\\x41", "\0", "縗'", "🙂", "$1 ? :a -- /*"];
        for text in texts {
            let change =
                Change { state: text.into(), put: vec![("e".into(), text.into())], ..Change::default() };
            assert_ne!(store.commit(text, Version::ABSENT, &change).await.unwrap(), Commit::Conflict);
            let found = read(store, text, &["e"]).await;
            assert_eq!((found.state.as_deref(), &*found.entries["e"]), (Some(text), text));
        }
        assert_eq!(scan(store).await.len(), texts.len());

        let lease = lease();
        write(store, "k", acquiring(lease)).await;
        assert_eq!(read(store, "k", &[]).await.leases, [lease.id].into());
        let brief = Lease { ttl: Duration::from_secs(3), ..lease };
        assert_eq!(store.renew("k", brief).await.unwrap(), Renewal::Kept(brief.ttl));
        while !read(store, "k", &[]).await.leases.is_empty() {
            tokio::time::sleep(brief.ttl / 30).await;
        }
        assert_eq!(store.renew("k", lease).await.unwrap(), Renewal::Gone);
    });
}

/// `set_back` moves every lease's expiry an hour ahead, as a clock that steps back does.
pub fn a_lease_gets_its_ttl_and_never_more(url: &str, set_back: &dyn Fn()) {
    let (store, lease) = (&mut *open(url, &unique()), lease());
    let time_left = async |store: &mut dyn Store| {
        let scanned = scan(store).await[0].1.time_left[&lease.id];
        let left = read(store, "k", &[]).await.time_left[&lease.id];
        assert!(left <= scanned && left > lease.ttl / 2, "{left:?} after {scanned:?}");
        left
    };
    block_on(async {
        write(store, "k", acquiring(lease)).await;
        assert!(time_left(store).await <= lease.ttl);
        set_back();
        assert!(time_left(store).await > Duration::from_hours(1));
        store.renew("k", lease).await.unwrap();
        assert!(time_left(store).await <= lease.ttl);
        set_back();
        write(store, "k", acquiring(lease)).await;
        assert!(time_left(store).await <= lease.ttl);
    });
}

pub fn each_call_is_one_round_trip(url: &str, port: u16) {
    let relay = Relay::to(&[port]);
    block_on(async {
        let (store, lease) = (&mut *open(&relay.reroute(url), &unique()), lease());
        let filler = &mut *open(url, "thousand");
        for key in 0..1000 {
            filler.commit(&key.to_string(), Version::ABSENT, &acquiring(lease)).await.unwrap();
        }
        let scanner = &mut *open(&relay.reroute(url), "thousand");
        // A stall of the machine makes a store hang up and log in again, so the best try counts.
        for attempt in 0.. {
            read(store, "k", &[]).await;
            read(scanner, "k", &[]).await;
            let before = relay.round_trips();
            write(store, "k", acquiring(lease)).await;
            store.renew("k", lease).await.unwrap();
            assert_eq!(scan(scanner).await.len(), 1000);
            // The scan is one list and two peeks.
            match relay.round_trips() - before {
                6 => break,
                trips => assert!(attempt < 3, "{trips} round trips"),
            }
        }
    });
}

pub fn a_commit_drops_expired_leases(url: &str, sql: Sql) {
    block_on(async {
        let (store, kept) = (&mut *open(url, "expired"), lease());
        write(store, "k", acquiring(Lease { ttl: Duration::from_millis(1), ..lease() })).await;
        while !read(store, "k", &[]).await.leases.is_empty() {}
        write(store, "k", acquiring(kept)).await;
        assert_eq!(sql("SELECT id FROM cronlock_leases WHERE namespace = 'expired'"), kept.id.to_string());
    });
}

pub fn a_client_that_hears_nothing_holds_no_rows(url: &str, port: u16) {
    let (relay, namespace, lease) = (Relay::to(&[port]), unique(), lease());
    relay.trap(&lease.id.to_string(), Mishap::Delay(DEADLINE));
    let (mut deaf, other) = (open(&relay.reroute(url), &namespace), &mut *open(url, &namespace));
    block_on(async {
        let overtake = async {
            while read(other, "k", &[]).await.state.is_none() {}
            write(other, "k", acquiring(lease)).await;
        };
        tokio::select! {
            _ = write(&mut *deaf, "k", acquiring(lease)) => panic!("the commit's rows stayed locked"),
            () = overtake => assert!(relay.trap_was_sprung()),
        }
    });
}

/// `connections` counts those of the user `app`.
pub fn an_idle_store_hangs_up(url: &str, connections: &dyn Fn() -> String) {
    let (store, lease) = (&mut *open(url, &unique()), lease());
    block_on(write(store, "k", acquiring(lease)));
    wait_until("the store to hang up", || connections() == "0");
    assert_eq!(block_on(store.renew("k", lease)).unwrap(), Renewal::Kept(lease.ttl));
}

/// `hold` locks every lease's row until `free`, and the server gives up on a row lock quickly.
pub fn a_locked_row_delays_only_writers(url: &str, hold: &dyn Fn(), free: &dyn Fn()) {
    let (store, lease) = (&mut *open(url, &unique()), lease());
    let version = block_on(write(store, "k", acquiring(lease)));
    hold();
    let again = acquiring(lease);
    assert_unreachable(block_on(store.commit("k", version, &again)), "timeout");
    let found = block_on(store.read("k", &[])).unwrap();
    assert_eq!((found.version, found.leases), (version, [lease.id].into()));
    free();
    assert_ne!(block_on(store.commit("k", version, &again)).unwrap(), Commit::Conflict);
}

/// `disturb` crashes the server, or ends the connections of the user `app`.
pub fn a_lease_outlasts(url: &str, disturb: impl FnOnce()) {
    let (store, lease) = (&mut *open(url, &unique()), lease());
    let version = block_on(write(store, "k", acquiring(lease)));
    disturb();
    block_on(async {
        assert_eq!(
            patiently(async || store.renew("k", lease).await).await.unwrap(),
            Renewal::Kept(lease.ttl)
        );
        assert_eq!(read(store, "k", &[]).await.version, version);
    });
}

pub fn a_frozen_server_answers_once_thawed(url: &str, freeze: &dyn Fn(), thaw: &dyn Fn()) {
    block_on(async {
        let store = &mut *open(url, &unique());
        let version = write(store, "k", acquiring(lease())).await;
        freeze();
        assert!(tokio::time::timeout(Duration::from_millis(200), store.read("k", &[])).await.is_err());
        thaw();
        assert_eq!(read(store, "k", &[]).await.version, version);
    });
}
