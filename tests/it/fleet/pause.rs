//! `pause` and `resume`.

use serde_json::json;

use super::{assert_has, column, status};
use crate::support::cli::Site;
use crate::support::wait_until;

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
