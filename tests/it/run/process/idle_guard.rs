//! A waiter's guard is there before its job is.

use cronlock::procfs;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::cli::{Running, Site, is_alive};
use crate::support::{wait_for, wait_until};

/// Queues a job, and gives its cronlock and its guard.
fn queue(site: &Site, flags: &str, job: &str) -> (Running, i32) {
    let before = site.state().queue.len();
    let waiter = site.spawn(&mut site.command(&format!("run --key k --wait {flags} -c '{job}'")));
    wait_until("a place in the queue", || site.state().queue.len() > before);
    let is_its_guard = |stat: &procfs::Stat| stat.parent == waiter.pid() && stat.name == "cronlock-idle";
    let guard = wait_for("the guard", || procfs::all().find(is_its_guard)).pid;
    (waiter, guard)
}

#[test]
fn a_waiter_runs_its_job_whatever_is_done_to_its_guard() {
    let site = Site::local();
    let holder = site.start_worker("holder", "");
    let mut waiters = Vec::new();
    for flags in ["", "--capture"] {
        for signal in [Signal::SIGTERM, Signal::SIGSTOP, Signal::SIGKILL] {
            let (waiter, guard) = queue(&site, flags, "echo $PPID");
            kill(Pid::from_raw(guard), signal).unwrap();
            wait_until("the guard to die", || signal != Signal::SIGKILL || procfs::Stat::of(guard).is_none());
            waiters.push((waiter, guard, signal));
        }
    }
    site.end_worker("holder");
    holder.wait().ok();
    for (waiter, guard, signal) in waiters {
        let parent: i32 = waiter.wait().ok().trim().parse().unwrap();
        assert_eq!(parent == guard, signal != Signal::SIGKILL, "{signal}");
    }
}

#[test]
fn a_guard_ends_with_its_waiter_and_starts_nothing() {
    let site = Site::local();
    let _holder = site.start_worker("holder", "");
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (mut waiter, guard) = queue(&site, "", "echo ran");
        waiter.signal(signal);
        wait_until("both to end", || waiter.has_ended() && !is_alive(guard));
        assert_eq!(waiter.stdout(), "");
    }
}

#[test]
fn a_long_wait_keeps_no_zombie_and_the_job_still_gets_a_group_of_its_own() {
    let site = Site::local();
    let holder = site.start_worker("holder", "");
    let (waiter, guard) = queue(&site, "", "cut -d \" \" -f 5 /proc/$$/stat /proc/$PPID/stat");
    wait_until("the zombie to go", || {
        procfs::Stat::of(guard).unwrap().group != guard && procfs::all().all(|stat| stat.parent != guard)
    });
    site.end_worker("holder");
    holder.wait().ok();
    let groups: Vec<i32> = waiter.wait().ok().lines().map(|line| line.parse().unwrap()).collect();
    assert!(groups[0] == guard && groups[1] != guard, "{groups:?} under {guard}");
}
