//! One field of an expression: its names, and ranges that wrap around.

pub struct Field {
    first: u32,
    /// How many values there are before they repeat.
    count: u32,
    names: &'static [&'static str],
}

pub const SIXTIETH: Field = Field { first: 0, count: 60, names: &[] };
pub const HOUR: Field = Field { first: 0, count: 24, names: &[] };
pub const DAY: Field = Field { first: 1, count: 31, names: &[] };
#[rustfmt::skip]
pub const MONTH: Field = Field { first: 1, count: 12, names: &[
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
    "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER",
] };
pub const WEEKDAY: Field = Field {
    first: 0,
    count: 7,
    names: &["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"],
};

impl Field {
    /// With names of three letters, and a list for each range that wraps around. `text` is in capitals.
    pub fn plain(&self, text: &str) -> String {
        let item = |item: &str| {
            let item = self.with_short_names(item);
            match self.range(&item) {
                // In `FRI-SUN` Sunday is 7, so that is an ordinary range.
                Some((from, to, step)) if from > to && !item.contains("-SUN") => {
                    self.list(from, to + self.count, step)
                }
                _ => item,
            }
        };
        text.split(',').map(item).collect::<Vec<_>>().join(",")
    }

    /// With a list for each range that has a step.
    pub fn without_steps(&self, text: &str) -> String {
        let item = |item: &str| match self.range(item) {
            Some((from, to, step)) if from <= to && step > 1 => self.list(from, to, step),
            _ => item.into(),
        };
        text.split(',').map(item).collect::<Vec<_>>().join(",")
    }

    pub fn short_name(&self, place: usize) -> Option<&'static str> {
        self.names.get(place)?.get(..3)
    }

    fn with_short_names(&self, item: &str) -> String {
        let short =
            |word: &str| self.names.iter().find(|name| word.len() > 3 && name.starts_with(word))?.get(..3);
        let mut shortened = String::with_capacity(item.len());
        for piece in item.split_inclusive(['-', '/', '#']) {
            let word = piece.trim_end_matches(['-', '/', '#']);
            // `FRIDAYL` is the last Friday.
            let word = word.strip_suffix('L').filter(|word| word.ends_with("DAY")).unwrap_or(word);
            shortened.push_str(&piece.replacen(word, short(word).unwrap_or(word), 1));
        }
        shortened
    }

    /// `FROM-TO` or `FROM-TO/STEP`.
    fn range(&self, item: &str) -> Option<(u32, u32, usize)> {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (from, to) = range.split_once('-')?;
        Some((self.value(from)?, self.value(to)?, step.parse().ok().filter(|step| *step > 0)?))
    }

    fn value(&self, word: &str) -> Option<u32> {
        // Sunday is both 0 and 7.
        let last = (self.first + self.count - 1).max(7);
        let named = || (self.first..).zip(self.names).find(|(_, name)| name.get(..3) == Some(word));
        word.parse().ok().or_else(|| Some(named()?.0)).filter(|value| (self.first..=last).contains(value))
    }

    fn list(&self, from: u32, to: u32, step: usize) -> String {
        let values = (from..=to).step_by(step).map(|value| (value - self.first) % self.count + self.first);
        values.map(|value| value.to_string()).collect::<Vec<_>>().join(",")
    }
}
