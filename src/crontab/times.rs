//! The fields of a line that say when it fires.

use super::bytes::first_field;
use super::format::Cron;

const NICKNAMES: [&str; 8] =
    ["@reboot", "@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];

struct Unit {
    name: &'static str,
    first: u32,
    last: u32,
    names: &'static [&'static str],
}

const MINUTE: Unit = Unit { name: "minute", first: 0, last: 59, names: &[] };
const HOUR: Unit = Unit { name: "hour", first: 0, last: 23, names: &[] };
const UNITS: [Unit; 5] = [
    MINUTE,
    HOUR,
    Unit { name: "day", first: 1, last: 31, names: &[] },
    Unit {
        name: "month",
        first: 1,
        last: 12,
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Unit { name: "weekday", first: 0, last: 7, names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

/// One nickname, five fields, or six with seconds first. supercronic's year is left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Times<'a> {
    fields: Vec<&'a str>,
    /// The end of a field that cron reads past, such as the `#2` of `1#2` on Debian.
    ignored: Option<&'a str>,
}

/// The minutes in which a line fires, with one bit for each value of a field.
#[derive(Clone, Copy)]
pub struct MinuteSet {
    minutes: u64,
    hours: u64,
    months: u64,
    /// The days of the month, for each day of the week.
    days: [u64; 7],
}

impl MinuteSet {
    /// Every day of a month falls on every weekday in some year.
    pub fn meets(&self, other: &Self) -> bool {
        self.minutes & other.minutes != 0
            && self.hours & other.hours != 0
            && self.months & other.months != 0
            && self.days.iter().zip(other.days).any(|(own, other)| own & other != 0)
    }
}

impl<'a> Times<'a> {
    /// Also gives the rest of the line.
    pub(super) fn parse(line: &'a [u8], cron: Cron) -> Result<(Self, &'a [u8]), String> {
        const ONLY_CRONIE: &str = "only cronie reads a leading -; if the file is for it, give --cron cronie";
        let mut rest = match line {
            [0xef, 0xbb, 0xbf, ..] => {
                return Err("it starts with a byte order mark; save the file without".into());
            }
            b"\r" => return Err("it holds only a carriage return; save the file with LF line ends".into()),
            [b'-', rest @ ..] if cron == Cron::Cronie => rest,
            [b'-', ..] => return Err(ONLY_CRONIE.into()),
            _ => line,
        };
        let (mut fields, mut ignored) = (Vec::with_capacity(7), None);
        let mut take_if = |is_wanted: &dyn Fn(&str) -> bool| {
            let (field, after) = first_field(rest);
            let field = str::from_utf8(field).ok().filter(|field| !field.is_empty() && is_wanted(field))?;
            rest = after;
            Some(field)
        };
        if line.starts_with(b"@") || line.starts_with(b"-@") {
            let nickname = take_if(&|field| NICKNAMES.contains(&field));
            fields.push(nickname.ok_or_else(|| format!("cron knows only {}", NICKNAMES.join(", ")))?);
        } else if cron == Cron::Supercronic {
            let is_time = |field: &str| {
                field.starts_with(|c: char| c.is_ascii_digit() || "*?L".contains(c))
                    && field.chars().all(|c| c.is_ascii_digit() || "*?,-/#LW".contains(c))
                    || UNITS.iter().any(|unit| unit.values(field).is_some())
            };
            fields.extend(std::iter::from_fn(|| take_if(&is_time)).take(7));
            match fields.len() {
                5 => {}
                6 | 7 => drop(fields.pop()),
                _ => return Err("it has under five time fields; correct it, or make it a comment".into()),
            }
        } else {
            let is_unknown = |field: &str| {
                let has_long_name =
                    field.split(|c: char| !c.is_ascii_alphabetic()).any(|name| name.len() > 3);
                cron == Cron::Debian && (has_long_name || field.starts_with('~'))
            };
            for unit @ Unit { name, first, last, names } in &UNITS {
                let or_names = if names.is_empty() { "" } else { ", or names of three letters" };
                let is_valid = |field: &str| {
                    let (read, _) = split_ignored(field, cron);
                    unit.values(read).is_some() && !is_unknown(read)
                };
                let field = take_if(&is_valid).ok_or_else(|| {
                    format!(
                        "its {name} field is not valid; write *, or numbers from {first} to {last}{or_names}"
                    )
                })?;
                let (read, tail) = split_ignored(field, cron);
                fields.push(read);
                ignored = ignored.or((!tail.is_empty()).then_some(tail));
            }
            if take_if(&|field| field.starts_with('*')).is_some() {
                return Err(
                    "it has over five time fields; if the file is for supercronic, give --cron supercronic"
                        .into(),
                );
            }
        }
        Ok((Self { fields, ignored }, rest))
    }

    pub fn fields(&self) -> &[&'a str] {
        &self.fields
    }

    pub fn ignored(&self) -> Option<&'a str> {
        self.ignored
    }

    /// None for `@reboot`, and for supercronic's own forms. A random range counts as its start.
    pub fn minute_set(&self) -> Option<MinuteSet> {
        let fields = match self.fields[..] {
            ["@yearly" | "@annually"] => ["0", "0", "1", "1", "*"],
            ["@monthly"] => ["0", "0", "1", "*", "*"],
            ["@weekly"] => ["0", "0", "*", "*", "0"],
            ["@daily" | "@midnight"] => ["0", "0", "*", "*", "*"],
            ["@hourly"] => ["0", "*", "*", "*", "*"],
            [.., minute, hour, day, month, weekday] => [minute, hour, day, month, weekday],
            _ => return None,
        };
        let values = |place: usize| UNITS[place].values(fields[place]);
        let (month_days, weekdays) = (values(2)?, values(4)?);
        // Sunday is both 0 and 7.
        let weekdays = weekdays | weekdays >> 7;
        // Where both fields are restricted, either is enough.
        let needs_both = fields[2].starts_with('*') || fields[4].starts_with('*');
        let days = std::array::from_fn(|weekday| match (weekdays >> weekday & 1 == 1, needs_both) {
            (true, false) => u64::MAX,
            (false, true) => 0,
            _ => month_days,
        });
        Some(MinuteSet { minutes: values(0)?, hours: values(1)?, months: values(3)?, days })
    }

    /// Whether it fires more than once in an hour.
    pub fn is_frequent(&self) -> bool {
        self.minute_set().is_some_and(|set| set.minutes.count_ones() > 1)
    }

    pub fn is_every_minute(&self) -> bool {
        self.minute_set().is_some_and(|set| set.minutes.count_ones() == 60)
    }

    pub fn is_reboot(&self) -> bool {
        self.fields == ["@reboot"]
    }

    pub fn has_seconds(&self) -> bool {
        self.fields.len() == 6
    }

    pub fn is_random(&self) -> bool {
        self.fields.iter().any(|field| field.contains('~'))
    }

    /// As `--schedule` takes them, with each random range at its start.
    pub fn expression(&self) -> String {
        let start = |(place, field): (usize, &&str)| match field.split_once('~') {
            Some(("", _)) => UNITS.get(place).map_or(0, |unit| unit.first).to_string(),
            Some((start, _)) => start.into(),
            None => field.to_string(),
        };
        self.fields.iter().enumerate().map(start).collect::<Vec<_>>().join(" ")
    }

    /// Whether `cron` may fire on other days than `--schedule` would name.
    pub fn has_unclear_days(&self, cron: Cron) -> bool {
        let [.., day, month, weekday] = self.fields[..] else { return false };
        let has_step = [day, month].iter().any(|field| field.contains('/'));
        (!cron.is_vixie() && day != "*" && weekday != "*") || (cron == Cron::Busybox && has_step)
    }

    /// Whether each launch, up to `delay` minutes late, can be told from the next by its time alone.
    pub fn tells_firings_apart(&self, delay: u32) -> bool {
        let (minute, hour, days) = match self.fields[..] {
            ["@hourly"] => return true,
            [_] => return delay < 24 * 60,
            [minute, hour, day, month, weekday] => (minute, hour, [day, month, weekday]),
            _ => return delay == 0,
        };
        let (Some(minutes), Some(hours)) = (MINUTE.values(minute), HOUR.values(hour)) else {
            return delay == 0;
        };
        let is_tangled = |field: &str| field.contains('~') && field.contains([',', '/']);
        if is_tangled(minute) || is_tangled(hour) || days.iter().any(|field| field.contains('~')) {
            return false;
        }
        let latest = delay.saturating_add(MINUTE.spread(minute) + 60 * HOUR.spread(hour));
        if latest == 0 {
            return true;
        }
        let starts: Vec<_> =
            (0..24 * 60).filter(|time| minutes >> (time % 60) & hours >> (time / 60) & 1 == 1).collect();
        let next_starts = starts.iter().copied().skip(1).chain(starts.first().map(|first| first + 24 * 60));
        let gaps: Vec<u32> = next_starts.zip(&starts).map(|(next, start)| next - start).collect();
        // With even gaps every host has one launch in each, however late it is.
        let is_even = days == ["*"; 3] && gaps.iter().min() == gaps.iter().max();
        is_even || gaps.iter().all(|gap| latest < *gap)
    }
}

/// Debian's cron reads a field up to the first sign that it does not know, and skips the rest.
fn split_ignored(field: &str, cron: Cron) -> (&str, &str) {
    let is_unknown = |c: char| cron == Cron::Debian && !c.is_ascii_alphanumeric() && !"*,-/~".contains(c);
    field.split_at(field.find(is_unknown).unwrap_or(field.len()))
}

impl Unit {
    /// One bit for each value. A random range counts as its start.
    fn values(&self, field: &str) -> Option<u64> {
        field.split(',').try_fold(0, |bits, part| {
            let (range, step) = part.split_once('/').unwrap_or((part, "1"));
            let (first, last) = match (range.split_once('-'), self.random_range(range)) {
                _ if range == "*" => (self.first, self.last),
                (Some((first, last)), _) => (self.number(first)?, self.number(last)?),
                (_, Some((first, _))) => (first, first),
                _ if part.contains('/') => return None,
                _ => (self.number(range)?, self.number(range)?),
            };
            let step = step.parse().ok().filter(|step| *step > 0)?;
            Some((first..=last).step_by(step).fold(bits, |bits, value| bits | 1 << value))
        })
    }

    fn random_range(&self, text: &str) -> Option<(u32, u32)> {
        let bound = |text: &str, default| if text.is_empty() { Some(default) } else { self.number(text) };
        let (first, last) = text.split_once('~')?;
        Some((bound(first, self.first)?, bound(last, self.last)?))
    }

    fn spread(&self, field: &str) -> u32 {
        self.random_range(field).map_or(0, |(first, last)| last.saturating_sub(first))
    }

    fn number(&self, text: &str) -> Option<u32> {
        let is_named = |name: &&str| text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let named =
            || (self.first..).zip(self.names).find(|(_, name)| is_named(name)).map(|(value, _)| value);
        let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        text.parse().ok().or_else(named).filter(|value| is_word && (self.first..=self.last).contains(value))
    }
}
