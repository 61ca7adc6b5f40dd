//! What a scheduler tells us.

use std::time::Duration;

use jiff::Timestamp;

use crate::schedule::Timetable;

#[derive(Clone, Debug)]
pub struct Trigger {
    /// It may be some hours ahead: anacron can do a day's work before the time that names the day.
    pub firing: Timestamp,
    /// Such as `systemd-timer`, `anacron` or `kubernetes`. It is stored in the run's record.
    pub scheduler: &'static str,
    /// For `--dry-run` and `--verbose`. It never holds a command.
    pub evidence: String,
    /// Where the schedule can be written as cron expressions.
    pub timetable: Option<Timetable>,
    /// Any output becomes a mail, as under cron.
    pub is_mailed: bool,
    /// How long after a firing a healthy host may start it. Until then the job is not overdue.
    pub leeway: Duration,
}
