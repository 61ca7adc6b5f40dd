//! `cronlock logs`.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::os::fd::AsFd;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgMatches, Args};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, line};
use crate::config::options::BackendArgs;
use crate::exit::{Error, Exit, Result, Status};
use crate::fleet::{Follower, NOT_CAPTURED, PRUNED, Piece, Record, Search, choose_output};
use crate::lock::{Key, Link, Outcome};
use crate::store;
use crate::text::readable_output;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "logs",
    about: "Print the output that `run --capture` kept",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    key: Key,

    /// A run's id, or the start of it [default: the latest run that kept output]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    run_id: Option<String>,

    /// Go on printing until the run ends; with no RUN_ID, take the latest that is running
    #[arg(short, long)]
    follow: bool,

    /// Of a run with retries, show this attempt [default: the last]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let args: Arguments = parse(matches)?;
    ask(matches, Some(&args.key), async |link, _| {
        let records = link.find_runs(&Search::latest(usize::MAX)).await?;
        let latest = records.first().map(|record| record.run.run_id);
        match choose_output(records, args.run_id.as_deref(), args.attempt, args.follow) {
            Ok(record) => {
                let is_expected = args.run_id.is_some() || latest == Some(record.run.run_id);
                show(link, record, is_expected, &args).await
            }
            Err(why) => Ok(Err(args.nothing(why))),
        }
    })?
}

/// Standard output gets the job's output alone. All that is said about it goes to standard error.
async fn show(
    link: &mut Link,
    record: Record,
    is_expected: bool,
    args: &Arguments,
) -> store::Result<Result<Status>> {
    let mut follower = Follower::new(record.run);
    let (mut attempt, mut has_output) = (None, false);
    while let Some(piece) = follower.next(link).await? {
        let run = &piece.record.run;
        let is_running = run.outcome == Outcome::Running;
        let is_last = !args.follow || follower.is_done() || (args.attempt.is_some() && !is_running);
        let is_only = attempt.is_none() && is_last;
        let is_first = attempt.replace(run.attempt) != Some(run.attempt);
        has_output |= piece.is_stored;
        if is_last && !has_output {
            return Ok(Err(args.nothing(if run.captured { PRUNED } else { NOT_CAPTURED })));
        }
        // A script that gets the whole output of the run that it asked for hears nothing more.
        let is_plain = is_expected && is_only && piece.skipped_bytes == 0 && piece.cut_at.is_none();
        if is_first && (!is_plain || stderr().is_terminal()) {
            args.note(&whose(&piece.record));
        }
        if piece.skipped_bytes > 0 {
            args.note(&format!("{} bytes before what follows were not kept", piece.skipped_bytes));
        }
        if (is_first || !is_running || !piece.output.is_empty())
            && let Err(error) = args.print(&piece)
        {
            return Ok(Err(error));
        }
        if let Some(time) = piece.cut_at.filter(|_| is_last || !is_running) {
            let why = if is_running {
                "the job is still running, and -f follows it"
            } else {
                "nothing later was stored"
            };
            args.note(&format!("this is the output up to {time:.0}; {why}"));
        }
        if !is_first && !is_running {
            args.note(&whose(&piece.record));
        }
        if is_last || has_reader_gone() {
            return Ok(Ok(Exit::Success.into()));
        }
    }
    Ok(Err(args.nothing(PRUNED)))
}

fn whose(record: &Record) -> String {
    let run = &record.run;
    let shard = run.shard_label().map(|shard| format!(", shard {shard}")).unwrap_or_default();
    let attempt = if run.attempt > 1 { format!(", attempt {}", run.attempt) } else { String::new() };
    let code =
        run.exit_code.filter(|code| *code != 0).map(|code| format!(", exit {code}")).unwrap_or_default();
    format!(
        "run {} on {}{shard}{attempt}, started {:.0}: {}{code}",
        record.short_id(),
        run.node,
        run.started,
        run.outcome
    )
}

/// As after `logs -f | head`.
fn has_reader_gone() -> bool {
    let stdout = stdout();
    // Errors and hang-ups are reported without being asked for.
    poll(&mut [PollFd::new(stdout.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

impl Arguments {
    fn print(&self, piece: &Piece) -> Result<Status> {
        self.form.show(&[piece], || {
            if stdout().is_terminal() { readable_output(&piece.output) } else { piece.output.clone() }
        })
    }

    /// The JSON has all this in its fields.
    fn note(&self, text: &str) {
        if !self.form.json {
            let _ = stderr().write_all(line(format!("cronlock: {}: {text}", self.key)).as_bytes());
        }
    }

    fn nothing(&self, why: &str) -> Error {
        Exit::No.because(format!("{}: {why}", self.key))
    }
}
