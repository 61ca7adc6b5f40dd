//! Whether a call's `--schedule` agrees with the times of its line.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::options::Options;
use crate::crontab::Entry;
use crate::schedule::{Schedule, Zone};

/// The firings after these many instants are compared. They spread over a year, and over all
/// hours and weekdays.
const PROBES: u32 = 100;
const PROBE_STEP: Duration = Duration::from_mins(5279);
/// A line that calls this soon after a firing, and again before the next, is there to catch up.
const CATCH_UP: Duration = Duration::from_hours(1);
const SECOND: Duration = Duration::from_secs(1);

/// Remembers the comparisons that it has made.
#[derive(Default)]
pub struct Schedules(HashMap<String, Option<Timestamp>>);

impl Schedules {
    pub fn fault(&mut self, job: &Entry, options: &Options) -> Option<String> {
        let claim = &options.claim;
        let Some(schedule) = &claim.schedule else {
            return launch_fault(job).filter(|_| claims_by_launch(options));
        };
        let (times, line_zone) = (job.times.expression(), job.zone().map(String::from_utf8_lossy));
        let zone_name = claim.tz.as_ref().map(|zone| zone.name.as_str());
        if times == schedule.to_string() && line_zone.as_deref() == zone_name {
            return None;
        }
        let compare = || {
            let line_zone = line_zone.as_deref().map_or_else(Zone::of_process, str::parse)?.rules;
            first_miss(
                schedule,
                &claim.tz.clone().map_or_else(Zone::of_process, Ok)?.rules,
                &times.parse()?,
                &line_zone,
            )
        };
        let question = format!("{times}\n{line_zone:?}\n{schedule}\n{zone_name:?}");
        // Times that `--schedule` cannot express, such as @reboot, give nothing to compare.
        let missed = (*self.0.entry(question).or_insert_with(|| compare().unwrap_or_default()))?;
        let zone = line_zone.map_or(" and no --tz".into(), |zone| format!(" --tz {zone}"));
        Some(format!(
            "--schedule '{schedule}' fires at {missed}, and its line does not; write --schedule '{times}'{zone}"
        ))
    }
}

/// Why a call without `--schedule` cannot tell its firing, even if it finds its line.
fn launch_fault(job: &Entry) -> Option<String> {
    if job.times.has_seconds() {
        let cause = "cronlock would take all the firings of one minute for a single one";
        Some(format!("{cause}; add --schedule '{}'", job.times.expression()))
    } else if job.needs_schedule()
        && !job.times.is_reboot()
        && !job.times.tells_firings_apart(job.random_delay())
    {
        Some(
            "its random delay can reach its next firing, so it can run on several hosts; shorten the delay"
                .into(),
        )
    } else {
        None
    }
}

/// Where the line cannot be read, a call claims the minute of its launch.
pub fn launch_note(job: &Entry, options: &Options) -> Option<String> {
    (claims_by_launch(options) && job.needs_schedule() && !job.times.is_reboot()).then(|| {
        format!(
            "the minute of its launch does not name its firing; for hosts that run 0.1.1 or may not read this \
             crontab, add --schedule '{}'",
            job.times.expression()
        )
    })
}

fn claims_by_launch(Options { claim, sharing, .. }: &Options) -> bool {
    claim.schedule.is_none()
        && claim.id.is_none()
        && !claim.lock_only
        && !sharing.shared
        && sharing.slots.is_none()
}

fn first_miss(
    schedule: &Schedule,
    zone: &TimeZone,
    line: &Schedule,
    line_zone: &TimeZone,
) -> Result<Option<Timestamp>> {
    let now = Timestamp::now();
    for probe in 0..PROBES {
        let firing = schedule.after(now.checked_add(PROBE_STEP * probe)?, zone)?;
        // A line without seconds can serve any second of its minute, with a sleep or a loop.
        let second = if line.has_seconds() { 0 } else { firing.as_second().rem_euclid(60) };
        let call =
            line.after(Timestamp::from_second(firing.as_second() - second)?.checked_sub(SECOND)?, line_zone)?;
        let catches_up = call < firing.checked_add(CATCH_UP)?
            && line.after(call, line_zone)? < schedule.after(firing, zone)?;
        if call > firing && !catches_up {
            return Ok(Some(firing));
        }
    }
    Ok(None)
}
