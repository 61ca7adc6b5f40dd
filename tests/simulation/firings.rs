//! Days of a crontab line on hosts that are late, away, in other zones, or unable to read the line.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::time::Duration;

use cronlock::config::claim::by_cron;
use cronlock::firing::{CronLaunch, FoundLine, LineFiring};
use cronlock::lock::{Acquired, Failure, Link, Lock, Miss, Outcome, Regularity, Report, Request, Run};
use cronlock::schedule::{Timetable, Zone};
use cronlock::store::memory::Memory;
use cronlock::timing::Timing;
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;
use uuid::Uuid;

use crate::scenario::{TTL, plain_request};
use crate::{between, chance, now, seeds, simulate};

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
const ZONES: [&str; 4] = ["UTC", BERLIN, "EST5EDT,M3.2.0,M11.1.0", "IST-5:30"];
/// A plain week, and the days before each change of the clocks in Berlin and New York.
const STARTS: [&str; 5] = ["2027-02-01", "2027-03-26", "2027-10-29", "2027-03-12", "2027-11-05"];
const SPAN: Duration = Duration::from_hours(4 * 24);

struct Fleet {
    memory: Memory,
    start: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Luck {
    ReadsLine,
    /// It has only the minute of its launch.
    CannotReadLine,
    CommandIsMissing,
    /// Its line runs a script, which may not call cronlock every time.
    InScript,
}

fn timetable(schedule: &str, zone: &str) -> Timetable {
    Timetable { schedules: vec![schedule.parse().unwrap()], zone: Zone::named(zone).unwrap() }
}

impl Fleet {
    fn at(day: &str) -> Self {
        let start = format!("{day}T00:00:01Z").parse().unwrap();
        Self { memory: Memory::starting_at(start), start }
    }

    fn link(&self) -> Link {
        Link {
            clock: now,
            ..Link::new(Box::new(self.memory.clone()), "k".parse().unwrap(), Timing::new(TTL, TTL))
        }
    }

    /// Cron launches the line on `host` at `time`. Returns whether its job ran.
    async fn launch(&self, host: usize, timetable: &Timetable, time: Timestamp, luck: Luck) -> bool {
        sleep(cronlock::clock::between(self.start + now().0, time)).await;
        self.launch_now(host, timetable, time, luck).await.unwrap()
    }

    /// The same at once, on a host whose clock shows `time`.
    async fn launch_now(
        &self,
        host: usize,
        timetable: &Timetable,
        time: Timestamp,
        luck: Luck,
    ) -> Result<bool, Failure> {
        let firing = timetable.at_or_before(time).unwrap();
        let line = FoundLine {
            place: "crontab".into(),
            firing: LineFiring::At(firing, Some(timetable.clone())),
            regularity: if luck == Luck::InScript { Regularity::Likely } else { Regularity::Certain },
            twins: 1,
            random_delay: Duration::ZERO,
        };
        let line = (luck != Luck::CannotReadLine).then_some(line);
        let launch =
            CronLaunch { time, zone: Ok(timetable.zone.clone()), is_presumed: false, identity: None, line };
        let mut request =
            Request { claim: by_cron(&launch, time).claim, keep_runs: Some(10_000), ..plain_request(host) };
        request.who.utc_offset = Some(timetable.utc_offset(firing));

        let (lock, mut link) = (Lock::new(request), self.link());
        let Acquired::Held(held) = lock.acquire(&mut link, Uuid::new_v4(), pending()).await? else {
            return Ok(false);
        };
        if luck == Luck::CommandIsMissing {
            held.abandon(&Miss::new(Outcome::NotStarted)).await.unwrap();
            return Ok(false);
        }
        held.release(&Report::new(Outcome::Succeeded, 0, Duration::ZERO)).await.unwrap();
        Ok(true)
    }

