//! `history`.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{assert_has, column, objects};
use crate::support::cli::Site;
use crate::support::wait_until;

#[test]
fn history_shows_a_dead_host_and_a_missed_firing() {
    let site = Site::local();
    let holder = site.start_worker("a", "--ttl 6s");
    site.call("run --key k --node b --schedule @yearly --tz UTC -- true").exits(75);
    assert_eq!(column(&site, "history k", "outcome"), json!(["missed", "running"]));
    holder.signal(Signal::SIGKILL);
    wait_until("a to be dead", || column(&site, "history --failed", "outcome") == json!(["missed", "died"]));
    assert!(objects(&site, "history k")[0]["tick"].as_str().unwrap().ends_with("-01-01T00:00:00Z"));
}

#[test]
fn history_merges_keys_newest_first_and_filters() {
    let site = Site::local();
    for (key, code) in [("a", 1), ("b", 2), ("c", 0), ("a", 4), ("b", 0)] {
        site.call(&format!("run --key {key} -c 'exit {code}'")).exits(code);
    }
    // The key that changed last does not have the latest run.
    site.call("pause c").ok();
    let codes = |flags: &str| column(&site, &format!("history {flags}"), "exit_code");
    assert_eq!(codes(""), json!([0, 4, 0, 2, 1]));
    assert_eq!(codes("--limit 2"), json!([0, 4]));
    assert_eq!(codes("--failed --limit 2"), json!([4, 2]));
    assert_eq!(codes("a --since 1h"), json!([4, 1]));
    assert_eq!(codes("--since 2999-01-01"), json!([]));
    assert_eq!(codes(&format!("--since {}", objects(&site, "history c")[0]["started"])), json!([0, 4, 0]));
    site.call("history --since lately").says(64, "such as 12h");
}

#[test]
fn a_limit_spares_the_keys_that_cannot_matter() {
    let site = Site::local();
    site.call("run --key old -- true").ok();
    site.call("run --key new -- true").ok();
    // As when a long job ends: the key changes after the other's run has started.
    site.call("pause old").ok();
    let database = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    database.execute("UPDATE cronlock_entries SET value = 'damaged' WHERE key LIKE '%/old'", []).unwrap();
    assert_eq!(column(&site, "history --limit 1", "key"), json!(["new"]));
    site.call("history --limit 2").says(1, "old: a record is damaged");
}

#[test]
fn a_limit_does_not_hide_a_firing_that_was_missed_during_a_long_run() {
    let site = Site::local();
    let long = site.start_worker("a", "--keep-runs 2");
    site.call("run --key other -- true").ok();
    for month in 1..=3 {
        site.call(&format!("run --key k --schedule '0 0 1 {month} *' -- true")).exits(75);
    }
    site.end_worker("a");
    long.wait().ok();
    assert_eq!(column(&site, "history --limit 1", "outcome"), json!(["missed"]));
}

#[test]
fn node_filters_and_empty_columns_are_left_out() {
    let site = Site::local();
    site.call("run --key k --node a --id v1 -- true").ok();
    site.call("run --key k --node b -- true").ok();
    assert_eq!(column(&site, "history --node a", "id"), json!(["v1"]));
    assert_eq!(site.shell("CRONLOCK_NODE=a cronlock history k").ok().lines().count(), 3);
    let table = site.call("history k").ok();
    let headings: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(
        headings,
        ["KEY", "FIRING/ID", "STARTED", "NODE", "OUTCOME", "EXIT", "DURATION", "RUN", "TOKEN"]
    );
}

#[test]
fn firings_that_nobody_came_for_are_one_line_before_the_next_run() {
    let site = Site::local();
    site.call("run --key k --schedule '* * * * * *' -- true").ok();
    wait_until("two firings to be absent", || objects(&site, "history k")[0]["count"].as_u64() > Some(1));
    assert_eq!(column(&site, "history k", "outcome"), json!(["absent", "succeeded"]));
    assert_eq!(column(&site, "history --failed", "outcome"), json!(["absent"]));
    assert_has(&site.call("history k").ok(), &[" firings since "]);
}

#[test]
fn a_failed_shard_outlives_the_successes_after_it() {
    let site = Site::local();
    site.call("run --key k --shards 6 --keep-runs 2 -c '[ $CRONLOCK_SHARD != 0 ]'").exits(1);
    assert_eq!(column(&site, "history k", "shard"), json!([5, 4, 0]));
    assert_has(&site.call("status --check").exits(1).stdout, &["shard 0 of k failed"]);
}
