//! What a key knows of when its job fires. The command is never stored.

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::schedule::{Timetable, Zone};
use crate::store::record::{Unknown, is_default};

/// The schedule of the host that came last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calendar {
    /// Cron expressions, one for each of that host's lines.
    pub schedules: Vec<String>,
    pub zone: String,
    /// Seconds east of UTC, for a host that does not know the zone.
    pub utc_offset: i32,
    /// The latest firing that has run, or is on record as a miss.
    pub latest: Timestamp,
    /// The firing after that.
    pub next: Option<Timestamp>,
    /// The job may not be called at every firing, so none counts as absent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_irregular: bool,
    /// The longest that a launch has taken to call cronlock, in seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub longest_delay: u64,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Calendar {
    pub fn new(timetable: &Timetable, latest: Timestamp) -> Self {
        Self {
            schedules: timetable.expressions(),
            zone: timetable.zone.name.clone(),
            utc_offset: timetable.utc_offset(latest),
            latest,
            next: timetable.after(latest),
            is_irregular: false,
            longest_delay: 0,
            unknown: Unknown::new(),
        }
    }

    pub fn timetable(&self) -> Timetable {
        let fixed = |_| {
            let offset = Offset::from_seconds(self.utc_offset).unwrap_or(Offset::UTC);
            Zone { name: self.zone.clone(), rules: TimeZone::fixed(offset) }
        };
        self.timetable_in(Zone::named(&self.zone).unwrap_or_else(fixed))
    }

    /// An expression that only a later release can read is left out.
    pub fn timetable_in(&self, zone: Zone) -> Timetable {
        Timetable { schedules: self.schedules.iter().filter_map(|text| text.parse().ok()).collect(), zone }
    }
}

/// The latest firing that a host in one time zone has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ZoneMark {
    pub firing: Timestamp,
    /// The one before it, to go back to if its job never starts.
    pub previous: Option<Timestamp>,
    pub utc_offset: i32,
    pub node: String,
    /// A digest of that host's schedules, if they are known.
    pub schedules: Option<String>,
}

impl ZoneMark {
    /// What that host's clock showed, as seconds since 1970.
    pub fn wall_time(&self) -> i64 {
        self.firing.as_second() + i64::from(self.utc_offset)
    }
}