    /// Oldest first.
    async fn history(&self) -> Vec<Run> {
        let mut runs = self.link().history(usize::MAX, |_| true).await.unwrap();
        runs.sort_by_key(|run| run.number);
        runs
    }
}

fn run_seed(seed: u64) {
    simulate(seed, async || {
        let fleet = Fleet::at(fastrand::choice(STARTS).unwrap());
        let schedule =
            fastrand::choice(["0 2 * * *", "30 2 * * *", "0 * * * *", "0,20 9-11 * * *", "0 4 * * 1-5"])
                .unwrap();
        let has_one_zone = chance(0.5);
        let zone = fastrand::choice(ZONES).unwrap();
        let hosts: Vec<_> = (0..3)
            .map(|_| timetable(schedule, if has_one_zone { zone } else { fastrand::choice(ZONES).unwrap() }))
            .collect();

        let mut launches = Vec::new();
        for (host, timetable) in hosts.iter().enumerate() {
            for firing in
                timetable.firings_after(fleet.start).take_while(|firing| *firing < fleet.start + SPAN)
            {
                let late = between(1.0..if chance(0.3) { 290.0 } else { 3.0 });
                launches.extend(chance(0.6).then_some((firing + late, firing, host)));
            }
        }
        launches.sort();

        let mut ran = Vec::new();
        let mut could_run = BTreeSet::new();
        for (time, firing, host) in launches {
            // Until some host has read its line, there is no stored schedule to go by.
            let lucks = [Luck::ReadsLine, Luck::ReadsLine, Luck::CommandIsMissing, Luck::CannotReadLine];
            let luck = lucks[fastrand::usize(..if ran.is_empty() { 3 } else { 4 })];
            could_run.extend((luck != Luck::CommandIsMissing).then_some(firing));
            if fleet.launch(host, &hosts[host], time, luck).await {
                ran.push((
                    firing,
                    firing.to_zoned_datetime(hosts[host].zone.rules.clone()).datetime(),
                    &hosts[host].zone.name,
                ));
            }
        }

        let instants: BTreeSet<_> = ran.iter().map(|(firing, ..)| *firing).collect();
        assert_eq!(instants.len(), ran.len(), "a double run of `{schedule}`: {ran:?}");
        let is_hourly = schedule == "0 * * * *";
        if !is_hourly {
            let mut per_day = BTreeMap::new();
            ran.iter().for_each(|(_, wall, _)| *per_day.entry(wall.date()).or_insert(0) += 1);
            let most = if schedule.contains(',') { 6 } else { 1 };
            assert!(
                per_day.values().all(|count| *count <= most),
                "a double run of `{schedule}` across zones: {ran:?}"
            );
        }
        let fire_together =
            has_one_zone || (is_hourly && hosts.iter().all(|host| host.utc_offset(fleet.start) % 3600 == 0));
        if !fire_together {
            return;
        }
        assert_eq!(instants, could_run, "a healthy host came for a firing of `{schedule}` that did not run");
        let history = fleet.history().await;
        let spans: Vec<_> = history
            .iter()
            .map(|run| {
                run.series.map_or(run.firing().unwrap(), |series| series.first)..=run.firing().unwrap()
            })
            .collect();
        let (Some(first), Some(last)) = (instants.first(), instants.last()) else { return };
        for firing in hosts[0].firings_after(*first).take_while(|firing| firing < last) {
            assert!(
                spans.iter().any(|span| span.contains(&firing)),
                "{firing} of `{schedule}` was silently missed"
            );
        }
    });
}

#[test]
fn each_firing_runs_once_or_is_on_record() {
    // A seed is days of firings, so a tenth as many take as long as those of the main simulation.
    let seeds = seeds();
    let failed = seeds
        .clone()
        .take(seeds.count().div_ceil(10).max(60))
        .filter(|seed| std::panic::catch_unwind(|| run_seed(*seed)).is_err());
    assert_eq!(failed.take(5).collect::<Vec<_>>(), [0; 0]);
}

#[test]
fn misses_in_a_row_are_one_line_and_an_edited_line_misses_nothing() {
    simulate(1, async || {
        let (fleet, hourly) = (Fleet::at("2027-02-01"), timetable("0 * * * *", "UTC"));
        let hour = |hour: u64| fleet.start + Duration::from_hours(hour);
        assert!(fleet.launch(0, &hourly, hour(1), Luck::ReadsLine).await);
        for n in 200..203 {
            assert!(!fleet.launch(0, &hourly, hour(n), Luck::CommandIsMissing).await);
        }
        fleet.link().pause("operator", None, Some("maintenance")).await.unwrap();
        for (n, host) in [(203, 0), (203, 1), (204, 1)] {
            assert!(!fleet.launch(host, &hourly, hour(n), Luck::ReadsLine).await);
        }
        fleet.link().resume().await.unwrap();
        assert!(
            fleet
                .launch(
                    0,
                    &timetable("30 * * * *", "UTC"),
                    hour(209) + Duration::from_mins(30),
                    Luck::ReadsLine
                )
                .await
        );

        let lines: Vec<_> =
            fleet.history().await.iter().map(|run| (run.outcome.as_str(), run.count())).collect();
        assert_eq!(
            lines,
            [("succeeded", 1), ("absent", 198), ("not_started", 3), ("paused", 2), ("succeeded", 1)]
        );
    });
}

#[test]
fn a_late_host_and_one_that_goes_by_the_minute_agree_with_nothing_on_record() {
    for order in [[Luck::ReadsLine, Luck::CannotReadLine], [Luck::CannotReadLine, Luck::ReadsLine]] {
        simulate(1, async || {
            let (fleet, daily) = (Fleet::at("2027-02-01"), timetable("0 2 * * *", "UTC"));
            // Too late to fit the stored schedule.
            let late = fleet.start + Duration::from_mins(2 * 60 + 40);
            assert!(fleet.launch(0, &daily, late, order[0]).await);
            assert!(!fleet.launch(1, &daily, late, order[1]).await);
        });
    }
}

#[test]
fn a_script_can_be_absent_only_once_it_has_come_twice_in_a_row() {
    simulate(1, async || {
        let (fleet, hourly) = (Fleet::at("2027-02-01"), timetable("0 * * * *", "UTC"));
        for hour in [1, 5, 9, 10, 13] {
            assert!(fleet.launch(0, &hourly, fleet.start + Duration::from_hours(hour), Luck::InScript).await);
        }
        let absent: Vec<_> = fleet
            .history()
            .await
            .iter()
            .filter(|run| run.outcome == Outcome::Absent)
            .map(Run::count)
            .collect();
        assert_eq!(absent, [2]);
    });
}

#[test]
fn a_host_further_west_takes_over_a_job_that_runs_round_the_clock_at_once() {
    simulate(1, async || {
        let fleet = Fleet::at("2027-02-01");
        for (minute, zone) in [(0, "UTC"), (5, ZONES[2]), (10, ZONES[2])] {
            let time = fleet.start + Duration::from_mins(12 * 60 + minute);
            assert!(
                fleet.launch(minute as usize, &timetable("*/5 * * * 1-5", zone), time, Luck::ReadsLine).await
            );
        }
    });
}

#[test]
fn a_host_whose_clock_is_days_off_runs_no_firing_a_second_time() {
    let (hourly, hours) = (timetable("0 * * * *", "UTC"), Duration::from_hours);
    for luck in [Luck::ReadsLine, Luck::CannotReadLine] {
        for error in [-72, -30, -20, 20, 30, 72].map(SignedDuration::from_hours) {
            simulate(1, async || {
                let (fleet, mut ran) = (Fleet::at("2027-02-01"), Vec::new());
                for hour in 0..200 {
                    let time = fleet.start + hours(hour);
                    ran.extend(fleet.launch(0, &hourly, time, luck).await.then_some(time));
                    if (100..110).contains(&hour) {
                        let result = fleet.launch_now(1, &hourly, time + error, luck).await;
                        assert!(result.is_ok() || error.unsigned_abs() > hours(25), "{result:?}");
                        ran.extend(matches!(result, Ok(true)).then_some(time + error));
                    }
                }
                ran.sort();
                assert!(ran.iter().copied().eq((0..200).map(|hour| fleet.start + hours(hour))), "{error:#}");
            });
        }
    }
}

#[test]
fn a_store_whose_clock_steps_by_days_stops_no_job() {
    simulate(1, async || {
        let (fleet, hourly) = (Fleet::at("2027-02-01"), timetable("0 * * * *", "UTC"));
        for hour in 0..200 {
            match hour {
                10 => fleet.memory.set_clock_back(Duration::from_hours(72)),
                100 => sleep(Duration::from_hours(2 * 72)).await,
                _ => {}
            }
            let time = fleet.start + Duration::from_hours(hour);
            assert!(fleet.launch_now(0, &hourly, time, Luck::ReadsLine).await.unwrap());
            sleep(Duration::from_hours(1)).await;
        }
    });
}
