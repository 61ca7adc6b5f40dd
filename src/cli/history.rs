//! `cronlock history`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Cell, Form, line, table};
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Listing, Record, Search, Since, search_all};
use crate::lock::Key;
use crate::log::Log;
use crate::text::span;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "history",
    about: "List runs, newest first",
    arguments: Arguments::augment_args,
    main,
};

const MOST_OF_ALL_KEYS: usize = 100;
const HEADINGS: [&str; 12] = [
    "KEY",
    "STARTED",
    "RUN",
    "NODE",
    "OUTCOME",
    "EXIT",
    "DURATION",
    "WAITED",
    "ATTEMPT",
    "SHARD",
    "TOKEN",
    "FIRING/ID",
];

#[derive(Args)]
struct Arguments {
    /// List the runs of this key only
    key: Option<Key>,

    /// Only runs that failed, timed out, lost their lock, died or were missed
    #[arg(long)]
    failed: bool,

    /// Only runs that started within this duration, or since this UTC date or RFC 3339 time
    #[arg(long, value_name = "WHEN")]
    since: Option<Since>,

    /// List at most N runs [default: all of one key, or 100 of all keys]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<NonZeroUsize>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, failed, since, limit, form, .. } = parse(matches)?;
    let most = limit.map_or(if key.is_some() { usize::MAX } else { MOST_OF_ALL_KEYS }, NonZeroUsize::get);
    let search = Search { most, only_failures: failed, since };
    let Listing { records, unreadable } = ask(matches, key.as_ref(), async |link, _| {
        if key.is_none() {
            return search_all(link, &search).await;
        }
        Ok(match link.view().await? {
            Some(view) => Listing { records: link.search(&view, &search).await?, ..Listing::default() },
            None => Listing::default(),
        })
    })?;
    let mut status = form.show(&records, || match &records[..] {
        [] if failed || since.is_some() => line("No run matches."),
        [] => line("No run is on record."),
        _ => table(HEADINGS, records.iter().map(row)),
    })?;
    for (key, fault) in unreadable {
        status = Log::default().fail(Exit::No.because(format!("{key}: {fault}")));
    }
    Ok(status)
}

fn row(record: &Record) -> [Cell; 12] {
    let run = &record.run;
    [
        Cell::new(&record.key),
        Cell::new(format!("{:.0}", run.started)),
        Cell::new(record.short_id()),
        Cell::new(&run.node),
        Cell::new(run.outcome).coloured(run.outcome),
        Cell::or_dash(run.exit_code),
        Cell::or_dash(record.elapsed().map(span)),
        Cell::or_dash((run.waited_ms > 0).then(|| span(Duration::from_millis(run.waited_ms)))),
        Cell::new(run.attempt),
        Cell::or_dash(run.shard),
        Cell::or_dash(run.token),
        Cell::or_dash(record.claim_id()),
    ]
}
