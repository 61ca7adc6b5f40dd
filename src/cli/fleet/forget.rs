//! `cronlock forget`.

use clap::{ArgMatches, Args};
use jiff::Timestamp;
use serde_json::json;

use super::ask;
use super::output::{Form, line};
use crate::cli::backend::{BackendArgs, parse_name};
use crate::cli::exit::{Exit, Result};
use crate::cli::{Subcommand, parse};
use crate::job::Status;
use crate::lock::control::Forgotten;
use crate::lock::{Key, Occasion};

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "forget",
    about: "Remove an idle key's records, or let one claim be run again",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key. By itself, its history, output, claims and pause all go
    key: Key,

    /// Forget only that this id has succeeded
    #[arg(long, value_name = "TEXT", value_parser = parse_name, conflicts_with = "tick")]
    id: Option<String>,

    /// Forget only that this firing has run
    #[arg(long, value_name = "TIME", value_parser = parse_tick)]
    tick: Option<Timestamp>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn parse_tick(text: &str) -> std::result::Result<Timestamp, &'static str> {
    let tick = text.parse().ok().filter(|time: &Timestamp| time.subsec_nanosecond() == 0);
    tick.ok_or("write the firing as `cronlock history` shows it, such as 2027-01-31T02:00:00Z")
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, id, tick, form, .. } = parse(matches)?;
    let occasion = id.clone().map(Occasion::Id).or(tick.map(Occasion::Firing));
    let forgotten = ask(matches, Some(&key), async |link, _| match &occasion {
        Some(occasion) => link.forget_claim(occasion).await,
        None => link.forget().await,
    })?;
    let what = occasion.map_or("the key".into(), |occasion| occasion.to_string());
    match forgotten {
        Forgotten::Done => form
            .show(&[json!({ "key": key, "id": id, "tick": tick })], || line(format!("{key}: forgot {what}"))),
        Forgotten::Unknown => {
            Err(Exit::No.because(format!("{key}: {what} is not on record; `cronlock history` shows what is")))
        }
        Forgotten::InUse => {
            Err(Exit::Skipped
                .because(format!("{key}: {what} is in use; let the run end, or `cronlock stop` it")))
        }
    }
}
