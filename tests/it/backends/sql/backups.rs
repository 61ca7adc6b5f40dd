//! A backup of the database that holds the locks, run under one of those locks.

use std::thread::sleep;
use std::time::Duration;

use cronlock::lock::Outcome;

use crate::servers::mysql::Mysql;
use crate::servers::postgres::Postgres;
use crate::support::cli::{Running, Site};
use crate::support::wait_until;

const TTL: Duration = Duration::from_secs(8);

/// Starts a backup whose output is not read until the file `go` exists. It is far more than a pipe holds.
fn start_backup(site: &Site, dump: &str) -> Running {
    site.write(
        "backup.sh",
        format!(
            "set -o pipefail; {dump} | (grep -q filling <(head -c 100000) && echo dumping >> log
         until [ -e go -o ! -e log ]; do sleep 0.1; done; cat > dump)"
        ),
    );
    let backup =
        site.spawn(&mut site.command(&format!("run --key backup --ttl {} -- bash backup.sh", TTL.as_secs())));
    site.wait_for_log("dumping");
    backup
}

fn finish(site: &Site, backup: Running, worker: Running) {
    site.write("go", "");
    backup.wait().ok();
    site.call("run --key k -- true").says(75, "held by a");
    site.end_worker("a");
    worker.wait().ok();
    assert_eq!(site.runs()[0].outcome, Outcome::Succeeded);
}

fn mysqldump(server: &Mysql, options: &str) -> String {
    server.sql("CREATE TABLE big AS SELECT REPEAT('filling ', 100) AS text FROM seq_1_to_20000");
    format!("mysqldump --no-defaults -u root -S {} {options} app", server.socket().display())
}

/// The backup lasts until the rows of all leases have run out, and a host that knows only the rows
/// tries to take the key: with one commit that waits for the backup, and one that comes late.
fn outlasts_mysqldump(options: &str) {
    let server = Mysql::new();
    let (site, dump) = (Site::at(&[server.url()]), mysqldump(&server, options));
    let flags = format!("--ttl {} --slots 2", TTL.as_secs());
    let workers = ["a", "b"].map(|name| site.start(name, site.worker(name, &flags).env("EXCLUSIVE", "")));
    let backup = start_backup(&site, &dump);
    let live_rows = || server.sql("SELECT COUNT(*) FROM cronlock_leases WHERE expiry > UTC_TIMESTAMP(6)");
    wait_until("the rows to run out", || live_rows() == "0");
    assert_eq!(site.state().running().count(), 2);

    let version = server.sql("SELECT version FROM cronlock_keys WHERE lock_key = 'k'");
    let take = format!(
        "BEGIN; UPDATE cronlock_keys SET version = 1, state = 'taken' WHERE namespace = '{}' AND lock_key = 'k' AND version = {version};
         DELETE FROM cronlock_leases WHERE ROW_COUNT() = 1 AND lock_key = 'k'; COMMIT",
        site.namespace
    );
    let queued = [(); 3].map(|()| site.spawn(server.client().args(["app", "--execute", &take])));
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE%taken%'";
    wait_until("the commits to queue", || server.sql(waiting) == "3");
    // The fault goes on for longer than any one confirmation is good for.
    sleep(TTL);
    site.write("go", "");
    backup.wait().ok();
    queued.into_iter().for_each(|commit| drop(commit.wait()));
    wait_until("the rows to be renewed", || live_rows() == "2");
    wait_until("the pins to end", || {
        server.sql("SELECT COUNT(*) FROM information_schema.innodb_trx") == "0" || {
            // The server refreshes that table only after a pause.
            sleep(Duration::from_millis(200));
            false
        }
    });
    // A pin that lost to the other is taken once more, and a commit that meets it is rolled back.
    wait_until("the late commit", || {
        site.spawn(server.client().args(["app", "--execute", &take])).wait().code() == 0
    });
    assert_eq!(site.state().running().count(), 2);
    site.write("end", "");
    workers.into_iter().for_each(|worker| drop(worker.wait().ok()));
    assert!(site.runs().iter().map(|run| run.outcome).eq([Outcome::Succeeded; 2]));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_plain_mysqldump_kills_no_job_and_frees_no_lock() {
    outlasts_mysqldump("");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn nor_does_one_that_locks_the_whole_server() {
    outlasts_mysqldump("--lock-all-tables");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn runs_that_begin_end_or_die_during_a_mysqldump() {
    let server = Mysql::new();
    let (site, dump) = (Site::at(&[server.url()]), mysqldump(&server, ""));
    let dying = site.through(server.url());
    let dead = dying.spawn(&mut dying.command("run --key dead --ttl 8 -c 'echo up > log; sleep 60'"));
    dying.wait_for_log("up");
    let worker = site.start_worker("a", "--connect-timeout 100");
    let backup = start_backup(&site, &dump);
    let pinned = |key: &str| {
        let used = "IS_USED_LOCK(CONCAT('cronlock-', id)) IS NOT NULL";
        server.sql(&format!("SELECT COUNT(*) FROM cronlock_leases WHERE lock_key = '{key}' AND {used}"))
            == "1"
    };

    // A pin that loses its connection is taken again, and one that loses its process is not.
    wait_until("the pins", || pinned("dead") && pinned("backup"));
    server.sql("KILL USER app");
    wait_until("the pins", || pinned("dead") && pinned("backup"));
    drop(dead);
    wait_until("the pin to end", || !pinned("dead"));

    let newcomer = site.spawn(&mut site.command("run --key new --connect-timeout 100 -- echo ran"));
    site.end_worker("a");
    site.wait_for_log("end a");
    wait_until("the release to wait", || pinned("k"));
    site.write("go", "");
    backup.wait().ok();
    worker.wait().ok();
    assert_eq!(site.runs()[0].outcome, Outcome::Succeeded);
    assert_eq!(newcomer.wait().ok(), "ran\n");
    site.call("run --key dead --wait=30 -- true").exits(0);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn pg_dump_kills_no_job() {
    let server = Postgres::new();
    server.sql("CREATE TABLE big AS SELECT repeat('filling ', 100) FROM generate_series(1, 20000)");
    let site = Site::at(&[server.url()]);
    let worker = site.start_worker("a", &format!("--ttl {}", TTL.as_secs()));
    let dump = format!("pg_dump -U postgres -h {} -p {} app", server.folder.path().display(), server.port);
    let backup = start_backup(&site, &dump);
    sleep(TTL);
    site.call("run --key other -- true").ok();
    finish(&site, backup, worker);
}

#[test]
fn a_backup_of_sqlite_kills_no_job() {
    let site = Site::local();
    let worker = site.start_worker("a", &format!("--ttl {}", TTL.as_secs()));
    let big = "CREATE TABLE big AS SELECT 'filling ' || hex(zeroblob(400)) FROM generate_series(1, 2000)";
    let dump = format!("sqlite3 locks.db '.timeout 10000' \"{big}\" '.backup copy.db' .dump");
    let backup = start_backup(&site, &dump);
    sleep(TTL);
    site.call("run --key other -- true").ok();
    let copy = site.through(format!("sqlite://{}", site.path("copy.db").display()));
    assert_eq!(copy.state().tally.numbers, site.state().tally.numbers);
    finish(&site, backup, worker);
}
