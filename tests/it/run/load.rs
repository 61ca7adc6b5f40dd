//! Many at once. `tests/run.sh` runs these by themselves, as they take the whole machine.

use crate::servers::{self, Backend};
use crate::support::cli::{Running, Site};
use crate::support::wait_until;

fn backends() -> impl Iterator<Item = Backend> {
    [servers::sqlite, servers::redis::single, servers::postgres::direct].into_iter().map(|start| start())
}

#[test]
#[ignore = "needs a server and the whole machine: see tests/run.sh"]
fn a_thousand_contenders_give_one_run_and_999_clean_skips() {
    for backend in backends() {
        let site = Site::on(&backend);
        // Unoptimised, and on the server's own cores, they need longer than the default timeout.
        let (skips, output) = site.crowd(1000, "cronlock run --connect-timeout 50");
        output.ok();
        assert_eq!((site.log(), skips), (vec!["ran".into()], 999), "{}", backend.urls[0]);
    }
}

#[test]
#[ignore = "needs a server and the whole machine: see tests/run.sh"]
fn two_hundred_jobs_keep_their_locks_on_busy_cores() {
    for backend in backends() {
        let site = Site::on(&backend);
        let cores = std::thread::available_parallelism().unwrap().get();
        let _busy: Vec<_> =
            (0..cores).map(|_| site.spawn(site.program("sh").args(["-c", "while :; do :; done"]))).collect();
        let start = |n| {
            site.spawn(
                &mut site.command(&format!("run --key k{n} --ttl 15 -c 'echo up >> log; exec sleep 20'")),
            )
        };
        let holders: Vec<_> = (0..200).map(start).collect();
        wait_until("all to start", || site.log().len() == 200);
        holders.into_iter().map(Running::wait).for_each(|output| drop(output.ok()));
    }
}
