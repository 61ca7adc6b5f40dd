//! One cron expression, and when it fires.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::clock::between;

/// A timer that fires this much before its time means the coming firing.
const EARLY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Box<Cron>,
}

impl FromStr for Schedule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "give five fields, six with seconds first, or a name such as @daily";
        let text = text.trim();
        let fields: Vec<_> = text.split_whitespace().rev().collect();
        ensure!(text.starts_with('@') || matches!(fields.len(), 5 | 6), FORM);
        // As in Vixie cron, day and weekday must both match if either starts with a star.
        let both_days =
            [0, 2].iter().any(|index| fields.get(*index).is_some_and(|field| field.starts_with('*')));
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .dom_and_dow(both_days)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = parser.parse(if text == "@midnight" { "@daily" } else { text });
        let cron = cron.map_err(|error| anyhow!("{}; {FORM}", error.to_string().trim_end_matches('.')))?;
        let schedule = Self { text: text.into(), cron: Box::new(cron) };
        schedule.after(Timestamp::UNIX_EPOCH, &TimeZone::UTC)?;
        Ok(schedule)
    }
}

impl Schedule {
    pub fn has_seconds(&self) -> bool {
        self.text.split_whitespace().count() == 6
    }

    /// The latest firing at or before `launch`, unless the nearest is just ahead.
    pub fn firing_for(&self, launch: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let last = self.at_or_before(launch, zone)?;
        let next = self.after(launch, zone)?;
        Ok(if between(launch, next) < EARLY.min(between(last, launch)) { next } else { last })
    }

    pub fn at_or_before(&self, time: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let found = self.cron.find_previous_occurrence(&time.to_zoned_datetime(zone.clone()), true);
        Ok(found.ok().context(NEVER)?.timestamp())
    }

    pub fn after(&self, time: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        Ok(self
            .cron
            .find_next_occurrence(&time.to_zoned_datetime(zone.clone()), false)
            .ok()
            .context(NEVER)?
            .timestamp())
    }
}

const NEVER: &str = "the schedule never fires; check its day and month";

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
    fn what_never_fires_is_refused() {
        for bad in [
            "",
            "* * * *",
            "61 * * * *",
            "0 0 30 2 *",
            "@reboot",
            "* * * * * * *",
            "*/0 * * * *",
            "é * * * *",
        ] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }
}
