//! Once per firing.

use std::time::Duration;

use cronlock::lock::Outcome;
use jiff::Timestamp;
use nix::sys::signal::Signal;

use crate::servers::Backend;
use crate::support::cli::Site;

pub fn a_firing_runs_once_and_an_id_until_it_succeeds(backend: &Backend) {
    let site = Site::on(backend);
    let fire = |node: &str| {
        site.call(&format!(
            "run --key k --node {node} --schedule @yearly --tz UTC -c 'echo $CRONLOCK_TICK; exit 3'"
        ))
    };
    let tick = fire("a").exits(3).stdout;
    assert!(tick.ends_with("-01-01T00:00:00Z\n"));
    for node in ["a", "b"] {
        fire(node).says(75, "already run by a");
    }
    let deploy = |id: &str, code: i32| {
        site.call(&format!("run --key k --id {id} -c 'echo $CRONLOCK_ATTEMPT; exit {code}'"))
    };
    assert_eq!(deploy("one", 1).exits(1).stdout, "1\n");
    assert_eq!(deploy("one", 0).ok(), "2\n");
    deploy("one", 0).says(75, "id one was already run");
    deploy("two", 0).ok();

    let first = &site.runs()[0];
    assert_eq!((&*first.node, first.outcome, first.exit_code), ("a", Outcome::Failed, Some(3)));
    assert_eq!(first.claim_id.as_ref().unwrap().firing(), tick.trim().parse().ok());
    assert!(
        first.duration().is_some() && first.started.duration_until(Timestamp::now()).as_secs().abs() < 120
    );
}

#[test]
fn a_busy_key_does_not_use_up_the_firing_and_the_miss_is_recorded_once() {
    let site = Site::local();
    let holder = site.start_worker("a", "");
    for node in ["b", "c"] {
        site.call(&format!("run --key k --node {node} --schedule @yearly -- true")).says(75, "held by a");
    }
    site.end_worker("a");
    holder.wait().ok();
    site.call("run --key k --schedule @yearly -- true").ok();
    assert_eq!(
        site.runs().iter().map(|run| run.outcome).collect::<Vec<_>>(),
        [Outcome::Succeeded, Outcome::Missed, Outcome::Succeeded]
    );
}

#[test]
fn a_holder_that_died_keeps_its_firing_but_not_its_id() {
    for (claim, code) in [("--schedule @yearly", 75), ("--id x", 0)] {
        let site = Site::local();
        site.start_worker("a", &format!("--ttl 2 {claim}")).signal(Signal::SIGKILL);
        site.call("run --key k --wait -- true").ok();
        site.call(&format!("run --key k {claim} -- sh -c true")).exits(code);
    }
}

#[test]
fn each_of_ten_firings_runs_once_on_hosts_that_start_apart() {
    let site = Site::local();
    let host = "while [ $(wc -l < log) -lt 10 ]; do cronlock run -q --key k --schedule '* * * * * *' -c 'echo $CRONLOCK_TICK >> log'; sleep $0; done";
    site.write("log", "");
    let hosts = ["0.1", "0.23", "0.31"].map(|pause| site.spawn(site.program("sh").args(["-c", host, pause])));
    hosts.into_iter().for_each(|host| drop(host.wait().ok()));
    let mut ticks = site.log();
    ticks.sort();
    ticks.dedup();
    assert_eq!(ticks.len(), site.log().len());
}

#[test]
fn a_firing_just_ahead_is_waited_for_and_an_old_one_can_be_skipped() {
    let site = Site::local();
    let soon = Timestamp::now() + Duration::from_secs(3);
    let line = format!(
        "run --tz UTC --schedule '{} * *' -c 'echo $CRONLOCK_TICK; date +%s'",
        soon.strftime("%S %M %H %d")
    );
    let output = site.call(&line).ok();
    let (tick, started) = output.trim().split_once('\n').unwrap();
    assert_eq!(tick.parse::<Timestamp>().unwrap().as_second(), soon.as_second());
    assert!(started.parse::<i64>().unwrap() >= soon.as_second());

    let earlier = Timestamp::now() - Duration::from_hours(2);
    let line = format!("run --tz UTC --schedule '{} * * *'", earlier.strftime("%M %H"));
    site.call(&format!("{line} --max-late 1h -- true")).says(75, "--max-late");
    site.call(&format!("{line} --max-late 3h -- true")).ok();
}

#[test]
fn under_cron_the_minute_belongs_to_one_host_and_skips_are_silent() {
    let site = Site::local();
    // What counts is the name of an ancestor.
    std::os::unix::fs::symlink("/bin/sh", site.path("cron")).unwrap();
    let calls = [
        ("--node a -- printenv CRONLOCK_TICK", 0),
        ("--node b -- printenv CRONLOCK_TICK", 75),
        ("--node a -- printenv CRONLOCK_TICK", 0),
        ("--node b --lock-only -- printenv CRONLOCK_TICK", 1),
        ("--node b --slots 2 -- true", 0),
        ("--node b --skip-code 0 -- printenv", 0),
        ("--node b -- date", 75),
    ];
    site.write(
        "line",
        calls
            .map(|(flags, code)| format!("cronlock run --key k {flags}; [ $? = {code} ] || exit\n"))
            .concat(),
    );
    let output =
        site.shell("./cron -c 'sh line; exit $?'").says(0, "taken by a for a different program, printenv");
    let ticks: Vec<_> = output.stdout.lines().collect();
    assert!(ticks.len() == 2 && ticks[0] == ticks[1] && ticks[0].ends_with(":00Z"), "{ticks:?}");
}

#[test]
fn keys_and_namespaces_keep_jobs_apart() {
    let site = Site::local();
    let _holder = site.start_worker("a", "");
    site.call("run --key K -- true").ok();
    site.call("run --key k --namespace other -- true").ok();
    site.call("run --id x -- echo 1").ok();
    site.call("run --id x -- echo 2").ok();
    site.call("run --id x -- echo 1").exits(75);
}

#[test]
fn arguments_are_not_stored() {
    let site = Site::local();
    site.call("run --id x -- true --password=hunter2").ok();
    site.call("run --id x -c 'TOKEN=hunter2 true'").ok();
    assert!(!["locks.db", "locks.db-wal"].iter().any(|file| site.read(file).contains("hunter2")));
    assert!(site.read("locks.db-wal").contains("true"));
}

#[test]
fn a_host_keeps_its_minute_after_a_lost_run_and_can_replace_its_own_job() {
    let site = Site::local();
    std::os::unix::fs::symlink("/bin/sh", site.path("cron")).unwrap();
    let script = "cronlock run --key k -c 'kill -9 $PPID; sleep 100'
        cronlock run --key k --ttl 3 -c 'touch up; sleep 100' &
        until [ -e up ]; do sleep 0.05; done; cronlock run --key k --replace -- echo replaced; wait";
    site.write("line", script);
    assert_eq!(site.shell("CI=true ./cron -c 'sh line; exit $?'").exits(0).stdout, "replaced\n");
    assert!(site.runs().iter().all(|run| run.claim_id.is_some()));
}

#[test]
fn max_late_also_ends_a_wait() {
    let site = Site::local();
    let _holder = site.start_worker("a", "");
    site.call("run --key k --schedule '* * * * * *' --max-late 2s --wait -- true").says(75, "--max-late");
}
