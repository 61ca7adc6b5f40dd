//! `--capture` while the job runs, `logs -f`, and what a run used.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::servers::{self, Backend};
use crate::support::cli::Site;
use crate::support::relay::Mishap;
use crate::support::wait_until;

crate::on_backends!(all: output_is_seen_live_and_outlives_its_host);

/// Waits for the file that it names, or for the site to go.
const AWAIT: &str = "await() { until [ -e $1 ] || [ ! -e log ]; do sleep 0.05; done; }; : > log";

fn wait_for_output(site: &Site, text: &str) {
    wait_until(text, || site.call("logs k").stdout == text);
}

fn output_is_seen_live_and_outlives_its_host(backend: &Backend) {
    let site = Site::on(backend);
    let job = format!("{AWAIT}; printf 'one hunt'; await go; echo er22 two; await never");
    let mut command = site.command("run --key k --node a --ttl 8 --keep-runs 2 --capture");
    let holder = site.spawn(command.env("PGPASSWORD", "hunter22").args(["-c", &job]));
    wait_for_output(&site, "one ");
    let said = site.call("logs k").exits(0).stderr;
    assert!(said.contains(" on a, ") && said.contains("still running"), "{said}");

    let follower = site.spawn(&mut site.command("logs -f k"));
    site.write("go", "");
    wait_until("the follower", || follower.stdout() == "one *** two\n");
    holder.signal(Signal::SIGKILL);
    let followed = follower.wait().exits(0);
    assert_eq!(followed.stdout, "one *** two\n");
    assert!(followed.stderr.contains("died") && followed.stderr.contains("nothing later"), "{followed:?}");

    let dead = site.runs().remove(0);
    let kept = || site.look(async |link| link.output(&dead).await.unwrap());
    // The members of a quorum let a lease go at slightly different times.
    site.call("run --key k --wait -- true").exits(0);
    assert_eq!(kept().as_deref(), Some("one *** two\n"));
    site.call("run --key k -- true").exits(0);
    assert_eq!(kept(), None);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_write_of_output_that_hangs_holds_up_no_renewal_and_no_release() {
    let backend = servers::redis::single();
    let (site, (relay, urls)) = (Site::on(&backend), backend.relayed());
    relay.trap("cut_at", Mishap::Delay(Duration::from_mins(2)));
    // So long a timeout keeps the write from being sent again on another connection.
    let flags = format!("--backend '{}' --connect-timeout 10m --ttl 6", urls[0]);
    site.call(&format!("run --key k {flags} --capture -c 'echo one; sleep 9; echo two'")).ok();
    assert!(relay.trap_was_sprung());
    assert_eq!(site.call("logs k").ok(), "one\ntwo\n");
}

#[test]
fn with_a_fallback_each_store_has_the_output() {
    let (site, second) = (Site::local(), Site::local());
    let job = format!("{AWAIT}; echo so far; await go");
    let line = format!("run --key k --capture --fallback '{}'", second.urls[0]);
    let holder = site.spawn(site.command(&line).args(["-c", &job]));
    wait_for_output(&site, "so far\n");
    wait_for_output(&site.through(second.urls[0].clone()), "so far\n");
    site.write("go", "");
    holder.wait().ok();
}

#[test]
fn following_goes_through_retries_and_tells_of_gaps() {
    let site = Site::local();
    let job = format!(
        "{AWAIT}; echo try $CRONLOCK_ATTEMPT; await go; [ $CRONLOCK_ATTEMPT = 2 ] || {{ yes | head -c 100000; exit 3; }}"
    );
    let holder =
        site.spawn(site.command("run --key k --capture --retries 1 --retry-delay 0").args(["-c", &job]));
    wait_for_output(&site, "try 1\n");
    site.shell("cronlock logs -f k | head -1").exits(0);
    let follower = site.spawn(&mut site.command("logs -f k"));
    wait_until("the follower", || follower.stdout() == "try 1\n");
    site.write("go", "");
    holder.wait().exits(0);
    let followed = follower.wait().exits(0);
    let gaps = followed.stderr.lines().filter_map(|line| line.split(' ').nth(2)?.parse::<usize>().ok());
    assert_eq!(gaps.sum::<usize>() + followed.stdout.len(), 100_012, "{}", followed.stderr);
    assert!(followed.stdout.starts_with("try 1\ny\n") && followed.stdout.ends_with("y\ntry 2\n"));
    assert!(followed.stderr.contains("failed, exit 3") && followed.stderr.contains("attempt 2"));
}

#[test]
#[ignore = "needs the last release: see tests/run.sh"]
fn the_last_release_reads_and_prunes_a_dead_hosts_output() {
    let site = Site::local();
    let old = |line: &str| {
        site.spawn(site.program(&*crate::upgrade::RELEASED).args(line.split(' '))).wait().exits(0)
    };
    let job = format!("{AWAIT}; echo so far; await never");
    let holder = site.spawn(site.command("run --key k --ttl 8 --keep-runs 2 --capture").args(["-c", &job]));
    wait_for_output(&site, "so far\n");
    assert_eq!(old("logs k").stdout, "so far\n");
    holder.signal(Signal::SIGKILL);
    old("run --key k --wait -- true");
    let dead = site.runs().remove(0);
    assert_eq!([old("logs k").stdout, site.call("logs k").stdout], ["so far\n"; 2]);
    old("run --key k -- true");
    assert_eq!(site.look(async |link| link.output(&dead).await.unwrap()), None);
}

#[test]
fn a_run_records_its_cpu_time_and_peak_memory() {
    let site = Site::local();
    site.call("run --key k -- dd if=/dev/urandom of=/dev/null bs=40M count=1 iflag=fullblock status=none")
        .ok();
    let runs: Value = serde_json::from_str(&site.call("history k --json").ok()).unwrap();
    let [cpu_ms, memory] = ["cpu_ms", "peak_memory_bytes"].map(|field| runs[0][field].as_u64().unwrap());
    assert!((1..30_000).contains(&cpu_ms) && (40 << 20..400 << 20).contains(&memory), "{runs}");
}
