//! `status`.

use serde_json::json;

use super::{assert_has, column, damage, objects, status};
use crate::support::WITH_CLOCK;
use crate::support::cli::Site;
use crate::support::wait_until;

#[test]
fn a_key_never_used_is_idle_and_has_no_runs() {
    let site = Site::local();
    assert!(objects(&site, "status").is_empty() && objects(&site, "history k").is_empty());
    assert_eq!((&status(&site)["state"], &status(&site)["last"]), (&json!("idle"), &json!(null)));
    assert_has(&site.call("status k").ok(), &["k: no job has run under this key"]);
    site.call("logs k").says(1, "no such run");
}

#[test]
fn status_shows_waiters_and_shard_progress() {
    let site = Site::local();
    let shards =
        "run --key k --id v1 --shards 5 --parallel 2 -c '[ $CRONLOCK_SHARD -lt 2 ] || exec sleep 600'";
    let _shards = site.spawn(&mut site.command(shards));
    wait_until("two shards to be done", || {
        status(&site)["shards"] == json!({ "done": 2, "running": 2, "total": 5 })
    });
    let _waiter = site.spawn(&mut site.command("run --key k --wait -- true"));
    wait_until("a waiter", || status(&site)["waiters"] == 1);
    assert_has(&site.call("status").ok(), &[" +1 ", "2/5 shards done, 2 running"]);
}

#[test]
fn a_scheduled_job_that_stops_coming_is_overdue_unless_paused() {
    let site = Site::local();
    site.call("run --key k --schedule '* * * * * *' -- true").ok();
    site.call("run --key yearly --schedule @yearly -- true").ok();
    wait_until("k to be overdue", || column(&site, "status", "overdue") == json!([true, false]));
    assert_has(&site.call("status").ok(), &["overdue by"]);
    assert_has(&site.call("status --prometheus").ok(), &["cronlock_overdue{key=\"k\"} 1\n"]);
    site.call("pause k").ok();
    assert_eq!(status(&site)["overdue"], false);
}

#[test]
fn an_unreadable_key_hides_no_other_and_can_be_forgotten() {
    let site = Site::local();
    site.call("run --key z -- true").ok();
    damage(&site, "k");
    assert_eq!(column(&site, "status", "state"), json!(["unreadable", "idle"]));
    assert_has(status(&site)["error"].as_str().unwrap(), &["damaged"]);
    assert_has(&site.call("history").says(1, "k: a record is damaged").stdout, &["succeeded"]);
    assert_has(&site.call("status --prometheus").ok(), &["cronlock_unreadable{key=\"k\"} 1\n"]);
    site.call("forget k").ok();
    assert_eq!(column(&site, "status", "key"), json!(["z"]));
}

#[test]
fn one_job_is_explained_and_a_mistyped_key_gets_the_nearest() {
    let site = Site::local();
    site.call("run --key report --node web --schedule @yearly --tz UTC -- ./gone").exits(127);
    let parts = [
        "(UTC)",
        "-01-01T00:00:00Z, in ",
        "could not start on web with exit 127",
        "check that gone is on web",
    ];
    assert_has(&site.call("status report").ok(), &parts);
    for line in ["status reprot", "stop Repo"] {
        assert_has(&site.call(line).ok(), &["no job has run under this key; did you mean report?"]);
    }
    site.call("status backup --check").says(1, "`cronlock status` lists");
    assert_has(&site.call("status --check").exits(1).stdout, &["report could not start"]);
    let metrics = ["never_succeeded{key=\"report\"} 1\n", "attention{key=\"report\",kind=\"failing\"} 1\n"];
    assert_has(&site.call("status --prometheus").ok(), &metrics);
    site.call("run --key report --schedule @yearly --tz UTC -- true").ok();
    assert_eq!(site.call("status --check").ok(), "");
}

#[test]
#[ignore = "needs faketime: see tests/run.sh"]
fn a_firing_that_waits_in_the_queue_is_not_overdue() {
    let site = Site::local();
    let flags = "--schedule '0 * * * *' --tz UTC";
    let at = |time: &str, line: &str| format!("exec {WITH_CLOCK} '2031-03-04 {time} UTC' cronlock {line}");
    let start = |time, job| {
        site.spawn(site.program("sh").args(["-c", &at(time, &format!("run --key k {flags} {job}"))]))
    };
    let _holder = start("10:00", "-- sleep 600");
    wait_until("a holder", || status(&site)["state"] == "running");
    site.shell(&at("11:30", "status --check")).exits(1);
    let _waiter = start("11:00", "--wait -- true");
    wait_until("a waiter", || status(&site)["waiters"] == 1);
    site.shell(&at("11:30", "status --check")).ok();
}
