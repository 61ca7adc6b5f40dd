//! `cronlock status`.

use clap::{ArgMatches, Args};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Cell, Colour, Form, line, print, table};
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Activity, Record, Summary, summaries};
use crate::lock::{Key, Outcome};
use crate::text::span;
use crate::web::metrics;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "status",
    about: "Show what is running where, and how each job last ended",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// Show this key only
    key: Option<Key>,

    #[command(flatten)]
    form: Form,

    /// Print metrics, for Prometheus's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, form, prometheus, .. } = parse(matches)?;
    let found = ask(matches, key.as_ref(), async |link, _| match key {
        Some(_) => Ok(vec![link.summary().await?]),
        None => summaries(&mut *link.store, link.timing.give_up_after).await,
    });
    // An outage is a metric too.
    if prometheus && found.as_ref().is_err_and(|error| error.exit == Exit::Unavailable) {
        print(metrics::text(None))?;
    }
    let keys = found?;
    if prometheus {
        return print(metrics::text(Some(&keys)));
    }
    form.show(&keys, || match &keys[..] {
        [] => line("No job has run here yet. `cronlock doctor` shows which backend this is."),
        _ => table(["KEY", "STATE", "HOLDER", "AGE", "WAITERS", "LAST RESULT", "NOTE"], keys.iter().map(row)),
    })
}

fn row(summary: &Summary) -> [Cell; 7] {
    let colour = match summary.state {
        Activity::Running => Colour::Cyan,
        Activity::Idle => Colour::Dim,
        Activity::Paused => Colour::Yellow,
        Activity::Unreadable => Colour::Red,
    };
    let notes = Cell::new(summary.notes().join("; "));
    [
        Cell::new(&summary.key),
        Cell::new(summary.state.as_str()).coloured(colour),
        Cell::or_dash(summary.holder()),
        Cell::or_dash(summary.holders.first().and_then(Record::elapsed).map(span)),
        Cell::new(summary.waiters),
        match &summary.last {
            Some(last) => Cell::new(result(last)).coloured(last.run.outcome),
            None => {
                Cell::or_dash((summary.holders.is_empty() && summary.error.is_none()).then_some("never run"))
            }
        },
        if summary.overdue { notes.coloured(Colour::Yellow) } else { notes },
    ]
}

fn result(last: &Record) -> String {
    let code = last.run.exit_code.filter(|_| last.run.outcome == Outcome::Failed);
    let code = code.map(|code| format!(" (exit {code})")).unwrap_or_default();
    format!("{}{code} on {}, {} ago", last.run.outcome, last.run.node, span(last.ago()))
}
