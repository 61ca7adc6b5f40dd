//! The pages. maud escapes all text, and [`printable`] keeps it from reordering its neighbours.
//! Links are relative, so a proxy may serve them under any path.

mod charts;
mod front;
mod job;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::front::front;
pub use self::job::job;
use super::Place;
use crate::clock::between;
use crate::fleet::{Activity, Summary};
use crate::lock::{Key, Outcome};
use crate::store::Fault;
use crate::text::{printable, span};

/// `filter` is the text in the search box. `live.js` replaces `main`, and leaves the box alone.
fn layout(place: &Place, title: &str, filter: &str, main: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · cronlock" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="live.js" {}
                noscript { meta http-equiv="refresh" content="15"; }
            }
            body {
                header {
                    a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; "cronlock" }
                    span.place { b { (place.namespace) } " on " (printable(&place.backend)) }
                    form action="./" role="search" {
                        input #filter type="search" name="q" value=(filter) placeholder="Filter by key or host"
                            aria-label="Filter by key or host" autocomplete="off";
                    }
                    button #theme type="button" title="Light or dark" aria-label="Light or dark" {}
                }
                p #stale role="alert" hidden { "The dashboard's server does not answer, so this page is out of date." }
                main { (main) }
                footer {
                    span { "Read-only. Refreshes itself. Times are UTC." }
                    a href="metrics" { "Metrics" }
                    a href="healthz" { "Health" }
                }
            }
        }
    }
}

pub fn down(place: &Place, fault: &Fault) -> Markup {
    let main = html! {
        section.card.message.bad {
            span.sign aria-hidden="true" { "!" }
            h1 { "The backend is down" }
            p { "Nothing is known about your jobs while this host cannot use " code { (printable(&place.backend)) } "." }
            pre { (printable(&fault.to_string())) }
            p {
                "By default, a host that cannot use it starts no job. Run " code { "cronlock doctor" }
                " to find out more. This page keeps trying."
            }
        }
    };
    layout(place, "Backend down", "", main)
}

pub fn not_found(place: &Place, title: &str) -> Markup {
    let main = html! {
        section.card.message {
            span.sign aria-hidden="true" { "?" }
            h1 { (title) }
            p { a href="./" { "See all jobs" } }
        }
    };
    layout(place, title, "", main)
}

fn encoded(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

fn job_url(key: &Key) -> String {
    format!("job?key={}", encoded(key.as_str()))
}

fn badges(summary: &Summary) -> Markup {
    let has_trouble = summary.is_failing() || summary.overdue;
    html! {
        @if summary.is_failing() { span.badge.failed { "failing" } }
        @if summary.overdue { span.badge.overdue { "overdue" } }
        @if summary.state != Activity::Idle || !has_trouble {
            span class={ "badge " (summary.state.as_str()) } { (summary.state.as_str()) }
        }
    }
}

fn outcome(outcome: Outcome) -> Markup {
    html! { span class={ "outcome " (outcome.as_str()) } { (outcome.as_str().replace('_', " ")) } }
}

/// Explains the colours that are in use.
fn legend(outcomes: impl Iterator<Item = Outcome>) -> Markup {
    let mut kinds = BTreeSet::new();
    kinds.extend(outcomes);
    html! { p.legend { @for kind in kinds { (outcome(kind)) } } }
}

fn ago(time: Timestamp, now: Timestamp) -> Markup {
    // Finer units would only flicker.
    let seconds = between(time, now).as_secs();
    let age = Duration::from_secs(if seconds < 60 { seconds } else { seconds / 60 * 60 });
    html! { time title=(format!("{time:.0}")) { @if age.is_zero() { "just now" } @else { (span(age)) " ago" } } }
}

fn or_dash(text: Option<impl ToString>) -> Markup {
    html! { @if let Some(text) = text { (printable(&text.to_string())) } @else { span.faint { "–" } } }
}
