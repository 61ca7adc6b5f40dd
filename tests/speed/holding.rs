//! What it costs to hold a lock, and to pass it on.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cronlock::procfs;

use crate::servers::redis::Redis;
use crate::servers::{self};
use crate::support::cli::{Running, Site};
use crate::support::wait_until;
use crate::{command, etcdctl_lock, median};

/// A number from a file such as `/proc/PID/status`, summed over the lines that have its name.
fn field(path: &str, name: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines()
        .filter(|line| line.contains(name))
        .filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok())
        .sum()
}

fn wake_ups(pid: i32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.map(|thread| field(&format!("{}/status", thread.path().display()), "ctxt_switches")).sum()
}

pub fn memory() {
    let (redis, etcd) = (servers::redis::single(), servers::etcd::single());
    let cronlock = "cronlock run --key KEY --id x --";
    for count in [1, 20] {
        for (name, backend, wrapper) in [
            ("cronlock on Redis", &redis, cronlock),
            ("cronlock on etcd", &etcd, cronlock),
            ("etcdctl lock", &etcd, &etcdctl_lock(&etcd, "KEY")),
        ] {
            let site = Site::on(backend);
            let start = |n| {
                site.spawn(&mut command(
                    &site,
                    &format!("{} /bin/sleep 60", wrapper.replace("KEY", &format!("k{count}-{n}"))),
                ))
            };
            let holders: Vec<_> = (0..count).map(start).collect();
            let processes =
                || procfs::descendants(|child| holders.iter().any(|holder| holder.pid() == child.pid));
            wait_until("the jobs", || {
                processes().iter().filter(|process| process.name == "sleep").count() == count
            });
            sleep(Duration::from_secs(2));
            let pids: Vec<_> = processes()
                .iter()
                .filter(|process| process.name != "sleep")
                .map(|process| process.pid)
                .collect();
            let kib: f64 = pids.iter().map(|pid| field(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum();
            let before: f64 = pids.iter().copied().map(wake_ups).sum();
            sleep(Duration::from_secs(3));
            let woken = pids.iter().copied().map(wake_ups).sum::<f64>() - before;
            println!(
                "{name}, {count} holding: {:.2} MiB each (PSS), {woken} wake-ups in 3 s",
                kib / 1024.0 / count as f64
            );
        }
    }
}

/// Queues jobs behind a holder, lets it go, and gives the milliseconds between their starts.
fn drain(
    site: &Site,
    wrapper: &str,
    count: usize,
    queued: impl Fn() -> usize,
    on_release: impl FnOnce(),
) -> Vec<f64> {
    site.shell("rm -f times log gate; mkfifo gate").ok();
    let holder = site.spawn(&mut command(site, &format!("{wrapper} /bin/sh -c 'echo up > log; cat gate'")));
    site.wait_for_log("up");
    let waiters: Vec<_> =
        (0..count).map(|_| site.spawn(&mut command(site, &format!("{wrapper} /bin/date +%s.%N")))).collect();
    wait_until("the queue", || queued() == count);
    sleep(Duration::from_millis(500));
    on_release();
    site.write("gate", "");
    holder.wait().ok();
    let mut starts: Vec<f64> =
        waiters.into_iter().map(Running::wait).map(|output| output.ok().trim().parse().unwrap()).collect();
    starts.sort_by(f64::total_cmp);
    starts.windows(2).map(|pair| (pair[1] - pair[0]) * 1e3).collect()
}

pub fn hand_over() {
    let (redis, etcd) = (Redis::start(&[]), servers::etcd::Cluster::start(1));
    let (site, endpoint) = (Site::at(&[redis.url()]), servers::Backend::new(etcd.url(), etcd.ports(), ()));
    let (cronlock, etcdctl) =
        ("cronlock run --key k --wait --", format!("{} --", etcdctl_lock(&endpoint, "queue")));
    let in_etcd = || etcd.etcdctl("get --prefix --keys-only queue").split_whitespace().count() - 1;
    let in_kernel = || fs::read_to_string("/proc/locks").unwrap().matches("-> FLOCK").count();
    let (mut ours, mut theirs, mut flock) = (Vec::new(), Vec::new(), Vec::new());
    let (etcd_site, mut on_etcd) = (Site::on(&endpoint), Vec::new());
    for _ in 0..5 {
        on_etcd.extend(drain(&etcd_site, cronlock, 10, || etcd_site.state().waiters(), || ()));
        ours.extend(drain(&site, cronlock, 10, || site.state().waiters(), || ()));
        theirs.extend(drain(&site, &etcdctl, 10, in_etcd, || ()));
        flock.extend(drain(&site, "/usr/bin/flock file", 10, in_kernel, || ()));
    }
    let (ours, theirs) = (median(ours), median(theirs));
    println!(
        "start to start, 10 waiters: cronlock on Redis {ours:.2} ms, etcdctl lock {theirs:.2} ms, ratio {:.2}; flock {:.2} ms",
        ours / theirs,
        median(flock)
    );
    let on_etcd = median(on_etcd);
    println!("cronlock on etcd {on_etcd:.2} ms, ratio {:.2}", on_etcd / theirs);

    for count in [20, 200] {
        let mut released = Instant::now();
        let gaps = drain(
            &site,
            cronlock,
            count,
            || site.state().waiters(),
            || {
                redis.run::<()>(&["CONFIG", "RESETSTAT"]);
                released = Instant::now();
            },
        );
        let taken = released.elapsed();
        println!(
            "{count} waiters drain in {taken:.2?}: {:.2} ms and {:.1} calls each",
            median(gaps),
            scripts_run(&redis) / count as f64
        );
    }
}

/// How many store calls the server has had since its statistics were reset.
pub fn scripts_run(redis: &Redis) -> f64 {
    let stats: String = redis.run(&["INFO", "commandstats"]);
    stats.split("cmdstat_eval:calls=").nth(1).unwrap().split(',').next().unwrap().parse().unwrap()
}
