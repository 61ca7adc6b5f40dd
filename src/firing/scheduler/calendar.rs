//! systemd's `OnCalendar=`, as a cron expression.

use anyhow::{Context, Result, bail};

use crate::schedule::Schedule;

/// `text` is in the form that systemd prints: `[WEEKDAYS] YEAR-MONTH-DAY HOUR:MINUTE:SECOND [ZONE]`.
/// Also gives the zone.
pub fn parse(text: &str) -> Result<(Schedule, Option<&str>)> {
    let mut words = text.split(' ').peekable();
    let weekdays = words.next_if(|word| word.starts_with(|first: char| first.is_ascii_alphabetic()));
    let (date, time, zone) =
        (words.next().unwrap_or_default(), words.next().unwrap_or_default(), words.next());
    let (date, time): (Vec<_>, Vec<_>) = (date.split(['-', '~']).collect(), time.split(':').collect());
    let (&[year, month, day], &[hour, minute, second]) = (&date[..], &time[..]) else {
        bail!("it is in no known form");
    };
    let day =
        if text.contains('~') { from_end(day).context("its day is in no known form")? } else { field(day) };
    let weekdays = match weekdays {
        None => "*".into(),
        Some(names) if day == "*" => field(names),
        // To systemd, day and weekday must both match.
        Some(names) => format!("+{}", field(names)),
    };
    let mut fields = vec![field(second), field(minute), field(hour), day, field(month), weekdays];
    if year != "*" {
        fields.push(field(year));
    } else if second == "00" {
        fields.remove(0);
    }
    Ok((fields.join(" ").parse()?, zone))
}

fn field(text: &str) -> String {
    let number = |text: &str| text.parse::<u32>().map_or_else(|_| text.into(), |number| number.to_string());
    let item = |item: &str| item.split("..").map(number).collect::<Vec<_>>().join("-");
    text.split(',').map(item).collect::<Vec<_>>().join(",")
}

/// After `~`, day 1 is the month's last. A step goes towards the end of the month.
fn from_end(days: &str) -> Option<String> {
    let mut found = Vec::new();
    for item in days.split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (nearest, furthest) = match range.split_once("..") {
            Some(ends) => ends,
            None if item.contains('/') => ("1", range),
            None => (range, range),
        };
        let (nearest, furthest): (u8, u8) = (nearest.parse().ok()?, furthest.parse().ok()?);
        let step = step.parse().ok().filter(|step| *step > 0)?;
        for day in (nearest..=furthest).rev().step_by(step) {
            found.push(format!("L-{}", day.checked_sub(1)?));
        }
    }
    Some(found.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_calendar_becomes_an_expression() {
        for (calendar, expression, zone) in [
            ("*-*-* 02:00:00", "0 2 * * *", None),
            ("Mon..Fri *-*-* 07..23:30:00 UTC", "30 7-23 * * Mon-Fri", Some("UTC")),
            ("Sat *-01,07-01..07 00:00:00 Europe/Berlin", "0 0 1-7 1,7 +Sat", Some("Europe/Berlin")),
            ("*-*-* *:*:00/15", "00/15 * * * * *", None),
            ("2027-03-05 05:40:00", "0 40 5 5 3 * 2027", None),
            ("*-02~03 00:00:00", "0 0 L-2 2 *", None),
            ("Mon *-05~07/3 00:00:00", "0 0 L-6,L-3,L-0 5 +Mon", None),
        ] {
            let (schedule, found) = parse(calendar).unwrap();
            assert_eq!((&*schedule.to_string(), found), (expression, zone));
        }
        for bad in ["", "daily", "*-*-* *:*:00.500000", "*-*~00 00:00:00"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    #[ignore = "needs systemd: see tests/run.sh"]
    fn the_expression_fires_when_systemd_says() {
        let calendars = "minutely;weekly;quarterly;semiannually;Sat,Sun 8..18/3:5/20;Fri..Sun *-*-1..7 4:00;\
            Mon,Wed..Fri,Sun 12:00:30;*-1/2-2/9 23:59;2027..2035/3-02-28,29;2028/2-6-1;*-*~1;*-02~3;\
            Mon *-05~7/1;*-*~2..9/3 6:00;*-*~1,5 *:0";
        for calendar in calendars.split(';') {
            let mut analyze = std::process::Command::new("systemd-analyze");
            analyze.args(["calendar", "--iterations=12", "--base-time=@1800000000", calendar]);
            let output = String::from_utf8(analyze.env("TZ", "UTC").output().unwrap().stdout).unwrap();
            let values = || output.lines().filter_map(|line| line.trim().split_once(": "));
            let (schedule, _) =
                parse(values().find(|(name, _)| *name == "Normalized form").unwrap().1).unwrap();
            let is_elapse = |name: &str| name == "Next elapse" || name.starts_with("Iter");
            let theirs: Vec<_> = values().filter(|(name, _)| is_elapse(name)).map(|(_, time)| time).collect();
            let next = |time: &jiff::Timestamp| schedule.after(*time, &jiff::tz::TimeZone::UTC).ok();
            let ours =
                std::iter::successors(next(&jiff::Timestamp::from_second(1_800_000_000).unwrap()), next);
            let ours: Vec<_> = ours.take(12).map(|time| time.strftime("%a %F %T UTC").to_string()).collect();
            assert_eq!(ours, theirs, "{calendar}");
        }
    }
}
