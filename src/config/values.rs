//! The parsers of single values, and the wording of what they refuse.

use std::time::Duration;

use crate::lock::{Key, Wait};
use crate::text::parse_span;

const TTLS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(24);

pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    (is_plain && text.len() <= 64)
        .then(|| text.into())
        .ok_or("use up to 64 letters, digits, . _ and -, starting with a letter or digit")
}

/// Names and ids follow the rule for keys.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    text.parse::<Key>().map(|_| text.into())
}

pub fn parse_positive_span(text: &str) -> Result<Duration, &'static str> {
    Some(parse_span(text)?).filter(|span| !span.is_zero()).ok_or("it must be longer than zero")
}

pub fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    Some(parse_span(text)?)
        .filter(|ttl| TTLS.contains(ttl))
        .ok_or("it must be from 1s to 24h; a job may run for longer than its TTL")
}

pub fn parse_wait(text: &str) -> Result<Wait, &'static str> {
    if text == "forever" { Ok(Wait::Forever) } else { parse_span(text).map(Wait::For) }
}

/// What clap found wrong and what it suggests, without the usage text.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let wanted = paragraphs
        .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more information"));
    wanted
        .filter(|text| !text.starts_with("tip: to pass"))
        .collect::<Vec<_>>()
        .join("; ")
        .replace("tip: ", "")
}
