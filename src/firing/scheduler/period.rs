//! Jobs that run once in each day, week or month, at a time that differs from host to host.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::trigger::Trigger;
use crate::clock::between;
use crate::schedule::{Schedule, Timetable, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    name: &'static str,
    /// Fires as each period begins.
    starts: &'static str,
    /// Fires once in each period, at the time that names it.
    firings: &'static str,
}

impl Period {
    pub const HOUR: Self = Self { name: "hour", starts: "@hourly", firings: "@hourly" };
    pub const DAY: Self = Self { name: "day", starts: "@daily", firings: "@daily" };
    pub const WEEK: Self = Self { name: "week", starts: "@weekly", firings: "@weekly" };
    pub const WEEK_FROM_MONDAY: Self = Self { name: "week", starts: "0 0 * * 1", firings: "0 0 * * 1" };
    pub const MONTH: Self = Self { name: "month", starts: "@monthly", firings: "@monthly" };
    pub const YEAR: Self = Self { name: "year", starts: "@yearly", firings: "@yearly" };

    /// For the scripts in a folder such as `cron.daily`. On a host that has only cron, Debian's
    /// /etc/crontab runs them at these times, so that such a host claims the same firing.
    pub fn of_folder(name: &str) -> Option<Self> {
        match name {
            "cron.hourly" => Some(Self { firings: "17 * * * *", ..Self::HOUR }),
            "cron.daily" => Some(Self { firings: "25 6 * * *", ..Self::DAY }),
            "cron.weekly" => Some(Self { firings: "47 6 * * 7", ..Self::WEEK }),
            "cron.monthly" => Some(Self { firings: "52 6 1 * *", ..Self::MONTH }),
            "cron.yearly" => Some(Self::YEAR),
            _ => None,
        }
    }

    pub fn is_as_long_as(self, other: Self) -> bool {
        self.starts == other.starts
    }

    /// For the period that `start` is in. `job` says what runs, for the evidence.
    pub fn trigger(
        self,
        start: Timestamp,
        zone: Zone,
        scheduler: &'static str,
        job: &str,
    ) -> Result<Trigger> {
        let (starts, firings): (Schedule, Schedule) = (self.starts.parse()?, self.firings.parse()?);
        let (from, until) = (starts.at_or_before(start, &zone.rules)?, starts.after(start, &zone.rules)?);
        let firing = firings.after(from.checked_sub(Duration::from_secs(1))?, &zone.rules)?;
        Ok(Trigger {
            firing,
            scheduler,
            evidence: format!("{scheduler} runs {job} once each {}", self.name),
            timetable: Some(Timetable { schedules: vec![firings], zone }),
            is_mailed: false,
            leeway: between(firing, until),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firing(period: Period, start: &str) -> String {
        let zone = Zone::named("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let trigger = period.trigger(start.parse().unwrap(), zone.clone(), "anacron", "it").unwrap();
        trigger.firing.to_zoned_datetime(zone.rules).strftime("%F %R").to_string()
    }

    #[test]
    fn every_start_in_a_period_names_one_firing() {
        let folder = |name| Period::of_folder(name).unwrap();
        for start in ["2027-03-28T00:00:00+01:00", "2027-03-28T03:10:00+02:00", "2027-03-28T23:59:59+02:00"] {
            assert_eq!(firing(Period::DAY, start), "2027-03-28 00:00");
            assert_eq!(firing(folder("cron.daily"), start), "2027-03-28 06:25");
            assert_eq!(firing(folder("cron.weekly"), start), "2027-03-28 06:47");
            assert_eq!(firing(folder("cron.monthly"), start), "2027-03-01 06:52");
        }
        assert_eq!(firing(Period::WEEK, "2027-04-03T23:00:00+02:00"), "2027-03-28 00:00");
    }
}
