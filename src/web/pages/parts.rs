//! Small things that several pages show.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::clock::between;
use crate::fleet::{Activity, Problem, Record, Summary};
use crate::lock::{Key, Outcome};
use crate::schedule::Schedule;
use crate::text::{printable, span};
use crate::web::reader::run_name;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Fit for a URL, and for an `id`.
pub fn encoded(text: &str) -> impl Display {
    utf8_percent_encode(text, RESERVED)
}

pub fn job_url(key: &str) -> String {
    format!("job?key={}", encoded(key))
}

pub fn host_url(node: &str) -> String {
    format!("host?node={}", encoded(node))
}

pub fn run_url(record: &Record) -> String {
    format!("{}&run={}#output", job_url(record.key.as_str()), run_name(&record.run))
}

pub fn job_link(key: &str) -> Markup {
    html! { a href=(job_url(key)) { (printable(key)) } }
}

/// A firing that no host came for has no node.
pub fn host_link(node: &str) -> Markup {
    html! { @if node.is_empty() { (dash()) } @else { a.host href=(host_url(node)) { (printable(node)) } } }
}

pub fn listed(items: impl IntoIterator<Item = Markup>) -> Markup {
    html! { @for (index, item) in items.into_iter().enumerate() { @if index > 0 { ", " } (item) } }
}

pub fn badges(summary: &Summary) -> Markup {
    let has_trouble = summary.is_failing() || summary.overdue;
    html! {
        @if summary.is_failing() { span.badge.failed { "failing" } }
        @if summary.overdue { span.badge.overdue { "overdue" } }
        @if summary.state != Activity::Idle || !has_trouble {
            span class={ "badge " (summary.state.as_str()) } { (summary.state.as_str()) }
        }
        @if summary.state == Activity::Running && summary.pause.is_some() { span.badge.paused { "paused" } }
    }
}

pub fn outcome(outcome: Outcome) -> Markup {
    html! { span class={ "outcome " (outcome.as_str()) } { (outcome.as_str().replace('_', " ")) } }
}

/// The outcome, with the exit code if that says more.
pub fn result(record: &Record) -> Markup {
    let code = record.run.exit_code.filter(|code| *code != 0);
    html! { (outcome(record.run.outcome)) @if let Some(code) = code { " " span.faint.whole { "exit " (code) } } }
}

/// Explains the colours that are in use.
pub fn legend(outcomes: impl Iterator<Item = Outcome>) -> Markup {
    let mut kinds = BTreeSet::new();
    kinds.extend(outcomes);
    html! { p.legend { @for kind in kinds { (outcome(kind)) } } }
}

/// How much of a time is shown. `live.js` writes the same forms in the reader's zone.
#[derive(Clone, Copy)]
pub enum TimeForm {
    Full,
    Day,
}

pub fn time(time: Timestamp, form: TimeForm) -> Markup {
    let (name, format) = match form {
        TimeForm::Full => ("full", "%Y-%m-%d %H:%M:%S UTC"),
        TimeForm::Day => ("day", "%b %-d, %H:%M UTC"),
    };
    html! { time datetime=(format!("{time:.0}")) data-form=(name) { (time.strftime(format)) } }
}

/// Such as "5m ago" or "in 2h".
pub fn relative(time: Timestamp, now: Timestamp) -> Markup {
    // Finer units would only flicker.
    let seconds = between(time.min(now), time.max(now)).as_secs();
    let gap = Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 });
    let stamp = format!("{time:.0}");
    html! {
        time datetime=(stamp) title=(stamp) {
            @if gap.is_zero() { "just now" } @else if time > now { "in " (span(gap)) } @else { (span(gap)) " ago" }
        }
    }
}

pub fn dated(at: Timestamp, now: Timestamp) -> Markup {
    html! { (time(at, TimeForm::Full)) " " span.faint { "(" (relative(at, now)) ")" } }
}

/// A sentence that was written for a terminal, with its command and its times marked up.
pub fn prose(text: &str) -> Markup {
    let text = printable(text);
    // With more backticks than two, some belong to a key, and nothing tells which.
    if let [before, command, after] = text.split('`').collect::<Vec<_>>()[..] {
        return html! { (with_times(before)) code { (command) } (with_times(after)) };
    }
    with_times(&text)
}

fn with_times(text: &str) -> Markup {
    html! {
        @for word in text.split_inclusive(' ') {
            @let bare = word.trim_end_matches([' ', ',', ':', ';']);
            @if let Some(at) = bare.ends_with('Z').then(|| bare.parse().ok()).flatten() {
                (time(at, TimeForm::Full)) (&word[bare.len()..])
            } @else {
                (word)
            }
        }
    }
}

/// With the zone that it fires by.
pub fn schedule_in_words(job: &Summary) -> Option<String> {
    let in_words =
        |text: &str| text.parse::<Schedule>().ok().and_then(|it| it.in_words()).unwrap_or(text.into());
    let words: Vec<_> = job.schedule.as_ref()?.split(", ").map(in_words).collect();
    Some(printable(&format!("{} ({})", words.join("; "), job.zone.as_ref()?)))
}

/// The first `most` of them, or nothing if there are none.
pub fn attention<'a>(problems: impl Iterator<Item = &'a Problem>, most: usize) -> Markup {
    let problems: Vec<_> = problems.collect();
    let link = |problem: &Problem| {
        problem.key.as_ref().map(Key::as_str).map(job_url).or(problem.node.as_deref().map(host_url))
    };
    html! {
        @if !problems.is_empty() {
            section.card.attention #attention {
                h2 {
                    "Needs attention"
                    @if problems.len() > most {
                        small { "the first " (most) " of " (problems.len()) "; " a href="api/problems" { "all as JSON" } }
                    }
                }
                ul {
                    @for problem in problems.iter().take(most) {
                        li { (prose(&problem.text)) ". " @if let Some(link) = link(problem) { a href=(link) { "Open" } } }
                    }
                }
            }
        }
    }
}

pub fn dash() -> Markup {
    html! { span.faint { "–" } }
}

pub fn or_dash(text: Option<impl ToString>) -> Markup {
    text.map_or_else(dash, |text| html! { (printable(&text.to_string())) })
}
