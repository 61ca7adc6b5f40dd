//! `logs`.

use serde_json::json;

use super::column;
use crate::support::cli::Site;

#[test]
fn logs_finds_a_run_and_an_attempt() {
    let site = Site::local();
    site.call("run --key k --capture --retries 1 --retry-delay 0 -c 'echo try $CRONLOCK_ATTEMPT; false'")
        .exits(1);
    site.call("run --key k -- true").ok();
    let ids = column(&site, "history k", "run_id");
    let (plain, retried) = (ids[0].as_str().unwrap(), ids[1].as_str().unwrap());
    assert_eq!(site.call("logs k").says(0, &retried[..8]).stdout, "try 2\n");
    assert_eq!(site.call(&format!("logs k {retried:.8} --attempt 1")).ok(), "try 1\n");
    assert_eq!(column(&site, &format!("logs k {retried}"), "output"), json!(["try 2\n"]));
    site.call(&format!("logs k {plain}")).says(1, "--capture");
    site.call("logs k zzz").says(1, "no such run");
}
