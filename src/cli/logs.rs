//! `cronlock logs`.

use std::io::{IsTerminal, stdout};

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgMatches, Args};
use serde::Serialize;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::Form;
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Record, Search};
use crate::lock::{Key, Outcome};
use crate::text::readable_output;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "logs",
    about: "Print the output that `run --capture` kept",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    key: Key,

    /// A run's id, or the start of it [default: the latest run that kept output]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    run_id: Option<String>,

    /// Of a run with retries, show this attempt [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Serialize)]
struct Captured {
    #[serde(flatten)]
    record: Record,
    output: String,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let args: Arguments = parse(matches)?;
    let found = ask(matches, Some(&args.key), async |link, _| {
        let records = match link.view().await? {
            Some(view) => link.search(&view, &Search::latest(usize::MAX)).await?,
            None => Vec::new(),
        };
        Ok(match choose(records, &args) {
            Ok(record) => {
                let output = link.output(&record.run).await?;
                output.map(|output| Captured { record, output }).ok_or("the output is no longer kept")
            }
            Err(why) => Err(why),
        })
    })?;
    let captured = found.map_err(|why| Exit::No.because(format!("{}: {why}", args.key)))?;
    args.form.show(&[&captured], || {
        if stdout().is_terminal() { readable_output(&captured.output) } else { captured.output.clone() }
    })
}

fn choose(mut records: Vec<Record>, args: &Arguments) -> std::result::Result<Record, &'static str> {
    let prefix = args.run_id.as_deref().unwrap_or_default().to_ascii_lowercase();
    records.retain(|Record { run, .. }| {
        run.run_id.to_string().starts_with(&prefix) && args.attempt.is_none_or(|number| number == run.attempt)
    });
    let latest = &records.first().ok_or("no such run is on record; `cronlock history` lists them")?.run;
    if args.run_id.is_some() && records.iter().any(|other| other.run.run_id != latest.run_id) {
        return Err("several runs' ids start like that; give more of it");
    }
    let why_not = match latest.outcome {
        Outcome::Running => "the run has not ended, and its output is stored only then",
        Outcome::Died => "the run's host died before it could store any output",
        Outcome::Missed => "the firing was missed, so it has no output",
        _ => "no output was kept; run the job with --capture",
    };
    records.into_iter().find(|record| record.run.captured).ok_or(why_not)
}
