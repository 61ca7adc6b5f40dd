//! A link to the backend that fails.

use std::thread::sleep;
use std::time::Duration;

use cronlock::lock::Outcome;

use super::lease::{ignoring_term, take_over};
use crate::servers::{self, Backend};
use crate::support::cli::Site;
use crate::support::relay::{Condition, Mishap};
use crate::support::wait_until;

fn through(urls: &[String]) -> String {
    urls.iter().map(|url| format!("--backend '{url}' ")).collect()
}

pub fn a_silent_link_ends_the_job_before_another_starts(backend: &Backend) {
    let (site, (relay, urls)) = (Site::on(backend), backend.relayed());
    let cut_off =
        site.start("a", ignoring_term(&mut site.worker("a", &format!("--ttl 3 {}", through(&urls)))));
    relay.set(Condition::Silent);
    let successor = take_over(&site);
    relay.set(Condition::Clear);
    cut_off.wait().says(76, "lost the lock");
    site.end_worker("b");
    successor.wait().ok();
}

pub fn outages_under_half_the_ttl_do_not_disturb_the_job(backend: &Backend) {
    // A busy machine has under a tenth of it to reconnect in.
    const TTL: Duration = Duration::from_secs(30);
    let (site, (relay, urls)) = (Site::on(backend), backend.relayed());
    let holder = site.start_worker("a", &format!("--ttl {} {}", TTL.as_secs(), through(&urls)));
    // The sleeps are the faults. The first outage begins just before a renewal, which is the worst time.
    sleep(TTL / 8);
    for outage in [Condition::Silent, Condition::Refusing] {
        relay.set(outage);
        sleep(TTL * 45 / 100);
        relay.set(Condition::Clear);
        site.call(&format!("run --key k --wait={} -- true", (TTL / 3).as_secs())).says(75, "held by a");
    }
    site.end_worker("a");
    holder.wait().ok();
    assert_eq!(site.runs()[0].outcome, Outcome::Succeeded);
}

pub fn a_backend_that_is_down_or_hung_gives_69(backend: &Backend) {
    let (relay, urls) = backend.relayed();
    let site = Site::at(&urls);
    for outage in [Condition::Refusing, Condition::Silent] {
        relay.set(outage);
        assert_eq!(site.call("run --connect-timeout 1 -- echo ran").says(69, "cannot reach").stdout, "");
    }
    let unlocked =
        site.call("run --connect-timeout 1 --on-unavailable run -c 'echo ran$CRONLOCK_TOKEN; exit 3'");
    assert_eq!(unlocked.says(3, "running unlocked").stdout, "ran\n");
}

pub fn an_acquire_whose_reply_is_lost_still_runs_once(backend: &Backend) {
    let (relay, urls) = backend.relayed();
    let site = Site::at(&urls);
    site.call("run --key k -- true").ok();
    // Only the commit that admits a run names its node. etcd's is in base64, and is its first to put.
    let admission = if urls[0].starts_with("etcd") { "request_put" } else { "winner" };
    for (id, mishap) in [("reset", Mishap::Reset), ("late", Mishap::Delay(Duration::from_secs(7)))] {
        relay.trap(admission, mishap);
        let line = format!(
            "run --key k --node winner --ttl 6 --connect-timeout 50 --id {id} -c 'echo $CRONLOCK_ATTEMPT; sleep 1'"
        );
        assert_eq!(site.call(&line).ok(), "1\n");
        assert!(relay.trap_was_sprung());
        site.call(&line).says(75, "already run by winner");
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn an_acquire_that_is_given_up_leaves_no_claim() {
    let backend = servers::redis::single();
    let (site, (relay, urls)) = (Site::on(&backend), backend.relayed());
    relay.trap("winner", Mishap::Delay(Duration::from_secs(100)));
    let line = "run --key k --node winner --schedule @yearly --connect-timeout 200";
    let contender = site.spawn(&mut site.command(&format!("{line} {} -- echo ran", through(&urls))));
    wait_until("the admission", || site.state().running().count() == 1);
    contender.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(contender.wait().exits(143).stdout, "");
    assert_eq!(site.call(&format!("{line} -c 'echo $CRONLOCK_ATTEMPT'")).ok(), "1\n");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_failed_release_does_not_change_the_status() {
    let backend = servers::redis::single();
    let (relay, urls) = backend.relayed();
    let site = Site::at(&urls);
    let holder = site.start_worker("a", "--connect-timeout 5");
    relay.set(Condition::Refusing);
    site.end_worker("a");
    holder.wait().says(0, "will expire by itself");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_run_takes_three_round_trips_and_a_skip_one() {
    for backend in [servers::redis::single(), servers::postgres::direct(), servers::mysql::single()] {
        let (relay, urls) = backend.relayed();
        let site = Site::at(&urls);
        let trips = |id: &str, code: i32| {
            let before = relay.round_trips();
            site.call(&format!("run --key k --connect-timeout 200 --id {id} -- true")).exits(code);
            relay.round_trips() - before
        };
        trips("first", 0);
        // A skip is the login and one read. On a busy machine a run may also begin to watch.
        let (run, skip) = ((0..5).map(|n| trips(&n.to_string(), 0)).min().unwrap(), trips("first", 75));
        assert_eq!(run - skip, 2, "{}", urls[0]);
        assert!(skip == 1 || !urls[0].starts_with("redis"));
    }
}
