//! A systemd timer, and systemd-cron, which turns each crontab line into one.
//!
//! Since version 252 the service is told which timer elapsed and when. A timer is never early, and
//! counts its next elapse from its last. So the latest calendar time at or before the elapse is new
//! to this host, and the same on every host, whatever delay or catch-up made it late.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::calendar;
use super::launch::{DAY, Launch};
use super::period::Period;
use super::trigger::Trigger;
use crate::clock::between;
use crate::procfs::Stat;
use crate::schedule::{Timetable, Zone};

const PROPERTIES: &str = "TimersCalendar,TimersMonotonic,AccuracyUSec,RandomizedDelayUSec,RandomizedOffsetUSec,\
    SourcePath,LoadState";
const SYSTEMD_CRON: &str = "systemd-cron";

/// `None` if the timer has no firings, as one that only follows the boot.
pub fn of_timer(launch: &Launch, unit: &str) -> Result<Option<Trigger>> {
    // Its times are those at which anacron looks for work, not those of any job.
    ensure!(unit != "anacron.timer", "the anacron that it ran is not among our visible parents");
    let elapsed = (launch.variable)("TRIGGER_TIMER_REALTIME_USEC")
        .and_then(|micros| Timestamp::from_microsecond(micros.parse().ok()?).ok())
        .context("TRIGGER_TIMER_REALTIME_USEC does not say when")?;
    // What has run for longer is a service that a timer happened to start.
    if between(elapsed, launch.now) >= DAY {
        return Ok(None);
    }
    Timer { unit, properties: &show(launch, unit)? }.trigger(elapsed, &Zone::of_host()?)
}

/// systemd-cron's timer for a folder starts a target, which tells the service nothing. `None` if
/// `process` runs some other folder.
pub fn of_run_parts(launch: &Launch, process: &Stat) -> Result<Option<Trigger>> {
    let Some(folder) = process.arguments().pop() else { return Ok(None) };
    of_folder(Path::new(&folder), launch.start_of(process), &Zone::of_host()?)
}

fn of_folder(folder: &Path, start: Timestamp, zone: &Zone) -> Result<Option<Trigger>> {
    let name = folder.strip_prefix("/etc").ok().and_then(Path::to_str).unwrap_or_default();
    Period::of_folder(name).map(|period| period.trigger(start, zone.clone(), SYSTEMD_CRON, name)).transpose()
}

/// The manager is asked, as only it knows what it has loaded from units, drop-ins and generators.
fn show(launch: &Launch, unit: &str) -> Result<String> {
    // Only a user's manager sets this.
    let manager = if (launch.variable)("MANAGERPID").is_some() { "--user" } else { "--system" };
    // A crontab or a unit may have set a PATH that lacks systemctl.
    let path = (launch.variable)("PATH").map_or_else(String::new, |path| format!(":{path}"));
    let output = Command::new("systemctl")
        .args([manager, "show", "--property", PROPERTIES, "--", unit])
        .env("PATH", format!("/usr/bin:/bin{path}"))
        .output()
        .context("systemctl cannot be run")?;
    ensure!(
        output.status.success(),
        "systemctl show failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

struct Timer<'a> {
    unit: &'a str,
    /// As `systemctl show` prints them.
    properties: &'a str,
}

impl Timer<'_> {
    fn trigger(&self, elapsed: Timestamp, host: &Zone) -> Result<Option<Trigger>> {
        ensure!(self.values("LoadState").eq(["loaded"]), "systemd no longer has that timer");
        if self.values("TimersMonotonic").any(|value| value.starts_with("{ OnUnit")) {
            bail!("with OnUnitActiveSec= or OnUnitInactiveSec= each host counts from its own last run");
        }
        // systemd-cron may give each script in /etc/cron.daily a timer of its own.
        let source = self.values("SourcePath").next().map(Path::new);
        if let Some(trigger) =
            of_folder(source.and_then(Path::parent).unwrap_or(Path::new("")), elapsed, host)?
        {
            return Ok(Some(trigger));
        }
        let calendars: Vec<_> = self
            .values("TimersCalendar")
            .filter_map(|value| Some(value.strip_prefix("{ OnCalendar=")?.split_once(" ;")?.0))
            .collect();
        let mut timetables = Vec::new();
        for text in &calendars {
            timetables
                .push(timetable(text, host).with_context(|| format!("OnCalendar={text} cannot be used"))?);
        }
        // With no such time yet, something else made it elapse, such as OnBootSec=.
        let Some(firing) = timetables.iter().filter_map(|timetable| timetable.at_or_before(elapsed)).max()
        else {
            return Ok(None);
        };
        let is_from_crontab = self.unit.starts_with("cron-") && source.is_some();
        Ok(Some(Trigger {
            firing,
            scheduler: if is_from_crontab { SYSTEMD_CRON } else { "systemd-timer" },
            evidence: format!(
                "{} elapsed at {elapsed:.0}, with OnCalendar={}",
                self.unit,
                calendars.join(" and ")
            ),
            timetable: merge(timetables),
            is_mailed: false,
            leeway: self.leeway(),
        }))
    }

    fn leeway(&self) -> Duration {
        let delays = ["AccuracyUSec", "RandomizedDelayUSec", "RandomizedOffsetUSec"];
        let spans = delays.into_iter().flat_map(|name| self.values(name));
        spans
            .filter_map(|span| humantime::parse_duration(span).ok())
            .fold(Duration::ZERO, Duration::saturating_add)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let values =
            self.properties.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='));
        values.filter(|value| !value.is_empty())
    }
}

