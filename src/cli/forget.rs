//! `cronlock forget`.

use clap::{ArgMatches, Args};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, line};
use crate::config::options::BackendArgs;
use crate::config::values::parse_name;
use crate::exit::{Exit, Result, Status};
use crate::fleet::Forgotten;
use crate::lock::{ClaimId, Key};

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "forget",
    about: "Remove a job's records, or forget that one firing or id has run",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key. Without --id or --tick, all that is stored about the job is removed
    key: Key,

    /// Forget only that this id has succeeded, so that it can run again
    #[arg(long, value_name = "TEXT", value_parser = parse_name, conflicts_with = "tick")]
    id: Option<String>,

    /// Forget only that this firing has run, so that it can run again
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
    let claim_id = id.clone().map(ClaimId::Id).or(tick.map(ClaimId::Firing));
    let forgotten = ask(matches, Some(&key), async |link, _| match &claim_id {
        Some(claim_id) => link.forget_claim(claim_id).await,
        None => link.forget().await,
    })?;
    let what = claim_id.map_or("the key".into(), |claim_id| claim_id.to_string());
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
