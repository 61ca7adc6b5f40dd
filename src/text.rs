//! Text for people: durations both ways, and words from outside made safe to show.

use std::time::Duration;

/// Far beyond any job, and far below where arithmetic on time could overflow.
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);

/// Reads `500ms`, `30s`, `1h30m`, or a bare number of seconds.
pub fn parse_span(text: &str) -> Result<Duration, &'static str> {
    // To humantime `M` is a month, where a person who writes 5M means minutes.
    let span = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok().filter(|_| !text.contains('M')),
    };
    match span {
        Some(span) if span > LONGEST => Err("it is over ten years"),
        Some(span) => Ok(span),
        None => Err("write a duration such as 500ms, 30s, 5m or 1h30m"),
    }
}

/// A duration to its two largest units, in the form that [`parse_span`] reads.
pub fn span(span: Duration) -> String {
    let (seconds, millis) = (span.as_secs(), span.subsec_millis());
    let two = |major, major_unit, minor, minor_unit| match minor {
        0 => format!("{major}{major_unit}"),
        _ => format!("{major}{major_unit}{minor}{minor_unit}"),
    };
    match seconds {
        0 => format!("{millis}ms"),
        1..10 if millis >= 100 => format!("{seconds}.{}s", millis / 100),
        1..60 => format!("{seconds}s"),
        60..3600 => two(seconds / 60, "m", seconds % 60, "s"),
        3600..86400 => two(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => two(seconds / 86400, "d", seconds % 86400 / 3600, "h"),
    }
}

/// Spells out the characters that could move a terminal's cursor, start a line or reorder text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// A job's output with its lines and tabs, and every other control character spelt out.
pub fn readable_output(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// The text of a JSON array, in parts.
#[derive(Default)]
pub struct JsonArray {
    is_open: bool,
}

impl JsonArray {
    pub fn more(&mut self, items: &[impl serde::Serialize]) -> serde_json::Result<String> {
        let mut text = String::new();
        for item in items {
            text.push(if std::mem::replace(&mut self.is_open, true) { ',' } else { '[' });
            text += &serde_json::to_string(item)?;
        }
        Ok(text)
    }

    pub fn end(&self) -> &'static str {
        if self.is_open { "]\n" } else { "[]\n" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back() {
        for text in ["500ms", "1.5s", "30s", "5m", "1h30m", "2d3h"] {
            assert_eq!(span(parse_span(text).unwrap()), text);
        }
        assert_eq!(parse_span("90"), Ok(Duration::from_secs(90)));
        for bad in ["", "-1", "5M", "soon", "inf", "NaN", "1e30", "99999years", "5 m x"] {
            assert!(parse_span(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }
}
