//! `cronlock stop`.

use std::time::Duration;

use clap::{ArgMatches, Args};
use serde_json::json;
use tokio::time::timeout;

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, line};
use crate::config::options::BackendArgs;
use crate::config::values::parse_positive_span;
use crate::exit::{Exit, Result, Status};
use crate::fleet::Fleet;
use crate::lock::{Key, Run};

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "stop",
    about: "End a running job, on whichever host has it",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// The job's key
    key: Key,

    /// Exit 124 if the job is not gone after this long [default: wait until it is]
    ///
    /// The job is still asked to stop, and it keeps the lock until it has ended.
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_span)]
    timeout: Option<Duration>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, timeout: limit, form, .. } = parse(matches)?;
    let stopped = ask(matches, Some(&key), async |link, backend| {
        if link.view().await?.is_none() {
            return Ok(Err(Fleet::read(link).await?.no_such_job(&key)));
        }
        let runs = link.ask_to_stop(&backend.node).await?;
        let ids: Vec<_> = runs.iter().map(|run| run.run_id).collect();
        let gone = timeout(limit.unwrap_or(Duration::MAX), link.wait_until_gone(&ids)).await;
        let are_gone = gone.ok().transpose()?.is_some() || runs.is_empty();
        Ok(Ok((runs, are_gone)))
    })?;
    let (runs, are_gone) = match stopped {
        Ok(stopped) => stopped,
        Err(unknown) => return form.show::<()>(&[], || line(unknown)),
    };
    if !are_gone {
        let remedy = "the request stands, and `cronlock status` shows who still runs";
        return Err(Exit::TimedOut.because(format!("{key}: the job has not ended yet; {remedy}")));
    }
    let object = |run: &Run| json!({ "key": key, "run_id": run.run_id, "node": run.node });
    form.show(&runs.iter().map(object).collect::<Vec<_>>(), || match &runs[..] {
        [] => line(format!("{key}: nothing is running")),
        _ => runs
            .iter()
            .map(|run| line(format!("{key}: run {} on {} has ended", run.run_id, run.node)))
            .collect(),
    })
}
