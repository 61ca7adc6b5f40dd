//! What the commands and the dashboard cost with many keys. `KEYS=10000` sets the most that are stored.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use cronlock::store::{Change, Version};
use futures_util::future::join_all;

use crate::servers::{self, Backend};
use crate::support::cli::Site;
use crate::support::process::free_port;
use crate::support::store::{access, opener_of};
use crate::support::{block_on, wait_until};
use crate::{command, interleave, release, time};

const READERS: [&str; 13] = [
    "status",
    "status --json",
    "status --check",
    "status --prometheus",
    "status job-7",
    "history",
    "history --failed",
    "history job-7",
    "logs k",
    "hosts",
    "watch --on-event true",
    "forget --idle 30d",
    "doctor --json",
];
/// These write to every key, so they are measured on the smallest store only.
const WRITERS: [&str; 4] = ["pause --all", "resume --all", "drain", "undrain"];
const PAGES: [&str; 10] = [
    "/",
    "/job?key=job-7",
    "/timeline",
    "/hosts",
    "/host?node=web",
    "/metrics",
    "/api/status",
    "/api/status?key=job-7",
    "/api/problems",
    "/api/history",
];
/// Only so many keys get the runs of `k` as well as its state.
const KEYS_WITH_RUNS: u32 = 1000;
const CONNECTIONS: usize = 8;

pub fn many_keys() {
    let most = std::env::var("KEYS").map_or(100_000, |text| text.parse().unwrap());
    let starts = [
        ("Redis", servers::redis::single as fn() -> _),
        ("PostgreSQL", servers::postgres::direct),
        ("SQLite", servers::sqlite),
    ];
    for (name, start) in starts {
        let [backend, empty] = [start(), start()];
        let [full, empty] = [Site::on(&backend), Site::on(&empty)];
        let run = |site: &Site, id: String| {
            time(&mut command(site, &format!("cronlock run --key k --id {id} --capture -- /bin/true")), 0)
        };
        // As many claims as a day of firings once a minute leaves.
        (0..most.min(1500)).for_each(|n| _ = run(&full, format!("old{n}")));
        let mut stored = 1;
        for size in [100, 1000, 10_000, 100_000].into_iter().filter(|size| *size <= most) {
            copy_key(&full, stored..size);
            println!("{name}, {size} keys:");
            READERS.iter().for_each(|line| measure(&full, &backend, line));
            browse(&full);
            if size <= KEYS_WITH_RUNS {
                WRITERS.iter().for_each(|line| measure(&full, &backend, line));
            }
            stored = size;
        }
        let medians = interleave(101, &[&full, &empty], |site, round| run(site, format!("new{round}")));
        println!(
            "{name}: a run on the full store takes {:.2} times as long as on an empty one",
            medians[0] / medians[1]
        );
        let small = Site::on(&backend);
        run(&small, "only".into());
        copy_key(&small, 1..most.min(KEYS_WITH_RUNS));
        println!("{name}, {} keys with one run each:", most.min(KEYS_WITH_RUNS));
        measure(&small, &backend, &format!("migrate --to sqlite://{}", small.path("new.db").display()));
    }
}

/// Gives the keys in `numbers` the state of the key `k`.
fn copy_key(site: &Site, numbers: std::ops::Range<u32>) {
    let names: Vec<_> = site.runs().iter().map(|run| format!("run-{}", run.number)).collect();
    for batch in numbers.collect::<Vec<_>>().chunks(1000) {
        let copy = async |share: &[u32]| {
            let mut store = opener_of(&site.urls, &access(&site.namespace))();
            let names = if share[0] < KEYS_WITH_RUNS { &names[..] } else { &[] };
            let model = store.read("k", names).await.unwrap();
            let (state, put) = (model.state.unwrap(), model.entries.into_iter().collect());
            let change = Change { state, put, transient: true, ..Change::default() };
            for number in share {
                store.commit(&format!("job-{number}"), Version::ABSENT, &change).await.unwrap();
            }
        };
        block_on(join_all(batch.chunks(batch.len().div_ceil(CONNECTIONS)).map(copy)));
    }
}

fn measure(site: &Site, backend: &Backend, line: &str) {
    let (relay, urls) = backend.relayed();
    let mut call = command(site, &format!("/usr/bin/time -qo usage -f '%e %U %S %M' '{}' {line}", release()));
    let output = call.env("CRONLOCK_BACKEND", urls.join(" ")).output().unwrap();
    assert!(output.status.code() <= Some(1), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    let usage: Vec<f64> = site.read("usage").split_whitespace().map(|word| word.parse().unwrap()).collect();
    let [wall, user, system, kib] = usage[..] else { panic!("{usage:?}") };
    let (processor, mib, trips) = (user + system, kib / 1024.0, relay.round_trips());
    println!(
        "  {line:24.24} {wall:6.2} s, {processor:6.2} s of processor, {mib:3.0} MiB, {trips} round trips"
    );
}

/// The memory is the most that the server has had so far.
fn browse(site: &Site) {
    let port = free_port();
    let server = site.spawn(&mut command(site, &format!("cronlock serve --listen 127.0.0.1:{port}")));
    wait_until("the dashboard", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    for path in PAGES {
        let (start, mut head) = (Instant::now(), [0; 12]);
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_exact(&mut head).unwrap();
        assert_eq!(&head, b"HTTP/1.1 200", "{path}");
        io::copy(&mut stream, &mut io::sink()).unwrap();
        let wall = start.elapsed().as_secs_f64();
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        println!("  {path:24} {wall:6.2} s, {:3.0} MiB", peak.unwrap().parse::<f64>().unwrap() / 1024.0);
    }
}
