//! `drain`, `undrain`, `pause --all` and `resume --all`.

use std::time::Duration;

use cronlock::fleet::Visit;
use jiff::Timestamp;
use serde_json::json;

use super::{assert_has, column, objects};
use crate::support::cli::Site;
use crate::support::wait_until;

/// As a run under cron does.
pub fn report_host(site: &Site, node: &str, key: &str) {
    let (key, firing) = (&key.parse().unwrap(), Timestamp::now());
    let visit = Visit { key, program: "true", firing, timetable: None, leeway: Duration::ZERO };
    site.look(async |link| visit.report(&mut *link.store, link.timing.give_up_after, node).await.unwrap());
}

#[test]
fn a_pause_of_all_covers_new_keys_and_leaves_a_keys_own_pause() {
    let site = Site::local();
    site.call("run --key old -- true").ok();
    site.call("pause own --for 1h --reason mine").ok();
    site.call("pause --all --reason window").ok();
    assert_has(&site.call("run --key dry --dry-run -- true").ok(), &["it would skip: paused"]);
    for key in ["old", "own", "new"] {
        site.call(&format!("run --key {key} -- true")).says(75, "(window); `cronlock resume --all`");
    }
    assert_has(&site.call("resume old").ok(), &["all jobs are paused"]);
    site.call("forget old").ok();
    site.call("run --key old -- true").exits(75);

    assert_has(&site.call("resume --all").ok(), &["resumed", "of their own: own"]);
    assert_eq!(column(&site, "status", "key"), json!(["new", "old", "own"]));
    for key in ["old", "new", "newer"] {
        site.call(&format!("run --key {key} -- true")).ok();
    }
    site.call("run --key own -- true").says(75, "(mine)");
    site.call("pause own --all").exits(64);
    site.call("pause").exits(64);
}

#[test]
fn a_drained_host_finishes_its_job_and_takes_no_other() {
    let site = Site::local();
    let holder = site.start_worker("a", "");
    let waiter = site.spawn(&mut site.command("run --key k --node a --wait -- true"));
    wait_until("the waiter", || site.state().queue.len() == 1);
    assert_has(&site.call("drain a").ok(), &["still runs k"]);
    site.call("drain a --wait --timeout 100ms").exits(124);
    waiter.wait().says(75, "drained");
    site.call("run --key new --node a -- true").says(75, "`cronlock undrain`");
    site.call("run --key new --node b -- true").ok();

    let mut drain = site.spawn(&mut site.command("drain --node a --wait"));
    wait_until("the drain to wait", || drain.stderr().contains("waiting for k"));
    assert!(!drain.has_ended());
    site.end_worker("a");
    assert_has(&drain.wait().exits(0).stdout, &["nothing is running"]);
    holder.wait().ok();

    assert_eq!(column(&site, "undrain a", "drained"), json!([false]));
    site.call("run --key new --node a -- true").ok();
}

#[test]
fn a_firing_for_which_only_drained_hosts_came_is_on_record() {
    let site = Site::local();
    site.call("drain --node a").ok();
    let run = |flags: &str| site.command(&format!("run --schedule @yearly {flags} -- true"));
    site.spawn(&mut run("--key alone --node a --connect-timeout 5s")).wait().says(75, "drained");
    let missed = objects(&site, "history alone").remove(0);
    assert_eq!([&missed["outcome"], &missed["reason"]], ["missed", "only drained hosts came"]);

    let drained = site.spawn(&mut run("--key k --node a --connect-timeout 10m"));
    wait_until("the drained host to come", || objects(&site, "status").len() == 2);
    site.spawn(&mut run("--key k --node b")).wait().ok();
    drained.wait().exits(75);
    assert_eq!(column(&site, "history k", "outcome"), json!(["succeeded"]));
}

#[test]
fn doctor_can_test_the_store_whatever_the_orders() {
    let site = Site::local();
    let before = site.call("doctor").code();
    site.call("drain").ok();
    site.call("pause --all").ok();
    assert_eq!(site.call("doctor").code(), before);
}

#[test]
fn a_drain_shows_and_warns_of_a_job_that_is_left_with_no_host() {
    let site = Site::local();
    let come = |key: &str, node: &str| {
        report_host(&site, node, key);
        site.call(&format!("run --key {key} --node {node} --schedule @yearly -- true")).code()
    };
    assert_eq!([come("lone", "a"), come("shared", "a"), come("shared", "b")], [0, 0, 75]);
    assert_has(&site.call("drain a").exits(0).stderr, &["no host is left to run lone;"]);
    assert_has(&site.call("drain b").exits(0).stderr, &["no host is left to run shared;"]);
    assert_has(&site.call("drain typo").exits(0).stderr, &["no host named typo"]);
    assert_has(&site.call("status").ok(), &["a was drained by", "`cronlock undrain b`"]);
    assert_has(&site.call("hosts").ok(), &["drained by"]);
    assert_eq!(column(&site, "status lone", "drained"), json!([["a", "b", "typo"]]));
}
