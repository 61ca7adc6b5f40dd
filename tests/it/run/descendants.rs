//! Jobs that leave their group, hide a death, become another user, or start a nested run.

use std::fs;

use cronlock::lock::Outcome;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::cli::{BINARY, Running, Site, is_alive};
use crate::support::wait_until;

/// It also ends with the test's folder.
const WORK: &str = "echo $$ > worker.pid; while [ -e work ] && [ ! -e end ]; do sleep 0.05; done";

/// Ways for a command to make a session or a group of its own, and then to become its arguments.
const LEAVERS: [&str; 3] = [
    "setsid",
    "python3 -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'",
    "python3 -c 'import os, sys; os.setpgrp(); os.execvp(sys.argv[1], sys.argv[1:])'",
];

fn site_with_work() -> Site {
    let site = Site::local();
    site.write("work", WORK);
    site
}

fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

#[test]
fn a_command_that_leaves_its_group_keeps_the_lock_and_gets_each_signal_once() {
    for leaver in LEAVERS {
        let site = site_with_work();
        site.write("job", format!("trap 'echo usr1 >> log' USR1; exec 2> /dev/null; {WORK}; exit 7"));
        let holder = site.spawn(&mut site.command(&format!("run --key k -- {leaver} sh job")));
        site.pid("worker");
        site.call("run --key k -- true").exits(75);
        holder.signal(Signal::SIGUSR1);
        site.wait_for_log("usr1");
        site.write("end", "");
        holder.wait().exits(7);
        assert_eq!(site.log(), ["usr1"], "{leaver}");
    }
}

#[test]
fn the_new_group_is_reached_by_term_by_the_deadline_and_by_the_kernel() {
    for fate in [Signal::SIGTERM, Signal::SIGSTOP, Signal::SIGKILL] {
        let site = site_with_work();
        let flags = if fate == Signal::SIGSTOP { "--ttl 6" } else { "--kill-after 1h" };
        let line = format!("run {flags} -- setsid sh -c 'echo $PPID > guard.pid; sh work; :'");
        let cronlock = site.spawn(&mut site.command(&line));
        let worker = site.pid("worker");
        if fate == Signal::SIGKILL {
            // Frozen, cronlock cannot clear up after its guard.
            cronlock.signal(Signal::SIGSTOP);
            let stat = format!("/proc/{}/stat", cronlock.pid());
            wait_until("cronlock to stop", || fs::read_to_string(&stat).unwrap().contains(") T "));
            signal(site.pid("guard"), fate);
        } else {
            cronlock.signal(fate);
        }
        wait_until(&format!("the worker to die after {fate}"), || !is_alive(worker));
    }
}

#[test]
fn a_job_that_kills_its_own_group_does_not_kill_its_guard() {
    let site = Site::local();
    // At its very start too, when the guard may not have had another turn.
    for _ in 0..20 {
        assert_eq!(site.call("run -c 'kill -KILL 0'").exits(137).stderr, "");
    }
}

#[test]
fn the_workers_of_a_job_that_was_killed_behind_a_wrapper_do_not_run_on() {
    for command in ["-c 'sh job; exit'", "-- flock -o mutex sh job", "-- bash -c 'true | sh job'"] {
        let site = site_with_work();
        site.write("job", "echo $$ > job.pid; sh work & wait");
        let holder = site.spawn(&mut site.command(&format!("run --key k --kill-after 200ms {command}")));
        let worker = site.pid("worker");
        signal(site.pid("job"), Signal::SIGKILL);
        assert_eq!(holder.wait().status.code(), Some(137), "{command}");
        assert!(!is_alive(worker), "{command}");
    }
}

