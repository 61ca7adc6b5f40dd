//! fcron. It tells a job nothing, so the job's line is looked up in what `fcrontab -l` lists.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::launch::{DAY, Launch, zone_of};
use super::period::Period;
use super::trigger::Trigger;
use crate::clock::{between, later};
use crate::procfs::Stat;
use crate::schedule::{Schedule, Timetable, Zone};

/// A process's start is rounded down to a clock tick.
const ROUNDING: Duration = Duration::from_secs(1);
/// With one of these a line does not simply fire at its times, in the daemon's zone.
const UNKNOWN_OPTIONS: [&str; 7] = ["timezone", "tzdiff", "runfreq", "r", "dayor", "dayand", "runonce"];

/// `job` is the child of `daemon` that we descend from. `None` if its line is for the boot.
pub fn trigger(launch: &Launch, daemon: &Stat, job: &Stat) -> Result<Option<Trigger>> {
    let start = later(launch.start_of(job), ROUNDING);
    // What has run for longer is a service that fcron happened to start.
    if between(start, launch.now) >= DAY {
        return Ok(None);
    }
    let arguments: Vec<_> = job.arguments().iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let command = match &arguments[..] {
        [_, flag, command] if flag == "-c" => command.clone(),
        // The shell has replaced itself with the command.
        words => words.join(" "),
    };
    let list = |user: &[&str]| {
        let output = launch.command("fcrontab").arg("-l").args(user).output();
        output
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            .context("fcrontab cannot be run")
    };
    let mut lines = lines_with(&list(&[])?, &command)?;
    if lines.is_empty() {
        lines = lines_with(&list(&["systab"])?, &command)?;
    }
    of_lines(&lines, start, zone_of(daemon)?)
}

enum When {
    Boot,
    At(Schedule),
    OnceIn(Period),
}

fn of_lines(lines: &[When], start: Timestamp, zone: Zone) -> Result<Option<Trigger>> {
    match lines {
        [] => bail!("no fcrontab that this user may list has its line"),
        [When::Boot] => return Ok(None),
        [When::OnceIn(period)] => {
            return Ok(Some(Trigger {
                is_mailed: true,
                ..period.trigger(start, zone, "fcron", "the line")?
            }));
        }
        _ => {}
    }
    let mut schedules = Vec::new();
    for line in lines {
        let When::At(schedule) = line else { bail!("lines of different kinds have its command") };
        schedules.push(schedule.clone());
    }
    let times: Vec<_> = schedules.iter().map(Schedule::to_string).collect();
    let timetable = Timetable { schedules, zone };
    Ok(Some(Trigger {
        firing: timetable.at_or_before(start).context("its line has not fired yet")?,
        scheduler: "fcron",
        evidence: format!("it is the latest of '{}' in the fcrontab", times.join("' and '")),
        timetable: Some(timetable),
        is_mailed: true,
        leeway: Duration::ZERO,
    }))
}

fn lines_with(table: &str, command: &str) -> Result<Vec<When>> {
    // A shell takes the quotes off the words that it runs.
    let words = |text: &str| -> Vec<String> {
        text.split_whitespace().map(|word| word.replace(['\'', '"'], "")).collect()
    };
    let command = words(command);
    let mut defaults = String::new();
    let mut found = Vec::new();
    for line in table.replace("\\\n", "").lines().map(str::trim) {
        if let Some(options) = line.strip_prefix('!') {
            defaults = if options == "reset" { String::new() } else { format!("{defaults},{options}") };
        } else if line.starts_with(|first: char| "&%@*".contains(first) || first.is_ascii_digit())
            && let Some(head) = words(line).strip_suffix(&command[..])
            && let Some(when) = parse(head, &defaults)?
        {
            found.push(when);
        }
    }
    Ok(found)
}

