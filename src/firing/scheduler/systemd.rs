//! A systemd timer, and systemd-cron, which turns each crontab line into one.
//!
//! A timer is never early, and counts its next elapse from its last. So the latest calendar time at
//! or before the elapse is new to this host, and the same on every host, whatever delay or catch-up
//! made it late.
//!
//! Since version 252 a service gets `TRIGGER_UNIT` and the time of the elapse. They show only that
//! the service has a timer: 252 can repeat those of the first elapse at every later start, also at
//! one by hand. So systemd is asked for the rest.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::calendar;
use super::launch::{DAY, Launch};
use super::period::Period;
use super::systemctl::Properties;
use super::trigger::Trigger;
use crate::clock::between;
use crate::procfs::Stat;
use crate::schedule::{Timetable, Zone};

const SYSTEMD_CRON: &str = "systemd-cron";

/// Where the files of units are. The last is below a user's home.
const UNIT_FOLDERS: [&str; 7] = [
    "/etc/systemd/system",
    "/run/systemd/transient",
    "/run/systemd/generator",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/usr/local/lib/systemd/system",
    ".config/systemd/user",
];

/// The timer that has the name of our own service, for where `TRIGGER_UNIT` is missing: systemd
/// before 252 does not set it, and sudo removes it. `cgroups` is the text of /proc/self/cgroup.
pub fn timer_named_like_service(cgroups: &str, home: &Path) -> Option<String> {
    let service = cgroups.lines().find_map(|line| line.rsplit('/').next()?.strip_suffix(".service"))?;
    // `backup@db.timer` comes from the file `backup@.timer`.
    let template = service.split_inclusive('@').next()?;
    let exists = |name: &str| {
        UNIT_FOLDERS.iter().any(|folder| home.join(folder).join(format!("{name}.timer")).exists())
    };
    (exists(service) || (template != service && exists(template))).then(|| format!("{service}.timer"))
}

/// `None` if this start has no firing: it was by hand, or the timer only follows the boot.
pub fn of_timer(launch: &Launch, unit: &str) -> Result<Option<Trigger>> {
    // Its times are those at which anacron looks for work, not those of any job.
    ensure!(unit != "anacron.timer", "the anacron that it ran is not among our visible parents");
    let invocation = (launch.variable)("INVOCATION_ID").unwrap_or_default();
    let Some(timer) = Timer::that_elapsed(unit, &invocation, &|unit| Properties::of(unit, launch))? else {
        return Ok(None);
    };
    // A timer that we found by its name alone may never have been started.
    if (launch.variable)("TRIGGER_UNIT").is_none() && timer.0.get("SubState") == "dead" {
        return Ok(None);
    }
    // A timer that was restarted has forgotten its elapse.
    let elapsed = timer.last_elapse().unwrap_or(launch.now);
    // What has run for longer is a service that a timer happened to start.
    if between(elapsed, launch.now) >= DAY {
        return Ok(None);
    }
    timer.trigger(elapsed, &Zone::of_host()?)
}

/// systemd-cron's timer for a folder starts a target, which tells the service nothing. `None` if
/// `process` runs some other folder.
pub fn of_run_parts(launch: &Launch, process: &Stat) -> Result<Option<Trigger>> {
    let Some(folder) = process.arguments().pop() else { return Ok(None) };
    of_folder(Path::new(&folder), launch.start_of(process), &Zone::of_host()?)
}

fn of_folder(folder: &Path, start: Timestamp, zone: &Zone) -> Result<Option<Trigger>> {
    let name = folder.strip_prefix("/etc").ok().and_then(Path::to_str).unwrap_or_default();
    let Some(period) = Period::of_folder(name) else { return Ok(None) };
    period.trigger(start, zone.clone(), SYSTEMD_CRON, name).map(Some)
}

struct Timer(Properties);

impl Timer {
    /// Of the timers of the service that `unit` starts. `None` only if the start was surely by hand.
    fn that_elapsed(
        unit: &str,
        invocation: &str,
        show: &dyn Fn(&str) -> Result<Properties>,
    ) -> Result<Option<Self>> {
        let named = Self(show(unit)?);
        ensure!(named.0.get("LoadState") == "loaded", "systemd no longer has that timer");
        // A timer is `running` from its elapse until its service stops.
        if named.0.get("SubState") == "running" {
            return Ok(Some(named));
        }
        let service = show(named.0.get("Unit"))?;
        let mut timers = vec![named];
        for other in service.get("TriggeredBy").split(' ') {
            if other != unit && other.ends_with(".timer") {
                timers.push(Self(show(other)?));
            }
        }
        // The timer also waits again when `Restart=` starts the service anew, when the service has
        // left us behind, and when the timer was itself restarted, which clears its last elapse.
        let is_own_start = service.get("NRestarts") == "0"
            && service.get("InvocationID") == invocation
            && service.get("ActiveState").starts_with("activ");
        let is_by_hand = is_own_start
            && timers.iter().all(|timer| timer.0.get("SubState") == "waiting")
            && timers.iter().any(|timer| timer.0.get("LastTriggerUSecMonotonic") != "0");
        Ok(timers.into_iter().max_by_key(Self::last_elapse).filter(|_| !is_by_hand))
    }

    /// From a text such as `Sat 2027-01-02 02:00:31 UTC`.
    fn last_elapse(&self) -> Option<Timestamp> {
        let (_, time) = self.0.get("LastTriggerUSec").split_once(' ')?;
        time.replace(" UTC", "Z").parse().ok()
    }

