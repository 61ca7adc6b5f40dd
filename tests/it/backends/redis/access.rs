//! URLs, logins and TLS.

use std::fs;

use cronlock::store::open::opener;
use cronlock::store::{Fault, Notifier};

use super::{assert_renews, hold, state, wake};
use crate::backends::assert_rejected;
use crate::servers::redis::Redis;
use crate::support::block_on;
use crate::support::pki::{Authority, Issued, self_signed};
use crate::support::process::{folder, free_port};
use crate::support::store::{access, assert_refused, open, read, scan, try_url, write};

#[test]
fn a_bad_url_is_refused_before_connecting() {
    for (url, cause) in [
        ("redis://", "lacks a host"),
        ("redis://:6379", "lacks a host"),
        ("redis://a,b", "one host"),
        ("redis://a/one", "is a number"),
        ("redis://a/1?db=2", "once"),
        ("redis://a?sls=true&timeout=1&x=y", "no option `sls` or `x`"),
        ("redis://a?ssl=maybe", "use sslmode"),
        ("rediss://a?ssl=false", "turns it off"),
        ("rediss://a?sslmode=prefer", "on one port"),
        ("rediss://a?sslmode=verify-ca", "needs a file"),
        ("redis://%2Fsocket", "lacks a host"),
        ("redis://a?sentinel_user=me", "no option `sentinel_user`"),
        ("redis://a?sslrootcert=/ca.pem", "not encrypted"),
        ("rediss://a?sslrootcert=/absent.pem", "/absent.pem"),
        ("rediss+cluster://a?sslcert=/absent.crt&sslkey=/absent.key", "/absent.key"),
        ("redis+unix://run/redis.sock", "absolute path"),
        ("redis+sentinel://a,b", "name the master"),
        ("redis+sentinel://a/main?sentinel_password_file=/absent", "/absent"),
        ("redis+cluster://a/1", "only database 0"),
    ] {
        assert_rejected(url, cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_socket_and_a_port_reach_the_same_database() {
    let folder = folder();
    let socket = folder.path().join("redis.sock").display().to_string();
    let redis = Redis::start(&[&format!("unixsocket {socket}")]);
    block_on(async {
        write(&mut *open(&format!("redis+unix://{socket}?db=3"), "n"), "k", state("1")).await;
        for (db, expected) in [("/3", Some("1")), ("", None)] {
            let found = read(&mut *open(&format!("{}{db}", redis.url()), "n"), "k", &[]).await;
            assert_eq!(found.state.as_deref(), expected);
        }
    });
    assert_refused(&format!("{}/99", redis.url()), "choose a database");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_wrong_login_is_refused() {
    let redis = Redis::start(&["requirepass secret", "user reader on >pw ~* +@read +time"]);
    let url = |login: &str| format!("redis://{login}@127.0.0.1:{}", redis.port);
    try_url(&url(":secret")).unwrap();
    assert_refused(&redis.url(), "NOAUTH");
    assert_refused(&url(":hunter2"), "WRONGPASS");
    assert_refused(&url("reader:pw"), "ACL rules");
    redis.run::<()>(&["ACL", "SETUSER", "reader", "+eval"]);
    assert_refused(&url("reader:pw"), "ACL rules");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_password_that_the_server_quotes_is_not_shown() {
    let redis = Redis::start(&["rename-command AUTH \"\""]);
    let result = try_url(&format!("redis://:hunter2@127.0.0.1:{}", redis.port));
    assert!(matches!(&result, Err(Fault::Refused(text)) if !text.contains("hunter2")), "{result:?}");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_documented_acl_is_enough_even_without_info() {
    let manual = include_str!("../../../../docs/backends/redis.md");
    let rules = manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER ")).unwrap();
    let redis = Redis::start(&[&format!("user {rules}")]);
    let url = format!("redis://cronlock:PASSWORD@127.0.0.1:{}/1", redis.port);
    block_on(async {
        for has_info in [true, false] {
            let (store, notifier) = (&mut *open(&url, "n"), Notifier::default());
            let lease = hold(store, "k").await;
            assert_renews(store, "k", lease).await;
            assert!(store.watch("k", lease.id, notifier.clone()));
            notifier.notified().await;
            wake(store, "k", lease).await;
            notifier.notified().await;
            let (_, found) = scan(store).await.remove(0);
            assert_eq!(read(store, "k", &[]).await.uptime.is_some(), has_info);
            assert!(store.erase("k", found.version).await.unwrap());
            if has_info {
                assert_eq!(redis.run::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
            }
            let findings = store.inspect().await.unwrap();
            assert_eq!(findings.iter().any(|finding| finding.problem.contains("denies INFO")), !has_info);
            redis.run::<()>(&["ACL", "SETUSER", "cronlock", "-info"]);
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_checks_both_ends() {
    let folder = folder();
    let (ours, theirs) = (Authority::new(folder.path(), "ours"), Authority::new(folder.path(), "theirs"));
    let (server, client, port) = (ours.issue(None, &["127.0.0.1"]), ours.issue(Some("me"), &[]), free_port());
    let redis = Redis::start(&[
        &format!("tls-port {port}"),
        &format!("tls-cert-file {}", server.cert.display()),
        &format!("tls-key-file {}", server.key.display()),
        &format!("tls-ca-cert-file {}", ours.cert.display()),
    ]);
    redis.run::<()>(&["PING"]);
    let trust = format!("sslrootcert={}", ours.cert.display());
    let identity = format!("sslcert={}&sslkey={}", client.cert.display(), client.key.display());
    try_url(&format!("rediss://127.0.0.1:{port}?{trust}&{identity}")).unwrap();
    assert_refused(&format!("rediss://127.0.0.1:{port}?{trust}"), "sslcert");
    assert_refused(&format!("rediss://localhost:{port}?{trust}&{identity}"), "not valid for name");
    assert_refused(&format!("rediss://127.0.0.1:{port}?{identity}"), "UnknownIssuer");
    let distrust = format!("sslrootcert={}", theirs.cert.display());
    assert_refused(&format!("rediss://127.0.0.1:{port}?{distrust}&{identity}"), "sslrootcert");

    fs::copy(&server.key, &client.key).unwrap();
    let error = opener(&format!("rediss://127.0.0.1:{port}?{identity}"), &access("n")).err().unwrap();
    assert!(error.to_string().contains("sslcert with sslkey"), "{error}");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_never_falls_back_to_plaintext() {
    let redis = Redis::start(&[]);
    assert_refused(&format!("rediss://127.0.0.1:{}", redis.port), "does not speak TLS");
    assert_refused(&format!("{}?sslmode=require", redis.url()), "does not speak TLS");
    assert!(!redis.run::<String>(&["INFO", "commandstats"]).contains("hmget"));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_covers_sentinels_and_cluster_nodes() {
    let folder = folder();
    let authority = Authority::new(folder.path(), "ours");
    let (issued, trusted) = (authority.issue(None, &["127.0.0.1"]), authority.cert.display());
    let (cert, key) = (issued.cert.display(), issued.key.display());
    let start = |more: &str| {
        let port = free_port();
        let files = format!("tls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {trusted}");
        (Redis::start(&[&format!("tls-port {port}"), &files, "tls-auth-clients no", more]), port)
    };
    let (_master, port) = start("");
    let (_sentinel, port) = start(&format!("tls-replication yes\nsentinel monitor main 127.0.0.1 {port} 1"));
    try_url(&format!("rediss+sentinel://127.0.0.1:{port}/main?sslrootcert={trusted}")).unwrap();

    let (node, port) = start(&format!("tls-cluster yes\ncluster-enabled yes\ncluster-port {}", free_port()));
    node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    try_url(&format!("rediss+cluster://127.0.0.1:{port}?sslrootcert={trusted}")).unwrap();
}

fn serving(issued: &Issued, more: &str) -> (Redis, u16) {
    let port = free_port();
    let files = format!("tls-cert-file {}\ntls-key-file {}", issued.cert.display(), issued.key.display());
    (Redis::start(&[&format!("tls-port {port}"), &files, more]), port)
}

/// Heroku's certificate is like this: it comes from an authority of its own, and names no host.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn sslmode_says_how_much_is_checked() {
    let folder = folder();
    let (ours, theirs) = (Authority::new(folder.path(), "ours"), Authority::new(folder.path(), "theirs"));
    let (_redis, port) = serving(&ours.issue(Some("nameless"), &[]), "tls-auth-clients no\nrequirepass pw");
    let url = |end: &str| format!("rediss://:pw@127.0.0.1:{port}{end}");
    let (ours, theirs) = (ours.cert.display(), theirs.cert.display());
    assert_refused(&url(""), "sslmode=require");
    assert_refused(&url(&format!("?sslrootcert={ours}")), "sslmode=verify-ca");
    assert_refused(&url(&format!("?sslmode=require&sslrootcert={theirs}")), "UnknownIssuer");
    assert_refused(&format!("redis://:pw@127.0.0.1:{port}"), "use rediss://");
    assert_refused(&format!("127.0.0.1:{port},password=pw,ssl=True,abortConnect=False"), "UnknownIssuer");
    for end in [
        "?sslmode=require",
        "?ssl_cert_reqs=CERT_NONE&socket_timeout=5",
        "/0#insecure",
        &format!("?sslmode=verify-ca&sslrootcert={ours}"),
        &format!("?ssl_ca_certs={ours}&ssl_check_hostname=false"),
    ] {
        try_url(&url(end)).unwrap();
    }
    try_url(&format!("valkey://:pw@127.0.0.1:{port}?ssl=true&skip_verify=true")).unwrap();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_self_signed_certificate_is_its_own_authority() {
    let folder = folder();
    let [own, other] = ["own", "other"].map(|name| self_signed(folder.path(), name));
    let (_redis, port) = serving(&own, "tls-auth-clients no");
    let url = |trusted: &Issued| format!("rediss://127.0.0.1:{port}?sslrootcert={}", trusted.cert.display());
    try_url(&url(&own)).unwrap();
    assert_refused(&url(&other), "name it in sslrootcert");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_password_and_certificates_are_read_again_at_each_login() {
    let folder = folder();
    let [old, new] = ["old", "new"].map(|name| Authority::new(folder.path(), name));
    let (client, password) = (old.issue(None, &[]), folder.path().join("password"));
    let settings = format!("tls-ca-cert-file {}\nuser app on >old ~* +@all", old.cert.display());
    let (redis, port) = serving(&old.issue(None, &["127.0.0.1"]), &settings);
    fs::write(&password, "old").unwrap();
    let [roots, cert, key, file] =
        [&old.cert, &client.cert, &client.key, &password].map(|path| path.display());
    let url = format!(
        "rediss://app@127.0.0.1:{port}?sslrootcert={roots}&sslcert={cert}&sslkey={key}&password_file={file}"
    );
    block_on(async {
        let store = &mut *open(&url, "n");
        let lease = hold(store, "k").await;
        let (server, renewed) = (new.issue(None, &["127.0.0.1"]), new.issue(None, &[]));
        for (from, to) in [(&new.cert, &old.cert), (&renewed.cert, &client.cert), (&renewed.key, &client.key)]
        {
            fs::copy(from, to).unwrap();
        }
        fs::write(&password, "new").unwrap();
        let [cert, key] = [&server.cert, &server.key].map(|path| path.to_str().unwrap());
        redis.run::<()>(&["CONFIG", "SET", "tls-cert-file", cert, "tls-key-file", key]);
        redis.run::<()>(&["ACL", "SETUSER", "app", "resetpass", ">new"]);
        assert_eq!(redis.run::<usize>(&["CLIENT", "KILL", "USER", "app"]), 1);
        assert_renews(store, "k", lease).await;
    });
}
