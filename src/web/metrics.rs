//! Prometheus's text format, for `/metrics` and `status --prometheus`.

use std::iter;

use jiff::Timestamp;

use crate::fleet::{Fleet, HostSummary, Outline, ProblemKind};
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

const FAMILIES: [Family<Outline>; 14] = [
    ("running", "Runs that hold the key now.", |key| Some(key.holders().count() as f64)),
    ("running_seconds", "The age of the oldest run that holds the key.", |key| key.age.seconds()),
    ("waiters", "Runs that are queued for the key.", |key| Some(key.waiters.into())),
    ("paused", "1 if the key is paused, by hand or by its breaker.", |key| flag(key.is_paused)),
    ("overdue", "1 if a scheduled firing has not started in time.", |key| flag(key.overdue)),
    ("failing", "1 if the last run failed, timed out, was lost, died or did not start.", |key| {
        flag(key.is_failing)
    }),
    ("consecutive_failures", "Failed runs since the last success or resume.", |key| {
        Some(key.failures_in_a_row.into())
    }),
    ("last_success_timestamp_seconds", "When a run last succeeded.", |key| key.last_success.seconds()),
    ("never_succeeded", "1 if runs have gone wrong and none has succeeded.", |key| {
        flag(key.last_success.seconds().is_none() && key.total(Outcome::is_failure) > 0)
    }),
    ("next_firing_timestamp_seconds", "The firing after the last that a host came for.", |key| {
        key.next_at.seconds()
    }),
    ("hosts", "Hosts that come for the job.", |key| Some(key.hosts.into())),
    ("last_duration_seconds", "How long the last run took.", |key| key.last_duration.seconds()),
    ("last_exit_code", "The exit code of the last run.", |key| key.last_exit_code.map(f64::from)),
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

/// The text, a few lines at a time. `None` means that the backend did not answer.
pub fn text(fleet: Option<&Fleet>) -> impl Iterator<Item = String> {
    let (made, is_up) = (epoch(Timestamp::now()), u8::from(fleet.is_some()));
    let about_us = [
        describe("scrape_timestamp_seconds", "When these metrics were made. A textfile can go stale."),
        format!("cronlock_scrape_timestamp_seconds {made}\n"),
        describe("backend_up", "1 if the backend answered."),
        format!("cronlock_backend_up {is_up}\n"),
    ];
    let rest = fleet.map(|fleet| jobs(&fleet.outlines).chain(hosts(&fleet.hosts)).chain(problems(fleet)));
    about_us.into_iter().chain(rest.into_iter().flatten())
}

fn jobs(jobs: &[Outline]) -> impl Iterator<Item = String> {
    let readable = || jobs.iter().filter(|job| !job.is_unreadable);
    let unreadable = jobs.iter().filter(|job| job.is_unreadable);
    let unreadable =
        unreadable.map(|job| format!("cronlock_unreadable{{key=\"{}\"}} 1\n", label(job.key.as_str())));
    let values = FAMILIES.into_iter().flat_map(move |(name, help, value)| {
        let sample = move |job: &Outline| {
            value(job)
                .map(|value| format!("cronlock_{name}{{key=\"{}\"}} {value}\n", label(job.key.as_str())))
        };
        family(name, help, readable().filter_map(sample))
    });
    let totals = readable().flat_map(|job| {
        let label = label(job.key.as_str());
        ENDINGS.map(|outcome| {
            let count = job.total(|other| other == outcome);
            format!("cronlock_runs_total{{key=\"{label}\",outcome=\"{outcome}\"}} {count}\n")
        })
    });
    family("unreadable", "1 for a key whose record cannot be read.", unreadable).chain(values).chain(family(
        "runs_total",
        "Ended runs and missed firings, by outcome.",
        totals,
    ))
}

fn hosts(hosts: &[HostSummary]) -> impl Iterator<Item = String> {
    HOST_FAMILIES.into_iter().flat_map(|(name, help, value)| {
        let sample = move |host: &HostSummary| {
            value(host).map(|value| format!("cronlock_{name}{{node=\"{}\"}} {value}\n", label(&host.node)))
        };
        family(name, help, hosts.iter().filter_map(sample))
    })
}

fn problems(fleet: &Fleet) -> impl Iterator<Item = String> {
    // The key of each problem of a kind, if it has one.
    let keys = |kind: ProblemKind| {
        let about_hosts = fleet.problems.iter().filter(move |it| it.kind == kind && kind.is_about_hosts());
        let jobs = fleet.outlines.iter().filter(move |job| job.has(kind));
        jobs.map(|job| Some(&job.key)).chain(about_hosts.map(|problem| problem.key.as_ref()))
    };
    let count = |kind: ProblemKind| {
        format!("cronlock_problems{{kind=\"{}\"}} {}\n", kind.as_str(), keys(kind).count())
    };
    let counts = ProblemKind::ALL.map(count).into_iter();
    let flags = ProblemKind::ALL.into_iter().flat_map(move |kind| {
        keys(kind).flatten().map(move |key| {
            format!("cronlock_attention{{key=\"{}\",kind=\"{}\"}} 1\n", label(key.as_str()), kind.as_str())
        })
    });
    family("problems", "How many things need attention, by kind.", counts).chain(family(
        "attention",
        "1 for each way in which a job needs attention.",
        flags,
    ))
}

fn family(name: &str, help: &str, samples: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    iter::once(describe(name, help)).chain(samples)
}

fn describe(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP cronlock_{name} {help}\n# TYPE cronlock_{name} {kind}\n")
}
