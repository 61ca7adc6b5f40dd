//! `hosts`. The hosts' reports are made through the library, as a run under cron makes them.

use std::time::Duration;

use cronlock::fleet::Visit;
use cronlock::schedule::Timetable;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Server, assert_has, column, objects};
use crate::servers::Backend;
use crate::support::WITH_CLOCK;
use crate::support::cli::Site;

fn report(site: &Site, node: &str, key: &str, program: &str, times: (&str, &str)) {
    report_firing(site, node, key, program, times, Timestamp::now());
}

fn report_firing(
    site: &Site,
    node: &str,
    key: &str,
    program: &str,
    (schedule, zone): (&str, &str),
    firing: Timestamp,
) {
    let timetable = Timetable { schedules: vec![schedule.parse().unwrap()], zone: zone.parse().unwrap() };
    let key = &key.parse().unwrap();
    let visit = Visit { key, program, firing, timetable: Some(&timetable), leeway: Duration::ZERO };
    site.look(async |link| visit.report(&mut *link.store, link.timing.give_up_after, node).await.unwrap());
}

/// The text of each problem, as it is that much later.
fn problems(site: &Site, later: &str) -> Vec<String> {
    let output = site.shell(&format!("{WITH_CLOCK} -f {later} cronlock status --check --json"));
    let problems: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    output.exits(i32::from(!problems.is_empty()));
    problems.iter().map(|problem| problem["text"].as_str().unwrap().into()).collect()
}

crate::on_backends!(all: hosts_that_lose_are_listed_until_forgotten);

fn hosts_that_lose_are_listed_until_forgotten(backend: &Backend) {
    let site = Site::on(backend);
    site.call("run --key k --node old --schedule @yearly -- true").ok();
    site.call("run --key by-hand --node laptop -- true").ok();
    report(&site, "loser", "k", "true", ("@yearly", "UTC"));
    let hosts = objects(&site, "hosts");
    let row = |host: &Value| json!([host["node"], host["version"], host["jobs"], host["silent"]]);
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(
        hosts.iter().map(row).collect::<Value>(),
        json!([["loser", version, ["k"], false], ["old", null, ["k"], false]])
    );
    assert_eq!(column(&site, "status", "hosts"), json!([[], ["loser"]]));
    let server = Server::start(&site, "--timeout 10s");
    assert_has(&server.get("/hosts", 200), &["host?node=loser", version, "host?node=old"]);
    assert_has(&server.get("/job?key=k", 200), &["host?node=loser"]);
    assert_has(&server.get("/?q=loser", 200), &["job?key=k"]);
    site.call("hosts --forget loser").ok();
    site.call("hosts --forget loser").says(1, "not expected");
    assert_eq!(column(&site, "hosts", "node"), json!(["old"]));
}

#[test]
#[ignore = "needs faketime: see tests/run.sh"]
fn only_lines_that_really_differ_are_drift() {
    let site = Site::local();
    for key in ["hourly", "nightly", "renamed", "shared"] {
        site.call(&format!("run --key {key} -- true")).ok();
    }
    for (node, zone, program) in [("a", "UTC", "old.sh"), ("b", "Asia/Tokyo", "new.sh")] {
        report(&site, node, "hourly", "job", ("0 * * * *", zone));
        report(&site, node, "nightly", "job", ("0 2 * * *", zone));
        report(&site, node, "renamed", program, ("@daily", "UTC"));
    }
    for (node, program) in [("a", "backup"), ("a", "vacuum"), ("b", "vacuum"), ("b", "backup")] {
        report(&site, node, "shared", program, ("@daily", "UTC"));
    }
    let found = problems(&site, "+1m");
    assert_eq!(found.len(), 2, "{found:?}");
    assert_has(&found[0], &["about nightly", "0 2 * * * (Asia/Tokyo) on b", "0 2 * * * (UTC) on a"]);
    assert_has(&found[1], &["about renamed: it is new.sh on b, and old.sh on a"]);
    report(&site, "a", "renamed", "new.sh", ("@daily", "UTC"));
    assert_eq!(problems(&site, "+1m").len(), 1);
}

#[test]
#[ignore = "needs faketime: see tests/run.sh"]
fn a_host_is_missed_only_for_a_firing_that_another_came_for() {
    let site = Site::local();
    let run = "cronlock run --key k --node a --schedule '0 * * * *' --tz UTC -- true";
    site.shell(run).ok();
    report(&site, "b", "k", "true", ("0 * * * *", "UTC"));
    let found = problems(&site, "+3h");
    assert!(matches!(&found[..], [only] if only.starts_with("k is overdue")), "{found:?}");
    site.shell(&format!("{WITH_CLOCK} -f +3h {run}")).ok();
    let found = problems(&site, "+3h");
    assert!(matches!(&found[..], [only] if only.starts_with("b has not come")), "{found:?}");
    site.shell(&format!("{WITH_CLOCK} -f +3h cronlock drain b")).exits(0);
    assert_eq!(problems(&site, "+3h"), [""; 0]);
}

#[test]
#[ignore = "needs faketime: see tests/run.sh"]
fn a_job_that_only_one_host_still_carries_is_found() {
    let site = Site::local();
    let run = "cronlock run --key k --node a --schedule '0 * * * *' --tz UTC -- true";
    // Three hours ago both had the line. Now b comes for another job only.
    let then = Timestamp::now() - Duration::from_hours(3);
    report_firing(&site, "b", "k", "true", ("0 * * * *", "UTC"), then);
    report(&site, "b", "other", "true", ("@yearly", "UTC"));
    site.shell(run).ok();
    report(&site, "a", "k", "true", ("0 * * * *", "UTC"));
    assert_eq!(problems(&site, "+0"), ["only a still comes for k; it is gone from b"]);
    assert_eq!(column(&site, "hosts", "differences"), json!([[], ["no longer has k"]]));
}
