//! `stop`.

use super::{assert_has, objects};
use crate::support::cli::{Site, is_alive};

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