/// A calendar with no zone is in the host's. `TZ` in the service's environment does not change that.
fn timetable(text: &str, host: &Zone) -> Result<Timetable> {
    let (schedule, zone) = calendar::parse(text)?;
    Ok(Timetable { schedules: vec![schedule], zone: zone.map_or_else(|| Ok(host.clone()), str::parse)? })
}

/// `None` if their zones differ.
fn merge(timetables: Vec<Timetable>) -> Option<Timetable> {
    let zone = timetables.first()?.zone.clone();
    let is_one_zone = timetables.iter().all(|timetable| timetable.zone.name == zone.name);
    let schedules = timetables.into_iter().flat_map(|timetable| timetable.schedules).collect();
    is_one_zone.then_some(Timetable { schedules, zone })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIGHTLY: &str = "TimersCalendar={ OnCalendar=*-*-* 02:00:00 ; next_elapse=(null) }\n";
    const AT_BOOT: &str = "TimersMonotonic={ OnBootUSec=5min ; next_elapse=5min }\n";

    fn trigger(properties: &str, elapsed: &str) -> Result<Option<Trigger>> {
        let properties = &format!("{properties}LoadState=loaded\n");
        Timer { unit: "a.timer", properties }
            .trigger(elapsed.parse().unwrap(), &Zone::named("CET-1").unwrap())
    }

    fn firing(properties: &str, elapsed: &str) -> String {
        trigger(properties, elapsed).unwrap().unwrap().firing.to_string()
    }

    #[test]
    fn however_late_a_timer_elapses_it_names_its_calendar_time() {
        for elapsed in ["2027-01-02T01:00:00.000001Z", "2027-01-02T13:00:00Z", "2027-01-03T00:59:59.9Z"] {
            assert_eq!(firing(NIGHTLY, elapsed), "2027-01-02T01:00:00Z");
            assert_eq!(firing(&format!("{AT_BOOT}{NIGHTLY}"), elapsed), "2027-01-02T01:00:00Z");
        }
        let delayed = format!("{NIGHTLY}AccuracyUSec=1min\nRandomizedDelayUSec=1h 30min\n");
        assert_eq!(
            trigger(&delayed, "2027-01-02T13:00:00Z").unwrap().unwrap().leeway,
            Duration::from_mins(91)
        );
    }

    #[test]
    fn calendars_in_two_zones_give_a_firing_and_no_timetable() {
        let both =
            format!("{NIGHTLY}TimersCalendar={{ OnCalendar=*-*-* 12:00:00 UTC ; next_elapse=(null) }}\n");
        let trigger = trigger(&both, "2027-01-02T13:00:00Z").unwrap().unwrap();
        assert_eq!(trigger.firing.to_string(), "2027-01-02T12:00:00Z");
        assert!(trigger.timetable.is_none());
    }

    #[test]
    fn a_boot_is_no_firing_and_an_interval_is_refused() {
        assert!(trigger(AT_BOOT, "2027-01-02T13:00:00Z").unwrap().is_none());
        let interval = format!("{AT_BOOT}TimersMonotonic={{ OnUnitActiveUSec=5min ; next_elapse=0 }}\n");
        assert!(trigger(&interval, "2027-01-02T13:00:00Z").is_err());
    }

    #[test]
    fn a_timer_for_a_daily_script_names_what_cron_would() {
        let script = format!("{NIGHTLY}SourcePath=/etc/cron.daily/report\n");
        assert_eq!(firing(&script, "2027-01-02T01:00:01Z"), "2027-01-02T05:25:00Z");
    }
}
