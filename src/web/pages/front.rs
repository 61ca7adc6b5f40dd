//! The front page: every job, with those that need attention first.

use maud::{Markup, html};

use super::commands::job_commands;
use super::filter::JobFilter;
use super::layout::Frame;
use super::messages::empty;
use super::parts::{
    attention, badges, dash, encoded, host_link, job_link, legend, prose, relative, result, run_url,
    schedule_in_words,
};
use crate::fleet::{Fleet, Outline, ProblemKind, Summary};
use crate::lock::Outcome;
use crate::text::{printable, span};
use crate::web::place::Place;

/// A browser is slow with more, and the filter reaches the rest.
const MAX_ROWS: usize = 500;
const MAX_PROBLEMS: usize = 5;

/// A name for links and styles, a label, and who belongs. The list is in the order of urgency.
type Group = (&'static str, &'static str, fn(&Outline) -> bool);

const GROUPS: [Group; 4] = [
    ("failed", "Failing", |job| job.is_failing || job.is_unreadable),
    ("overdue", "Overdue", |job| job.overdue),
    ("running", "Running", |job| job.holders().next().is_some()),
    ("paused", "Paused", |job| job.is_paused),
];
const ALL: Group = ("all", "Jobs", |_| true);

/// The lower, the more urgent.
pub fn urgency(job: &Outline) -> usize {
    GROUPS.iter().position(|(.., belongs)| belongs(job)).unwrap_or(GROUPS.len())
}

fn group_named(group: &str) -> Group {
    GROUPS.into_iter().find(|(name, ..)| *name == group).unwrap_or(ALL)
}

/// Those of the `matching` jobs that get a row, in order.
pub fn front_rows<'a>(matching: &[&'a Outline], group: &str) -> Vec<&'a Outline> {
    let (.., belongs) = group_named(group);
    let mut shown: Vec<_> = matching.iter().copied().filter(|job| belongs(job)).collect();
    shown.sort_by_cached_key(|&job| (urgency(job), &job.key));
    shown.truncate(MAX_ROWS);
    shown
}

/// `matching` have passed the filter. It was not tried on the earlier runs of `unsearched` jobs.
/// `rows` are the summaries of the [`front_rows`].
pub fn front(
    place: &Place,
    fleet: &Fleet,
    matching: &[&Outline],
    rows: &[Summary],
    filter: &JobFilter,
    group: &str,
    unsearched: usize,
) -> Markup {
    let frame = Frame { title: "No jobs yet", tab: "./", filter: Some(&filter.text), ..Frame::default() };
    // The rows show the other kinds.
    let problems =
        fleet.problems.iter().filter(|it| it.kind.is_about_hosts() || it.kind == ProblemKind::Slow);
    let notices = html! {
        @let orders = fleet.orders_in_force();
        @if !orders.is_empty() { div.card.notice #orders { @for order in &orders { div { (prose(order)) } } } }
        (attention(problems, MAX_PROBLEMS))
    };
    if fleet.outlines.is_empty() {
        return frame.around(place, html! { (notices) (empty(place)) });
    }
    let (chosen, _, belongs) = group_named(group);
    let in_group = matching.iter().filter(|job| belongs(job)).count();

    let main = html! {
        nav.tiles #groups aria-label="Show" {
            @for (name, label, belongs) in [ALL].into_iter().chain(GROUPS) {
                @let count = matching.iter().filter(|job| belongs(job)).count();
                a class={ "card tile " (if count > 0 { name } else { "none" }) }
                    href=(format!("./?show={name}&q={}", encoded(&filter.text)))
                    aria-current=[(name == chosen).then_some("true")] { span { (label) } b { (count) } }
            }
        }
        (notices)
        @if in_group > MAX_ROWS {
            p.card.notice #partial { "These are the first " (MAX_ROWS) " of " (in_group) " jobs. Filter to find the others." }
        }
        @if unsearched > 0 {
            p.card.notice #unsearched {
                "The earlier runs of " (unsearched) " jobs were not searched for this host. "
                code { "cronlock history --node NAME" } " searches all."
            }
        }
        section.card #jobs {
            @if rows.is_empty() {
                p.aside { "No job matches. " a href="./" { "Show all" } }
            } @else {
                table.jobs {
                    thead { tr {
                        th { "Job" } th { "State" } th { "Last result" } th { "Recent runs" } th { "Next" }
                        th aria-label="Commands" {}
                    } }
                    tbody data-sorted { @for job in rows { (row(place, job)) } }
                }
            }
        }
        (legend(rows.iter().flat_map(recent)))
    };
    let troubled =
        fleet.outlines.iter().filter(|job| job.is_failing || job.overdue || job.is_unreadable).count();
    let title = if troubled > 0 { format!("({troubled}) Jobs") } else { "Jobs".into() };
    Frame { title: &title, ..frame }.around(place, main)
}

fn row(place: &Place, job: &Summary) -> Markup {
    let mut notes = job.notes();
    notes.extend((job.waiters > 0).then(|| format!("{} waiting", job.waiters)));
    let (id, name) = (encoded(job.key.as_str()).to_string(), printable(job.key.as_str()));
    html! {
        tr id={ "job-" (id) } {
            td.key {
                (job_link(job.key.as_str()))
                @if let Some(schedule) = schedule_in_words(job) { small { (schedule) } }
                @if !notes.is_empty() { small { (printable(&notes.join(" · "))) } }
            }
            td.state {
                (badges(job))
                @if let Some(holder) = job.holders.first() {
                    small {
                        "on " (host_link(&holder.run.node))
                        @if job.holders.len() > 1 { " +" (job.holders.len() - 1) }
                        @if let Some(age) = holder.elapsed() { " for " (span(age)) }
                    }
                }
            }
            td.last {
                @if let Some(last) = &job.last {
                    a.plain href=(run_url(last)) { (result(last)) }
                    small {
                        @if !last.run.node.is_empty() { "on " (host_link(&last.run.node)) ", " }
                        @if let Some(duration) = last.elapsed() { "took " (span(duration)) ", " }
                        @if last.ended().is_none() { "started " }
                        (relative(last.ended().unwrap_or(last.run.started), job.now))
                    }
                } @else {
                    span.faint { "none yet" }
                }
            }
            td.wide { (strip(job)) }
            td.whole.next data-label=[job.next_at.map(|_| "Next")] {
                @if let Some(next) = job.next_at { @if next <= job.now { "due " } (relative(next, job.now)) } @else { span.wide { (dash()) } }
            }
            td.more {
                button.button type="button" popovertarget={ "commands-" (id) } aria-label={ "Commands for " (name) } { "⋯" }
                div.card popover id={ "commands-" (id) } { h2 { (name) } (job_commands(place, job)) }
            }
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
