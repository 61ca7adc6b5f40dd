//! What a store's failover costs under default settings: no firing, no job and no record.

use std::thread::sleep;
use std::time::Duration;

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::servers::redis::Redis;
use crate::servers::{self, Backend};
use crate::support::cli::{Site, is_alive};
use crate::support::relay::Condition;
use crate::support::{unique, wait_until};

fn through(urls: &[String]) -> String {
    urls.iter().map(|url| format!("--backend '{url}' ")).collect()
}

pub fn a_firing_and_a_waiter_sit_out_an_outage_that_fails_a_call_by_hand(backend: &Backend) {
    let (site, (relay, urls)) = (Site::on(backend), backend.relayed());
    let run = |flags: &str| site.spawn(&mut site.command(&format!("run {} {flags}", through(&urls))));
    let holder = site.start_worker("a", "");
    let waiter = run("--key k --ttl 4 --wait -- true");
    wait_until("the waiter", || site.state().queue.len() == 1);
    // It is listed before it hears so, and with sentinels hearing takes a few more round trips.
    let when_listed = relay.round_trips();
    wait_until("the waiter to settle", || relay.round_trips() > when_listed + 5);

    relay.set(Condition::Refusing);
    let hosts = ["b", "c"]
        .map(|node| run(&format!("--key daily --node {node} --schedule @yearly -q -c 'echo ran >> ran'")));
    // Its ten seconds, and the sleep, are the outage.
    run("--key by-hand -- true").wait().says(69, "no answer in 10s");
    sleep(Duration::from_secs(3));
    relay.set(Condition::Clear);

    let mut codes = hosts.map(|host| host.wait().code());
    codes.sort();
    assert_eq!((codes, &*site.read("ran")), ([0, 75], "ran\n"));
    site.end_worker("a");
    holder.wait().ok();
    waiter.wait().ok();
}

#[test]
fn the_default_ttl_follows_the_period_unless_a_standby_waits() {
    let site = Site::local();
    for (flags, ttl) in [
        ("", "1m"),
        ("--schedule '* * * * *'", "1m"),
        ("--schedule '*/6 * * * *'", "3m"),
        ("--schedule @daily", "5m"),
        ("--schedule @daily --failover", "1m"),
        ("--schedule @daily --ttl 60", "1m"),
    ] {
        let plan = site.call(&format!("run --dry-run {flags} -- true")).ok();
        assert!(plan.contains(&format!("a TTL of {ttl},")), "{flags}: {plan}");
    }
}

#[test]
#[ignore = "needs root, to see that no process is left: see tests/run.sh"]
fn a_holder_that_is_gone_from_this_host_is_not_waited_for() {
    let site = Site::local();
    let holder = site.start_worker("a", "--ttl 1h");
    let run = |node: &str| site.call(&format!("run --key k --node {node} -- true")).code();
    assert_eq!(run("a"), 75);
    let job = site.pid("a");
    holder.signal(Signal::SIGKILL);
    holder.wait();
    wait_until("the job to be killed", || !is_alive(job));
    assert_eq!(run("b"), 75);
    wait_until("this host to go ahead", || run("a") == 0);
    assert_eq!(site.runs()[0].outcome, Outcome::Died);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_job_that_an_outage_ended_is_on_record_as_lost_and_its_hook_does_not_wait() {
    let backend = servers::redis::single();
    let (site, (relay, urls)) = (Site::on(&backend), backend.relayed());
    let flags = format!("--ttl 3 --schedule @yearly --on-failure 'echo hook >> log' {}", through(&urls));
    let cut_off = site.start_worker("a", &flags);
    relay.set(Condition::Refusing);
    site.call("run --key k --node b --wait -- true").ok();
    assert_eq!(site.runs()[0].outcome, Outcome::Died);
    site.wait_for_log("hook");
    relay.set(Condition::Clear);
    cut_off.wait().says(76, "lost the lock");
    assert_eq!(site.runs()[0].outcome, Outcome::Lost);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_job_outlives_a_restart_from_a_snapshot_that_is_older_than_its_ttl() {
    let mut redis = Redis::start(&[]);
    let site = Site::at(&[redis.url()]);
    let holder = site.start_worker("a", "--ttl 8");
    redis.run::<()>(&["SAVE"]);
    // The snapshot ages.
    sleep(Duration::from_secs(9));
    redis.restart();
    site.call("run --key k --node b -- true").says(75, "held by a");
    site.end_worker("a");
    assert!(holder.wait().exits(0).stderr.contains("took the lock back"));
}

#[test]
fn under_cron_one_outage_gives_a_job_one_message() {
    let site = Site::at(&[format!("redis://127.0.0.1:{}", crate::support::process::free_port())]);
    std::os::unix::fs::symlink("/bin/sh", site.path("cron")).unwrap();
    let [one, other] = [unique(), unique()];
    let call = |key: &str| {
        format!("cronlock run --key {key} --schedule @yearly --connect-timeout 100ms -- true; echo $?\n")
    };
    site.write("lines", [call(&one), call(&one), call(&other), call(&one)].concat());
    let output = site.shell("./cron -c 'sh lines; :'");
    assert_eq!(output.stdout, "69\n".repeat(4));
    assert_eq!([&one, &other].map(|key| output.stderr.matches(key).count()), [1, 1], "{output:?}");
}
