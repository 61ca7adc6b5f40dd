//! Prometheus's text format, for `/metrics` and `status --prometheus`.

use std::fmt::{self, Write};

use jiff::Timestamp;

use crate::fleet::{Fleet, HostSummary, ProblemKind, Summary};
use crate::lock::Outcome;
use crate::text::printable;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Each has a series from the start, since `increase()` does not see a first sample.
const ENDINGS: [Outcome; 12] = [
    Outcome::Succeeded,
    Outcome::Failed,
    Outcome::TimedOut,
    Outcome::Stopped,
    Outcome::Lost,
    Outcome::Died,
    Outcome::Missed,
    Outcome::NotStarted,
    Outcome::Paused,
    Outcome::TooLate,
    Outcome::Blocked,
    Outcome::Absent,
];

/// A name, its help, and its value for a key or a host that has one.
type Family<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const FAMILIES: [Family<Summary>; 14] = [
    ("running", "Runs that hold the key now.", |key| Some(key.holders.len() as f64)),
    ("running_seconds", "The age of the oldest run that holds the key.", |key| key.age_ms.map(seconds)),
    ("waiters", "Runs that are queued for the key.", |key| Some(key.waiters as f64)),
    ("paused", "1 if the key is paused, by hand or by its breaker.", |key| flag(key.pause.is_some())),
    ("overdue", "1 if a scheduled firing has not started in time.", |key| flag(key.overdue)),
    ("failing", "1 if the last run failed, timed out, was lost, died or did not start.", |key| {
        flag(key.is_failing())
    }),
    ("consecutive_failures", "Failed runs since the last success or resume.", |key| {
        Some(key.failures_in_a_row.into())
    }),
    ("last_success_timestamp_seconds", "When a run last succeeded.", |key| key.last_success.map(epoch)),
    ("never_succeeded", "1 if runs have gone wrong and none has succeeded.", |key| {
        flag(key.last_success.is_none() && key.totals.keys().any(|outcome| outcome.is_failure()))
    }),
    ("next_firing_timestamp_seconds", "The firing after the last that a host came for.", |key| {
        key.next_at.map(epoch)
    }),
    ("hosts", "Hosts that come for the job.", |key| Some(key.hosts.len() as f64)),
    ("last_duration_seconds", "How long the last run took.", |key| {
        key.last.as_ref()?.run.duration_ms.map(seconds)
    }),
    ("last_exit_code", "The exit code of the last run.", |key| {
        key.last.as_ref()?.run.exit_code.map(f64::from)
    }),
    ("waited_seconds_total", "Time that ended runs spent queued.", |key| Some(seconds(key.total_waited_ms))),
];

const HOST_FAMILIES: [Family<HostSummary>; 3] = [
    ("host_last_seen_timestamp_seconds", "When the host last came.", |host| Some(epoch(host.last_seen))),
    ("host_silent", "1 if the host has stopped coming.", |host| flag(host.silent)),
    ("host_clock_offset_seconds", "How far the host's clock is ahead of the store's.", |host| {
        Some(host.clock_offset_ms? as f64 / 1000.0)
    }),
];

fn epoch(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// A label's value. The format has no escape for other control characters than a newline.
fn label(text: &str) -> String {
    printable(text).replace('\\', r"\\").replace('"', "\\\"")
}

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

/// `None` means that the backend did not answer.
pub fn text(fleet: Option<&Fleet>) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = write(&mut text, fleet);
    text
}

fn write(out: &mut String, fleet: Option<&Fleet>) -> fmt::Result {
    describe(out, "scrape_timestamp_seconds", "When these metrics were made. A textfile can go stale.")?;
    writeln!(out, "cronlock_scrape_timestamp_seconds {}", epoch(Timestamp::now()))?;
    describe(out, "backend_up", "1 if the backend answered.")?;
    writeln!(out, "cronlock_backend_up {}", u8::from(fleet.is_some()))?;
    let Some(fleet) = fleet else { return Ok(()) };
    write_jobs(out, &fleet.jobs)?;

    for (name, help, value) in HOST_FAMILIES {
        describe(out, name, help)?;
        for (node, value) in fleet.hosts.iter().filter_map(|host| Some((label(&host.node), value(host)?))) {
            writeln!(out, "cronlock_{name}{{node=\"{node}\"}} {value}")?;
        }
    }
    describe(out, "problems", "How many things need attention, by kind.")?;
    for kind in ProblemKind::ALL {
        let count = fleet.problems.iter().filter(|problem| problem.kind == kind).count();
        writeln!(out, "cronlock_problems{{kind=\"{}\"}} {count}", kind.as_str())?;
    }
    describe(out, "attention", "1 for each way in which a job needs attention.")?;
    for (key, kind) in fleet.problems.iter().filter_map(|problem| Some((problem.key.as_ref()?, problem.kind)))
    {
        writeln!(out, "cronlock_attention{{key=\"{}\",kind=\"{}\"}} 1", label(key.as_str()), kind.as_str())?;
    }
    Ok(())
}

fn write_jobs(out: &mut String, keys: &[Summary]) -> fmt::Result {
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| (label(key.key.as_str()), key)).partition(|(_, key)| key.error.is_none());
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
