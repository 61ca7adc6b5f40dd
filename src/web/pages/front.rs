//! The front page: every job, with those that need attention first.

use maud::{Markup, html};

use super::{ago, badges, encoded, job_url, layout, legend, or_dash, outcome};
use crate::fleet::{Record, Summary};
use crate::lock::Outcome;
use crate::text::{printable, span};
use crate::web::Place;

/// A browser is slow with more, and the filter reaches the rest.
const MAX_ROWS: usize = 1000;

/// A name for links and styles, a label, and who belongs. The list is in the order of urgency.
type Group = (&'static str, &'static str, fn(&Summary) -> bool);

const GROUPS: [Group; 4] = [
    ("failed", "Failing", |job| job.is_failing() || job.error.is_some()),
    ("overdue", "Overdue", |job| job.overdue),
    ("running", "Running", |job| !job.holders.is_empty()),
    ("paused", "Paused", |job| job.pause.is_some()),
];
const ALL: Group = ("all", "Jobs", |_| true);

pub fn front(place: &Place, jobs: &[Summary], filter: &str, group: &str) -> Markup {
    if jobs.is_empty() {
        return layout(place, "No jobs yet", filter, empty(place));
    }
    let needle = filter.trim().to_lowercase();
    let matching: Vec<_> = jobs.iter().filter(|job| mentions(job, &needle)).collect();
    let (chosen, _, belongs) = GROUPS.into_iter().find(|(name, ..)| *name == group).unwrap_or(ALL);
    let mut shown: Vec<_> = matching.iter().filter(|job| belongs(job)).collect();
    shown.sort_by_key(|job| GROUPS.iter().position(|(.., belongs)| belongs(job)).unwrap_or(GROUPS.len()));

    let main = html! {
        nav.tiles aria-label="Show" {
            @for (name, label, belongs) in [ALL].into_iter().chain(GROUPS) {
                @let count = matching.iter().filter(|job| belongs(job)).count();
                a class={ "card tile " (if count > 0 { name } else { "none" }) }
                    href=(format!("./?show={name}&q={}", encoded(filter)))
                    aria-current=[(name == chosen).then_some("true")] { span { (label) } b { (count) } }
            }
        }
        section.card.scroll {
            @if shown.is_empty() {
                p.aside { "No job matches. " a href="./" { "Show all" } }
            } @else {
                table.jobs {
                    thead { tr {
                        th { "Job" } th { "State" } th { "Recent runs" } th { "Last result" } th { "Host" }
                        th.number { "Duration" }
                    } }
                    tbody { @for job in shown.iter().take(MAX_ROWS) { (row(job)) } }
                }
            }
            @if shown.len() > MAX_ROWS {
                p.aside { "These are the first " (MAX_ROWS) " of " (shown.len()) " jobs. Filter to find the others." }
            }
        }
        (legend(shown.iter().take(MAX_ROWS).flat_map(|job| recent(job))))
    };
    let troubled = jobs.iter().filter(|job| job.is_failing() || job.overdue || job.error.is_some()).count();
    layout(place, &if troubled > 0 { format!("({troubled}) Jobs") } else { "Jobs".into() }, filter, main)
}

fn mentions(job: &Summary, needle: &str) -> bool {
    let nodes = job.holders.iter().chain(&job.last).map(|record| record.run.node.as_str());
    [job.key.as_str()].into_iter().chain(nodes).any(|text| text.to_lowercase().contains(needle))
}

fn row(job: &Summary) -> Markup {
    let mut notes = job.notes();
    notes.extend((job.waiters > 0).then(|| format!("{} waiting", job.waiters)));
    let current = job.holders.first().or(job.last.as_ref());
    html! {
        tr {
            td.key {
                a href=(job_url(&job.key)) { (printable(job.key.as_str())) }
                @if !notes.is_empty() { small { (printable(&notes.join(" · "))) } }
            }
            td { (badges(job)) }
            td { (strip(job)) }
            td {
                @if let Some(Record { run, .. }) = &job.last {
                    (outcome(run.outcome))
                    span.faint {
                        @if let (Outcome::Failed, Some(code)) = (run.outcome, run.exit_code) { " exit " (code) "," }
                        " " (ago(run.ended().unwrap_or(run.started), job.now))
                    }
                } @else {
                    span.faint { "none yet" }
                }
            }
            td { (or_dash(job.holder().or(current.map(|record| record.run.node.clone())))) }
            td.number { (or_dash(current.and_then(Record::elapsed).map(span))) }
        }
    }
}

fn recent(job: &Summary) -> impl Iterator<Item = Outcome> {
    job.recent.iter().copied().chain(job.holders.first().map(|_| Outcome::Running))
}

/// Oldest on the left. Failures differ in shape as well as in colour.
fn strip(job: &Summary) -> Markup {
    let failures = job.recent.iter().filter(|outcome| outcome.is_failure()).count();
    let label = format!("{failures} of the last {} runs went wrong", job.recent.len());
    html! {
        span.strip role="img" title=(label) {
            @for outcome in recent(job) { i class=(outcome.as_str()) {} }
        }
    }
}

fn empty(place: &Place) -> Markup {
    html! {
        section.card.message {
            img src="icon.svg" alt="" width="56" height="56";
            h1 { "No jobs yet" }
            p { "A job appears here when it first runs. Try one now:" }
            pre { "cronlock run --key hello --capture -- echo hello" }
            p { "Then put one like this in the crontab of every host:" }
            pre { "0 2 * * *  cronlock run --key report -- ./job.sh" }
            p {
                "Expected to see jobs? This is the namespace " code { (place.namespace) } " on "
                code { (printable(&place.backend)) } ". Run " code { "cronlock doctor" } " on a host to see what it uses."
            }
        }
    }
}
