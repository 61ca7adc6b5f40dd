//! How the processes of one host share a server's connections, and hear of wakes.

use std::fs;
use std::time::Duration;

use cronlock::store::open::opener;
use cronlock::store::{Access, Change, Lease, Notifier, Renewal, Store, Version};
use cronlock::timing::Timing;
use futures_util::FutureExt;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::super::any_sql::{acquiring, lease};
use crate::servers::mysql::Mysql;
use crate::servers::postgres::{Postgres, with_pooler};
use crate::support::cli::Site;
use crate::support::relay::{Condition, Mishap, Relay};
use crate::support::store::{access, open, patiently, read, write};
use crate::support::{DEADLINE, block_on, unique, wait_until};

/// A lease on a key of its own, which is being watched.
struct Watched {
    store: Box<dyn Store>,
    lease: Lease,
    notifier: Notifier,
}

impl Watched {
    async fn start(url: &str, namespace: &str, ahead: Option<usize>) -> Self {
        let (mut store, lease, notifier) = (open(url, namespace), lease(), Notifier::default());
        write(&mut *store, &lease.id.to_string(), acquiring(lease)).await;
        assert!(store.watch(&lease.id.to_string(), lease.id, notifier.clone()));
        store.set_place(ahead);
        Self { store, lease, notifier }
    }

    async fn is_woken_by(&self, other: &mut dyn Store) {
        let change = Change { state: "woken".into(), wake: vec![self.lease.id], ..Change::default() };
        write(other, &self.lease.id.to_string(), change).await;
        self.notifier.notified().await;
    }
}

fn only_the_woken_hear_as_lookouts_come_and_go(url: &str) {
    block_on(async {
        let (namespace, mut watched) = (unique(), Vec::new());
        let other = &mut *open(url, &namespace);
        for _ in 0..4 {
            watched.push(Watched::start(url, &namespace, Some(0)).await);
        }
        while !watched.is_empty() {
            for one in &mut watched {
                let (key, lease) = (one.lease.id.to_string(), one.lease);
                assert_ne!(patiently(async || one.store.renew(&key, lease).await).await, Ok(Renewal::Gone));
            }
            let last = watched.last().unwrap();
            last.is_woken_by(other).await;
            last.is_woken_by(other).await;
            assert!(watched.iter().all(|one| one.notifier.notified().now_or_never().is_none()));
            watched.remove(0);
        }
    });
}

