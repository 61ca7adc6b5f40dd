//! `--keep-running`.

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::servers::Backend;
use crate::support::cli::{Running, Site};
use crate::support::wait_until;

fn stand_by(site: &Site, name: &str) -> Running {
    let standby = site.spawn(&mut site.worker(name, "--keep-running"));
    wait_until("a standby", || site.state().queue.iter().any(|waiter| waiter.node == name));
    standby
}

pub fn a_worker_is_handed_over_at_a_stop_and_at_a_drain(backend: &Backend) {
    let site = Site::on(backend);
    let a = site.start_worker("a", "--keep-running");
    let [b, c, _d] = ["b", "c", "d"].map(|name| stand_by(&site, name));
    for name in ["a", "b"] {
        site.spawn(&mut site.worker(name, "--keep-running")).wait().says(75, "already");
    }
    a.signal(Signal::SIGTERM);
    site.wait_for_log("start b");

    site.call("drain c").exits(0);
    c.wait().says(75, "drained");
    site.call("drain b --wait").exits(0);
    b.wait().exits(75);
    site.wait_for_log("start d");
    assert_eq!(site.log(), ["start a", "start b", "start d"]);
    let outcomes: Vec<_> = site.runs().iter().map(|run| run.outcome).collect();
    assert_eq!(outcomes, [Outcome::Stopped, Outcome::Stopped, Outcome::Running]);
}

#[test]
fn a_worker_that_exits_is_started_again_and_a_crash_loop_is_shown() {
    let site = Site::local();
    let _worker = site.spawn(&mut site.command("run --key k --keep-running -- true"));
    wait_until("a crash loop", || site.call("status").ok().contains("crash loop"));
    assert!(site.runs().len() >= 3);
}

#[test]
fn a_standby_that_was_killed_is_replaced_at_once() {
    let site = Site::local();
    let _a = site.start_worker("a", "--keep-running");
    let b = stand_by(&site, "b");
    let first = site.state().queue[0].run_id;
    drop(b);
    let _b = site.spawn(&mut site.worker("b", "--keep-running"));
    wait_until("the new standby", || site.state().queue.iter().any(|waiter| waiter.run_id != first));
}

#[test]
fn what_a_worker_leaves_running_is_ended_before_the_next_copy_starts() {
    let site = Site::local();
    site.write(
        "worker",
        "flock -n mutex sh -c 'echo up >> log; touch held; exec sleep 100' || echo overlap >> log",
    );
    let _worker =
        site.spawn(&mut site.command(
            "run --key k --keep-running -c 'sh worker & until rm held; do sleep 0.05; done; exit 1'",
        ));
    wait_until("a second copy", || site.log().len() >= 2);
    assert_eq!(site.log()[..2], ["up", "up"]);
}
