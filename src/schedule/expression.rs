//! One cron expression, and when it fires.

mod dialect;
mod field;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use self::dialect::Pattern;
use crate::clock::between;

/// A timer that fires this much before its time means the coming firing.
const EARLY: Duration = Duration::from_secs(5);
/// A claim is kept until a day after the next firing. So where there is none, a later call could
/// not tell that the last one has run.
const LAST_FIRING_LASTS: Duration = Duration::from_hours(24);
/// The calendar repeats after 28 years, so a day that is not among this many never comes.
const MAX_DAYS_TRIED: usize = 28 * 366;

#[derive(Clone, Debug)]
pub struct Schedule {
    /// It parses to the same schedule on any host.
    text: String,
    pattern: Box<Pattern>,
}

impl FromStr for Schedule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let schedule = Self { text: text.into(), pattern: Box::new(dialect::parse(text)?) };
        let first = schedule.after(Timestamp::UNIX_EPOCH, &TimeZone::UTC);
        first.ok().context("the schedule never fires; check its day and month")?;
        Ok(schedule)
    }
}

impl Schedule {
    /// For the times of a crontab's line: a name, five fields, or six with seconds first. Their
    /// dialect is known, so none is refused as unclear. `both_days` says whether day and weekday
    /// must both match where neither is a bare star, and `None` leaves that to Vixie cron's rule.
    pub fn of_crontab(times: &str, both_days: Option<bool>) -> Result<Self> {
        dialect::of_crontab(times, both_days).parse()
    }

    /// Such as "At 02:00, on Monday". `None` if it counts days from the month's end, which croner cannot.
    pub fn in_words(&self) -> Option<String> {
        let words = self.pattern.before_last.is_empty().then(|| self.pattern.cron.describe())?;
        Some(words.trim_end_matches('.').replace("At every", "Every").replace(", of ", " of "))
    }

    pub fn has_seconds(&self) -> bool {
        self.text.split_whitespace().count() > 5
    }

    /// The latest firing at or before `launch`, unless the nearest is just ahead.
    pub fn firing_for(&self, launch: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let last = self.at_or_before(launch, zone);
        let since_last = last.as_ref().map_or(Duration::MAX, |last| between(*last, launch));
        match self.after(launch, zone) {
            Ok(next) if between(launch, next) < EARLY.min(since_last) => Ok(next),
            Err(has_ended) if since_last >= LAST_FIRING_LASTS => Err(has_ended),
            _ => last,
        }
    }

    /// Fails before the first firing of a schedule that has a year.
    pub fn at_or_before(&self, time: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let previous = |time: &ZonedDateTime, inclusive| {
            self.pattern.cron.find_previous_occurrence(time, inclusive).ok()
        };
        let found = previous(&time.to_zoned_datetime(zone.clone()), true);
        self.on_a_wanted_day(found, |found| previous(&found.start_of_day().ok()?, false))
            .context("the schedule has not fired yet; check its year")
    }

    /// Fails from the last firing of a schedule that has a year.
    pub fn after(&self, time: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let next =
            |time: &ZonedDateTime, inclusive| self.pattern.cron.find_next_occurrence(time, inclusive).ok();
        let found = next(&time.to_zoned_datetime(zone.clone()), false);
        self.on_a_wanted_day(found, |found| next(&found.tomorrow().ok()?.start_of_day().ok()?, true))
            .context("the schedule never fires again; check its year")
    }