/// Without seats they would all be connected at once, and each for a second.
fn a_crowd_fits_into_half_as_many_connections(url: &str) {
    block_on(async {
        let namespace = unique();
        read(&mut *open(url, &namespace), "k", &[]).await;
        let start = async |number: u32| {
            let (mut store, key) = (open(url, &namespace), number.to_string());
            store.read(&key, &[]).await.unwrap();
            store.commit(&key, Version::ABSENT, &acquiring(lease())).await.unwrap();
            store
        };
        join_all((0..120).map(start)).await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_host_spares_postgres() {
    let (server, pooler) = with_pooler();
    server.sql("ALTER ROLE app CONNECTION LIMIT 60");
    a_crowd_fits_into_half_as_many_connections(&server.url());
    only_the_woken_hear_as_lookouts_come_and_go(&server.url());
    only_the_woken_hear_as_lookouts_come_and_go(&pooler.url());
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_host_spares_mysql() {
    let server = Mysql::new();
    server.sql("ALTER USER app WITH MAX_USER_CONNECTIONS 60");
    a_crowd_fits_into_half_as_many_connections(&server.url());
    only_the_woken_hear_as_lookouts_come_and_go(&server.url());
}

fn is_lookout(pid: i32) -> bool {
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let posts = sockets.lines().filter(|line| line.contains("@cronlock-lookout"));
    let posts: Vec<_> =
        posts.filter_map(|line| Some(format!("socket:[{}]", line.split_whitespace().nth(6)?))).collect();
    let mut open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    open.any(|fd| fs::read_link(fd.path()).is_ok_and(|to| posts.iter().any(|post| to.as_os_str() == &**post)))
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_holder_hears_through_a_neighbour_and_past_a_frozen_one() {
    let server = Postgres::new();
    let site = Site::at(&[server.url()]);
    let neighbour = site.start_worker("a", "--ttl 5m");
    wait_until("a lookout", || is_lookout(neighbour.pid()));
    block_on(async {
        let other = &mut *open(&server.url(), &site.namespace);
        let holder = Watched::start(&server.url(), &site.namespace, None).await;
        holder.is_woken_by(other).await;
        neighbour.signal(Signal::SIGSTOP);
        holder.is_woken_by(other).await;
        neighbour.signal(Signal::SIGCONT);
    });
    let connections = || server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'");
    wait_until("the lookout to hang up between its polls", || connections() == "0");
    site.call("stop k").ok();
    neighbour.wait().exits(76);
}

fn open_with_timeout(url: &str, timeout: Duration) -> Box<dyn Store> {
    opener(url, &Access { timing: Timing::new(timeout, DEADLINE), ..access("n") }).unwrap()()
}

/// Silences the relay, and has logins hang in all the newcomers' seats for as long as the result lives.
fn take_every_seat(server: &Postgres, relay: &Relay) -> impl Sized + use<> {
    // A silent relay lets each connection through to the server, and then nothing more.
    // The space at the end tells the state 01 from the start of the address 127.0.0.1.
    let established = format!(":{:04X} 01 ", server.port);
    let connected = || fs::read_to_string("/proc/net/tcp").unwrap().matches(&established).count();
    wait_until("every store to hang up", || connected() == 0);
    relay.set(Condition::Silent);
    let url = relay.reroute(&server.url());
    let hang = |number: u32| {
        let mut store = open_with_timeout(&url, DEADLINE * 10);
        async move { store.read(&number.to_string(), &[]).await }
    };
    let mut hanging = Box::pin(join_all((0..8).map(hang)));
    assert!((&mut hanging).now_or_never().is_none());
    wait_until("every seat to be taken", || connected() >= 8);
    hanging
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn logins_that_hang_keep_nobody_out() {
    let server = Postgres::new();
    let relay = Relay::to(&[server.port]);
    let url = relay.reroute(&server.url());
    block_on(async {
        let (holder, lease) = (&mut *open(&url, "n"), lease());
        write(holder, "k", acquiring(lease)).await;
        let _hanging = take_every_seat(&server, &relay);
        relay.set(Condition::Clear);
        assert_eq!(holder.renew("k", lease).await, Ok(Renewal::Kept(lease.ttl)));
        read(&mut *open_with_timeout(&url, Duration::from_secs(2)), "k", &[]).await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_crowd_shares_a_read_but_none_that_began_before_its_call() {
    let server = Postgres::new();
    let relay = Relay::to(&[server.port]);
    let url = relay.reroute(&server.url());
    let newcomer = async |timeout| read(&mut *open_with_timeout(&url, timeout), "crowded", &["e"]).await;
    block_on(async {
        let (writer, [old, new]) = (&mut *open(&server.url(), "n"), [lease(), lease()]);
        write(writer, "crowded", acquiring(old)).await;
        let hanging = take_every_seat(&server, &relay);
        // The first runs out of patience soon, and reads for all.
        let timeouts = [Duration::from_secs(4)].into_iter().chain([DEADLINE; 19]);
        let mut crowd = Box::pin(join_all(timeouts.map(newcomer)));
        assert!((&mut crowd).now_or_never().is_none());
        relay.trap("crowded", Mishap::Delay(Duration::from_millis(500)));
        relay.set(Condition::Clear);
        let latecomer = async {
            while !relay.trap_was_sprung() {
                sleep(Duration::from_millis(2)).await;
            }
            let version = write(writer, "crowded", acquiring(new)).await;
            drop(hanging);
            assert_eq!(newcomer(DEADLINE).await.version, version);
        };
        let (seen, ()) = tokio::join!(crowd, latecomer);
        assert!(seen[0].time_left.contains_key(&old.id) && seen[0].entries.contains_key("e"));
        assert!(seen.iter().all(|one| format!("{one:?}") == format!("{:?}", seen[0])));
    });
}
