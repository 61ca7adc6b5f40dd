//! `--after` and `--same-host`.

use cronlock::lock::Outcome;

use crate::servers::Backend;
use crate::support::cli::Site;
use crate::support::wait_until;

const EXTRACT: &str = "run --key extract --schedule @yearly";
const TRANSFORM: &str = "run --key k --schedule @monthly --after extract";

pub fn a_job_waits_for_the_one_before_it_and_is_blocked_by_its_failure(backend: &Backend) {
    let site = Site::on(backend);
    site.call(&format!("{EXTRACT} --shards 2 -c 'exit $CRONLOCK_SHARD'")).exits(1);
    site.call(&format!("{TRANSFORM} -- true")).says(75, "blocked: extract failed");
    assert_eq!(site.runs()[0].outcome, Outcome::Blocked);

    let slow = "echo extracting >> log; until [ -e end ]; do sleep 0.05; done";
    let extract =
        site.spawn(&mut site.command(&format!("{EXTRACT} --node a --shards 2 --force -c '{slow}'")));
    site.wait_for_log("extracting");
    let transform = |node: &str| {
        site.spawn(
            &mut site.command(&format!("{TRANSFORM} -v --same-host --node {node} -c 'echo {node} >> log'")),
        )
    };
    let (a, b) = (transform("a"), transform("b"));
    wait_until("both to wait", || [&a, &b].iter().all(|call| call.stderr().contains("waiting")));
    site.write("end", "");
    assert_eq!([extract, a, b].map(|call| call.wait().code()), [0, 0, 75]);
    assert_eq!(site.log(), ["extracting", "extracting", "a"]);
}

#[test]
fn with_an_id_it_goes_by_the_same_id() {
    let site = Site::local();
    site.call("run --key build --id 1 -- true").ok();
    site.call("run --key k --id 2 --after build -- true").says(75, "build has no run on record for id 2");
    site.call("run --key k --id 1 --after build --after test -q --wait=100ms -- true")
        .says(75, "test has no run");
    site.call("run --key k --id 1 --after build -- true").ok();
    site.call("run --key k --after k -- true").says(64, "its own key");
    site.call("run --key k --same-host -- true").says(64, "--same-host needs --after");
}

#[test]
fn check_finds_cycles_and_unknown_keys() {
    let site = Site::local();
    let check = |jobs: &[&str]| {
        let line = |job: &&str| format!("0 2 * * * ./cronlock run --backend local --key {job} -- true\n");
        site.write("tab", jobs.iter().map(line).collect::<String>());
        site.shell("unset CRONLOCK_BACKEND CRONLOCK_NAMESPACE; cronlock crontab check tab")
    };
    check(&["c --after a --after b", "b --after a", "a"]).exits(0);
    let cycle = check(&["a --after c", "b --after a", "c --after b"]).exits(1).stdout;
    assert!(cycle.contains("a after c after b after a") && cycle.lines().count() == 1, "{cycle}");
    assert!(
        check(&["extract", "b --after extarct"]).exits(1).stdout.contains("tab:2: --after names `extarct`")
    );
}
