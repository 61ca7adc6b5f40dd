//! `cronlock history`.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Cell, Form, line, sparse_table};
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Listing, MOST_OF_ALL_KEYS, Record, Search, Since, search_all};
use crate::lock::{Key, Outcome};
use crate::log::Log;
use crate::text::span;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "history",
    about: "List runs, newest first",
    arguments: |command| {
        Arguments::augment_args(command).mut_arg("node", |node| {
            node.help("Only runs on this host")
                .long_help(None)
                .help_heading(None)
                .hide_short_help(false)
                .hide_long_help(false)
        })
    },
    main,
};

const HEADINGS: [&str; 13] = [
    "KEY",
    "FIRING/ID",
    "STARTED",
    "NODE",
    "OUTCOME",
    "EXIT",
    "DURATION",
    "WAITED",
    "ATTEMPT",
    "SHARD",
    "RUN",
    "TOKEN",
    "NOTE",
];

#[derive(Args)]
struct Arguments {
    /// List the runs of this key only
    key: Option<Key>,

    /// Only runs that failed, timed out, lost their lock or died, and firings that did not run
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
    // Only as a flag does it filter. In the config it names this host.
    let node = matches.get_one::<String>("node").cloned();
    let is_filtered = failed || since.is_some() || node.is_some();
    let search = Search { most, only_failures: failed, since, node, only_recorded: false };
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
        [] if is_filtered => line("No run matches."),
        [] => line("No run is on record."),
        _ => sparse_table(HEADINGS, records.iter().map(row)),
    })?;
    for (key, fault) in unreadable {
        status = Log::default().fail(Exit::No.because(format!("{key}: {fault}")));
    }
    Ok(status)
}

fn row(record: &Record) -> [Cell; 13] {
    let run = &record.run;
    let has_run = !run.outcome.is_miss();
    let series = run.series.map(|series| format!("{} firings since {}", series.count, series.first));
    let by_hand = run.asked_by.as_ref().map(|user| format!("run by hand by {user}"));
    let notes: Vec<_> = series.into_iter().chain(run.reason.clone()).chain(by_hand).collect();
    [
        Cell::new(&record.key),
        Cell::or_dash(record.claim_id()),
        Cell::or_dash((run.outcome != Outcome::Absent).then(|| format!("{:.0}", run.started))),
        Cell::or_dash(Some(&run.node).filter(|node| !node.is_empty())),
        Cell::new(run.outcome).coloured(run.outcome),
        Cell::or_dash(run.exit_code),
        Cell::or_dash(record.elapsed().map(span)),
        Cell::or_dash((run.waited_ms > 0).then(|| span(Duration::from_millis(run.waited_ms)))),
        Cell::or_dash((run.attempt > 1).then_some(run.attempt)),
        Cell::or_dash(run.shard_label()),
        Cell::or_dash(has_run.then(|| record.short_id())),
        Cell::or_dash(run.token),
        Cell::new(notes.join("; ")),
    ]
}
