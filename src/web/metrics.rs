//! Prometheus's text format, for `/metrics` and `status --prometheus`.

use std::fmt::{self, Write};

use crate::fleet::Summary;
use crate::lock::Outcome;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each has a series from the start, since `increase()` does not see a first sample.
const ENDINGS: [Outcome; 7] = [
    Outcome::Succeeded,
    Outcome::Failed,
    Outcome::TimedOut,
    Outcome::Stopped,
    Outcome::Lost,
    Outcome::Died,
    Outcome::Missed,
];

/// A name, its help, and its value for a key that has one.
type Family = (&'static str, &'static str, fn(&Summary) -> Option<f64>);

const FAMILIES: [Family; 11] = [
    ("running", "Runs that hold the key now.", |key| Some(key.holders.len() as f64)),
    ("running_seconds", "The age of the oldest run that holds the key.", |key| key.age_ms.map(seconds)),
    ("waiters", "Runs that are queued for the key.", |key| Some(key.waiters as f64)),
    ("paused", "1 if the key is paused, by hand or by its breaker.", |key| flag(key.pause.is_some())),
    ("overdue", "1 if a scheduled firing has not started in time.", |key| flag(key.overdue)),
    ("failing", "1 if the last run failed, timed out, was lost, died or was missed.", |key| {
        flag(key.is_failing())
    }),
    ("consecutive_failures", "Failed runs since the last success or resume.", |key| {
        Some(key.failures_in_a_row.into())
    }),
    ("last_success_timestamp_seconds", "When a run last succeeded.", |key| {
        Some(key.last_success?.as_millisecond() as f64 / 1000.0)
    }),
    ("last_duration_seconds", "How long the last run took.", |key| {
        key.last.as_ref()?.run.duration_ms.map(seconds)
    }),
    ("last_exit_code", "The exit code of the last run.", |key| {
        key.last.as_ref()?.run.exit_code.map(f64::from)
    }),
    ("waited_seconds_total", "Time that ended runs spent queued.", |key| Some(seconds(key.total_waited_ms))),
];

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

/// `None` means that the backend did not answer.
pub fn text(keys: Option<&[Summary]>) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = write(&mut text, keys);
    text
}

fn write(out: &mut String, keys: Option<&[Summary]>) -> fmt::Result {
    describe(out, "backend_up", "1 if the backend answered.")?;
    writeln!(out, "cronlock_backend_up {}", u8::from(keys.is_some()))?;
    let Some(keys) = keys else { return Ok(()) };

    // A key has no control characters, so these are all that need escaping.
    let label = |key: &Summary| key.key.as_str().replace('\\', r"\\").replace('"', "\\\"");
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| (label(key), key)).partition(|(_, key)| key.error.is_none());
    describe(out, "unreadable", "1 for a key whose record cannot be read.")?;
    for (label, _) in unreadable {
        writeln!(out, "cronlock_unreadable{{key=\"{label}\"}} 1")?;
    }
    for (name, help, value) in FAMILIES {
        describe(out, name, help)?;
        for (label, value) in readable.iter().filter_map(|(label, key)| Some((label, value(key)?))) {
            writeln!(out, "cronlock_{name}{{key=\"{label}\"}} {value}")?;
        }
    }
    describe(out, "runs_total", "Ended runs and missed firings, by outcome.")?;
    for (label, key) in &readable {
        for outcome in ENDINGS {
            let count = key.totals.get(&outcome).unwrap_or(&0);
            writeln!(out, "cronlock_runs_total{{key=\"{label}\",outcome=\"{outcome}\"}} {count}")?;
        }
    }
    Ok(())
}

fn describe(out: &mut String, name: &str, help: &str) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(out, "# HELP cronlock_{name} {help}\n# TYPE cronlock_{name} {kind}")
}
