//! `cronlock pause`.

use std::time::Duration;

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, Printer, line};
use crate::config::options::BackendArgs;
use crate::config::values::parse_positive_span;
use crate::exit::{Exit, Result, Status};
use crate::fleet::LONGEST_REASON;
use crate::lock::Key;
use crate::text::span;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "pause",
    about: "Make every host skip a job, or all jobs",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key. It need not have run yet
    #[arg(required_unless_present = "all")]
    key: Option<Key>,

    /// Pause every job in the namespace, also those that have not run yet
    #[arg(long, conflicts_with = "key")]
    all: bool,

    /// Lift the pause after this long [default: only by `cronlock resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_positive_span)]
    length: Option<Duration>,

    /// Why, for whoever finds the job paused
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, length, reason, form, .. } = parse(matches)?;
    if reason.as_ref().is_some_and(|reason| reason.len() > LONGEST_REASON) {
        return Err(Exit::Usage.because(format!("--reason is over {LONGEST_REASON} bytes; shorten it")));
    }
    let until =
        |command| length.map_or(format!("until `{command}`"), |length| format!("for {}", span(length)));
    let Some(key) = key else {
        let mut out = Printer::new(form);
        let running = ask(matches, None, async |link, backend| {
            link.pause_all(&backend.node, length, reason.as_deref()).await?;
            out.show_jobs(link, |job| !job.holders.is_empty()).await
        })?;
        let aside = match running.is_empty() {
            true => String::new(),
            false => format!("; these go on, unless you `cronlock stop` them: {}", running.join(", ")),
        };
        out.remark(format!("all jobs: paused {}{aside}", until("cronlock resume --all")));
        return out.finish();
    };
    let summary = ask(matches, Some(&key), async |link, backend| {
        link.pause(&backend.node, length, reason.as_deref()).await?;
        link.summary().await
    })?;
    form.show(&[&summary], || {
        let until = until("cronlock resume");
        let aside = match summary.holder() {
            Some(node) => format!("; the run on {node} goes on, unless you `cronlock stop` it"),
            None if summary.last.is_none() => "; no job has run with this key yet".into(),
            None => String::new(),
        };
        line(format!("{key}: paused {until}{aside}"))
    })
}
