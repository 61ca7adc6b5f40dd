//! All the times at which one job fires.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::expression::Schedule;
use super::zone::Zone;
use crate::clock::{between, later};

/// How many firings are looked at to learn something about all of them.
const SAMPLE: usize = 8;

#[derive(Clone, Debug)]
pub struct Timetable {
    /// The job fires whenever any of them does.
    pub schedules: Vec<Schedule>,
    pub zone: Zone,
}

impl Timetable {
    /// In an order that does not depend on that of the lines.
    pub fn expressions(&self) -> Vec<String> {
        let unique: BTreeSet<_> = self.schedules.iter().map(Schedule::to_string).collect();
        unique.into_iter().collect()
    }

    pub fn at_or_before(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedules.iter().filter_map(|schedule| schedule.at_or_before(time, &self.zone.rules).ok()).max()
    }

    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        self.schedules.iter().filter_map(|schedule| schedule.after(time, &self.zone.rules).ok()).min()
    }

    pub fn fires_at(&self, time: Timestamp) -> bool {
        self.at_or_before(time) == Some(time)
    }

    /// The firings after `time`, in order.
    pub fn firings_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(time), |last| self.after(*last))
    }

    /// Seconds east of UTC.
    pub fn utc_offset(&self, time: Timestamp) -> i32 {
        self.zone.rules.to_offset(time).seconds()
    }

    /// Whether a host whose clock shows `seconds` more than ours fires at the same instants, as it
    /// does for an hourly job when that is whole hours.
    pub fn is_alike_when_shifted(&self, seconds: i32) -> bool {
        // Judged in UTC, which has no daylight saving, from a Thursday to a day that is in another
        // month, so that a schedule for some weekdays, days or months does not pass.
        const DAY: Duration = Duration::from_hours(24);
        let utc = Self { schedules: self.schedules.clone(), zone: Zone::utc() };
        let shift = SignedDuration::from_secs(seconds.into());
        let hours = (0..24).map(|hour| later(Timestamp::UNIX_EPOCH, Duration::from_hours(hour)));
        let days = (1..=366).map(|day| later(Timestamp::UNIX_EPOCH, DAY * day));
        let fires_daily = |day: Timestamp| utc.after(day).is_some_and(|next| between(day, next) <= DAY);
        let has_twin =
            |firing: Timestamp| firing.checked_add(shift).is_ok_and(|shifted| utc.fires_at(shifted));
        hours.flat_map(|hour| utc.firings_after(hour).take(SAMPLE)).all(has_twin)
            && days.into_iter().all(fires_daily)
    }
}
