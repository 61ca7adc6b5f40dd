//! What is particular to PostgreSQL. How options, files and variables combine is tested beside the code.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use cronlock::store::Access;
use cronlock::store::open::opener;
use cronlock::timing::Timing;

use super::any_sql::{self, acquiring, findings, first_read, lease};
use super::{assert_rejected, assert_unreachable};
use crate::servers::postgres::{PASSWORD, Postgres, pooled};
use crate::support::pki::{Authority, Issued};
use crate::support::process::{folder, free_port};
use crate::support::store::{access, assert_refused, open, read, try_url, write};
use crate::support::{DEADLINE, block_on, wait_until};

#[test]
fn bad_urls_are_refused_without_connecting() {
    for (options, cause) in [
        ("sslmod=require", "no option `sslmod`"),
        ("sslmode=yes", "sslmode is one of"),
        ("sslrootcert=/nonexistent/ca", "cannot read certificates from /nonexistent/ca"),
        ("sslcert=/nonexistent/crt&sslkey=/nonexistent/key", "/nonexistent/key"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("port=1,2", "one for each host"),
        ("port=x", "not a number"),
    ] {
        assert_rejected(&format!("postgres://app@127.0.0.1/app?{options}"), cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn hostile_defaults_change_nothing() {
    let server = Postgres::new();
    server.sql("CREATE DATABASE latin OWNER app ENCODING 'LATIN1' TEMPLATE template0");
    for setting in [
        "default_transaction_isolation = serializable",
        "timezone = 'Pacific/Chatham'",
        "datestyle = 'German, DMY'",
        "standard_conforming_strings = off",
        "bytea_output = escape",
    ] {
        server.sql(&format!("ALTER ROLE app SET {setting}"));
    }
    any_sql::texts_and_leases_are_exact(&(server.url() + "?dbname=latin"));
    let before = server.log().len();
    any_sql::one_contender_wins_each_key(&server.url(), 50);
    // Only the race to create the tables may be heard of.
    let log = server.log();
    let mut errors = log[before..].lines().filter(|line| line.contains("ERROR"));
    let about_creation = |line: &str| line.contains(" exist") || line.contains("constraint \"pg_");
    assert_eq!(errors.find(|line| !about_creation(line)), None);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn works_through_a_pool_of_two() {
    let backend = pooled();
    let url = &backend.urls[0];
    any_sql::one_contender_wins_each_key(url, 10);
    any_sql::texts_and_leases_are_exact(url);
    assert_refused(&url.replace(PASSWORD, "wrong"), "authentication failed");
    assert_refused(&format!("{url}?dbname=other"), "no such database");
    assert_refused(&format!("{url}?options=-cwork_mem%3D1MB"), "PGOPTIONS");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn calls_are_cheap_and_leave_nothing_held() {
    let server = Postgres::new();
    let url = &server.url();
    any_sql::each_call_is_one_round_trip(url, server.port);
    any_sql::a_commit_drops_expired_leases(url, &|sql| server.sql(sql));
    let set_back = || drop(server.sql("UPDATE cronlock_leases SET expiry = expiry + interval '1 hour'"));
    any_sql::a_lease_gets_its_ttl_and_never_more(url, &set_back);
    any_sql::a_client_that_hears_nothing_holds_no_rows(url, server.port);
    let connections = || server.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'");
    any_sql::an_idle_store_hangs_up(url, &connections);

    // A connection reports its counts as it ends.
    let rows_read = || -> u64 {
        wait_until("all connections to end", || connections() == "0");
        server.sql("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables").parse().unwrap()
    };
    let before = rows_read();
    block_on(write(&mut *open(url, "thousand"), "500", acquiring(lease())));
    assert!(rows_read() - before < 20);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn outages_are_worth_another_try() {
    let mut server = Postgres::new();
    let url = &server.url();
    server.sql("ALTER SYSTEM SET max_prepared_transactions = 1");
    // Left to these, a commit would stay in memory for ten seconds.
    server.sql("ALTER SYSTEM SET synchronous_commit = off");
    server.sql("ALTER SYSTEM SET wal_writer_delay = '10s'");
    server.restart();
    any_sql::a_lease_outlasts(url, || {
        server.kill();
        assert_unreachable(first_read(url), "refused");
        server.start();
    });
    let terminate = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'app'";
    any_sql::a_lease_outlasts(url, || drop(server.sql(terminate)));
    any_sql::a_frozen_server_answers_once_thawed(url, &|| server.freeze(), &|| server.thaw());
    any_sql::a_locked_row_delays_only_writers(
        &format!("{url}?options=-clock_timeout%3D100"),
        &|| drop(server.sql("BEGIN; DELETE FROM cronlock_leases; PREPARE TRANSACTION 'held'")),
        &|| drop(server.sql("ROLLBACK PREPARED 'held'")),
    );
    server.sql("ALTER ROLE app CONNECTION LIMIT 0");
    assert_unreachable(first_read(url), "too many connections");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn refusals_name_their_cause() {
    let server = Postgres::new();
    let url = &server.url();
    assert_refused(&url.replace(PASSWORD, "wrong"), "password authentication failed");
    assert_refused(&format!("{}?passfile=/nonexistent", url.replace(PASSWORD, "")), "password missing");
    assert_refused(&format!("{url}?dbname=other"), "\"other\" does not exist");
    assert_refused(&format!("{url}?sslmode=require"), "does not support TLS");

    server.sql(&format!(
        "CREATE ROLE modest LOGIN PASSWORD '{PASSWORD}'; REVOKE CREATE ON SCHEMA public FROM public"
    ));
    let modest = &format!("{url}?user=modest");
    assert_refused(modest, "permission denied for schema");
    server.sql("GRANT CREATE ON SCHEMA public TO app");
    try_url(url).unwrap();
    assert_refused(modest, "permission denied for table");
    server.sql(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON cronlock_keys, cronlock_entries, cronlock_leases TO modest",
    );
    any_sql::texts_and_leases_are_exact(modest);

    server.sql("ALTER TABLE cronlock_keys ALTER version TYPE numeric");
    assert_refused(url, "altered");
    server.sql("ALTER TABLE cronlock_keys DROP version");
    assert_refused(url, "altered");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn takes_sockets_and_password_files() {
    let server = Postgres::new();
    let (sockets, port) = (server.folder.path().to_str().unwrap(), server.port);
    try_url(&format!("postgresql://app@{}:{port}/app", sockets.replace('/', "%2F"))).unwrap();
    try_url(&format!("postgres://?host={sockets}&port={port}&user=app&dbname=app&connect_timeout=5"))
        .unwrap();
    let passfile = format!("{sockets}/pgpass");
    fs::write(&passfile, format!("127.0.0.1:{port}:*:app:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o600)).unwrap();
    try_url(&format!("postgres://app@127.0.0.1:{port}?passfile={passfile}")).unwrap();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn finds_the_primary_and_reports_risks() {
    let mut primary = Postgres::new();
    try_url(&primary.url()).unwrap();
    assert_eq!(findings(&primary.url()), "");
    let replica = primary.replica();
    assert_unreachable(first_read(&replica.url()), "read-only");
    let hosts = [free_port(), replica.port, primary.port].map(|port| format!("127.0.0.1:{port}")).join(",");
    let all = &format!("postgres://app:{PASSWORD}@{hosts}/app");
    try_url(all).unwrap();

    replica.freeze();
    let hasty = Access { timing: Timing::new(Duration::from_millis(800), DEADLINE), ..access("n") };
    block_on(read(&mut *opener(all, &hasty).unwrap()(), "k", &[]));
    replica.thaw();

    primary.sql("ALTER TABLE cronlock_leases SET UNLOGGED");
    primary.sql("ALTER SYSTEM SET fsync = off");
    primary.sql("SELECT pg_reload_conf()");
    wait_until("three findings", || {
        let found = findings(all);
        ["fsync", "asynchronous", "unlogged"].iter().all(|word| found.contains(word))
    });

    primary.kill();
    assert_unreachable(first_read(all), "refused");
    replica.sql("SELECT pg_promote()");
    try_url(all).unwrap();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_means_what_it_does_to_libpq() {
    let (mut server, files) = (Postgres::new(), folder());
    let (ours, other) = (Authority::new(files.path(), "ours"), Authority::new(files.path(), "other"));
    let (ca, other_ca) = (ours.cert.display(), other.cert.display());
    server.sql("CREATE ROLE certified LOGIN IN ROLE app");
    server.sql(&format!("CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}' IN ROLE app"));
    let hba = "hostssl all app all scram-sha-256\nhostssl all certified all cert\nhostnossl all plain all scram-sha-256";
    server.serve_tls(&ours.issue(None, &["127.0.0.1"]), &ours.cert, hba);
    let with = |options: &str| format!("{}?{options}", server.url());

    for mode in ["allow", "prefer", "require"] {
        try_url(&with(&format!("sslmode={mode}"))).unwrap();
    }
    assert_refused(&with("sslmode=disable"), "no encryption");
    try_url(&with("user=plain")).unwrap();
    assert_refused(&with("user=plain&sslmode=require"), "pg_hba.conf");

    try_url(&with(&format!("sslmode=verify-full&sslrootcert={ca}&channel_binding=require"))).unwrap();
    for mode in ["require", "verify-ca", "verify-full"] {
        assert_refused(&with(&format!("sslmode={mode}&sslrootcert={other_ca}")), "certificate authority");
    }
    assert_refused(&with("sslrootcert=system"), "certificate authority");
    let misnamed = format!("host=db.invalid&hostaddr=127.0.0.1&sslrootcert={ca}");
    try_url(&with(&format!("{misnamed}&sslmode=verify-ca"))).unwrap();
    assert_refused(&with(&format!("{misnamed}&sslmode=verify-full")), "host name");

    let certified = |Issued { cert, key }| {
        with(&format!("user=certified&sslmode=require&sslcert={}&sslkey={}", cert.display(), key.display()))
    };
    try_url(&certified(ours.issue(Some("certified"), &[]))).unwrap();
    assert_refused(&certified(other.issue(Some("certified"), &[])), "sslcert");
    assert_refused(&with("user=certified&sslmode=require"), "client certificate");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_self_signed_certificate_is_its_own_authority() {
    let (mut server, files) = (Postgres::new(), folder());
    let issued = Issued { cert: files.path().join("crt"), key: files.path().join("key") };
    let (mut params, key) =
        (rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    fs::write(&issued.key, key.serialize_pem()).unwrap();
    let trusting = |file: &std::path::Path| format!("?sslmode=verify-full&sslrootcert={}", file.display());
    let url = server.url();
    let mut serve = |params: &rcgen::CertificateParams| {
        fs::write(&issued.cert, params.self_signed(&key).unwrap().pem()).unwrap();
        server.serve_tls(&issued, &issued.cert, "hostssl all all all scram-sha-256");
    };
    serve(&params);
    try_url(&(url.clone() + &trusting(&issued.cert))).unwrap();
    assert_refused(&(url.clone() + &trusting(&Authority::new(files.path(), "other").cert)), "sslrootcert");
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    serve(&params);
    assert_refused(&(url + &trusting(&issued.cert)), "expired");
}
