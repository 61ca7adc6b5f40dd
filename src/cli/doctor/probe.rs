//! Trying the backend for real.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use uuid::Uuid;

use super::check::Check;
use crate::fleet::{Forgotten, Record, Search, Since, search_all};
use crate::lock::rules::Edit;
use crate::lock::{Acquired, Failure, Link, Lock, Outcome, Report, Request, Who};
use crate::schedule::Zone;
use crate::store::retry::retry_until;
use crate::store::{Fault, Result};
use crate::text::span;

/// etcd tells its time to the second only.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
/// A ZooKeeper ensemble keeps a little of the TTL back.
const TTL_TOLERANCE: f64 = 0.05;
/// The runs that tell which zones hosts are in: enough to include a weekly job.
const RECENT_RUNS: Search = Search {
    node: None,
    most: 2000,
    only_failures: false,
    only_recorded: true,
    since: Some(Since::Ago(Duration::from_hours(8 * 24))),
};

/// The link's key must be one to throw away. What was found before a fault stays in `checks`.
pub async fn examine(link: &mut Link, node: &str, ttl: Duration, checks: &mut Vec<Check>) -> Result<()> {
    let began = Instant::now();
    link.snapshot().await?;
    checks.push(Check::new("connection", format!("answered in {}", latency(began))));
    checks.push(clock(link).await?);
    checks.extend(lock(link, node, ttl).await?);
    checks.extend(tidy_up(link).await);

    let findings = retry_until(link.timing.give_up_after, async || link.store.inspect().await).await?;
    checks.extend(findings.is_empty().then(|| Check::new("server", "no unsafe setting found")));
    checks
        .extend(findings.iter().map(|finding| Check::new("server", &finding.problem).needs(&finding.remedy)));

    let listing = search_all(link, &RECENT_RUNS).await?;
    checks.push(match Zone::of_process() {
        Ok(zone) => time_zones(&listing.records, &zone.rules),
        Err(error) => Check::new("time-zone", error).needs("set this host's time zone, and install tzdata"),
    });
    let unreadable = |(key, fault)| Check::new("records", format!("{key} cannot be read")).needs(fault);
    checks.extend(listing.unreadable.into_iter().map(unreadable));
    Ok(())
}

fn latency(began: Instant) -> String {
    format!("{:.1}ms", began.elapsed().as_secs_f64() * 1000.0)
}

async fn clock(link: &mut Link) -> Result<Check> {
    let (before, began) = (Timestamp::now(), Instant::now());
    let theirs = link.snapshot().await?.now;
    let doubt = began.elapsed() / 2;
    let lead = crate::clock::later(before, doubt).duration_since(theirs);
    let side = if lead.is_negative() { "behind" } else { "ahead of" };
    let check = Check::new("clock", format!("this host is {} {side} the backend", span(lead.unsigned_abs())));
    Ok(if lead.unsigned_abs() > CLOCK_TOLERANCE + doubt {
        check.needs("run NTP on both; locks stay safe, but the host with the fastest clock wins every firing")
    } else {
        check
    })
}

async fn lock(link: &mut Link, node: &str, ttl: Duration) -> Result<[Check; 2]> {
    link.refuse_if_departed().await?;
    // With orders of its own, the key is free of the namespace's pause and drains.
    link.update(&[], |txn| txn.order(|_, _| Ok(())).map(Edit::Commit)).await?;
    let who = Who::new(node, "doctor");
    let (lock, began) = (Lock::new(Request::new(who, ttl)), Instant::now());
    let held = match lock.acquire(link, Uuid::new_v4(), pending()).await {
        Ok(Acquired::Held(held)) => held,
        Err(Failure::Store(fault)) => return Err(fault),
        _ => return Err(Fault::refused("it did not grant a key that nobody else uses")),
    };
    let (to_acquire, granted, began) = (latency(began), held.deadline().ttl, Instant::now());
    held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await?;
    let timing = Check::new("lock", format!("acquired in {to_acquire}, released in {}", latency(began)));
    Ok([timing, granted_ttl(ttl, granted)])
}

fn granted_ttl(asked: Duration, granted: Duration) -> Check {
    let check = Check::new("granted-ttl", format!("{}, where {} was asked for", span(granted), span(asked)));
    if granted.abs_diff(asked) <= asked.mul_f64(TTL_TOLERANCE) {
        return check;
    }
    let effect = if granted < asked {
        "a shorter outage ends a job"
    } else {
        "a dead holder blocks its key for longer"
    };
    check.needs(format!(
        "{effect}; set `ttl` in the config to what is granted, or change the server's limits (ZooKeeper: minSessionTimeout and maxSessionTimeout)"
    ))
}

async fn tidy_up(link: &mut Link) -> Option<Check> {
    let cause = match link.forget().await {
        Ok(Forgotten::Done | Forgotten::Unknown) => return None,
        Ok(Forgotten::InUse) => "its lease is still there".into(),
        Err(fault) => fault.to_string(),
    };
    let remedy = format!("when every store is up, run `cronlock forget {}`", link.key);
    Some(Check::new("lock", format!("the test key could not be removed: {cause}")).needs(remedy))
}

/// Each host's latest run is compared with our zone at that run's time, so that a change to or
/// from daylight saving since then is no disagreement.
fn time_zones(latest_first: &[Record], ours: &TimeZone) -> Check {
    let mut hosts = BTreeMap::new();
    for Record { run, .. } in latest_first {
        if let Some(theirs) = run.utc_offset.and_then(|seconds| Offset::from_seconds(seconds).ok()) {
            hosts.entry(&run.node).or_insert((theirs, ours.to_offset(run.started)));
        }
    }
    let unlike = hosts.iter().filter(|(_, (theirs, ours))| theirs != ours);
    let unlike: Vec<_> = unlike
        .map(|(node, (theirs, ours))| format!("{node} ran at UTC{theirs} when this host was at UTC{ours}"))
        .collect();
    match (hosts.len(), unlike.is_empty()) {
        (0, _) => Check::new("time-zone", "no recent run depended on its host's zone"),
        (count, true) => {
            Check::new("time-zone", format!("every host that ran lately ({count}) is in this host's zone"))
        }
        _ => Check::new("time-zone", unlike.join("; ")).needs(
            "a daily job runs once in each zone; give all hosts the same zone, or use --schedule with --tz",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(node: &str, started: &str, hours_east: i32) -> Record {
        let run = json!({
            "number": 0, "run_id": Uuid::nil(), "node": node, "program": "job", "attempt": 1,
            "started": started, "outcome": "succeeded", "utc_offset": hours_east * 3600,
        });
        Record { key: "k".parse().unwrap(), run: serde_json::from_value(run).unwrap(), now: Timestamp::MAX }
    }

    #[test]
    fn daylight_saving_and_a_mended_host_are_no_disagreement() {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let (summer, winter) = ("2027-03-29T00:00:00Z", "2027-03-27T00:00:00Z");
        assert!(time_zones(&[run("a", summer, 2), run("b", winter, 1), run("a", winter, 0)], &berlin).ok);
        let london = time_zones(&[run("a", summer, 1), run("b", winter, 1)], &berlin);
        assert_eq!((london.ok, &*london.detail), (false, "a ran at UTC+01 when this host was at UTC+02"));
    }

    #[test]
    fn only_a_real_change_of_the_ttl_is_a_finding() {
        let is_ok = |millis| granted_ttl(Duration::from_mins(1), Duration::from_millis(millis)).ok;
        assert_eq!([60_000, 58_800, 40_000, 90_000].map(is_ok), [true, true, false, false]);
    }
}
