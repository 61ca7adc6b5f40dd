//! `cronlock resume`.

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, Printer, line};
use crate::config::options::BackendArgs;
use crate::exit::{Result, Status};
use crate::lock::Key;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "resume",
    about: "Let a job run again after `pause` or --breaker has paused it",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    #[arg(required_unless_present = "all")]
    key: Option<Key>,

    /// Lift the pause of `cronlock pause --all`. A job with a pause of its own stays paused
    #[arg(long, conflicts_with = "key")]
    all: bool,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, form, .. } = parse(matches)?;
    let Some(key) = key else { return resume_all(matches, form) };
    let (was_paused, summary) =
        ask(matches, Some(&key), async |link, _| Ok((link.resume().await?, link.summary().await?)))?;
    form.show(&[&summary], || {
        let news = match (was_paused, summary.pause.is_some()) {
            (_, true) => {
                "it has no pause of its own now, but all jobs are paused; `cronlock resume --all` lifts that"
            }
            (true, false) => "resumed",
            (false, false) => "it was not paused",
        };
        line(format!("{key}: {news}"))
    })
}

fn resume_all(matches: &ArgMatches, form: Form) -> Result<Status> {
    let mut out = Printer::new(form);
    let (was_paused, paused) = ask(matches, None, async |link, _| {
        Ok((link.resume_all().await?, out.show_jobs(link, |job| job.pause.is_some()).await?))
    })?;
    let aside = match paused.is_empty() {
        true => String::new(),
        false => format!("; these have a pause of their own: {}", paused.join(", ")),
    };
    out.remark(format!("all jobs: {}{aside}", if was_paused { "resumed" } else { "they were not paused" }));
    out.finish()
}
