//! Tables that no longer exclude, and servers that are not the only writer.

use super::super::any_sql::{Sql, texts_and_leases_are_exact};
use crate::servers::mysql::Mysql;
use crate::servers::postgres::Postgres;
use crate::support::cli::Site;
use crate::support::process::free_port;
use crate::support::store::{assert_refused, try_url};

/// Each of `harmful` is refused on fresh tables, and `harmless` is not.
fn refuses(url: &str, sql: Sql, harmful: &[&str], harmless: &str) {
    let fresh = || {
        sql("DROP TABLE cronlock_keys; DROP TABLE cronlock_entries; DROP TABLE cronlock_leases");
        try_url(url).unwrap();
        sql("DELETE FROM cronlock_keys");
    };
    try_url(url).unwrap();
    for change in harmful {
        fresh();
        sql(change);
        let output = Site::at(&[url.into()]).call("run --key k -- echo ran");
        assert!(output.code() == 69 && output.stderr.contains("cronlock_"), "{change}: {output:?}");
    }
    fresh();
    sql(harmless);
    texts_and_leases_are_exact(url);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn mysql_tables() {
    let server = Mysql::new();
    let harmful = [
        "ALTER TABLE cronlock_keys DROP PRIMARY KEY",
        "ALTER TABLE cronlock_keys DROP PRIMARY KEY, ADD PRIMARY KEY (namespace, lock_key, version)",
        "ALTER TABLE cronlock_keys DROP PRIMARY KEY, ADD PRIMARY KEY (namespace, lock_key(8))",
        "ALTER TABLE cronlock_keys ENGINE = MyISAM",
        "ALTER TABLE cronlock_leases ENGINE = MEMORY",
        "ALTER TABLE cronlock_keys MODIFY lock_key VARCHAR(200) COLLATE utf8mb4_general_ci",
        "ALTER TABLE cronlock_keys MODIFY lock_key VARBINARY(20)",
        "ALTER TABLE cronlock_keys MODIFY version DOUBLE",
        "ALTER TABLE cronlock_leases MODIFY expiry DATETIME",
        "ALTER TABLE cronlock_leases DROP PRIMARY KEY, ADD PRIMARY KEY (namespace)",
        "ALTER TABLE cronlock_entries ADD UNIQUE (name)",
    ];
    let harmless =
        "ALTER TABLE cronlock_leases MODIFY lock_key VARBINARY(255), ADD note INT, ADD INDEX (expiry),
        CONVERT TO CHARACTER SET utf8mb4";
    refuses(&server.url(), &|sql| server.sql(sql), &harmful, harmless);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn postgres_tables() {
    let server = Postgres::new();
    server
        .sql("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
    let harmful = [
        "ALTER TABLE cronlock_keys DROP CONSTRAINT cronlock_keys_pkey",
        "ALTER TABLE cronlock_keys DROP CONSTRAINT cronlock_keys_pkey, ADD PRIMARY KEY (namespace, lock_key, version)",
        "ALTER TABLE cronlock_keys ALTER namespace TYPE text COLLATE caseless",
        "ALTER TABLE cronlock_keys ALTER namespace TYPE varchar(4)",
        "ALTER TABLE cronlock_leases ALTER expiry TYPE timestamp",
        "ALTER TABLE cronlock_leases ALTER expiry TYPE timestamptz(0)",
        "ALTER TABLE cronlock_leases ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    ];
    let harmless = "ALTER TABLE cronlock_leases ADD note int, ENABLE ROW LEVEL SECURITY;
        CREATE INDEX ON cronlock_leases (expiry); ALTER ROLE app SET quote_all_identifiers = on";
    refuses(&server.url(), &|sql| server.sql(sql), &harmful, harmless);

    server.sql("CREATE SCHEMA spock");
    assert_refused(&server.url(), "several writers");
    try_url(&(server.url() + "?single_writer=true")).unwrap();
}

#[test]
fn sqlite_tables() {
    let site = Site::local();
    let sql =
        |sql: &str| site.spawn(site.program("sqlite3").args(["locks.db", ".timeout 10000", sql])).wait().ok();
    let harmful = [
        "DROP TABLE cronlock_keys; CREATE TABLE cronlock_keys (key TEXT, version INTEGER, state TEXT)",
        "DROP TABLE cronlock_keys; CREATE TABLE cronlock_keys (
            key TEXT PRIMARY KEY COLLATE NOCASE, version INTEGER NOT NULL, state TEXT NOT NULL) WITHOUT ROWID",
        "CREATE UNIQUE INDEX one ON cronlock_leases (clock)",
        "CREATE TRIGGER none BEFORE INSERT ON cronlock_leases BEGIN SELECT RAISE(IGNORE); END",
    ];
    let harmless = "CREATE INDEX soon ON cronlock_leases (expiry);
        ALTER TABLE cronlock_keys RENAME TO away; ALTER TABLE away RENAME TO cronlock_keys";
    refuses(&site.urls[0], &sql, &harmful, harmless);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_node_of_galera_needs_the_operators_word() {
    let mut server = Mysql::new();
    let peers = format!("127.0.0.1:{}", free_port());
    server.options = vec![
        "--wsrep-on".into(),
        "--wsrep-new-cluster".into(),
        "--binlog-format=ROW".into(),
        "--wsrep-provider=/usr/lib/galera/libgalera_smm.so".into(),
        "--wsrep-cluster-address=gcomm://".into(),
        format!("--wsrep-node-address={peers}"),
        format!("--wsrep-provider-options=gmcast.listen_addr=tcp://{peers};gcache.size=8M"),
    ];
    server.restart();
    assert_refused(&server.url(), "several writers (Galera)");
    texts_and_leases_are_exact(&(server.url() + "?single_writer=true"));
}
