//! One job's page.

use std::time::Duration;

use maud::{Markup, html};

use super::{ago, badges, charts, job_url, layout, or_dash, outcome};
use crate::fleet::{Record, Summary};
use crate::lock::Outcome;
use crate::text::{printable, readable_output, span};
use crate::web::Place;
use crate::web::reader::JobDetail;

pub fn job(place: &Place, JobDetail { summary, records, output }: &JobDetail) -> Markup {
    let name = printable(summary.key.as_str());
    let notes = summary.notes();
    let main = html! {
        div.title {
            a href="./" { "Jobs" } span.faint { "/" } h1 { (name) } span { (badges(summary)) }
            @if !notes.is_empty() { p { (printable(&notes.join(" · "))) } }
        }
        @if summary.error.is_none() { (facts(summary, records)) }
        @if !records.is_empty() {
            div.charts {
                section.card { h2 { "Timeline by host" } (charts::timeline(records, summary.now)) }
                section.card { h2 { "Duration" small { "each run, oldest first" } } (charts::durations(records)) }
            }
            section.card #output {
                @if let Some((record, text)) = output {
                    h2 {
                        "Output"
                        small {
                            "run " (record.short_id()) " on " (printable(&record.run.node)) ", "
                            (ago(record.run.started, record.now))
                        }
                        (outcome(record.run.outcome))
                    }
                    @if text.is_empty() {
                        p.aside { "It printed nothing." }
                    } @else {
                        div.output tabindex="0" { pre { (readable_output(text)) } }
                    }
                } @else {
                    h2 { "Output" }
                    p.aside { "None is kept. With " code { "cronlock run --capture" } ", the last 64 KiB of each run is." }
                }
            }
            section.card.scroll { h2 { "Runs" small { "the latest " (records.len()) } } (runs(records)) }
        }
    };
    layout(place, &name, "", main)
}

fn facts(summary: &Summary, records: &[Record]) -> Markup {
    let count =
        |wanted: fn(Outcome) -> bool| records.iter().filter(|record| wanted(record.run.outcome)).count();
    let (good, bad) = (count(|outcome| outcome == Outcome::Succeeded), count(Outcome::is_failure));
    let age = summary.holders.first().and_then(Record::elapsed).map(span);
    html! {
        div.tiles.facts {
            div.card.tile {
                span { "Holder" }
                b { (or_dash(summary.holder())) @if let Some(age) = age { small { " for " (age) } } }
            }
            div.card.tile { span { "Waiting" } b { (summary.waiters) } }
            div.card.tile {
                span { "Last success" }
                b { @if let Some(time) = summary.last_success { (ago(time, summary.now)) } @else { "never" } }
            }
            div.card.tile { span { "Succeeded" } b { (good) small { " of " (good + bad) } } }
            div.card.tile { span { "Median duration" } b { (or_dash(charts::median(records).map(span))) } }
        }
    }
}

fn runs(records: &[Record]) -> Markup {
    let has_shards = records.iter().any(|record| record.run.shard.is_some());
    html! {
        table {
            thead { tr {
                th { "Started" } th { "Outcome" } th { "Host" } th { "Firing or id" }
                @if has_shards { th.number { "Shard" } }
                th.number { "Attempt" } th.number { "Exit" } th.number { "Waited" } th.number { "Duration" }
                th { "Run" } th { "Output" }
            } }
            tbody {
                @for record in records {
                    @let run = &record.run;
                    @let token = run.token.map(|token| format!(", token {token}")).unwrap_or_default();
                    tr id={ "run-" (run.number) } {
                        td { (run.started.strftime("%Y-%m-%d %H:%M:%S")) }
                        td { (outcome(run.outcome)) @if run.degraded { span.faint { " degraded" } } }
                        td { (printable(&run.node)) }
                        td.faint { (or_dash(record.claim_id())) }
                        @if has_shards { td.number { (or_dash(run.shard)) } }
                        td.number { (run.attempt) }
                        td.number { (or_dash(run.exit_code)) }
                        td.number { (or_dash((run.waited_ms > 0).then(|| span(Duration::from_millis(run.waited_ms))))) }
                        td.number { (or_dash(record.elapsed().map(span))) }
                        td { code title={ (run.run_id) (token) } { (record.short_id()) } }
                        td { @if run.captured { a href={ (job_url(&record.key)) "&run=" (run.number) "#output" } { "Show" } } }
                    }
                }
            }
        }
    }
}
