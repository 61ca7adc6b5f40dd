//! The queue, slots, shared locks and `--replace`.

use std::os::unix::process::ExitStatusExt;

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::servers::Backend;
use crate::support::cli::{Running, Site};
use crate::support::wait_until;

/// Returns once the worker is in the queue or at work. Workers that `share` do not note overlaps.
fn enqueue(site: &Site, name: &str, flags: &str) -> Running {
    let mut worker = site.worker(name, &format!("--wait {flags}"));
    if flags.contains("--slots") || flags.contains("--shared") {
        worker.env_remove("EXCLUSIVE");
    }
    let running = site.spawn(&mut worker);
    wait_until(name, || {
        site.log().contains(&format!("start {name}"))
            || site.state().queue.iter().any(|waiter| waiter.node == name)
    });
    running
}

fn finish(site: &Site, all: impl IntoIterator<Item = Running>) {
    site.write("end", "");
    all.into_iter().for_each(|running| drop(running.wait().ok()));
}

pub fn waiters_run_in_arrival_order_from_the_queue_and_the_line(backend: &Backend) {
    let site = Site::on(backend);
    let holder = site.start_worker("holder", "");
    let arrive = |place: usize| {
        let waiter = site.spawn(&mut site.command(&format!("run --key k --wait -c 'echo {place} >> order'")));
        wait_until("the waiter", || site.state().waiters() == place + 1);
        waiter
    };
    let mut waiters: Vec<_> = (0..23).map(arrive).collect();
    assert_eq!(site.state().queue.len(), 16);
    // The first in line leaves, and so does one that a store need not show.
    for place in [21, 16] {
        let leaver = waiters.remove(place);
        leaver.signal(Signal::SIGTERM);
        leaver.wait();
    }
    finish(&site, [holder].into_iter().chain(waiters));
    let order: Vec<usize> = site.read("order").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(order, (0..23).filter(|place| ![16, 21].contains(place)).collect::<Vec<_>>());
    assert!(site.runs()[1..].iter().all(|run| run.waited_ms > 0));
}

pub fn nine_jobs_on_three_slots_peak_at_three(backend: &Backend) {
    let site = Site::on(backend);
    let all: Vec<_> = (0..9).map(|n| enqueue(&site, &format!("n{n}"), "--slots 3")).collect();
    assert_eq!(site.log(), ["start n0", "start n1", "start n2"]);
    site.call("run --key k --slots 3 -- true").exits(75);
    site.call("run --key k --slots 4 -- true").says(78, "--slots 3");
    finish(&site, all);
    let step = |running: &mut i32, line: &String| {
        *running += if line.starts_with("start") { 1 } else { -1 };
        Some(*running)
    };
    assert_eq!((site.log().len(), site.log().iter().scan(0, step).max()), (18, Some(3)));
}

pub fn readers_share_and_a_writer_is_not_starved(backend: &Backend) {
    let site = Site::on(backend);
    let all = [("r1", "--shared"), ("r2", "--shared"), ("w", ""), ("r3", "--shared")]
        .map(|(name, flags)| enqueue(&site, name, flags));
    site.call("run --key k --shared -- true").says(75, "w has been waiting");
    finish(&site, all);
    assert_eq!(site.log()[..2], ["start r1", "start r2"]);
    assert_eq!(site.log()[4..], ["start w", "end w", "start r3", "end r3"]);
}

pub fn replace_stops_the_holder_first(backend: &Backend) {
    let site = Site::on(backend);
    let old = site.start_worker("a", "--ttl 6 --retries 3");
    let new = site.start_worker("b", "--replace");
    old.wait().says(76, "stopped by b");
    finish(&site, [new]);
    assert_eq!(site.log(), ["start a", "start b", "end b"]);
    assert_eq!(site.runs()[0].outcome, Outcome::Stopped);
}

