//! Queues and crowds on the servers whose connections are scarce.

use std::fs::File;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use crate::servers::postgres::Postgres;
use crate::servers::{self, Backend};
use crate::support::cli::{Running, Site};
use crate::support::wait_until;
use crate::{command, interleave, release, time};

/// Redis comes first. Each has been used, so that it has settled and has its tables.
fn backends() -> [(&'static str, Backend); 4] {
    let backends = [
        ("Redis", servers::redis::single()),
        ("PostgreSQL", servers::postgres::direct()),
        ("pgbouncer", servers::postgres::pooled()),
        ("MariaDB", servers::mysql::single()),
    ];
    for (_, backend) in &backends {
        time(&mut command(&Site::on(backend), "cronlock run -- /bin/true"), 0);
    }
    backends
}

fn print_beside_redis(case: &str, backends: &[(&str, Backend)], medians: &[f64]) {
    for ((name, _), median) in backends.iter().zip(medians) {
        println!("{name}, {case}: {median:.0} ms, {:.1} times Redis's", median / medians[0]);
    }
}

fn millis_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3
}

/// What `date +%s.%N` printed.
fn millis_of(date: &str) -> f64 {
    date.trim().parse::<f64>().unwrap() * 1e3
}

/// From the end of the holder's job to the start of the last waiter's.
pub fn long_queue() {
    let backends = backends();
    let medians = interleave(3, &backends, |(_, backend), _| {
        let site = Site::on(backend);
        site.shell("mkfifo gate").ok();
        let start = |job| site.spawn(&mut command(&site, &format!("cronlock run --key k --wait -- {job}")));
        let holder = start("/bin/sh -c 'echo up > log; cat gate'");
        site.wait_for_log("up");
        let waiters: Vec<_> = (0..20).map(|_| start("/bin/date +%s.%N")).collect();
        sleep(Duration::from_secs(12));
        let released = millis_now();
        site.write("gate", "");
        holder.wait().ok();
        waiters.into_iter().map(|waiter| millis_of(&waiter.wait().ok()) - released).fold(0.0, f64::max)
    });
    print_beside_redis("20 waiters that have queued for 12 s", &backends, &medians);
}

/// From the start of `cronlock stop` to the job's TERM, at several points between two heartbeats.
pub fn stop() {
    for (name, backend) in backends() {
        let stop_after = |millis| {
            let site = Site::on(&backend);
            let job = "trap 'date +%s.%N; exit' TERM; echo up > log; sleep 60 & wait";
            let holder = site.spawn(&mut command(&site, &format!("cronlock run -q --key k -c \"{job}\"")));
            site.wait_for_log("up");
            sleep(Duration::from_millis(millis));
            let asked = millis_now();
            time(&mut command(&site, "cronlock stop k"), 0);
            millis_of(&holder.wait().stdout) - asked
        };
        let slowest = [0, 900, 1650, 2300].map(stop_after).into_iter().fold(0.0, f64::max);
        println!("{name}: a stop reaches the job within {slowest:.0} ms");
    }
}

/// 500 jobs start together, renew, and end together, while an application logs in again and again.
pub fn rush_hour() {
    let server = Postgres::new();
    let (site, is_over) = (Site::at(&[server.url()]), AtomicBool::new(false));
    time(&mut command(&site, "cronlock run -- /bin/true"), 0);
    let application = || {
        let count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = $$cronlock$$";
        let mut psql = command(&site, &format!("/usr/bin/psql -XAtc '{count}' {}", server.url()));
        let mut counts = Vec::<Option<u32>>::new();
        while !is_over.load(Ordering::Relaxed) {
            let output = psql.stderr(Stdio::null()).output().unwrap();
            counts.push(String::from_utf8_lossy(&output.stdout).trim().parse().ok());
        }
        counts
    };
    thread::scope(|scope| {
        let application = scope.spawn(application);
        let [start, end] = ["start", "end"].map(|name| File::create(site.path(name)).unwrap());
        start.lock().and(end.lock()).unwrap();
        let job = |n| {
            let run = format!("'{}' run --key k{n} -c 'echo up >> log; flock -s end true'", release());
            site.spawn(&mut command(&site, &format!("/bin/sh -c \"flock -s start true; exec {run}\"")))
        };
        let mut jobs: Vec<_> = (0..500).map(job).collect();
        let began = Instant::now();
        drop(start);
        wait_until("the jobs", || site.log().len() == 500 || jobs.iter_mut().any(Running::has_ended));
        let taken = began.elapsed();
        sleep(Duration::from_secs(12));
        drop(end);
        let clean =
            jobs.into_iter().map(Running::wait).filter(|job| job.code() == 0 && job.stderr.is_empty());
        println!("500 jobs started in {taken:.1?}, and {} ended cleanly", clean.count());
        is_over.store(true, Ordering::Relaxed);
        let counts = application.join().unwrap();
        println!(
            "{} of the application's {} logins failed; it saw up to {} of cronlock's connections",
            counts.iter().filter(|count| count.is_none()).count(),
            counts.len(),
            counts.iter().flatten().max().unwrap()
        );
    });
}

pub fn contenders() {
    let backends = backends();
    let medians = interleave(3, &backends, |(_, backend), _| {
        let (site, began) = (Site::on(backend), Instant::now());
        let (skips, output) = site.crowd(1000, &format!("'{}' run", release()));
        assert_eq!((site.log().len(), skips), (1, 999), "{output:?}");
        began.elapsed().as_secs_f64() * 1e3
    });
    print_beside_redis("1,000 contenders", &backends, &medians);
}
