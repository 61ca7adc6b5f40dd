//! One job's page.

use maud::{Markup, html};

use super::actions::action_list;
use super::charts;
use super::commands::job_commands;
use super::layout::Frame;
use super::output::{ShownOutput, output};
use super::parts::{
    badges, dated, host_link, job_link, listed, or_dash, prose, relative, run_url, schedule_in_words,
};
use super::runs::{RunsOf, runs};
use crate::fleet::{ActionRecord, Fleet, Record};
use crate::lock::Outcome;
use crate::text::{printable, span};
use crate::web::place::Place;
use crate::web::reader::{JobRuns, run_name};

/// Of holders, and of waiters.
const MOST_LISTED: usize = 10;

pub fn job(
    place: &Place,
    fleet: &Fleet,
    job: &JobRuns,
    shown: &ShownOutput,
    actions: &[ActionRecord],
) -> Markup {
    let JobRuns { summary, records, .. } = job;
    let key = summary.key.as_str();
    let chosen = shown.record.as_ref().map(|record| run_name(&record.run));
    let main = html! {
        div.title #title { a href="./" { "Jobs" } span.faint { "/" } h1 { (printable(key)) } span { (badges(summary)) } }
        (explanation(fleet, job))
        @if !records.is_empty() || shown.asked_for.is_some() { (output(job, shown)) }
        div.pair #about {
            @if summary.error.is_none() { section.card { h2 { "Now" } (facts(fleet, job)) } }
            section.card { h2 { "Commands" } (job_commands(place, summary)) }
        }
        @if !records.is_empty() {
            div.pair #charts {
                section.card { h2 { "Timeline by host" } (charts::by_host(records, summary.now)) }
                section.card { h2 { "Duration" small { "each run, oldest first" } } (charts::durations(records)) }
            }
            section.card #runs {
                h2 { "Runs" small { @if job.is_partial() { "the latest " } @else { "all " } (records.len()) } }
                (runs(&Vec::from_iter(records), RunsOf::Job, chosen.as_deref()))
            }
        }
        (action_list(actions.iter().filter(|action| action.key.as_deref() == Some(key))))
    };
    Frame { title: key, tab: "./", ..Frame::default() }.around(place, main)
}

/// What `status KEY` says is wrong, and what to do about it.
fn explanation(fleet: &Fleet, JobRuns { summary, .. }: &JobRuns) -> Markup {
    // The job's own record was read after the fleet, so it is the fresher of the two.
    let mut problems = summary.problems();
    problems.extend(fleet.problems_of(&summary.key).filter(|it| it.kind.is_about_hosts()).cloned());
    let notes = if summary.error.is_some() { Vec::new() } else { summary.notes() };
    let advice = summary.advice();
    html! {
        @if !(problems.is_empty() && notes.is_empty() && advice.is_empty()) {
            section.card.attention[!problems.is_empty()] #explanation {
                dl {
                    @for problem in &problems { dt { "Problem" } dd { b { (prose(&problem.text)) } } }
                    @for note in &notes { dt { "Note" } dd { (prose(note)) } }
                    @for advice in &advice { dt { "To do" } dd { (prose(advice)) } }
                }
            }
        }
    }
}

fn facts(fleet: &Fleet, JobRuns { summary, view, records }: &JobRuns) -> Markup {
    let (now, state) = (summary.now, &view.state);
    let hosts = fleet.job(summary.key.as_str()).map_or(&[][..], |job| &job.hosts);
    let count = |wanted: fn(Outcome) -> bool| -> u64 {
        summary.totals.iter().filter(|(outcome, _)| wanted(**outcome)).map(|(_, count)| count).sum()
    };
    let (good, bad) = (count(|outcome| outcome == Outcome::Succeeded), count(Outcome::is_failure));
    let earlier_job =
        |key: &String| html! { (job_link(key)) @if let Some(job) = fleet.job(key) { " " (badges(job)) } };
    let missed = records.iter().find(|record| record.run.outcome.is_miss());
    let told = |record: &Record| html! { a.plain href=(run_url(record)) { (prose(&record.sentence())) } };
    let failed_shards = state.tally.failed_shards.iter().map(|run| Record {
        key: summary.key.clone(),
        run: run.clone(),
        now,
    });
    html! {
        dl {
            dt { "Schedule" }
            dd {
                @if let Some((words, text)) = schedule_in_words(summary).zip(summary.schedule.as_ref()) {
                    (words) " " code.faint { (printable(text)) }
                } @else if summary.is_worker {
                    "It is kept running."
                } @else {
                    span.faint { "none is known" }
                }
            }
            @if let Some(next) = summary.next_at {
                dt { @if next <= now { "Was due" } @else { "Next" } } dd { (dated(next, now)) }
            }
            @if !summary.after.is_empty() { dt { "Runs after" } dd { (listed(summary.after.iter().map(earlier_job))) } }
            @if !hosts.is_empty() { dt { "Hosts" } dd { (listed(hosts.iter().map(|node| host_link(node)))) } }
            @for holder in summary.holders.iter().take(MOST_LISTED) {
                dt { "Running" } dd { (told(holder)) " " span.faint { "(" (or_dash(holder.elapsed().map(span))) " so far)" } }
            }
            @if summary.holders.len() > MOST_LISTED { dt {} dd { "and " (summary.holders.len() - MOST_LISTED) " more" } }
            @if let Some(asker) = state.running().find_map(|holder| holder.stop.as_ref()) {
                dt { "Stopping" } dd { "asked by " (printable(asker)) }
            }
            @for waiter in state.queue.iter().take(MOST_LISTED) {
                dt { "Waiting" }
                dd {
                    (host_link(&waiter.node)) ", queued " (relative(waiter.since, now))
                    @if let Some(claim_id) = &waiter.claim_id { ", for " (prose(&claim_id.to_string())) }
                }
            }
            @let unlisted = state.waiters() - state.queue.len().min(MOST_LISTED);
            @if unlisted > 0 { dt { @if state.queue.is_empty() { "Waiting" } } dd { (unlisted) " more" } }
            @if let Some(last) = &summary.last { dt { "Last" } dd { (told(last)) } }
            @if let Some(missed) = missed { dt { "Last missed" } dd { (told(missed)) } }
            @if !state.tally.failed_shards.is_empty() {
                dt { "Failed shards" }
                dd { (listed(failed_shards.map(|it| html! { a href=(run_url(&it)) { (or_dash(it.run.shard_label())) } }))) }
            }
            dt { "Last success" } dd { @if let Some(time) = summary.last_success { (dated(time, now)) } @else { "never" } }
            dt { "Succeeded" } dd { (good) " of " (good.saturating_add(bad)) span.faint { " since the key was first used" } }
            @if let Some(median) = charts::median(records) { dt { "Median" } dd { (span(median)) } }
        }
    }
}
