//! Expressions as other tools write them. What they all read alike is rewritten for croner, and
//! what they read differently is refused.

use anyhow::{Context, Result, anyhow, bail, ensure};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};

use super::field::{DAY, HOUR, MONTH, SIXTIETH, WEEKDAY};

const FORM: &str =
    "give five fields, six with seconds first, seven with a year last, or a name such as @daily";
/// Before the weekday: both it and the day must match, or either may.
const BOTH: char = '+';
const EITHER: char = '|';
/// Those of Quartz.
const YEARS: std::ops::RangeInclusive<u32> = 1970..=2199;

#[derive(Clone, Debug)]
pub struct Pattern {
    pub cron: Cron,
    /// croner has no `L-2`. If this is not empty, `cron` fires on any day of the month, and of
    /// those only the ones count that are this many days before its last.
    pub before_last: Vec<i8>,
}

pub fn parse(text: &str) -> Result<Pattern> {
    if text.starts_with('@') {
        return Ok(Pattern { cron: compile(text, false)?, before_last: Vec::new() });
    }
    let text = text.to_ascii_uppercase();
    let fields: Vec<_> = text.split_whitespace().collect();
    let [second, minute, hour, day, month, marked, year] = match fields[..] {
        [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday, "*"],
        [_, _, day, _, weekday, year] if day == "?" || weekday == "?" || year.starts_with("20") => {
            bail!("six fields start with seconds and have no year; put 0 in front for the seconds")
        }
        [second, minute, hour, day, month, weekday] => [second, minute, hour, day, month, weekday, "*"],
        [second, minute, hour, day, month, weekday, year] => {
            [second, minute, hour, day, month, weekday, year]
        }
        _ => bail!(FORM),
    };
    let weekday = marked.strip_prefix([BOTH, EITHER]).unwrap_or(marked);
    // As in Vixie cron, day and weekday must both match if either starts with a star.
    let has_star = day.starts_with('*') || marked.starts_with('*');
    let both_days = marked.starts_with(BOTH) || (has_star && !marked.starts_with(EITHER));
    let is_either = !both_days && !is_any(day) && !is_any(weekday);
    if fields.len() > 5 && is_either && marked == weekday {
        bail!(
            "day and weekday must both match in Spring, but either may in cron; write the weekday as \
             {BOTH}{weekday} for both, or as {EITHER}{weekday} for either"
        );
    }
    // Quartz needs a `?`, so six fields without one are not from there.
    if fields.len() == 7 || (fields.len() == 6 && day == "?") {
        refuse_unclear_numbers(weekday)?;
    }
    let before_last = before_last(day)?;
    ensure!(before_last.is_empty() || !is_either, "with L-N, write the weekday as * or as {BOTH}{weekday}");
    let plain = [
        SIXTIETH.plain(second),
        SIXTIETH.plain(minute),
        HOUR.plain(hour),
        if before_last.is_empty() { DAY.plain(day) } else { "*".into() },
        MONTH.plain(month),
        WEEKDAY.plain(weekday),
        years(year)?,
    ];
    Ok(Pattern { cron: compile(&plain.join(" "), both_days)?, before_last })
}

/// The times of a crontab's line, written so that [`parse`] reads them as its cron does.
pub fn of_crontab(times: &str, both_days: Option<bool>) -> String {
    let mut fields: Vec<_> = times.split_whitespace().map(|field| field.replace('?', "*")).collect();
    let has_seconds = fields.len() > 5;
    if let [.., minute, hour, day, _, weekday] = &mut fields[..] {
        // When the clock changes, Vixie cron takes a line for one with fixed times unless its
        // minute or hour starts with a star. croner does so only if they have no step either.
        if !minute.starts_with('*') && !hour.starts_with('*') {
            (*minute, *hour) = (SIXTIETH.without_steps(minute), HOUR.without_steps(hour));
        }
        let has_star = day.starts_with('*') || weekday.starts_with('*');
        let both_days = both_days.unwrap_or(has_star);
        if !is_any(day) && !is_any(weekday) && (has_seconds || both_days != has_star) {
            weekday.insert(0, if both_days { BOTH } else { EITHER });
        }
    }
    fields.join(" ")
}

fn is_any(field: &str) -> bool {
    field == "*" || field == "?"
}

fn compile(plain: &str, both_days: bool) -> Result<Cron> {
    let parser = CronParser::builder()
        .sloppy_ranges(true)
        .dom_and_dow(both_days)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser
        .build()
        .parse(plain)
        .map_err(|error| anyhow!("{}; {FORM}", error.to_string().trim_end_matches('.')))
}

/// Day 1 is Sunday in Quartz and XXL-JOB, and Monday in cron and Spring.
fn refuse_unclear_numbers(weekday: &str) -> Result<()> {
    // A 0 is no day to Quartz, and an 8 is none to anybody.
    let Some(in_quartz) = with_names(weekday, |number| number.checked_sub(1)) else { return Ok(()) };
    let Some(in_cron) = with_names(weekday, |number| Some(number % 7)) else { return Ok(()) };
    ensure!(
        in_quartz == in_cron || weekday == "1-7",
        "the weekday {weekday} is {in_quartz} in Quartz and XXL-JOB, but {in_cron} in cron and Spring; write the \
         names that you mean"
    );
    Ok(())
}

/// `place` gives a number's place in a week that starts on Sunday.
fn with_names(weekday: &str, place: fn(usize) -> Option<usize>) -> Option<String> {
    let name = |word: &str| match word.parse() {
        Ok(number) => WEEKDAY.short_name(place(number)?).map(String::from),
        Err(_) => Some(word.into()),
    };
    let item = |item: &str| {
        // What follows the days is a step, `#N` or `L`.
        let days = item.split(['/', '#']).next()?.trim_end_matches('L');
        let names: Option<Vec<_>> = days.split('-').map(name).collect();
        Some(names?.join("-") + item.strip_prefix(days)?)
    };
    Some(weekday.split(',').map(item).collect::<Option<Vec<_>>>()?.join(","))
}

/// The numbers in a day such as `L-2` or `L,L-1`, if it has any.
fn before_last(day: &str) -> Result<Vec<i8>> {
    if !day.contains("L-") {
        return Ok(Vec::new());
    }
    let days = |item: &str| match item {
        "L" => Some(0),
        _ => item.strip_prefix("L-")?.parse().ok().filter(|days| (0..=30).contains(days)),
    };
    let all: Option<_> = day.split(',').map(days).collect();
    all.context("L-N takes a number up to 30, with no W and no other kind of day beside it")
}

fn years(field: &str) -> Result<String> {
    let mut numbers = field.split(',').flat_map(|item| item.split('/').next().unwrap_or(item).split('-'));
    ensure!(
        numbers.all(|year| year == "*" || year.parse().is_ok_and(|year| YEARS.contains(&year))),
        "the seventh field is a year, from {} to {}",
        YEARS.start(),
        YEARS.end()
    );
    // Quartz counts steps from its first year.
    Ok(field.replace("*/", &format!("{}/", YEARS.start())))
}
