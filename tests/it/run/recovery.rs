//! Failover, retries, `--hold` and the breaker.

use std::time::Duration;

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::servers::Backend;
use crate::support::cli::{Running, Site};
use crate::support::wait_until;

pub fn shards_run_once_each_though_a_host_is_killed(backend: &Backend) {
    let site = Site::on(backend);
    let flags = |ttl: u32| format!("--schedule @yearly --shards 24 --failover --ttl {ttl}");
    let doomed = site.start_worker("doomed", &flags(3));
    let line = format!(
        "run --key k {} -- sh -c 'echo $CRONLOCK_SHARD $CRONLOCK_ATTEMPT >> done; sleep 0.05'",
        flags(20)
    );
    let hosts = [(); 3].map(|()| site.spawn(&mut site.command(&line)));
    wait_until("half the shards", || site.read("done").lines().count() >= 12);
    doomed.signal(Signal::SIGKILL);
    assert!(hosts.map(Running::wait).iter().all(|host| [0, 75].contains(&host.code())));
    let mut done: Vec<_> = site.read("done").lines().map(String::from).collect();
    done.sort_by_key(|line| line.split(' ').next().unwrap().parse::<u32>().unwrap());
    assert_eq!(
        done,
        (0..24).map(|shard| format!("{shard} {}", if shard == 0 { 2 } else { 1 })).collect::<Vec<_>>()
    );
}

pub fn of_three_standbys_one_reruns(backend: &Backend) {
    let site = Site::on(backend);
    let holder = site.start_worker("a", "--schedule @yearly --failover --ttl 3");
    let line = "run --key k --schedule @yearly --failover -- sh -c 'echo attempt $CRONLOCK_ATTEMPT >> log; sleep 0.3'";
    let standbys = [(); 3].map(|()| site.spawn(&mut site.command(line)));
    holder.signal(Signal::SIGKILL);
    let mut codes = standbys.map(|standby| standby.wait().code());
    codes.sort();
    assert_eq!((codes, site.log()), ([0, 75, 75], vec!["start a".into(), "attempt 2".into()]));
}

pub fn retries_hold_and_breaker_act_for_the_fleet(backend: &Backend) {
    let site = Site::on(backend);
    let flaky =
        "run --key k --retries 5 --retry-delay 50ms -c 'echo $CRONLOCK_ATTEMPT; [ $CRONLOCK_ATTEMPT = 3 ]'";
    assert_eq!(site.call(flaky).ok(), "1\n2\n3\n");
    let runs = site.runs();
    assert_eq!(
        runs.iter().map(|run| (run.attempt, run.outcome)).collect::<Vec<_>>(),
        [(1, Outcome::Failed), (2, Outcome::Failed), (3, Outcome::Succeeded)]
    );
    assert!(runs.iter().all(|run| run.token == runs[0].token));

    site.call("run --key held --node a --hold 1h -- true").ok();
    site.call("run --key held -- true").says(75, "held by a for another");
    site.call("run --key k --hold 2s -- true").ok();
    site.call("run --key k --wait -- true").ok();
    let runs = site.runs();
    assert!(runs[4].started >= runs[3].started + Duration::from_secs(2));

    assert_eq!(site.call("run --key k --breaker 2 -- false").exits(1).stderr, "");
    site.call("run --key k --breaker 2 -- false").says(1, "2 runs in a row failed");
    site.call("run --key k -- true").says(75, "paused by the breaker");
}

#[test]
fn after_its_cooldown_the_breaker_lets_one_trial_through() {
    let site = Site::local();
    let flags = "--slots 3 --breaker 1 --breaker-cooldown";
    site.call(&format!("run --key k {flags} 300ms -- false")).says(1, "paused by the breaker");
    wait_until("a trial that fails", || {
        site.call(&format!("run -q --key k {flags} 300ms -- false")).code() == 1
    });
    wait_until("the cooldown", || site.state().paused_at(jiff::Timestamp::now()).is_none());
    let trial = site.start_worker("a", &format!("{flags} 1h"));
    site.call(&format!("run --key k {flags} 1h -- true")).exits(75);
    site.end_worker("a");
    trial.wait().ok();
    site.call(&format!("run --key k {flags} 1h -- true")).ok();
}

#[test]
fn standbys_leave_when_the_holder_finishes_and_give_up_after_three_deaths() {
    let site = Site::local();
    let holder = site.start_worker("a", "--id x --failover");
    let standby = site.spawn(&mut site.command("run --key k --id x --failover -- sh -c 'echo again >> log'"));
    site.call("run --key k --id x --failover --wait=300ms -- sh").says(75, "held by a");
    site.end_worker("a");
    holder.wait().ok();
    standby.wait().says(75, "already run");

    let line = "run --key k --schedule @yearly --failover -c 'echo $CRONLOCK_ATTEMPT >> log; kill -9 $PPID; sleep 100'";
    assert_eq!([(); 4].map(|()| site.call(line).code()), [76, 76, 76, 75]);
    assert_eq!(site.log(), ["start a", "end a", "1", "2", "3"]);
}

#[test]
fn retries_keep_the_lock_and_end_at_a_signal() {
    let site = Site::local();
    let holder = site.spawn(
        &mut site.command("run --key k --ttl 6 --retries 3 --retry-delay 1h -c 'echo tried >> log; exit 4'"),
    );
    site.wait_for_log("tried");
    site.call("run --key k --wait=7 -- true").exits(75);
    holder.signal(Signal::SIGTERM);
    holder.wait().exits(4);
    site.call("run --key k --retries 3 -c 'echo killed >> log; kill $$'").exits(143);
    site.call("run --key k --retries 1 --retry-delay 0 -c 'echo last >> log; exit 9'").exits(9);
    assert_eq!(site.log(), ["tried", "killed", "last", "last"]);
}

#[test]
fn a_standby_steps_in_for_a_shutdown_but_not_for_a_failure_or_a_stop() {
    for claim in ["--schedule @yearly", "--id x"] {
        for (fate, code) in [("shutdown", 0), ("failure", 75), ("stop, then death", 75)] {
            let site = Site::local();
            let holder = site.start(
                "a",
                super::lease::ignoring_term(&mut site.worker("a", &format!("{claim} --ttl 6")))
                    .env("IGNORE", if fate == "shutdown" { "" } else { "TERM" }),
            );
            let standby = site.spawn(&mut site.command(&format!("run --key k {claim} --failover -- sh")));
            site.call("run --key k --wait=2 -- true").exits(75);
            match fate {
                "shutdown" => holder.signal(Signal::SIGTERM),
                "failure" => drop(site.shell(&format!("kill -9 $(ps -o ppid= {0}) {0}", site.pid("a"))).ok()),
                _ => {
                    site.look(async |link| link.ask_to_stop("operator").await.unwrap());
                    holder.signal(Signal::SIGKILL);
                }
            }
            assert_eq!(standby.wait().code(), code, "{claim}, {fate}");
        }
    }
}
