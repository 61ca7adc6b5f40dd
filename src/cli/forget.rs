//! `cronlock forget`.

use std::time::Duration;

use clap::{ArgMatches, Args};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, Printer, line};
use crate::config::options::BackendArgs;
use crate::config::values::{parse_name, parse_positive_span};
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Fleet, Forgotten, Outline};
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
    #[arg(required_unless_present = "idle")]
    key: Option<Key>,

    /// Remove every key that has not been used for this long
    ///
    /// A key stays if it is held, waited for or paused, if a claim of it is in force, or if its job is
    /// still expected to fire.
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span, conflicts_with_all = ["key", "id", "tick"])]
    idle: Option<Duration>,

    /// With --idle: list the keys, and remove nothing
    #[arg(long, conflicts_with = "key")]
    dry_run: bool,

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
    let Arguments { key, idle, dry_run, id, tick, form, .. } = parse(matches)?;
    let Some(key) = key else { return forget_idle(matches, idle.unwrap_or(Duration::MAX), dry_run, form) };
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

fn forget_idle(matches: &ArgMatches, idle: Duration, dry_run: bool, form: Form) -> Result<Status> {
    let (mut out, verb) = (Printer::new(form), if dry_run { "would forget" } else { "forgot" });
    let counts = ask(matches, None, async |link, _| {
        let (fleet, mut count) = (Fleet::read(link).await?, 0);
        fleet.orders.refuse_if_moving()?;
        for Outline { key, .. } in fleet.unused_for(idle) {
            link.key = key.clone();
            let Some(since) = link.forget_if_idle(idle, dry_run).await? else { continue };
            count += 1;
            // A key that was only ever paused has no time on record.
            let since = Some(since).filter(|since| *since > Timestamp::UNIX_EPOCH);
            out.show(&[json!({ "key": key, "id": null, "tick": null, "unused_since": since })], || {
                let when = since.map_or("never used".into(), |since| format!("unused since {since:.0}"));
                line(format!("{key}: {verb} the key, {when}"))
            });
        }
        Ok((count, fleet.outlines.len()))
    });
    if let Ok((count, total)) = counts {
        out.remark(format!("{verb} {count} of {total} keys"));
    }
    // Also after a failure, as what has been removed must be told.
    let printed = out.finish();
    counts.and(printed)
}
