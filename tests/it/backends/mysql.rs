//! What is particular to MySQL and MariaDB.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use cronlock::store::{Change, Commit, Version};
use jiff::Timestamp;

use super::any_sql::{self, acquiring, findings, first_read, lease};
use super::{assert_rejected, assert_unreachable};
use crate::servers::mysql::{Mysql, PASSWORD};
use crate::support::WITH_CLOCK;
use crate::support::pki::{Authority, Issued};
use crate::support::process::output_of;
use crate::support::relay::{Mishap, Relay};
use crate::support::store::{assert_refused, open, patiently, read, try_url, write};
use crate::support::{DEADLINE, block_on};

#[test]
fn bad_urls_are_refused_without_connecting() {
    for (rest, cause) in [
        ("127.0.0.1", "names no database"),
        ("/app", "one host"),
        ("a,b/app", "one host"),
        ("127.0.0.1/app?tls=custom", "option `tls`"),
        ("127.0.0.1/app?sslidentity=a&parseTime=true&proxy=b", "no option `proxy` or `sslidentity`"),
        ("127.0.0.1/app?sslmode=require&ssl-mode=DISABLED", "no option `ssl-mode`"),
        ("127.0.0.1/app?ssl-mode=yes", "sslmode is one of"),
        ("127.0.0.1/app?sslrootcert=/nonexistent/ca", "cannot read certificates from /nonexistent/ca"),
        ("127.0.0.1/app?sslcert=/nonexistent/crt", "both sslcert and sslkey"),
    ] {
        assert_rejected(&format!("mysql://app@{rest}"), cause);
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn hostile_defaults_change_nothing() {
    let mut server = Mysql::new();
    server.options =
        ["--skip-character-set-client-handshake", "--character-set-server=gbk"].map(String::from).into();
    server.restart();
    server.sql(
        "SET GLOBAL sql_mode = 'ORACLE,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL,PAD_CHAR_TO_FULL_LENGTH',
            GLOBAL autocommit = 0, GLOBAL tx_isolation = 'SERIALIZABLE', GLOBAL time_zone = '+12:45',
            GLOBAL completion_type = 'RELEASE', GLOBAL sql_safe_updates = 1, GLOBAL sql_select_limit = 1,
            GLOBAL default_storage_engine = 'MyISAM'",
    );
    any_sql::one_contender_wins_each_key(&server.url(), 50);
    any_sql::texts_and_leases_are_exact(&server.url());
    assert_eq!(server.sql("SHOW GLOBAL STATUS LIKE 'Innodb_deadlocks'"), "Innodb_deadlocks\t0");
    assert!(!server.log().contains("Duplicate"));
    assert_eq!(findings(&server.url()), "");
}

/// ProxySQL may log in so, and a row that an upsert leaves as it is then counts as affected.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_proxy_that_asks_for_found_rows_makes_no_second_winner() {
    const CLIENT_FOUND_ROWS: u8 = 2;
    let (server, proxy) = (Mysql::new(), TcpListener::bind(("127.0.0.1", 0)).unwrap());
    let url = server.url().replace(&server.port.to_string(), &proxy.local_addr().unwrap().port().to_string());
    let port = server.port;
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || (io::copy(&mut answers, &mut back), back.shutdown(Shutdown::Both)));
            // The login's header, and the first byte of its capabilities.
            let mut start = [0; 5];
            client.read_exact(&mut start).unwrap();
            start[4] |= CLIENT_FOUND_ROWS;
            server.write_all(&start).unwrap();
            thread::spawn(move || io::copy(&mut client, &mut server));
        }
    });
    block_on(async {
        let (store, first) = (&mut *open(&url, "n"), lease());
        write(store, "k", acquiring(first)).await;
        assert_eq!(store.commit("k", Version::ABSENT, &acquiring(lease())).await, Ok(Commit::Conflict));
        assert_eq!(read(store, "k", &[]).await.leases, [first.id].into());
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn works_while_utc_reads_a_time_that_the_servers_zone_skips() {
    let mut server = Mysql::new();
    let gap: Timestamp = "2024-03-31T02:30:00Z".parse().unwrap();
    let library = output_of(Command::new(WITH_CLOCK).args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]));
    server.environment = vec![
        ("TZ", "CET-1CEST,M3.5.0,M10.5.0/3".into()),
        ("LD_PRELOAD", library.trim().into()),
        ("FAKETIME", gap.duration_since(Timestamp::now()).as_secs().to_string()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    server.restart();
    any_sql::texts_and_leases_are_exact(&server.url());
    let now = block_on(read(&mut *open(&server.url(), "n"), "k", &[])).now;
    assert!(now.duration_since(gap).abs().as_mins() < 5, "{now}");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn calls_are_cheap_and_leave_nothing_held() {
    let server = Mysql::new();
    let url = &server.url();
    any_sql::each_call_is_one_round_trip(url, server.port);
    any_sql::a_commit_drops_expired_leases(url, &|sql| server.sql(sql));
    let set_back = || drop(server.sql("UPDATE cronlock_leases SET expiry = expiry + INTERVAL 1 HOUR"));
    any_sql::a_lease_gets_its_ttl_and_never_more(url, &set_back);
    any_sql::a_client_that_hears_nothing_holds_no_rows(url, server.port);
    let connections = || server.sql("SELECT count(*) FROM information_schema.processlist WHERE user = 'app'");
    any_sql::an_idle_store_hangs_up(url, &connections);

    let rows_read = || -> u64 {
        let sql = "SELECT sum(variable_value) FROM information_schema.global_status WHERE variable_name = 'ROWS_READ'";
        server.sql(sql).parse().unwrap()
    };
    let before = rows_read();
    block_on(write(&mut *open(url, "thousand"), "500", acquiring(lease())));
    assert!(rows_read() - before < 20);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn outages_are_worth_another_try() {
    let mut server = Mysql::new();
    let url = &server.url();
    server.options = ["--innodb-lock-wait-timeout=1", "--max-connections=10"].map(String::from).into();
    any_sql::a_lease_outlasts(url, || {
        server.kill();
        assert_unreachable(first_read(url), "refused");
        server.start();
    });
    any_sql::a_lease_outlasts(url, || drop(server.sql("KILL USER app")));
    any_sql::a_frozen_server_answers_once_thawed(url, &|| server.freeze(), &|| server.thaw());
    any_sql::a_locked_row_delays_only_writers(
        url,
        &|| {
            drop(server.sql("XA START 'held'; DELETE FROM cronlock_leases; XA END 'held'; XA PREPARE 'held'"))
        },
        &|| drop(server.sql("XA ROLLBACK 'held'")),
    );
    let _crowd = [(); 12].map(|()| TcpStream::connect(("127.0.0.1", server.port)).unwrap());
    assert_unreachable(first_read(url), "many connections");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_script_that_fails_unheard_frees_its_rows() {
    let server = Mysql::new();
    let (relay, url, lease) = (Relay::to(&[server.port]), &server.url(), lease());
    let (mut deaf, mut other) = (open(&relay.reroute(url), "n"), open(url, "n"));
    let version = block_on(write(&mut *other, "k", Change::default()));
    server.sql("ALTER TABLE cronlock_entries DROP value");
    relay.trap(&lease.id.to_string(), Mishap::Delay(DEADLINE));
    let change = acquiring(lease);
    block_on(async {
        let overtake = async {
            while server.sql("SHOW GLOBAL STATUS LIKE 'Com_replace_select'").ends_with("\t0") {
                tokio::task::yield_now().await;
            }
            patiently(async || other.commit("k", version, &Change::default()).await).await.unwrap()
        };
        tokio::select! {
            _ = deaf.commit("k", version, &change) => panic!("the key's row stayed locked"),
            commit = overtake => assert_ne!(commit, Commit::Conflict),
        }
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn refusals_name_their_cause() {
    let server = Mysql::new();
    let url = &server.url();
    let login = |user: &str| url.replace("app:", &format!("{user}:"));
    assert_refused(&url.replace(PASSWORD, "wrong"), "Access denied");
    assert_refused(
        &format!("mariadb://root@/other?socket={}", server.socket().display()),
        "Unknown database",
    );
    assert_refused(&format!("{url}?sslmode=require"), "does not support TLS");
    try_url(&format!("{url}?sslmode=prefer")).unwrap();

    server.sql(&format!("CREATE USER modest IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON app.* TO modest"));
    assert_refused(&login("modest"), "command denied");
    server.sql("GRANT INSERT, UPDATE, DELETE ON app.* TO modest");
    any_sql::texts_and_leases_are_exact(&login("modest"));
    server.sql("DROP TABLE cronlock_leases");
    assert_refused(&login("modest"), "CREATE command denied");
    // The script fails halfway, and must then count once.
    let commit = block_on(open(url, "n").commit("k", Version::ABSENT, &acquiring(lease())));
    assert_ne!(commit.unwrap(), Commit::Conflict);

    server.sql("SET GLOBAL read_only = 1");
    assert_unreachable(first_read(url), "read-only");
    server.sql("SET GLOBAL read_only = 0, GLOBAL innodb_flush_log_at_trx_commit = 2");
    assert!(findings(url).contains("innodb_flush_log_at_trx_commit"));
    server.sql("ALTER TABLE cronlock_keys DROP version");
    assert_refused(url, "altered");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn tls_is_never_weaker_than_asked() {
    let mut server = Mysql::new();
    let (ours, other) =
        (Authority::new(server.folder.path(), "ours"), Authority::new(server.folder.path(), "other"));
    let (ca, other_ca) = (ours.cert.display(), other.cert.display());
    let url = server.url();
    let mut serve = |host| {
        let Issued { cert, key } = ours.issue(Some("server"), &[host]);
        let files = [("cert", &cert), ("key", &key), ("ca", &ours.cert)];
        server.options = files.map(|(name, path)| format!("--ssl-{name}={}", path.display())).into();
        server.options.push("--require-secure-transport".into());
        server.restart();
    };
    let with = |options: &str| format!("{url}?{options}");

    serve("db.invalid");
    assert_refused(&with(&format!("sslmode=verify-full&sslrootcert={ca}")), "host name");
    for mode in ["require", "verify-ca"] {
        try_url(&with(&format!("sslmode={mode}&sslrootcert={ca}"))).unwrap();
        assert_refused(&with(&format!("sslmode={mode}&sslrootcert={other_ca}")), "certificate authority");
    }
    let unnamed = with(&format!("sslmode=verify-ca&sslrootcert={ca}"));
    assert_refused(&unnamed.replace(PASSWORD, "wrong"), "Access denied");
    any_sql::texts_and_leases_are_exact(&unnamed);
    block_on(async {
        let (store, state) = (&mut *open(&unnamed, "n"), "x".repeat(1 << 20));
        write(store, "k", Change { state: state.clone(), ..Change::default() }).await;
        assert!(read(store, "k", &[]).await.state == Some(state));
    });
    serve("127.0.0.1");
    for options in
        ["", "sslmode=prefer", "ssl-mode=REQUIRED", &format!("sslmode=verify-full&sslrootcert={ca}")]
    {
        try_url(&with(options)).unwrap();
    }
    assert_refused(&with("sslmode=disable"), "requir");
    assert_refused(&with(&format!("ssl-ca={other_ca}")), "certificate authority");
    assert_refused(&with("sslmode=verify-full"), "certificate authority");

    server.sql("ALTER USER app REQUIRE X509");
    let Issued { cert, key } = ours.issue(Some("app"), &[]);
    try_url(&with(&format!("sslrootcert={ca}&sslcert={}&sslkey={}", cert.display(), key.display()))).unwrap();
    assert_refused(&with("sslmode=require"), "Access denied");
}
