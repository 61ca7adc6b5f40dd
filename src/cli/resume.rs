//! `cronlock resume`.

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, line};
use crate::config::options::BackendArgs;
use crate::exit::{Result, Status};
use crate::lock::Key;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "resume",
    about: "Lift a pause, and close the breaker",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    key: Key,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, form, .. } = parse(matches)?;
    let (was_paused, summary) =
        ask(matches, Some(&key), async |link, _| Ok((link.resume().await?, link.summary().await?)))?;
    form.show(&[summary], || {
        line(format!("{key}: {}", if was_paused { "resumed" } else { "it was not paused" }))
    })
}
