//! A firing as a person names it.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};

use super::timetable::Timetable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tick {
    Instant(Timestamp),
    /// In the zone that the job fires by.
    WallTime(DateTime),
    /// The one firing of that day, in that zone.
    Day(Date),
}

impl FromStr for Tick {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let tick = match text.parse() {
            Ok(time) => Some(Self::Instant(time)),
            Err(_) if text.contains(['T', 't', ' ']) => text.parse().ok().map(Self::WallTime),
            Err(_) => text.parse().ok().map(Self::Day),
        };
        tick.ok_or("write a date such as 2027-01-31, or a time such as 2027-01-31T02:00 or 2027-01-31T02:00Z")
    }
}

impl Tick {
    /// The firing that it names, which must have come by `now`. An error has the remedy.
    pub fn firing(self, timetable: &Timetable, now: Timestamp) -> Result<Timestamp, String> {
        let (first, last) = self.bounds(timetable).map_err(|_| "--tick is out of range; check its year")?;
        let mut firings: Vec<_> = timetable.fires_at(first).then_some(first).into_iter().collect();
        match self {
            Self::Day(_) => {
                firings.extend(timetable.firings_after(first).take(2).filter(|time| *time < last))
            }
            _ => firings.extend((first != last && timetable.fires_at(last)).then_some(last)),
        }
        let latest = |time| {
            let firing = timetable.at_or_before(time);
            firing.map_or("check the job's schedule".into(), |firing| format!("try --tick {firing}"))
        };
        match firings[..] {
            [firing] if firing <= now => Ok(firing),
            [firing] => Err(format!("the firing of {firing} is still to come; {}", latest(now))),
            [] => Err(format!(
                "--tick names no firing of '{}' in {}; {}",
                timetable.expressions().join("', '"),
                timetable.zone.name,
                latest(first.min(now))
            )),
            [firing, ..] => Err(format!("--tick fits more than one firing; name one, as in --tick {firing}")),
        }
    }

    /// A day's start and end, or the two readings of a time that the clock shows twice.
    fn bounds(self, timetable: &Timetable) -> Result<(Timestamp, Timestamp), jiff::Error> {
        let zone = &timetable.zone.rules;
        Ok(match self {
            Self::Instant(time) => (time, time),
            Self::WallTime(time) => {
                (zone.to_ambiguous_timestamp(time).earlier()?, zone.to_ambiguous_timestamp(time).later()?)
            }
            Self::Day(day) => (zone.to_timestamp(day.into())?, zone.to_timestamp(day.tomorrow()?.into())?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firing(schedule: &str, tick: &str) -> String {
        let timetable =
            Timetable { schedules: vec![schedule.parse().unwrap()], zone: "Europe/Berlin".parse().unwrap() };
        let now = "2027-01-10T12:00Z".parse().unwrap();
        tick.parse::<Tick>().unwrap().firing(&timetable, now).map_or_else(|why| why, |time| time.to_string())
    }

    #[test]
    fn it_names_one_firing_that_has_come() {
        for tick in ["2027-01-05", "2027-01-05 00:00", "2027-01-05T00:00:00", "2027-01-04T23:00Z"] {
            assert_eq!(firing("0 0 * * *", tick), "2027-01-04T23:00:00Z");
        }
        assert!(firing("0 0 * * *", "2027-01-05T00:01").ends_with("try --tick 2027-01-04T23:00:00Z"));
        assert!(firing("0 0 * * 1", "2027-01-05").contains("names no firing"));
        assert!(firing("0 14 * * *", "2027-01-10").contains("still to come"));
        assert!(firing("0 0,12 * * *", "2027-01-05").contains("more than one"));
        assert!(firing("30 * * * *", "2026-10-25T02:30").contains("more than one"));
        assert!(firing("0 0 * * *", "9999-12-31").contains("out of range"));
        assert!("yesterday".parse::<Tick>().is_err());
    }
}
