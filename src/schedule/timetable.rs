//! All the times at which one job fires.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::expression::Schedule;
use super::zone::Zone;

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

    /// Whether a host whose clock shows `seconds` more than ours fires at `firing` too, and does so
    /// round the clock. That holds for an hourly job when the zones are whole hours apart. It does not
    /// for `0 9-17 * * *`, where the two working days only overlap.
    pub fn is_alike_when_shifted(&self, firing: Timestamp, seconds: i32) -> bool {
        const DAY: i64 = 24 * 60 * 60;
        // Zones differ by quarters of an hour, so this many shifts come round to the same time of day.
        const MOST_SHIFTS: i64 = 96;
        // Wall times are read as times in UTC, which has no daylight saving.
        let wall = Self { schedules: self.schedules.clone(), zone: Zone::utc() };
        let fires_at = |second| Timestamp::from_second(second).is_ok_and(|time| wall.fires_at(time));
        let (ours, shift) = (firing.as_second() + i64::from(self.utc_offset(firing)), i64::from(seconds));
        let midnight = ours - ours.rem_euclid(DAY);
        fires_at(ours + shift)
            && (1..MOST_SHIFTS).all(|times| fires_at(midnight + (ours + shift * times).rem_euclid(DAY)))
    }
}
