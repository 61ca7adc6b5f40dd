//! `stop`, `pause`, `resume`, `forget` and `check`.

use serde_json::json;

use super::{assert_has, column, objects, status};
use crate::support::cli::{Site, is_alive};
use crate::support::wait_until;

#[test]
fn stop_frees_nothing_under_a_job_that_lives_on() {
    let site = Site::local();
    assert_has(&site.call("stop k").ok(), &["no job has run under this key"]);
    assert!(objects(&site, "status").is_empty());

    let job = r#"'trap "echo asked >> log" TERM; echo $$ > a.pid; while [ ! -e end ] && [ -e a.pid ]; do sleep 0.05; done'"#;
    let holder = site.spawn(&mut site.command(&format!("run --key k --ttl 6s --kill-after 10m -c {job}")));
    let pid = site.pid("a");
    site.call("stop k --timeout 100ms").says(124, "has not ended");
    site.wait_for_log("asked");
    site.call("run --key k -- true").exits(75);

    let stop = site.spawn(&mut site.command("stop k"));
    site.write("end", "");
    stop.wait().ok();
    assert!(!is_alive(pid));
    holder.wait().exits(76);
}

#[test]
fn a_pause_leaves_a_run_alone_and_can_run_out() {
    let site = Site::local();
    let holder = site.start_worker("a", "");
    assert_has(&site.call("pause k --reason why --node me").ok(), &["the run on a goes on"]);
    let now = status(&site);
    assert_eq!([&now["state"], &now["pause"]["reason"], &now["pause"]["node"]], ["running", "why", "me"]);
    site.end_worker("a");
    holder.wait().ok();
    assert_eq!(status(&site)["state"], "paused");
    site.call("pause k --for 100ms").ok();
    wait_until("the pause to run out", || status(&site)["state"] == "idle");
    site.call(&format!("pause k --reason {}", "x".repeat(1001))).says(64, "1000 bytes");
}

#[test]
fn resume_closes_the_breaker() {
    let site = Site::local();
    let fail = || site.call("run --key k --breaker 2 -- false").code();
    assert_eq!([fail(), fail(), fail()], [1, 1, 75]);
    assert_eq!(status(&site)["pause"]["breaker"], true);
    assert_eq!(column(&site, "resume k", "state"), json!(["idle"]));
    assert_eq!([fail(), fail(), fail()], [1, 1, 75]);
}

#[test]
fn a_forgotten_firing_runs_again() {
    let site = Site::local();
    let run = || site.call("run --key k --schedule @yearly -- true").code();
    assert_eq!([run(), run()], [0, 75]);
    site.call("forget k --tick 2001-01-01T00:00:00Z").says(1, "not on record");
    site.call("forget k --tick yesterday").says(64, "such as");
    site.call("forget other").says(1, "not on record");
    site.call(&format!("forget k --tick {}", objects(&site, "history k")[0]["tick"])).ok();
    assert_eq!([run(), run()], [0, 75]);
    assert_eq!(objects(&site, "history k").len(), 2);
}

#[test]
fn check_uses_the_backend_of_its_own_run() {
    let site = Site::local();
    site.call("check").says(64, "inside a job");
    site.write("job.toml", format!("backend = 'sqlite://{}'", site.path("job.db").display()));
    site.shell("unset CRONLOCK_BACKEND; cronlock run --config job.toml -c 'cd / && cronlock check'").ok();
    site.call("run --key k --namespace other -c 'cronlock check --namespace third'").says(76, "no longer");
    site.call("run --key k -c 'CRONLOCK_TOKEN=1 cronlock check'").says(76, "token 1 ");
    site.call("run --key k -c 'unset CRONLOCK_TOKEN; cronlock check'").says(76, "unlocked");

    let inner =
        "cronlock run --key inner -- env CRONLOCK_KEY=k CRONLOCK_TOKEN=$CRONLOCK_TOKEN cronlock check";
    site.call(&format!("run --key k --namespace other -c '{inner}'")).ok();
}
