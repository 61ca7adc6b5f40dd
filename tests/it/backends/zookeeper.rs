//! What is particular to ZooKeeper.

use std::process::Command;
use std::time::Duration;

use cronlock::store::{Change, Notifier, Renewal};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::consensus::{self, Holder, LONG_TTL};
use super::{assert_rejected, assert_unreachable, state};
use crate::servers::zookeeper::{Ensemble, single};
use crate::servers::{Backend, LOOPBACK};
use crate::support::process::output_of;
use crate::support::relay::{Condition, Mishap, Relay};
use crate::support::store::{assert_refused, open, read, try_url, write};
use crate::support::{block_on, unique};

consensus::on_one_server!(single);

#[test]
fn bad_urls_are_refused() {
    for (url, cause) in [
        ("zk://", "needs a host"),
        ("zk://127.0.0.1?tls=1", "no option `tls`"),
        ("zk://127.0.0.1/a//b", "plain path"),
        ("zk://me@127.0.0.1", "no password"),
        ("zk://:secret@127.0.0.1", "needs a user"),
        ("zk://127.0.0.1?sslrootcert=/ca.pem", "not encrypted"),
        #[cfg(not(feature = "zookeeper-tls"))]
        ("zks://127.0.0.1", "--features zookeeper-tls"),
        #[cfg(feature = "zookeeper-tls")]
        ("zks://127.0.0.1?sslrootcert=/no/such.pem", "/no/such.pem"),
    ] {
        assert_rejected(url, cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_login_guards_its_chroot() {
    let (backend, chroot) = (POOL.get(single), unique());
    let url = |login: &str| format!("zk://{login}127.0.0.1:{}/{chroot}/made/on/demand", backend.ports[0]);
    try_url(&url("me:right@")).unwrap();
    assert_refused(&url("me:wrong@"), "password");
    assert_refused(&url(""), "password");
    try_url(&url("me:right@")).unwrap();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_belongs_to_its_session_and_ends_with_it() {
    let backend = POOL.get(single);
    block_on(async {
        let mut holder = Holder::new(&backend.urls[0], LONG_TTL).await;
        let other = &mut *open(&backend.urls[0], &holder.namespace);
        assert_eq!(other.renew("k", holder.lease).await, Ok(Renewal::Gone));
        let notifier = Notifier::default();
        holder.store.watch("k", holder.lease.id, notifier.clone());
        notifier.notified().await;
        holder.store.close().await;
        assert!(read(other, "k", &[]).await.leases.is_empty());
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_key_with_more_entries_than_fit_in_a_request_is_erased_whole() {
    let (server, key) = (Ensemble::start(1), "é".repeat(100));
    block_on(async {
        let store = &mut *open(&server.url(), "n");
        read(store, &key, &[]).await;
        let nodes = server.nodes();
        for batch in 0..20 {
            let put = (0..100).map(|n| (format!("e-{batch}-{n}"), "{}".into())).collect();
            write(store, &key, Change { put, ..state("{}") }).await;
        }
        let version = read(store, &key, &[]).await.version;
        assert_eq!(server.nodes(), nodes + 2003);
        assert!(store.erase(&key, version).await.unwrap());
        assert_eq!(server.nodes(), nodes);
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_server_has_the_last_word_on_the_ttl() {
    let server = Ensemble::start_on(&[LOOPBACK], "minSessionTimeout=3000\nmaxSessionTimeout=4000\n");
    block_on(async {
        for (asked, granted) in [(1, 3), (60, 4)] {
            let mut holder = Holder::new(&server.url(), Duration::from_secs(asked)).await;
            assert_eq!(holder.granted, Duration::from_secs(granted));
            assert_eq!(holder.renew().await, Renewal::Kept(holder.granted));
            assert_eq!(holder.store.inspect().await.unwrap().len(), usize::from(granted > asked));
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_survives_a_restart_but_not_the_loss_of_data() {
    let mut server = Ensemble::start(1);
    block_on(async {
        let mut holder = Holder::new(&server.url(), LONG_TTL).await;
        server.members[0].restart();
        holder.keep().await;
        consensus::no_version_repeats_after_data_is_lost(&server.url(), || {
            server.wipe();
            server.members[0].restart();
        })
        .await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn an_ensemble_works_while_it_has_a_quorum() {
    let mut ensemble = Ensemble::start(3);
    let url = ensemble.url();
    consensus::an_outage_under_half_the_ttl_is_survived(&Backend::new(url.clone(), ensemble.ports(), ()));
    block_on(async {
        consensus::no_member_reads_stale(&url, &ensemble.members).await;
        renewals_reconnect_without_ringing(&url).await;
        let ready = Ensemble::wait_until_ready;
        consensus::a_lease_survives_the_loss_of_any_one(&url, &mut ensemble, |it| &mut it.members, ready)
            .await;
        let follower = (ensemble.leader() + 1) % 3;
        consensus::a_member_without_a_quorum_answers_nothing(&url, &mut ensemble.members, follower).await;
    });
}

/// The driver ends a session once its last client is dropped, unless its thread is stopped first.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn hanging_up_never_ends_the_session() {
    const TTL: Duration = Duration::from_secs(10);
    let ensemble = Ensemble::start(3);
    // On one processor, a thread that is woken often runs before the one that woke it goes on.
    let thread = nix::unistd::gettid().to_string();
    let allowed = output_of(Command::new("taskset").args(["-pc", &thread]));
    output_of(Command::new("taskset").args([
        "-pc",
        allowed.trim().rsplit([' ', ',', '-']).next().unwrap(),
        &thread,
    ]));
    let hold = async |_| {
        let mut holder = Holder::new(&ensemble.url(), TTL).await;
        for patience in 0..15 {
            sleep(TTL / 40).await;
            // It hangs up, and is often given up while it connects again.
            let _ = timeout(Duration::from_millis(patience), holder.renew()).await;
            holder.keep().await;
        }
    };
    block_on(join_all((0..10).map(hold)));
}

/// A follower would give the result of the one write as that of the other. It may not have applied
/// even a write that another server has answered.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_number_of_a_write_is_not_used_again_after_a_failure() {
    const SET_DATA_NUMBER_ONE: &str = "\0\0\0\x01\0\0\0\x05";
    let ensemble = Ensemble::start(3);
    let relay = Relay::to(&ensemble.ports());
    block_on(async {
        let mut holder = Holder::new(&relay.reroute(&ensemble.url()), LONG_TTL).await;
        let mut idle = Holder::new(&relay.reroute(&ensemble.url()), LONG_TTL).await;
        for is_first in [true, false, false] {
            // So old a connection is replaced for a renewal.
            sleep(LONG_TTL / 40).await;
            relay.trap(SET_DATA_NUMBER_ONE, Mishap::Reset);
            holder.keep().await;
            assert_eq!(relay.trap_was_sprung(), is_first);
        }

        // All its writes were answered, and it moves on because its server turns it away.
        relay.set(Condition::Refusing);
        assert_unreachable(idle.store.renew("k", idle.lease).await, "is down");
        relay.set(Condition::Clear);
        idle.keep().await;
        assert!(!relay.trap_was_sprung());
    });
}

async fn renewals_reconnect_without_ringing(url: &str) {
    const TTL: Duration = Duration::from_secs(10);
    let (mut holder, notifier) = (Holder::new(url, TTL).await, Notifier::default());
    holder.store.watch("k", holder.lease.id, notifier.clone());
    notifier.notified().await;
    for _ in 0..3 {
        sleep(TTL / 40).await;
        // The whole timeout is vouched for only by a connection made during the call.
        assert_eq!(holder.renew().await, Renewal::Kept(TTL));
    }
    assert!(timeout(Duration::from_millis(100), notifier.notified()).await.is_err());
    let wake = Change { wake: vec![holder.lease.id], ..state("{}") };
    write(&mut *open(url, &holder.namespace), "k", wake).await;
    notifier.notified().await;
}

#[cfg(feature = "zookeeper-tls")]
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_checks_both_ends() {
    use std::fs;

    use crate::support::pki::Authority;
    use crate::support::process::{folder, free_port};

    let (folder, port) = (folder(), free_port());
    let (ours, theirs) = (Authority::new(folder.path(), "ours"), Authority::new(folder.path(), "theirs"));
    let (own, client) = (ours.issue(Some("zk"), &["127.0.0.1"]), ours.issue(Some("me"), &["127.0.0.1"]));
    let keys = folder.path().join("server.pem");
    fs::write(&keys, [fs::read(&own.key).unwrap(), fs::read(&own.cert).unwrap()].concat()).unwrap();
    let _server = Ensemble::start_on(
        &[LOOPBACK],
        &format!(
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
             secureClientPortAddress=127.0.0.1
             secureClientPort={port}
             ssl.keyStore.location={}
             ssl.keyStore.type=PEM
             ssl.trustStore.location={}
             ssl.trustStore.type=PEM
            ",
            keys.display(),
            ours.cert.display()
        ),
    );
    let identity = format!("&sslcert={}&sslkey={}", client.cert.display(), client.key.display());
    let url = |host: &str, authority: &Authority, identity: &str| {
        format!("zks://{host}:{port}?sslrootcert={}{identity}", authority.cert.display())
    };
    try_url(&url("127.0.0.1", &ours, &identity)).unwrap();
    assert_refused(&url("127.0.0.1", &theirs, &identity), "certificate authority");
    assert_refused(&url("localhost", &ours, &identity), "host name");
    assert_refused(&url("127.0.0.1", &ours, ""), "sslcert");
}
