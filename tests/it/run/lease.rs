//! Never two at once, and never stuck.

use std::time::{Duration, Instant};

use cronlock::lock::Outcome;
use cronlock::procfs::Stat;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::servers::Backend;
use crate::support::WITH_CLOCK;
use crate::support::cli::{BINARY, Running, Site, is_alive};
use crate::support::{wait_for, wait_until};

pub fn of_twenty_contenders_one_runs(backend: &Backend) {
    let site = Site::on(backend);
    let mut all: Vec<_> =
        (0..20).map(|n| site.spawn(&mut site.worker(&format!("n{n}"), "--connect-timeout 50"))).collect();
    wait_until("the losers to end", || {
        all.iter_mut().filter_map(|one| one.has_ended().then_some(())).count() == 19
    });
    site.write("end", "");
    let outputs: Vec<_> = all.into_iter().map(Running::wait).collect();
    let winner = site.log()[0].replace("start ", "");
    assert_eq!(site.log(), [format!("start {winner}"), format!("end {winner}")]);
    for loser in outputs.into_iter().filter(|output| output.code() != 0) {
        loser.says(75, &format!("held by {winner} for "));
    }
    assert_eq!(
        site.runs().iter().map(|run| (&*run.node, run.outcome)).collect::<Vec<_>>(),
        [(&*winner, Outcome::Succeeded)]
    );
}

pub fn a_job_of_five_ttls_is_never_joined(backend: &Backend) {
    let site = Site::on(backend);
    let holder = site.start_worker("a", "--ttl 6");
    site.call("run --key k --wait=30s -- true").says(75, "held by a");
    site.end_worker("a");
    holder.wait().ok();
    let token = site.call("run --key k -c 'echo $CRONLOCK_TOKEN'").ok();
    let runs = site.runs();
    assert!(runs[0].duration().unwrap() >= Duration::from_secs(30));
    assert!(runs[0].token < runs[1].token && runs[1].token == token.trim().parse().ok());
}

/// Lets `b` take over from `a`. The workers would note an overlap.
pub fn take_over(site: &Site) -> Running {
    let successor = site.start_worker("b", "--wait");
    assert_eq!(site.log(), ["start a", "start b"]);
    assert!(!is_alive(site.pid("a")));
    successor
}

pub fn killing_cronlock_kills_the_job_and_frees_the_key(backend: &Backend) {
    let site = Site::on(backend);
    site.start_worker("a", "--ttl 3").signal(Signal::SIGKILL);
    let _successor = take_over(&site);
    assert_eq!(
        site.runs().iter().map(|run| run.outcome).collect::<Vec<_>>(),
        [Outcome::Died, Outcome::Running]
    );
}

pub fn freezing_cronlock_ends_the_job_before_another_starts(backend: &Backend) {
    let site = Site::on(backend);
    let frozen = site.start("a", ignoring_term(&mut site.worker("a", "--ttl 3")));
    frozen.signal(Signal::SIGSTOP);
    let successor = take_over(&site);
    frozen.signal(Signal::SIGCONT);
    frozen.wait().says(76, "lost the lock");
    site.call("run --key k -- true").says(75, "held by b");
    site.end_worker("b");
    successor.wait().ok();
}

/// Makes a worker's whole tree ignore TERM.
pub fn ignoring_term(worker: &mut std::process::Command) -> &mut std::process::Command {
    worker.env("IGNORE", "TERM")
}

pub fn hosts_clocks_do_not_judge_expiry(backend: &Backend) {
    let site = Site::on(backend);
    if !site.urls[0].starts_with("sqlite") {
        skewed_hosts_skip(&site);
    }
    let _holder = site.start_worker("c", "--wait");
    for zone in ["Asia/Tokyo", "America/Los_Angeles"] {
        site.shell(&format!("TZ={zone} cronlock run --key k -- true")).says(75, "held by c");
    }
}

fn skewed_hosts_skip(site: &Site) {
    let holder = site.start_worker("a", "");
    for offset in ["+10m", "-10m"] {
        site.shell(&format!("{WITH_CLOCK} -f {offset} cronlock run --key k -- true")).says(75, "held by a");
    }
    site.end_worker("a");
    holder.wait().ok();
}

#[test]
#[ignore = "needs faketime: see tests/run.sh"]
fn a_stepped_clock_does_not_expire_a_lease_in_sqlite() {
    let site = Site::local();
    skewed_hosts_skip(&site);
    for offset in ["+10m", "-10m"] {
        site.shell(&format!("{WITH_CLOCK} -f {offset} cronlock run --key k --ttl 6 -- sleep 6.5")).ok();
        site.shell(&format!("{WITH_CLOCK} -f {offset} cronlock run --key k --timeout 100ms -- sleep 100"))
            .exits(124);
    }
}

/// A job with a descendant that has left its group and its session, and whose parent is gone.
fn start_escapee(site: &Site, flags: &str) -> (Running, i32, [i32; 2]) {
    let text = "(setsid sh -c 'echo $$ > far.pid; exec sleep 100' &); echo $PPID > guard.pid; sleep 100 & echo $! > near.pid; wait";
    let running = site.spawn(site.command(&format!("run --key k {flags} -c")).arg(text));
    (running, site.pid("guard"), [site.pid("near"), site.pid("far")])
}

fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// Well within the default TTL, so it is not the deadline that did it.
fn wait_until_dead(pids: &[i32]) {
    let start = Instant::now();
    wait_until("the job to die", || !pids.iter().any(|pid| is_alive(*pid)));
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[test]
fn killing_cronlock_or_its_guard_kills_even_what_left_the_group() {
    let site = Site::local();
    let (cronlock, guard, job) = start_escapee(&site, "");
    cronlock.signal(Signal::SIGKILL);
    wait_until_dead(&[guard, job[0], job[1]]);

    let site = Site::local();
    let (cronlock, guard, job) = start_escapee(&site, "");
    signal(guard, Signal::SIGKILL);
    cronlock.wait().says(76, "guard");
    assert!(!job.into_iter().any(is_alive));
    site.call("run --key k -- true").ok();
}

#[test]
fn the_kernel_kills_the_group_when_both_are_killed_or_frozen() {
    for (flags, fate) in [("", Signal::SIGKILL), ("--ttl 6", Signal::SIGSTOP)] {
        let site = Site::local();
        let (cronlock, guard, [near, far]) = start_escapee(&site, flags);
        cronlock.signal(Signal::SIGSTOP);
        wait_until("cronlock to stop", || {
            std::fs::read_to_string(format!("/proc/{}/stat", cronlock.pid())).unwrap().contains(") T ")
        });
        signal(guard, fate);
        cronlock.signal(fate);
        wait_until_dead(&[near]);
        signal(far, Signal::SIGKILL);
    }
}

#[test]
fn a_timeout_ends_the_whole_tree_and_frees_the_key() {
    let site = Site::local();
    let (cronlock, _, job) = start_escapee(&site, "--timeout 4s");
    cronlock.wait().says(124, "--timeout");
    assert!(!job.into_iter().any(is_alive));
    let stubborn = site.start("a", ignoring_term(&mut site.worker("a", "--timeout 4s --kill-after 200ms")));
    stubborn.wait().exits(124);
    assert!(!is_alive(site.pid("a")));
    assert!(site.runs().iter().all(|run| (run.outcome, run.exit_code) == (Outcome::TimedOut, Some(124))));
}

fn revoke_leases(site: &Site) {
    let db = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    assert_eq!(db.execute("DELETE FROM cronlock_leases", []), Ok(1));
}

#[test]
fn a_lost_lock_gives_76_whatever_the_job_returns() {
    let site = Site::local();
    let holder = site.spawn(
        &mut site.command("run --key k --ttl 6 -c 'trap \"exit 0\" TERM; echo up > log; sleep 100 & wait'"),
    );
    site.wait_for_log("up");
    revoke_leases(&site);
    holder.wait().says(76, "no longer has our lease");
}

#[test]
fn on_lost_continue_lets_the_job_finish() {
    let site = Site::local();
    let holder = site.start_worker("a", "--ttl 2 --on-lost continue");
    revoke_leases(&site);
    wait_until("the warning", || holder.stderr().contains("runs on unlocked"));
    site.call("run --key k -- sleep 2").ok();
    site.end_worker("a");
    holder.wait().exits(0);
    assert_eq!(site.log(), ["start a", "end a"]);
}

#[test]
fn a_nested_run_goes_straight_through_and_releases_nothing() {
    let site = Site::local();
    let inner = format!(
        "env -i {BINARY} run --key k --backend $CRONLOCK_BACKEND --namespace $CRONLOCK_NAMESPACE -c 'echo $CRONLOCK_TOKEN'"
    );
    let text =
        format!("echo $CRONLOCK_TOKEN; {inner}; echo nested > log; until [ -e end ]; do sleep 0.05; done");
    let outer = site.spawn(site.command("run --key k -c").arg(text));
    site.wait_for_log("nested");
    site.call("run --key k -- true").exits(75);
    site.write("end", "");
    let tokens = outer.wait().ok();
    assert_eq!(tokens, format!("{0}\n{0}\n", site.runs()[0].token.unwrap()));
}

#[test]
fn a_daemon_left_behind_lives_on_and_holds_nothing() {
    let site = Site::local();
    let daemon = "(until [ -e go ] || [ ! -e locks.db ]; do sleep 0.05; done; cronlock run --key k -- true; echo $? > code) & echo $! > daemon.pid";
    site.spawn(site.command("run --key k -c").arg(daemon)).wait().ok();
    assert!(Stat::of(site.pid("daemon")).is_some_and(|stat| !stat.is_zombie));
    let _holder = site.start_worker("a", "");
    site.write("go", "");
    assert_eq!(wait_for("the daemon's call", || site.read("code").trim().parse::<i32>().ok()), 75);
}

#[test]
fn a_nested_run_gets_no_more_than_its_ancestor_has() {
    let site = Site::local();
    let nest = |outer: &str, inner: &str| {
        site.call(&format!(
            "run --key k {outer} -- cronlock run --key k {inner} -c 'echo ran $CRONLOCK_SHARD'"
        ))
    };
    assert_eq!(nest("", "--shared").ok(), "ran\n");
    assert_eq!(nest("--shards 2", "--shards 2 --parallel 2").ok(), "ran 0\nran 1\n");
    for (outer, inner, lacking) in
        [("--shared", "", "an exclusive lock"), ("", "--shards 4", "--shards 4"), ("", "--id x", "id x")]
    {
        assert_eq!(nest(outer, inner).says(64, lacking).stdout, "");
    }
}