    /// Goes on from `found` to other days until one is as far from the month's end as it must be.
    fn on_a_wanted_day(
        &self,
        mut found: Option<ZonedDateTime>,
        on_another_day: impl Fn(&ZonedDateTime) -> Option<ZonedDateTime>,
    ) -> Option<Timestamp> {
        let wanted = &self.pattern.before_last;
        for _ in 0..MAX_DAYS_TRIED {
            let time = found?;
            if wanted.is_empty() || wanted.contains(&(time.days_in_month() - time.day())) {
                return Some(time.timestamp());
            }
            found = on_another_day(&time);
        }
        None
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    fn firing(schedule: &str, launch: &str) -> String {
        let schedule: Schedule = schedule.parse().unwrap();
        schedule.firing_for(launch.parse().unwrap(), &TimeZone::UTC).unwrap().to_string()
    }

    /// The firings that calls every five minutes for six hours would claim.
    fn firings_in_berlin(schedule: &str, from: &str) -> Vec<String> {
        let (schedule, from): (Schedule, Timestamp) = (schedule.parse().unwrap(), from.parse().unwrap());
        let zone = TimeZone::posix(BERLIN).unwrap();
        let firings: BTreeSet<_> = (0..72)
            .map(|n| schedule.firing_for(from + Duration::from_secs(300 * n + 1), &zone).unwrap())
            .collect();
        firings.range(from..).map(|time| time.strftime("%H:%M").to_string()).collect()
    }

    #[test]
    fn a_call_belongs_to_the_latest_firing_or_to_one_just_ahead() {
        assert_eq!(firing("0 2 * * *", "2027-01-02T13:00:00Z"), "2027-01-02T02:00:00Z");
        assert_eq!(firing("0 2 * * *", "2027-01-02T01:59:54Z"), "2027-01-01T02:00:00Z");
        assert_eq!(firing("0 2 * * *", "2027-01-02T01:59:56.5Z"), "2027-01-02T02:00:00Z");
        assert_eq!(firing("*/2 * * * * *", "2027-01-02T00:00:02.9Z"), "2027-01-02T00:00:02Z");
        assert_eq!(firing("*/2 * * * * *", "2027-01-02T00:00:03.2Z"), "2027-01-02T00:00:04Z");
        assert_eq!(firing("@midnight", "2027-01-02T13:00:00Z"), "2027-01-02T00:00:00Z");
    }

    #[test]
    fn day_and_weekday_combine_as_in_vixie_cron() {
        assert_eq!(firing("0 0 13 * 5", "2027-01-14T12:00:00Z"), "2027-01-13T00:00:00Z");
        assert_eq!(firing("0 0 */2 * 1", "2027-01-20T12:00:00Z"), "2027-01-11T00:00:00Z");
    }

    #[test]
    fn a_fixed_time_fires_once_on_both_daylight_saving_nights() {
        assert_eq!(firings_in_berlin("30 2 * * *", "2027-03-27T22:00:00Z"), ["01:00"]);
        assert_eq!(firings_in_berlin("30 2 * * *", "2027-10-30T22:00:00Z"), ["00:30"]);
        assert_eq!(firings_in_berlin("30 2,14 * * *", "2027-10-30T22:00:00Z"), ["00:30"]);
        assert_eq!(firings_in_berlin("0 * * * *", "2027-10-30T22:00:00Z").len(), 6);
    }

    #[test]
    fn what_other_tools_agree_on_is_accepted() {
        for (schedule, last) in [
            ("0 0 9 ? * MON-FRI", "2027-01-01T09:00:00Z"),
            ("0 0 9 ? * 0-4", "2026-12-31T09:00:00Z"),
            ("0 0 9 * * 2-4", "2026-12-31T09:00:00Z"),
            ("0 0 9 * * ? 2025,2028", "2025-12-31T09:00:00Z"),
            ("0 9 L-2 * *", "2026-12-29T09:00:00Z"),
            ("0 9 L-2 feb *", "2026-02-26T09:00:00Z"),
            ("0 22-2 * * *", "2027-01-02T02:00:00Z"),
            ("0 21-3/4 * * *", "2027-01-02T01:00:00Z"),
            ("0 9 * * SUN-TUE,FRI-MON", "2027-01-02T09:00:00Z"),
            ("0 9 * April Thursday", "2026-04-30T09:00:00Z"),
            ("0 9 * september-november fridayL", "2026-11-27T09:00:00Z"),
            ("0 0 9 1-7 * +MON", "2026-12-07T09:00:00Z"),
            ("0 0 9 1 * |MON", "2027-01-01T09:00:00Z"),
        ] {
            assert_eq!(firing(schedule, "2027-01-02T13:00:00Z"), last, "{schedule}");
        }
    }

    #[test]
    fn a_schedule_with_a_year_has_no_firing_before_its_first_or_a_day_after_its_last() {
        let once: Schedule = "0 0 9 2 1 ? 2027".parse().unwrap();
        for (launch, fires) in
            [("02T08:59:50", false), ("02T08:59:58", true), ("03T08:59:59", true), ("03T09:00:00", false)]
        {
            let launch = format!("2027-01-{launch}Z").parse().unwrap();
            assert_eq!(once.firing_for(launch, &TimeZone::UTC).is_ok(), fires, "{launch}");
        }
    }

    #[test]
    fn what_other_tools_differ_on_is_refused_with_what_to_write() {
        for (schedule, advice) in [
            ("0 0 9 ? * 2-6", "MON-FRI in Quartz and XXL-JOB, but TUE-SAT in cron"),
            ("0 0 9 ? * 6L", "FRIL in Quartz and XXL-JOB, but SATL in cron"),
            ("0 0 9 * * 1,7#2 *", "SUN,SAT#2 in Quartz and XXL-JOB, but MON,SUN#2 in cron"),
            ("0 0 9 1-7 * MON", "+MON for both, or as |MON for either"),
            ("0 9 ? * MON-FRI *", "put 0 in front"),
            ("0 9 * * * 2027", "put 0 in front"),
        ] {
            let error = schedule.parse::<Schedule>().unwrap_err().to_string();
            assert!(error.contains(advice), "{schedule}: {error}");
        }
    }

    #[test]
    fn a_crontabs_times_are_written_so_that_any_host_reads_them_alike() {
        for (times, both_days, text) in [
            ("0\t2  * * 1-5", Some(false), "0 2 * * 1-5"),
            ("@daily", Some(false), "@daily"),
            ("0 0 */2 * 1", None, "0 0 */2 * 1"),
            ("0 0 */2 * 1", Some(false), "0 0 */2 * |1"),
            ("0 0 13 * 5", Some(true), "0 0 13 * +5"),
            ("0 0 0 13 * 5", None, "0 0 0 13 * |5"),
            ("0 0 9 ? * 2-6", Some(false), "0 0 9 * * 2-6"),
            ("30 0-6/2 * * *", None, "30 0,2,4,6 * * *"),
        ] {
            assert_eq!(Schedule::of_crontab(times, both_days).unwrap().to_string(), text);
        }
        assert_eq!(firing("0 0 */2 * |1", "2027-01-18T12:00:00Z"), "2027-01-18T00:00:00Z");
        assert_eq!(firing("0 0 */2 * |1", "2027-01-20T12:00:00Z"), "2027-01-19T00:00:00Z");
    }

    #[test]
    fn what_never_fires_is_refused() {
        for bad in [
            "",
            "* * * *",
            "61 * * * *",
            "0 0 30 2 *",
            "@reboot",
            "* * * * * * * *",
            "0 0 L-30 2 *",
            "0 0 L-2W * *",
            "0 0 0 * * ? 27",
            "*/0 * * * *",
            "é * * * *",
        ] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