/// cronlock runs as nobody, and may use sudo. The rule for that is seen in one mount namespace only.
fn start_with_sudo(site: &Site, arguments: &str) -> Running {
    site.write("sudoers.d/rule", "nobody ALL=(root) NOPASSWD: /bin/sh work\nDefaults !fqdn\n");
    // sudo passes TERM on, but cannot do that with KILL.
    site.write("work", format!("trap '' TERM; {WORK}"));
    fs::copy(BINARY, site.path("cronlock")).unwrap();
    let script = format!(
        "chmod 440 sudoers.d/rule; mount --bind sudoers.d /etc/sudoers.d
        exec setpriv --reuid 65534 --regid 65534 --clear-groups ./cronlock run --key k {arguments}"
    );
    site.spawn(site.program("unshare").args(["--mount", "sh", "-ec", &script]))
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn a_job_that_became_another_user_keeps_the_lock_until_it_ends() {
    for (command, ending, code) in [
        ("-- sudo /bin/sh work", "stop", 76),
        ("-c 'sudo /bin/sh work; :'", "stop", 76),
        ("-c 'echo $$ > victim.pid; sudo /bin/sh work; :'", "kill", 137),
        ("-c 'echo $PPID > victim.pid; sudo /bin/sh work; :'", "kill", 76),
    ] {
        let site = site_with_work();
        let holder = start_with_sudo(&site, &format!("--ttl 6 --kill-after 100ms {command}"));
        let worker = site.pid("worker");
        match ending {
            "stop" => _ = site.look(async |link| link.ask_to_stop("operator").await.unwrap()),
            _ => signal(site.pid("victim"), Signal::SIGKILL),
        }
        wait_until("the warning", || holder.stderr().contains("keeping the lock until it ends"));
        site.call("run --key k --wait=7s -- true").exits(75);
        assert!(is_alive(worker), "{command}");
        site.write("end", "");
        let said = holder.wait().exits(code).stderr;
        assert!(!said.contains("the job was ended") && !said.contains("without the lock"), "{said}");
        site.call("run --key k -- true").ok();
    }
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn a_job_of_another_user_that_outlives_its_lease_is_said_to_run_on() {
    let site = site_with_work();
    let mut holder = start_with_sudo(&site, "--ttl 6 -c 'sudo /bin/sh work; :'");
    site.pid("worker");
    let db = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    assert_eq!(db.execute("DELETE FROM cronlock_leases", []), Ok(1));
    wait_until("the warning", || holder.stderr().contains("runs on without the lock"));
    assert!(!holder.has_ended());
    site.write("end", "");
    let said = holder.wait().exits(76).stderr;
    assert!(said.contains("has now ended") && !said.contains("the job was ended"), "{said}");
}

/// The command ends while the run that it started is still at work.
fn leave_a_run_behind(site: &Site, flags: &str, inner: &str) -> Running {
    let text = format!("echo $$ > job.pid; {inner} & until [ -e worker.pid ]; do sleep 0.05; done; exit 3");
    let outer = site.spawn(site.command(&format!("run --key k {flags} -c")).arg(text));
    let command = site.pid("job");
    wait_until("the command to end", || !is_alive(command));
    outer
}

#[test]
fn a_nested_run_keeps_its_ancestors_lock_until_it_ends() {
    for inner in [
        "cronlock run --key k -- sh work",
        "setsid cronlock run --key other -- cronlock run --key k -- sh work",
        "(cronlock run --key k -- sh work; while [ -e work ]; do sleep 0.05; done)",
    ] {
        let site = site_with_work();
        let outer = leave_a_run_behind(&site, "", inner);
        site.call("run --key k --wait=500ms -- true").exits(75);
        assert!(is_alive(site.pid("worker")), "{inner}");
        site.write("end", "");
        outer.wait().exits(3);
        site.call("run --key k -- true").ok();
    }
}

#[test]
fn a_nested_run_that_was_left_behind_ends_with_its_ancestor() {
    let site = site_with_work();
    let outer = leave_a_run_behind(&site, "--ttl 6", "setsid cronlock run --key k -- sh work");
    site.look(async |link| link.ask_to_stop("operator").await.unwrap());
    outer.wait().exits(76);
    assert!(!is_alive(site.pid("worker")));
    assert_eq!(site.runs()[0].outcome, Outcome::Stopped);
}

#[test]
fn a_run_of_another_key_that_was_left_behind_holds_only_its_own() {
    let site = site_with_work();
    let inner = "cronlock run --key other -- cronlock run --key other -- sh work";
    leave_a_run_behind(&site, "", inner).wait().exits(3);
    site.call("run --key other -- true").exits(75);
    site.write("end", "");
    site.call("run --key other --wait -- true").ok();
}

#[test]
fn a_daemon_of_an_earlier_attempt_is_not_nested_in_a_later_one() {
    let site = site_with_work();
    let daemon =
        "until [ -e worker.pid ]; do sleep 0.05; done; cronlock run -q --key k -- true; echo $? > log";
    let text = format!("[ $CRONLOCK_ATTEMPT = 1 ] || exec sh work; ({daemon}) & exit 1");
    let outer = site.spawn(site.command("run --key k --retries 1 --retry-delay 10ms -c").arg(text));
    site.wait_for_log("75");
    site.write("end", "");
    outer.wait().ok();
}