/// `head` is a line without the command. `None` if more is left than its times and a user's name,
/// as our command is then only the end of that line's.
fn parse(head: &[String], defaults: &str) -> Result<Option<When>> {
    let head: Vec<_> = head.iter().map(String::as_str).collect();
    let (first, fields) = match &head[..] {
        [first, rest @ ..] if first.starts_with(['&', '%', '@']) => (*first, rest),
        all => ("&", all),
    };
    let (kind, options) = first.split_at(1);
    let (name, _) = options.split_once(',').unwrap_or((options, ""));
    let (count, when) = match (kind, name) {
        ("&", _) => (5, at(fields)),
        ("@", "reboot" | "resume") => (0, Ok(When::Boot)),
        ("@", "hourly" | "daily" | "midnight" | "weekly" | "monthly" | "yearly" | "annually") => {
            (0, first.parse().map(When::At))
        }
        ("%", "hourly") => (1, Ok(When::OnceIn(Period::HOUR))),
        ("%", "daily") => (2, Ok(When::OnceIn(Period::DAY))),
        ("%", "weekly") => (2, Ok(When::OnceIn(Period::WEEK_FROM_MONDAY))),
        ("%", "monthly") => (3, Ok(When::OnceIn(Period::MONTH))),
        ("%", _) => bail!("the interval of its line is not an hour, a day, a week or a month"),
        _ => bail!("its line counts the time that each host has been up"),
    };
    if fields.len() != count && fields.len() != count + 1 {
        return Ok(None);
    }
    for option in defaults.split(',').chain(options.split(',')) {
        let name = option.split('(').next().unwrap_or(option);
        // `&5` is short for runfreq(5).
        let is_known = !UNKNOWN_OPTIONS.contains(&name) && name.parse::<u32>().is_err();
        ensure!(is_known, "the option {option} may change when its line fires");
    }
    when.map(Some)
}

fn at(fields: &[&str]) -> Result<When> {
    let [minute, hour, day, month, weekday, ..] = fields else {
        bail!("its line has under five time fields")
    };
    // To fcron a star starts at 0 for days too, so `*/2` is the even ones.
    let day = day.strip_prefix("*/").map_or_else(|| day.to_string(), |step| format!("{step}-31/{step}"));
    let schedule = Schedule::of_crontab(&format!("{minute} {hour} {day} {month} {weekday}"), Some(true));
    schedule.map(When::At).context("the times of its line are not a cron expression")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For the command `job a b`, started on a Saturday.
    fn firing(table: &str) -> Result<Option<String>> {
        let trigger = of_lines(&lines_with(table, "job a b")?, "2027-01-16T13:00:00Z".parse()?, Zone::utc())?;
        Ok(trigger.map(|trigger| trigger.firing.strftime("%F %R").to_string()))
    }

    #[test]
    fn a_line_with_times_or_a_calendar_period_names_its_firing() {
        for (table, expected) in [
            ("# 0 9 * * * job a b\n0 9 * * * nice -n job a b\n0 2 * * * job 'a b'", "2027-01-16 02:00"),
            ("!timezone(UTC)\n!reset\n&bootrun,nice(5) 0 2 * * * root job \\\na b", "2027-01-16 02:00"),
            ("0 2 * * * job a b\n30 12 * * * job a b", "2027-01-16 12:30"),
            ("0 2 */2 * fri job a b", "2027-01-08 02:00"),
            ("@daily job a b", "2027-01-16 00:00"),
            ("%weekly,random * 8-17 job a b", "2027-01-11 00:00"),
        ] {
            assert_eq!(firing(table).unwrap().unwrap(), expected, "{table}");
        }
        assert_eq!(firing("@reboot job a b").unwrap(), None);
    }

    #[test]
    fn any_other_line_is_refused() {
        for times in ["@ 30", "%nightly * 21-23", "&5 0 2 * * *", "!dayor\n0 2 1 * 1", "0-9~5 2 * * *", "#"] {
            assert!(firing(&format!("{times} job a b")).is_err(), "{times}");
        }
    }
}