#[test]
fn waiters_that_die_are_signalled_or_run_out_of_time_leave_the_queue() {
    let site = Site::local();
    let [holder, killed, signalled, last] =
        [("a", ""), ("b", "--ttl 2"), ("c", ""), ("d", "")].map(|(name, flags)| enqueue(&site, name, flags));
    killed.signal(Signal::SIGKILL);
    signalled.signal(Signal::SIGINT);
    assert_eq!(signalled.wait().status.signal(), Some(libc::SIGINT));
    site.call("run --key k --wait=100ms -- true").says(75, "held by a");
    assert!(site.state().queue.iter().all(|waiter| ["b", "d"].contains(&&*waiter.node)));
    finish(&site, [holder, last]);
    assert_eq!(site.log(), ["start a", "end a", "start d", "end d"]);
}

#[test]
fn a_waiter_whose_firing_has_been_run_leaves() {
    let site = Site::local();
    let [holder, first, second] = [("a", ""), ("b", "--schedule @yearly"), ("c", "--schedule @yearly")]
        .map(|(name, flags)| enqueue(&site, name, flags));
    site.end_worker("a");
    second.wait().says(75, "already run by b");
    finish(&site, [holder, first]);
}

#[test]
fn a_waiter_that_waited_for_several_ttls_has_a_whole_lease() {
    let site = Site::local();
    let [holder, waiter] = [("a", ""), ("b", "--ttl 6")].map(|(name, flags)| enqueue(&site, name, flags));
    site.call("run --key k --wait=18 -- true").exits(75);
    site.end_worker("a");
    site.wait_for_log("start b");
    site.call("run --key k --wait=6 -- true").says(75, "held by b");
    finish(&site, [holder, waiter]);
}

#[test]
fn buckets_are_visited_once_each_and_busy_ones_are_passed_over() {
    let site = Site::local();
    let holder = site.start_worker("a", "--shards eu,us,apac");
    let text =
        "echo $CRONLOCK_SHARD $CRONLOCK_SHARD_INDEX $CRONLOCK_SHARDS; exit $((CRONLOCK_SHARD_INDEX + 10))";
    assert_eq!(
        site.call(&format!("run --key k --shards eu,us,apac -c '{text}'")).exits(11).stdout,
        "us 1 3\napac 2 3\n"
    );
    site.call("run --key k --shards 3 -- true").says(78, "3 names");
    site.call("run --key k -- true").exits(75);
    finish(&site, [holder]);
}

#[test]
fn parallel_shards_run_side_by_side_and_the_count_is_pinned() {
    let site = Site::local();
    let text = "echo $CRONLOCK_SHARD >> log; until [ $(wc -l < log) -ge 3 ]; do sleep 0.05; done";
    let run = |count: u32| {
        site.call(&format!("run --key k --schedule @yearly --shards {count} --parallel 3 -c '{text}'"))
    };
    run(7).ok();
    run(7).says(75, "already run");
    run(8).says(78, "--shards 7");
    let mut shards = site.log();
    shards.sort();
    assert_eq!(shards, ["0", "1", "2", "3", "4", "5", "6"]);
}

#[test]
fn head_starts_choose_the_host_without_adding_or_losing_a_run() {
    let site = Site::local();
    let fire = |id: u32, nodes: &[&str], flags: &str| {
        let line = |node| format!("run -q --key k --id {id} --node {node} {flags} -c 'echo {node} >> log'");
        let hosts: Vec<_> = nodes.iter().map(|node| site.spawn(&mut site.command(&line(node)))).collect();
        assert_eq!(hosts.into_iter().map(Running::wait).filter(|output| output.code() == 0).count(), 1);
        site.log().pop().unwrap()
    };
    assert_eq!(fire(1, &["a", "b", "c"], "--prefer c --prefer b --head-start 3"), "c");
    assert_eq!(fire(2, &["a", "b"], "--prefer c --prefer b --head-start 3"), "b");
    let winners: Vec<_> = (3..8).map(|id| fire(id, &["a", "b"], "--rotate --head-start 3")).collect();
    assert!(winners.windows(2).all(|pair| pair[0] != pair[1]), "{winners:?}");
    let winners: std::collections::BTreeSet<_> =
        (8..30).map(|id| fire(id, &["a", "b", "c"], "--jitter 100ms")).collect();
    assert!(winners.len() > 1);
}
