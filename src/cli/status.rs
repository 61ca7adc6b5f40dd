//! `cronlock status`.

use clap::{ArgMatches, Args};
use jiff::Timestamp;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{ATTENTION, Cell, Colour, Form, Printer, Table, attention_item, line, print};
use crate::clock::between;
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{Activity, Fleet, Record, Summary};
use crate::lock::{Key, Link, Outcome};
use crate::store;
use crate::text::span;
use crate::web::metrics;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "status",
    about: "Show what is running where, how each job last ended, and what needs attention",
    arguments: Arguments::augment_args,
    main,
};

const HEADINGS: [&str; 9] =
    ["KEY", "STATE", "HOLDER", "AGE", "WAITERS", "SCHEDULE", "NEXT", "LAST RESULT", "NOTE"];
const NO_JOBS: &str = "No job has run here yet. `cronlock doctor` shows which backend this is.";

#[derive(Args)]
struct Arguments {
    /// Explain this job: why its last firing went as it did, and what to do
    key: Option<Key>,

    /// Show only what needs attention, and exit 1 if anything does
    #[arg(long, conflicts_with = "prometheus")]
    check: bool,

    #[command(flatten)]
    form: Form,

    /// Print metrics, for Prometheus's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, check, form, prometheus, .. } = parse(matches)?;
    let mut out = Printer::new(form);
    let verdict = ask(matches, key.as_ref(), async |link, _| {
        let (mut table, has_table) = (Table::new(HEADINGS), !(check || prometheus || form.json));
        let add_row = |job: &Summary| {
            if has_table {
                table.push(row(job));
            }
            false
        };
        let mut fleet = match &key {
            Some(key) => Fleet::read_about(link, key, &[]).await?,
            None => Fleet::read_keeping(link, add_row).await?,
        };
        let unknown = key
            .as_ref()
            .filter(|key| fleet.outline(key.as_str()).is_none())
            .map(|key| fleet.no_such_job(key));
        if let Some(key) = &key {
            fleet.narrow_to(key);
        }

        if prometheus {
            metrics::text(Some(&fleet)).for_each(|text| out.write(&text));
        } else if check {
            if let Some(text) = unknown.filter(|_| fleet.problems.is_empty()) {
                return Ok(Err(Exit::No.because(text)));
            }
            show_problems(link, &fleet, &mut out, "").await?;
            return Ok(Ok(if fleet.problems.is_empty() { Exit::Success } else { Exit::No }));
        } else if form.json {
            for jobs in fleet.job_pages() {
                out.show(&fleet.statuses(link, &jobs).await?, String::new);
            }
        } else {
            match (unknown, key.as_ref().and_then(|key| fleet.job(key.as_str()))) {
                (Some(text), _) => out.write(&line(text)),
                (_, Some(job)) => out.write(&explanation(job)),
                _ if fleet.outlines.is_empty() => out.write(&line(NO_JOBS)),
                _ => table.lines([true; HEADINGS.len()]).for_each(|text| out.write(&text)),
            }
            let orders: String = fleet.orders_in_force().into_iter().map(line).collect();
            out.write(&format!("{}{orders}", if orders.is_empty() { "" } else { "\n" }));
            show_problems(link, &fleet, &mut out, "\n").await?;
        }
        Ok(Ok(Exit::Success))
    });
    // An outage is a metric too.
    if prometheus && verdict.as_ref().is_err_and(|error| error.exit == Exit::Unavailable) {
        print(metrics::text(None).collect::<String>())?;
    }
    let exit = verdict??;
    out.finish()?;
    Ok(exit.into())
}

/// As text they follow `gap` and a heading, if there are any.
async fn show_problems(link: &mut Link, fleet: &Fleet, out: &mut Printer, gap: &str) -> store::Result<()> {
    let mut heading = Some(format!("{gap}{ATTENTION}"));
    for page in fleet.problem_pages() {
        let problems = fleet.problems_on(link, &page).await?;
        let heading = heading.take_if(|_| !problems.is_empty());
        out.show(&problems, || heading.into_iter().chain(problems.iter().map(attention_item)).collect());
    }
    Ok(())
}

fn row(summary: &Summary) -> [Cell; 9] {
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
        Cell::or_dash(summary.schedule.as_ref()),
        Cell::or_dash(summary.next_at.map(|next| relative(next, summary.now))),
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
    let run = &last.run;
    let code = run.exit_code.filter(|_| matches!(run.outcome, Outcome::Failed | Outcome::NotStarted));
    let code = code.map(|code| format!(" (exit {code})")).unwrap_or_default();
    let node = if run.node.is_empty() { String::new() } else { format!(" on {}", run.node) };
    format!("{}{code}{node}, {}", run.outcome, when(last))
}

fn when(record: &Record) -> String {
    match record.ended() {
        Some(ended) => relative(ended, record.now),
        None => format!("started {}", relative(record.run.started, record.now)),
    }
}

fn relative(time: Timestamp, now: Timestamp) -> String {
    match time > now {
        true => format!("in {}", span(between(now, time))),
        false => format!("{} ago", span(between(time, now))),
    }
}

fn explanation(job: &Summary) -> String {
    let dated = |time: Timestamp| format!("{time:.0}, {}", relative(time, job.now));
    let told = |record: &Record| format!("{} ({})", record.sentence(), when(record));
    let mut facts = vec![("key", job.key.to_string()), ("state", job.state.as_str().into())];
    let schedule = job.schedule.as_ref().zip(job.zone.as_ref());
    facts.extend(schedule.map(|(schedule, zone)| ("schedule", format!("{schedule} ({zone})"))));
    facts.extend(job.next_at.map(|next| (if job.overdue { "was due" } else { "next" }, dated(next))));
    facts.extend((!job.after.is_empty()).then(|| ("after", job.after.join(", "))));
    facts.extend((!job.hosts.is_empty()).then(|| ("hosts", job.hosts.join(", "))));
    facts.extend(job.holders.iter().map(|holder| ("now", told(holder))));
    facts.extend((job.waiters > 0).then(|| ("waiters", job.waiters.to_string())));
    facts.extend(job.last.as_ref().map(|last| ("last", told(last))));
    if job.last.as_ref().is_some_and(|last| last.run.outcome != Outcome::Succeeded) {
        facts.push(("succeeded", job.last_success.map_or("never".into(), dated)));
    }
    facts.extend(job.notes().into_iter().map(|note| ("note", note)));
    facts.extend(job.advice().into_iter().map(|advice| ("to do", advice)));
    facts.iter().map(|(label, text)| line(format!("{label:<11}{text}"))).collect()
}
