//! How costs grow with the size of the input.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use cronlock::store::{Change, Version};

use crate::holding::scripts_run;
use crate::servers::redis::Redis;
use crate::servers::{self};
use crate::support::cli::Site;
use crate::support::process::free_port;
use crate::support::store::{access, opener_of};
use crate::support::{block_on, wait_until};
use crate::{command, interleave, median, release, time};

pub fn crowd() {
    let starts = [
        ("SQLite", servers::sqlite as fn() -> _),
        ("Redis", servers::redis::single),
        ("MariaDB", servers::mysql::single),
        ("PostgreSQL", servers::postgres::direct),
    ];
    for (name, start) in starts {
        let backend = start();
        let (site, began) = (Site::on(&backend), Instant::now());
        let (skips, _) = site.crowd(1000, &format!("'{}' run", release()));
        println!(
            "{name}, 1000 contenders: {} ran and {skips} skipped in {:.1?}",
            site.log().len(),
            began.elapsed()
        );
    }
}

pub fn shards() {
    let redis = Redis::start(&[]);
    redis.wait_until_settled();
    let site = Site::at(&[redis.url()]);
    for count in [100, 1000, 10_000] {
        redis.run::<()>(&["CONFIG", "RESETSTAT"]);
        let taken = time(
            &mut command(&site, &format!("cronlock run --key k --id {count} --shards {count} -- /bin/true")),
            0,
        );
        println!(
            "{count} shards: {:.2} ms and {:.2} calls each",
            taken / f64::from(count),
            scripts_run(&redis) / f64::from(count)
        );
    }
}

/// Gives the keys in `numbers` the state and the 100 runs of the key `k`.
fn copy_key(site: &Site, numbers: std::ops::Range<u32>) {
    let names: Vec<_> = site.runs().iter().map(|run| format!("run-{}", run.number)).collect();
    for batch in numbers.collect::<Vec<_>>().chunks(500) {
        block_on(async {
            let mut store = opener_of(&site.urls, &access(&site.namespace))();
            let model = store.read("k", &names).await.unwrap();
            let change = Change {
                state: model.state.unwrap(),
                put: model.entries.into_iter().collect(),
                ..Change::default()
            };
            for number in batch {
                store.commit(&format!("job-{number}"), Version::ABSENT, &change).await.unwrap();
            }
        });
    }
}

fn get(port: u16, path: &str) -> f64 {
    let (start, mut page) = (Instant::now(), String::new());
    let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(server, "GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n").unwrap();
    server.read_to_string(&mut page).unwrap();
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("job-"), "{path}");
    start.elapsed().as_secs_f64() * 1e3
}

pub fn many_keys() {
    let starts = [
        ("Redis", servers::redis::single as fn() -> _),
        ("PostgreSQL", servers::postgres::direct),
        ("SQLite", servers::sqlite),
    ];
    for (name, start) in starts {
        let [full, empty] = [start(), start()];
        let [full, empty] = [Site::on(&full), Site::on(&empty)];
        let run = |site: &Site, id: String| {
            time(&mut command(site, &format!("cronlock run --key k --id {id} -- /bin/true")), 0)
        };
        // As many claims as a day of firings once a minute leaves.
        (0..1500).for_each(|n| _ = run(&full, format!("old{n}")));
        let port = free_port();
        let _server = full.spawn(&mut command(&full, &format!("cronlock serve --listen 127.0.0.1:{port}")));
        wait_until("the dashboard", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        for keys in [1..1000, 1000..10_000] {
            copy_key(&full, keys.clone());
            print!("{name}, {} keys:", keys.end);
            for line in ["status", "status --json", "watch --on-event true", "history", "history job-7"] {
                print!(
                    " {line} {:.0} ms,",
                    median((0..5).map(|_| time(&mut command(&full, &format!("cronlock {line}")), 0)))
                );
            }
            let [front, metrics, job] =
                ["/", "/metrics", "/job?key=job-7"].map(|path| median((0..5).map(|_| get(port, path))));
            println!(" front page {front:.0} ms, /metrics {metrics:.0} ms, a job's page {job:.0} ms");
        }
        let medians = interleave(101, &[&full, &empty], |site, round| run(site, format!("new{round}")));
        println!(
            "{name}: a run on the full store takes {:.2} times as long as on an empty one",
            medians[0] / medians[1]
        );
    }
}

pub fn crontab() {
    let site = Site::local();
    for count in [1000, 10_000] {
        let line = |n: u32| match n % 3 {
            0 => format!("{} 2 * * * /srv/bin/task{n} --all\n", n % 60),
            1 => format!("*/5 * * * * cd /srv/app{n} && ./run 'a b' >> log 2>&1\n"),
            _ => format!("@daily /srv/bin/dump {n} | gzip > /backup/$(date +\\%F).gz\n"),
        };
        site.write("plain", (0..count).map(line).collect::<String>());
        let mut wrap = command(&site, "cronlock crontab wrap --all plain");
        site.write("wrapped", wrap.output().unwrap().stdout);
        print!("{count} lines:");
        for line in ["wrap --all plain", "wrap --all --diff plain", "unwrap --all wrapped", "check wrapped"] {
            let mut call = command(&site, &format!("cronlock crontab {line}"));
            let code = call.output().unwrap().status.code().unwrap();
            assert!(code <= 1, "{call:?}");
            print!(
                " {line} {:.0} ms;",
                median((0..5).map(|_| time(call.stderr(std::process::Stdio::null()), code)))
            );
        }
        println!();
    }
}

pub fn capture() {
    let site = Site::local();
    let job = "head -c 1000000000 /dev/zero";
    let cases = [format!("cronlock run --capture -- {job}"), format!("/bin/sh -c '{job} | cat'")];
    let medians = interleave(5, &cases, |line, _| time(&mut command(&site, line), 0));
    println!("1 GB of output: --capture {:.0} ms, a pipe through cat {:.0} ms", medians[0], medians[1]);
}
