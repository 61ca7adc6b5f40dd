//! Every command, on every backend.

use serde_json::{Value, json};

use super::{Server, assert_has, column, objects, status};
use crate::servers::Backend;
use crate::support::cli::Site;
use crate::support::wait_until;

crate::on_backends!(all: an_operator_sees_and_steers_a_job);

fn an_operator_sees_and_steers_a_job(backend: &Backend) {
    let site = Site::on(backend);
    let server = Server::start(&site, "--timeout 10s");
    assert_has(&server.get("/", 200), &["No jobs yet"]);

    site.call("pause k --reason migrating").ok();
    assert_eq!(status(&site)["state"], "paused");
    site.call("run --key k -- true").says(75, "migrating");
    site.call("resume k").ok();

    let once = "run --key k --node a --id v1 --capture -c 'cronlock check && echo hello'";
    site.call(once).ok();
    site.call(once).exits(75);
    site.call("forget k --id v1").ok();
    site.call(once).ok();
    assert_eq!(site.call("logs k").ok(), "hello\n");
    site.call("run --key other -c 'exit 3'").exits(3);

    let holder = site.start_worker("b", "--ttl 6s");
    let now = status(&site);
    assert_eq!((&now["state"], &now["holders"][0]["node"]), (&json!("running"), &json!("b")));
    site.call("forget k").says(75, "in use");
    assert_has(
        &server.get("/metrics", 200),
        &["cronlock_running{key=\"k\"} 1\n", "cronlock_failing{key=\"other\"} 1\n"],
    );
    site.call("stop k").ok();
    assert_eq!(status(&site)["state"], "idle");
    holder.wait().exits(76);
    let check = format!("CRONLOCK_KEY=k CRONLOCK_TOKEN={} cronlock check", now["holders"][0]["token"]);
    site.shell(&check).says(76, "no longer");

    assert_eq!(column(&site, "history k", "outcome"), json!(["stopped", "succeeded", "succeeded"]));
    assert_eq!(column(&site, "history --failed", "exit_code"), json!([3]));
    assert_has(&server.get("/job?key=k", 200), &["stopped", "stored no output"]);
    assert_has(&server.get("/api/logs?key=k", 200), &["hello"]);
    assert_has(&server.get("/", 200), &["exit 3"]);
    assert_has(&server.get("/timeline", 200), &["<rect class=\"stopped\"", "<rect class=\"failed\""]);
    assert_has(&server.get("/host?node=a", 200), &["job?key=k", "succeeded"]);
    server.get("/hosts", 200);
    server.get("/healthz", 200);

    let checks: Vec<Value> = serde_json::from_str(&site.call("doctor --json").exits(1).stdout).unwrap();
    let lock: Vec<_> =
        checks.iter().filter(|check| check["check"] == "lock").map(|check| &check["ok"]).collect();
    assert_eq!(lock, [true], "{checks:#?}");

    site.call("forget k").ok();
    site.call("forget other").ok();
    wait_until("no key to be left, not even the doctor's", || objects(&site, "status").is_empty());
}
