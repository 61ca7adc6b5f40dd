//! How costs grow with the size of the input.

mod keys;

use std::time::Instant;

pub use self::keys::many_keys;
use crate::holding::scripts_run;
use crate::servers::redis::Redis;
use crate::servers::{self};
use crate::support::cli::Site;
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
