//! A table of runs, of one job or of one host.

use std::time::Duration;

use maud::{Markup, html};

use super::parts::{TimeForm, host_link, job_link, listed, or_dash, prose, result, run_url, time};
use crate::fleet::Record;
use crate::lock::Outcome;
use crate::text::{printable, span};
use crate::web::reader::run_name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunsOf {
    Job,
    Host,
}

/// `chosen` is the name of the run whose output is shown.
pub fn runs(records: &[&Record], of: RunsOf, chosen: Option<&str>) -> Markup {
    html! {
        table.runs {
            thead { tr {
                th { "Started" } th { "Result" } th { @if of == RunsOf::Job { "Host" } @else { "Job" } }
                th.number { "Duration" } th { "For" } th { "Run" }
            } }
            tbody {
                @for record in records {
                    @let (run, name) = (&record.run, run_name(&record.run));
                    tr id={ "run-" (name) } aria-current=[(chosen == Some(name.as_str())).then_some("true")] {
                        td.whole { (time(run.started, TimeForm::Full)) }
                        td.whole { (result(record)) }
                        td.name { @if of == RunsOf::Job { (host_link(&run.node)) } @else { (job_link(record.key.as_str())) } }
                        td.number { (or_dash(record.elapsed().map(span))) }
                        td.faint.details { (details(record)) }
                        td.whole {
                            a href=(run_url(record)) title=[run.token.map(|token| format!("run {}, token {token}", run.run_id))] {
                                @if run.outcome.is_miss() { "why" } @else { code { (record.short_id()) } }
                                @if run.captured { " output" }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn details(record: &Record) -> Markup {
    let run = &record.run;
    let notes = [
        run.series.map(|series| format!("{} firings since {}", series.count, series.first)),
        run.shard_label().map(|shard| format!("shard {shard}")),
        (run.attempt > 1).then(|| format!("attempt {}", run.attempt)),
        (run.waited_ms > 0).then(|| format!("waited {}", span(Duration::from_millis(run.waited_ms)))),
        run.asked_by.as_ref().map(|user| format!("run by {user}")),
        run.degraded.then(|| "degraded".into()),
        run.reason.clone(),
    ];
    let claim = match run.firing() {
        Some(_) if run.outcome == Outcome::Absent && run.series.is_some() => None,
        Some(firing) => Some(time(firing, TimeForm::Day)),
        None => record.claim_id().map(|id| html! { "id " (printable(&id)) }),
    };
    listed(claim.into_iter().chain(notes.iter().flatten().map(|note| prose(note))))
}
