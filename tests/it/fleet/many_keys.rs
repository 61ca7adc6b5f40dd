//! More keys than one page of a list has, or than the fleet keeps the summaries of.

use std::ops::Range;

use cronlock::store::{Change, Version};
use serde_json::{Value, json};

use super::{Server, age, assert_has, column, objects, report_host};
use crate::servers::mysql::Mysql;
use crate::servers::postgres::Postgres;
use crate::servers::redis::Redis;
use crate::support::block_on;
use crate::support::cli::Site;
use crate::support::store::{open, scan, try_url};

const COPIES: usize = 1100;

/// Gives other keys the state of the key `k`.
fn copy_key(site: &Site, numbers: Range<usize>) {
    site.look(async |link| {
        let state = link.snapshot().await.unwrap().state.unwrap();
        let change = Change { state, transient: true, ..Change::default() };
        for number in numbers {
            link.store.commit(&format!("job-{number:04}"), Version::ABSENT, &change).await.unwrap();
        }
    });
}

/// `job-0000` and the rest have failed. After them comes `z`, which has failed on a host of its own.
fn large_fleet() -> Site {
    let site = Site::local();
    site.call("run --key k --node many -- false").exits(1);
    copy_key(&site, 0..COPIES);
    site.call("forget k").ok();
    site.call("run --key z --node one -- false").exits(1);
    site
}

fn keys() -> Value {
    (0..COPIES).map(|number| format!("job-{number:04}")).chain(["z".into()]).collect()
}

#[test]
fn the_commands_show_all_of_a_large_fleet() {
    let site = large_fleet();
    let statuses = objects(&site, "status");
    assert_eq!(statuses.iter().map(|job| job["key"].clone()).collect::<Value>(), keys());
    assert_eq!(statuses[COPIES], objects(&site, "status z")[0]);
    assert_eq!(statuses[COPIES]["problems"][0]["kind"], "failing");

    let table = site.call("status").ok();
    assert_eq!(table.lines().count(), 3 + 2 * (COPIES + 1));
    assert_has(&table, &["\nz         idle", "z failed on one"]);
    let problems: Vec<Value> =
        serde_json::from_str(&site.call("status --check --json").exits(1).stdout).unwrap();
    assert_eq!(problems.iter().map(|problem| problem["key"].clone()).collect::<Value>(), keys());
    assert_eq!(column(&site, "history -n 1", "key"), json!(["z"]));
    assert_has(&site.call("status job-109").ok(), &["did you mean job-"]);
}

#[test]
fn the_dashboard_shows_all_of_a_large_fleet() {
    let site = large_fleet();
    report_host(&site, "one", "job-1099");
    let server = Server::start(&site, "--timeout 1m --connect-timeout 1m");
    // The answer comes in parts, which curl puts together.
    let get = |path: &str| site.shell(&format!("curl -fsS 'http://{}{path}'", server.address)).ok();
    let statuses: Vec<Value> = serde_json::from_str(&get("/api/status")).unwrap();
    assert_eq!(statuses.iter().map(|job| job["key"].clone()).collect::<Value>(), keys());
    assert_eq!(statuses[1099]["hosts"], json!(["one"]));
    let metrics = get("/metrics");
    assert_eq!(metrics.matches("\ncronlock_failing{").count(), COPIES + 1);
    assert_has(
        &metrics,
        &["cronlock_hosts{key=\"job-1099\"} 1\n", "cronlock_problems{kind=\"failing\"} 1101\n"],
    );
    assert_has(&get("/"), &["the first 500 of 1101 jobs"]);
    assert_has(&get("/?q=job-1098"), &["<tr id=\"job-job", "1098"]);
    assert_has(&get("/job?key=job-1099"), &["<dt>Hosts</dt>"]);
}

#[test]
fn watch_tells_of_a_job_behind_many_others() {
    let site = Site::local();
    site.call("run --key k -- true").ok();
    copy_key(&site, 0..COPIES);
    let pass = || column(&site, "watch --settle 0", "event");
    site.call("run --key z -- false").exits(1);
    assert_eq!(pass(), json!(["failing"]));
    site.call("run --key z -- true").ok();
    assert_eq!(pass(), json!(["recovered"]));
    site.call("run --key y -- false").exits(1);
    site.call("run --key y -- true").ok();
    assert_eq!(pass(), json!(["failing"]));
}

#[test]
fn a_drain_of_a_large_fleet_names_some_of_the_jobs_that_it_strands() {
    let site = Site::local();
    site.call("run --key k --node web --schedule @yearly -- true").ok();
    copy_key(&site, 0..COPIES);
    site.call("drain web").says(0, "job-0049 and 1051 more");
    site.call("run --key job-1099 --node web -- true").says(75, "drained");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn one_job_is_shown_without_reading_the_others() {
    let redis = Redis::start(&[]);
    redis.wait_until_settled();
    let site = Site::at(&[redis.url()]);
    site.call("run --key k -- true").ok();
    copy_key(&site, 0..200);
    redis.run::<()>(&["CONFIG", "RESETSTAT"]);
    assert_has(&site.call("status job-0007").ok(), &["succeeded"]);
    let stats: String = redis.run(&["INFO", "commandstats"]);
    let calls = stats.split_once("cmdstat_hmget:calls=").and_then(|(_, rest)| rest.split(',').next());
    assert!(calls.unwrap().parse::<u32>().unwrap() < 50, "{stats}");
}

#[test]
fn doctor_reports_a_pile_of_unused_keys() {
    let site = Site::local();
    site.call("run --key k -- true").ok();
    age(&site, "k");
    copy_key(&site, 0..1000);
    let report = site.call("doctor").exits(1).stdout;
    assert_has(
        &report,
        &["PROBLEM  1001 on record, 1001 unused for 30 days", "`cronlock forget --idle 30d`"],
    );
}

/// `insert` gives the namespace `many` the keys from 1 to 5001.
fn a_list_goes_on_to_its_second_page(url: &str, insert: impl FnOnce()) {
    try_url(url).unwrap();
    insert();
    let found = block_on(async { scan(&mut *open(url, "many")).await });
    let mut keys: Vec<_> = (1..=5001).map(|key| key.to_string()).collect();
    keys.sort();
    assert!(found.into_iter().map(|(key, _)| key).eq(keys));
}

#[test]
fn sqlite_lists_in_pages() {
    let site = Site::local();
    let sql = "WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 5001)
               INSERT INTO cronlock_keys SELECT 'many/' || i, 1, '{}' FROM n UNION SELECT 'many0/x', 1, '{}'";
    let insert = || rusqlite::Connection::open(site.path("locks.db")).unwrap().execute_batch(sql).unwrap();
    a_list_goes_on_to_its_second_page(&site.urls[0], insert);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn postgres_lists_in_pages() {
    let server = Postgres::new();
    let sql =
        "INSERT INTO cronlock_keys SELECT 'many', i::text::bytea, 1, '{}' FROM generate_series(1, 5001) i";
    a_list_goes_on_to_its_second_page(&server.url(), || drop(server.sql(sql)));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn mysql_lists_in_pages() {
    let server = Mysql::new();
    let rows: Vec<_> = (1..=5001).map(|key| format!("('many',{key},1,'0')")).collect();
    let sql = format!("INSERT INTO cronlock_keys VALUES {}", rows.join(","));
    a_list_goes_on_to_its_second_page(&server.url(), || drop(server.sql(&sql)));
}
