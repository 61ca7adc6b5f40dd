//! What one key costs with ten times the waiters, the holders or the failed shards.

use std::time::Instant;

use cronlock::lock::Outcome;

use crate::servers::redis::Redis;
use crate::support::cli::Site;
use crate::support::wait_until;
use crate::{command, time};

fn statistic(redis: &Redis, name: &str) -> f64 {
    let info: String = redis.run(&["INFO"]);
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok()).unwrap()
}

/// The MiB that have gone to and from the server.
fn traffic(redis: &Redis) -> f64 {
    (statistic(redis, "total_net_input_bytes") + statistic(redis, "total_net_output_bytes")) / 1_048_576.0
}

/// Runs `case` at a size and at ten times that, each on a new server.
fn compare(what: &str, small: usize, case: impl Fn(&Redis, &Site, usize)) {
    let [small, large] = [small, small * 10].map(|size| {
        let redis = Redis::start(&[]);
        redis.wait_until_settled();
        let (site, began) = (Site::at(&[redis.url()]), Instant::now());
        case(&redis, &site, size);
        let (seconds, mib) = (began.elapsed().as_secs_f64(), traffic(&redis));
        println!("{size} {what}: {seconds:.2} s, {mib:.1} MiB");
        (seconds, mib)
    });
    println!(
        "ten times as many: {:.1} times the time, {:.1} times the traffic",
        large.0 / small.0,
        large.1 / small.1
    );
}

/// Each holder and waiter has one connection that is blocked, as it listens.
fn await_listeners(redis: &Redis, count: usize) {
    wait_until("the listeners", || {
        // An answer to INFO is traffic too.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let info: String = redis.run(&["INFO", "clients"]);
        info.contains(&format!("blocked_clients:{count}\r"))
    });
}

/// They all arrive while one run holds the key, and then drain.
pub fn waiters() {
    compare("waiters", 100, |redis, site, count| {
        let began = Instant::now();
        site.shell("mkfifo gate").ok();
        let holder = site.spawn(&mut command(site, "cronlock run --key k -- /bin/cat gate"));
        await_listeners(redis, 1);
        let start = |_| site.spawn(&mut command(site, "cronlock run --key k --wait -- /bin/true"));
        let waiters: Vec<_> = (0..count).map(start).collect();
        await_listeners(redis, count + 1);
        println!("{count} have arrived after {:.2?} and {:.1} MiB", began.elapsed(), traffic(redis));
        site.write("gate", "");
        [holder].into_iter().chain(waiters).for_each(|call| drop(call.wait().ok()));
    });
}

pub fn failed_shards() {
    compare("failed shards", 300, |_, site, count| {
        time(&mut command(site, &format!("cronlock run --key k --id x --shards {count} -- /bin/false")), 1);
    });
    compare("shards, of which the odd ones fail", 600, |_, site, count| {
        let line = format!("cronlock run --key k --id x --shards {count} -c 'exit $((CRONLOCK_SHARD % 2))'");
        time(&mut command(site, &line), 1);
    });
}

/// All the slots are asked for at once, and all the jobs end at once.
pub fn slots() {
    for count in [100, 1000] {
        let redis = Redis::start(&[]);
        redis.wait_until_settled();
        let (site, began) = (Site::at(&[redis.url()]), Instant::now());
        let gate = std::fs::File::create(site.path("gate")).unwrap();
        gate.lock().unwrap();
        let line = format!("cronlock run --key k --slots {count} -- /usr/bin/flock --shared gate /bin/true");
        let holders: Vec<_> = (0..count).map(|_| site.spawn(&mut command(&site, &line))).collect();
        await_listeners(&redis, count);
        let (admitted, released) = (began.elapsed(), Instant::now());
        drop(gate);
        holders.into_iter().for_each(|holder| drop(holder.wait().ok()));
        println!(
            "--slots {count}: all admitted in {admitted:.1?} and ended in {:.1?}; {} results on record; {:.0} MiB",
            released.elapsed(),
            site.state().tally.totals()[&Outcome::Succeeded],
            traffic(&redis)
        );
    }
}