    fn trigger(&self, elapsed: Timestamp, host: &Zone) -> Result<Option<Trigger>> {
        ensure!(
            !self.0.all("TimersMonotonic").any(|value| value.starts_with("{ OnUnit")),
            "with OnUnitActiveSec= or OnUnitInactiveSec= each host counts from its own last run"
        );
        // systemd-cron may give each script in /etc/cron.daily a timer of its own.
        let source = Path::new(self.0.get("SourcePath")).parent();
        if let Some(folder) = source
            && let Some(trigger) = of_folder(folder, elapsed, host)?
        {
            return Ok(Some(Trigger { is_mailed: true, ..trigger }));
        }
        let calendars = self.calendars();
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
        let timetable = merge(timetables);
        let has_next = timetable.as_ref().is_some_and(|timetable| timetable.after(firing).is_some());
        ensure!(
            has_next || between(firing, elapsed) < DAY,
            "its firing of {firing} is over a day old, so the store may have forgotten that it ran"
        );
        let unit = self.0.get("Id");
        let is_from_crontab = unit.starts_with("cron-") && source.is_some();
        Ok(Some(Trigger {
            firing,
            scheduler: if is_from_crontab { SYSTEMD_CRON } else { "systemd-timer" },
            evidence: format!("{unit} elapsed at {elapsed:.0}, with OnCalendar={}", calendars.join(" and ")),
            timetable,
            // Since its version 2, systemd-cron mails what a line prints.
            is_mailed: is_from_crontab,
            leeway: self.leeway(),
        }))
    }

    fn calendars(&self) -> Vec<&str> {
        let values = self.0.all("TimersCalendar");
        values.filter_map(|value| Some(value.strip_prefix("{ OnCalendar=")?.split_once(" ;")?.0)).collect()
    }

    fn leeway(&self) -> Duration {
        let delays = ["AccuracyUSec", "RandomizedDelayUSec", "RandomizedOffsetUSec"];
        let spans = delays.into_iter().filter_map(|name| humantime::parse_duration(self.0.get(name)).ok());
        spans.fold(Duration::ZERO, Duration::saturating_add)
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

    #[test]
    fn a_timer_is_found_by_the_name_of_our_service() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".config/systemd/user");
        std::fs::create_dir_all(&folder).unwrap();
        for name in ["report.timer", "backup@.timer"] {
            std::fs::write(folder.join(name), "").unwrap();
        }
        let timer = |cgroups| timer_named_like_service(cgroups, home.path());
        assert_eq!(timer("0::/system.slice/report.service\n").unwrap(), "report.timer");
        assert_eq!(
            timer("2:cpu:/\n1:name=systemd:/system.slice/system-backup.slice/backup@db.service\n").unwrap(),
            "backup@db.timer"
        );
        assert_eq!(timer("0::/system.slice/web.service\n"), None);
        assert_eq!(timer("0::/user.slice/session-3.scope\n"), None);
    }

    fn trigger(properties: &str, elapsed: &str) -> Result<Option<Trigger>> {
        Timer(Properties(properties.into())).trigger(elapsed.parse().unwrap(), &Zone::named("CET-1").unwrap())
    }

    fn firing(properties: &str, elapsed: &str) -> String {
        trigger(properties, elapsed).unwrap().unwrap().firing.to_string()
    }

    /// The timer that counts when the variables name a.timer. Each unit has these properties, and
    /// else those of a service that was started by hand.
    fn elapsed(a: &str, b: &str, service: &str) -> Option<String> {
        const USUAL: &str = "LoadState=loaded\nSubState=waiting\nUnit=s.service\nLastTriggerUSecMonotonic=1h\n\
            TriggeredBy=a.timer b.timer\nNRestarts=0\nInvocationID=1f\nActiveState=activating";
        let show = |unit: &str| {
            let own = match unit {
                "a.timer" => format!("{a}\nLastTriggerUSec=Sat 2027-01-02 02:00:31 UTC"),
                "b.timer" => b.into(),
                _ => service.into(),
            };
            Ok(Properties(format!("Id={unit}\n{own}\n{USUAL}")))
        };
        Timer::that_elapsed("a.timer", "1f", &show).unwrap().map(|timer| timer.0.get("Id").into())
    }

    #[test]
    fn only_a_start_that_was_surely_by_hand_has_no_timer() {
        assert_eq!(elapsed("", "", ""), None);
        assert_eq!(elapsed("SubState=running", "", "").unwrap(), "a.timer");
        let later = "SubState=running\nLastTriggerUSec=Sat 2027-01-02 14:00:00 UTC";
        assert_eq!(elapsed("", later, "").unwrap(), "b.timer");
        for service in ["NRestarts=1", "ActiveState=inactive", "InvocationID=2e"] {
            assert_eq!(elapsed("", "", service).unwrap(), "a.timer");
        }
        let restarted = "LastTriggerUSecMonotonic=0";
        assert_eq!(elapsed(restarted, restarted, "").unwrap(), "a.timer");
    }

    #[test]
    fn however_late_a_timer_elapses_it_names_its_calendar_time() {
        for elapsed in ["2027-01-02T01:00:00Z", "2027-01-02T13:00:00Z", "2027-01-03T00:59:59Z"] {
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
    fn the_last_time_of_a_calendar_is_caught_up_only_for_a_day() {
        let once = NIGHTLY.replace("*-*-*", "2027-01-02");
        assert_eq!(firing(&once, "2027-01-02T23:00:00Z"), "2027-01-02T01:00:00Z");
        assert!(trigger(&once, "2027-01-04T00:00:00Z").is_err());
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
