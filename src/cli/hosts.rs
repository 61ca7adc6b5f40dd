//! `cronlock hosts`.

use std::time::Duration;

use clap::{ArgMatches, Args};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Cell, Colour, Form, attention, line, table};
use crate::clock::between;
use crate::config::options::BackendArgs;
use crate::config::values::parse_name;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Fleet, HostSummary, forget_host};
use crate::text::span;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "hosts",
    about: "List the hosts that call cronlock, and show where they differ",
    arguments: Arguments::augment_args,
    main,
};

const MOST_NOTES: usize = 3;

#[derive(Args)]
struct Arguments {
    /// Stop expecting this host, as it has left the fleet
    ///
    /// It is listed again if its cron calls cronlock again.
    #[arg(long, value_name = "NODE", value_parser = parse_name)]
    forget: Option<String>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { forget: node, form, .. } = parse(matches)?;
    if let Some(node) = node {
        return forget(matches, &node, form);
    }
    let fleet = ask(matches, None, async |link, _| Fleet::read(link).await)?;
    form.show(&fleet.hosts, || {
        if fleet.hosts.is_empty() {
            return line("No host has come yet. One is listed once its cron has called cronlock.");
        }
        let headings = ["NODE", "LAST SEEN", "VERSION", "ZONE", "CLOCK", "JOBS", "NOTE"];
        table(headings, fleet.hosts.iter().map(|host| row(host, fleet.now)))
            + &attention(fleet.problems.iter().filter(|problem| problem.kind.is_about_hosts()))
    })
}

fn forget(matches: &ArgMatches, node: &str, form: Form) -> Result<Status> {
    if !ask(matches, None, async |link, _| {
        forget_host(&mut *link.store, link.timing.give_up_after, node).await
    })? {
        return Err(Exit::No.because(format!("{node} is not expected; `cronlock hosts` lists the hosts")));
    }
    form.show(&[json!({ "node": node })], || line(format!("{node} is no longer expected")))
}

fn row(host: &HostSummary, now: Timestamp) -> [Cell; 7] {
    let mut notes = Vec::from_iter(host.silent.then(|| "has stopped coming".to_string()));
    notes.extend(host.drained.as_ref().map(|drain| format!("drained by {}", drain.by)));
    notes.extend(host.differences.iter().cloned());
    notes.extend(host.never_run.iter().map(|key| format!("{key} has never run")));
    if notes.len() > MOST_NOTES {
        let more = notes.drain(MOST_NOTES..).count();
        notes.push(format!("{more} more in --json"));
    }
    [
        Cell::new(&host.node),
        Cell::new(format!("{} ago", span(between(host.last_seen, now)))),
        Cell::or_dash(host.version.as_ref()),
        Cell::or_dash(host.zone.as_ref()),
        Cell::or_dash(host.clock_offset_ms.map(offset)),
        Cell::new(host.jobs.len()),
        Cell::new(notes.join("; ")).coloured(if host.silent { Colour::Red } else { Colour::Yellow }),
    ]
}

fn offset(millis: i64) -> String {
    format!("{}{}", if millis < 0 { '-' } else { '+' }, span(Duration::from_millis(millis.unsigned_abs())))
}
