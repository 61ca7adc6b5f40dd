//! What is particular to etcd.

use std::time::{Duration, Instant};

use cronlock::store::{Change, LeaseChange, MAX_ENTRIES_PER_CALL, Notifier, Renewal, Version};
use futures_util::future::join_all;
use serde_json::Value;
use tokio::time::sleep;
use uuid::Uuid;

use super::consensus::{self, Holder, LONG_TTL};
use super::{assert_rejected, state};
use crate::servers::LOOPBACK;
use crate::servers::etcd::{Cluster, single};
use crate::support::pki::{Authority, Issued, self_signed};
use crate::support::process::folder;
use crate::support::store::{assert_refused, open, read, scan, try_url, write};
use crate::support::{block_on, unique};

consensus::on_one_server!(single);

fn identity(cert: &Issued, key: &Issued) -> String {
    format!("&sslcert={}&sslkey={}", cert.cert.display(), key.key.display())
}

#[test]
fn bad_urls_are_refused() {
    let folder = folder();
    let authority = Authority::new(folder.path(), "ca");
    let mismatched = identity(&authority.issue(None, &[]), &authority.issue(None, &[]));
    for (url, cause) in [
        ("etcd://", "needs a host"),
        ("etcd://127.0.0.1?tls=1", "no option `tls`"),
        ("etcd://me@127.0.0.1", "no password"),
        ("etcd://:secret@127.0.0.1", "needs a user"),
        ("etcd://127.0.0.1?sslrootcert=/ca.pem", "not encrypted"),
        ("etcds://127.0.0.1?sslrootcert=/no/such.pem", "/no/such.pem"),
        (&format!("etcds://127.0.0.1?sslrootcert=system{mismatched}"), "sslcert with sslkey"),
    ] {
        assert_rejected(url, cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_run_takes_four_requests() {
    let backend = POOL.get(single);
    let (relay, urls) = backend.relayed();
    block_on(async {
        let mut holder = Holder::new(&urls[0], LONG_TTL).await;
        let end = Change { lease: Some(LeaseChange::End(holder.lease.id)), ..state("{}") };
        holder.store.commit("k", holder.version, &end).await.unwrap();
    });
    assert_eq!(relay.round_trips(), 4);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_ttl_is_rounded_up_and_given_in_full_at_each_start() {
    let backend = POOL.get(single);
    block_on(async {
        let mut holder = Holder::new(&backend.urls[0], Duration::from_millis(6100)).await;
        assert_eq!(holder.granted, Duration::from_secs(7));
        for _ in 0..5 {
            sleep(Duration::from_millis(1800)).await;
            assert_eq!(read(&mut *holder.store, "k", &[]).await.leases.len(), 1);
            holder.start_again().await;
        }
        let elsewhere = open(&backend.urls[0], &holder.namespace).renew("k", holder.lease).await;
        assert_eq!(elsewhere, Ok(Renewal::Kept(holder.granted)));
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_revoked_lease_is_gone_and_wakes_leave_nothing() {
    let server = Cluster::start(1);
    block_on(async {
        let mut holder = Holder::new(&server.url(), LONG_TTL).await;
        let wake = [holder.lease.id].into_iter().chain((0..200).map(|_| Uuid::new_v4())).collect();
        let delete = (0..MAX_ENTRIES_PER_CALL).map(|n| n.to_string()).collect();
        write(&mut *holder.store, "k", Change { wake, delete, ..state("{}") }).await;
        assert_eq!(server.revoke_leases(), 1);
        assert_eq!(holder.renew().await, Renewal::Gone);
        assert_eq!(server.etcdctl("get --prefix / --keys-only").split_whitespace().count(), 2);
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_login_is_checked_and_renewed() {
    let server = Cluster::start_on(&[LOOPBACK], &["--auth-token-ttl=1"]);
    let url = |login: &str| format!("etcd://{login}{}", server.members[0].address);
    try_url(&url("me:right@")).unwrap();
    for command in [
        "user add root:root",
        "user add me:right",
        "role add locks",
        "role grant-permission locks --prefix readwrite /cronlock/",
        "user grant-role me locks",
        "auth enable",
    ] {
        server.etcdctl(command);
    }
    assert_refused(&url("me:wrong@"), "check the user and the password");
    assert_refused(&url(""), "log in");
    assert_refused(&format!("{}/elsewhere", url("me:right@")), "readwrite");
    block_on(async {
        let (mut holder, notifier) = (Holder::new(&url("me:right@"), LONG_TTL).await, Notifier::default());
        // Tokens are swept once a second.
        sleep(Duration::from_secs(3)).await;
        holder.keep().await;
        holder.store.watch("k", holder.lease.id, notifier.clone());
        notifier.notified().await;
        write(&mut *holder.store, "k", Change { wake: vec![holder.lease.id], ..state("{}") }).await;
        notifier.notified().await;
        assert_eq!(holder.store.inspect().await, Ok(Vec::new()));
        assert_eq!(scan(&mut *holder.store).await.len(), 1);
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_checks_both_ends() {
    let folder = folder();
    let (ours, theirs) = (Authority::new(folder.path(), "ours"), Authority::new(folder.path(), "theirs"));
    let (own, client) = (ours.issue(None, &["127.0.0.1"]), ours.issue(None, &[]));
    let flags = [
        &format!("--cert-file={}", own.cert.display()),
        &format!("--key-file={}", own.key.display()),
        &format!("--trusted-ca-file={}", ours.cert.display()),
        "--client-cert-auth",
    ];
    let server = Cluster::start_on(&[LOOPBACK], &flags);
    let (port, identity) = (server.ports()[0], identity(&client, &client));
    let url = |host: &str, authority: &Authority, identity: &str| {
        format!("etcds://{host}:{port}?sslrootcert={}{identity}", authority.cert.display())
    };
    try_url(&url("127.0.0.1", &ours, &identity)).unwrap();
    assert_refused(&url("127.0.0.1", &theirs, &identity), "certificate authority");
    assert_refused(&url("localhost", &ours, &identity), "host name");
    assert_refused(&url("127.0.0.1", &ours, ""), "sslcert");

    let (cert, key) = (client.cert.display(), client.key.display());
    for command in ["user add root:root", "auth enable"] {
        server.etcdctl(&format!("--cacert={} --cert={cert} --key={key} {command}", ours.cert.display()));
    }
    let as_root = |identity: &str| url("root:root@127.0.0.1", &ours, identity);
    try_url(&as_root(&identity)).unwrap();
    let named = ours.issue(Some("me"), &[]);
    assert_refused(&as_root(&self::identity(&named, &named)), "without a common name");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_self_signed_certificate_is_checked_as_sslmode_says() {
    let folder = folder();
    let [own, other] = ["own", "other"].map(|name| self_signed(folder.path(), name));
    let flags = [format!("--cert-file={}", own.cert.display()), format!("--key-file={}", own.key.display())];
    let server = Cluster::start_on(&[LOOPBACK], &[&flags[0], &flags[1]]);
    let url = |host: &str, options: &str| format!("etcds://{host}:{}?{options}", server.ports()[0]);
    let (own, other) = (own.cert.display(), other.cert.display());
    try_url(&url("127.0.0.1", &format!("cacert={own}&dial-timeout=2s"))).unwrap();
    try_url(&url("localhost", &format!("sslrootcert={own}&sslmode=verify-ca"))).unwrap();
    try_url(&url("localhost", "sslmode=require")).unwrap();
    assert_refused(&url("localhost", &format!("sslrootcert={own}")), "host name");
    assert_refused(&url("127.0.0.1", &format!("sslrootcert={other}")), "name it in sslrootcert");
    assert_refused(&format!("etcd://127.0.0.1:{}", server.ports()[0]), "use etcds://");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_to_a_plain_port_is_no_outage() {
    assert_refused(&POOL.get(single).urls[0].replace("etcd:", "etcds:"), "TLS");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_gateway_that_is_off_is_named() {
    let server = Cluster::start_on(&[LOOPBACK], &["--enable-grpc-gateway=false"]);
    assert_refused(&server.url(), "enable-grpc-gateway");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_full_database_is_refused_and_reported() {
    let server = Cluster::start_on(&[LOOPBACK], &["--quota-backend-bytes=1000000"]);
    block_on(async {
        let store = &mut *open(&server.url(), "n");
        assert_eq!(store.inspect().await, Ok(Vec::new()));
        while store.commit(&unique(), Version::ABSENT, &state(&"x".repeat(50_000))).await.is_ok() {}
        let findings = format!("{:?}", store.inspect().await.unwrap());
        assert!(findings.contains("alarm:NOSPACE") && findings.contains("of its quota"), "{findings}");
    });
    assert_refused(&server.url(), "alarm disarm");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_survives_a_restart_but_not_the_loss_of_data() {
    let mut server = Cluster::start(1);
    block_on(async {
        consensus::no_version_repeats_after_data_is_lost(&server.url(), || {
            server.wipe();
            server.members[0].restart();
        })
        .await;
        let mut holder = Holder::new(&server.url(), LONG_TTL).await;
        server.members[0].restart();
        holder.keep().await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_cluster_works_while_it_has_a_quorum() {
    let mut cluster = Cluster::start(3);
    let url = cluster.url();
    block_on(async {
        consensus::no_member_reads_stale(&url, &cluster.members).await;
        let ready = Cluster::wait_until_ready;
        consensus::a_lease_survives_the_loss_of_any_one(&url, &mut cluster, |it| &mut it.members, ready)
            .await;
        let leader = cluster.leader();
        consensus::a_member_without_a_quorum_answers_nothing(&url, &mut cluster.members, leader).await;
    });
}

/// The new leader counts the TTL from its election, and does not hear of such a keepalive.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_keepalive_that_a_deposed_leader_answers_does_not_count() {
    const DEPOSED_FOR: Duration = Duration::from_secs(4);
    let cluster = Cluster::start(3);
    let old = cluster.leader();
    let url = format!("etcd://{}", cluster.members[old].address);
    block_on(async {
        let mut holders = join_all((0..20).map(|_| Holder::new(&url, LONG_TTL))).await;
        cluster.members[old].freeze();
        assert_ne!(cluster.leader(), old);
        sleep(DEPOSED_FOR).await;
        let began = Instant::now();
        let thaw = async {
            // The requests are waiting for it, as is the news of the election.
            sleep(Duration::from_millis(200)).await;
            cluster.members[old].thaw();
        };
        tokio::join!(join_all(holders.iter_mut().map(Holder::keep)), thaw);
        for id in cluster.etcdctl("lease list").lines().skip(1) {
            let lease: Value =
                serde_json::from_str(&cluster.etcdctl(&format!("lease timetolive {id} -w json"))).unwrap();
            // etcd rounds it down.
            let left = Duration::from_secs(lease["ttl"].as_u64().unwrap() + 1);
            assert!(began.elapsed() + left >= LONG_TTL, "{left:?} left after {:?}", began.elapsed());
        }
    });
}
