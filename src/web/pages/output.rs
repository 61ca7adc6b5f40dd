//! The card with one run's output, or the reason why there is none.

use maud::{Markup, html};

use super::parts::{TimeForm, host_link, prose, relative, result, run_url, time};
use super::terminal;
use crate::fleet::{Piece, Record};
use crate::lock::Outcome;
use crate::text::printable;
use crate::web::reader::{JobRuns, run_name};

pub struct ShownOutput {
    /// The name of the run in the URL.
    pub asked_for: Option<String>,
    /// `None` if that run is not on record, or the job has none.
    pub record: Option<Record>,
    pub piece: Option<Piece>,
}

pub fn output(job: &JobRuns, shown: &ShownOutput) -> Markup {
    // The piece was read later, and together with its own record.
    let record = shown.piece.as_ref().map(|piece| &piece.record).or(shown.record.as_ref());
    let name = record.map(|record| run_name(&record.run));
    let is_running = record.is_some_and(|record| record.run.outcome == Outcome::Running);
    // `live.js` asks for this run from then on. A miss has no text to keep still.
    let pinned = name.as_ref().filter(|_| record.is_some_and(|record| !record.run.outcome.is_miss()));
    let other = job
        .foremost()
        .into_iter()
        .chain(job.summary.holders.last())
        .find(|it| Some(run_name(&it.run)) != name);
    html! {
        section.card #output data-run=[pinned] data-running[is_running] {
            h2 {
                "Output"
                @if let Some(record) = record {
                    small {
                        @if !record.run.outcome.is_miss() { "run " (record.short_id()) " on " (host_link(&record.run.node)) ", " }
                        @if let Some(shard) = record.run.shard_label() { "shard " (printable(&shard)) ", " }
                        @if record.run.attempt > 1 { "attempt " (record.run.attempt) ", " }
                        (relative(record.run.started, record.now))
                    }
                    span.end { (result(record)) }
                }
            }
            @match (record, shown.piece.as_ref().filter(|piece| piece.is_stored)) {
                (None, _) => p.aside { "That run is no longer on record. A job keeps its latest runs, as many as " code { "--keep-runs" } " says." },
                (Some(record), None) => p.aside { (why_none(job, record)) },
                (_, Some(piece)) if piece.output.is_empty() && piece.cut_at.is_none() => p.aside { "It printed nothing." },
                (_, Some(piece)) => (text(piece)),
            }
            @if let Some(other) = other {
                p.aside #other-run {
                    a href=(run_url(other)) {
                        @if other.run.outcome == Outcome::Running { "Follow the run that is going on" } @else { "Open the latest result" }
                    }
                }
            }
        }
    }
}

fn text(piece: &Piece) -> Markup {
    html! {
        @if piece.skipped_bytes > 0 { p.aside #skipped { (piece.skipped_bytes) " bytes before this were not kept." } }
        pre.output #text tabindex="0" role="region" aria-label="The run's output" {
            (terminal::lines(&piece.output, piece.skipped_bytes))
        }
        @if let Some(cut_at) = piece.cut_at {
            p.aside #cut {
                "This is the output up to " (time(cut_at, TimeForm::Full)) ". "
                @if piece.record.run.outcome == Outcome::Running { "More is shown as it comes." } @else { "Nothing later was stored." }
            }
        }
    }
}

fn why_none(job: &JobRuns, record: &Record) -> Markup {
    let has_captured = job.view.state.tally.has_output;
    html! {
        @match record.run.outcome {
            outcome if outcome.is_miss() => { "Nothing ran, so there is no output: " (prose(&record.sentence())) "." }
            _ if record.run.captured => "Its output is no longer kept.",
            Outcome::Running if has_captured => "It has stored no output yet. Any that it stores is shown as it comes.",
            Outcome::Running => { "It has stored no output yet. If it runs with " code { "--capture" } ", that is shown as it comes." }
            Outcome::Died => "This run has no output: its holder died before it stored any.",
            _ if has_captured => "This run stored no output, though other runs of the job did.",
            _ => { "This run has no output. With " code { "cronlock run --capture" } ", the last 64 KiB of each run is kept." }
        }
    }
}
