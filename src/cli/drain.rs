//! `cronlock drain` and `cronlock undrain`.

use std::time::Duration;

use clap::{ArgMatches, Args};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::cli::command::{Subcommand, ask, parse};
use crate::cli::output::{Form, line};
use crate::config::options::BackendArgs;
use crate::config::values::{parse_name, parse_positive_span};
use crate::exit::{Exit, Result, Status};
use crate::fleet::Fleet;
use crate::lock::Key;
use crate::log::Log;

pub const DRAIN: Subcommand = Subcommand {
    name: "drain",
    about: "Make a host take no new work, while the others carry on",
    arguments: DrainArgs::augment_args,
    main: drain,
};

pub const UNDRAIN: Subcommand = Subcommand {
    name: "undrain",
    about: "Let a drained host take work again",
    arguments: UndrainArgs::augment_args,
    main: undrain,
};

const POLL: Duration = Duration::from_millis(500);
const MOST_NAMED: usize = 50;

#[derive(Args)]
struct DrainArgs {
    /// The host's name, as `cronlock hosts` shows it [default: this host]
    #[arg(value_name = "NODE", value_parser = parse_name)]
    host: Option<String>,

    /// Return only once its jobs have ended
    #[arg(long)]
    wait: bool,

    /// Give up waiting after this long, with exit 124. The host stays drained
    #[arg(long = "timeout", value_name = "DURATION", value_parser = parse_positive_span, requires = "wait")]
    longest_wait: Option<Duration>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Args)]
struct UndrainArgs {
    /// The host's name [default: this host]
    #[arg(value_name = "NODE", value_parser = parse_name)]
    host: Option<String>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

/// Scripts depend on the names of these fields.
#[derive(Serialize)]
struct DrainStatus {
    node: String,
    drained: bool,
    /// The keys that it is running.
    running: Vec<Key>,
}

fn drain(matches: &ArgMatches) -> Result<Status> {
    let DrainArgs { host, wait, longest_wait, form, .. } = parse(matches)?;
    let status = ask(matches, None, async |link, backend| {
        let node = host.unwrap_or_else(|| backend.node.clone());
        link.drain(&node, &backend.node).await?;
        let fleet = Fleet::read(link).await?;
        if node != backend.node && !fleet.hosts.is_empty() && fleet.host(&node).is_none() {
            warn(format!("no host named {node} has come yet; `cronlock hosts` lists the names"));
        }
        let stranded = fleet.stranded_by(&node);
        if !stranded.is_empty() {
            warn(format!(
                "no host is left to run {}; `cronlock undrain {node}` ends the drain",
                list(&stranded)
            ));
        }
        let began = Instant::now();
        let running = fleet.outlines.iter().filter(|job| job.holders().any(|holder| holder == node));
        let (mut running, mut told) = (Vec::from_iter(running.map(|job| job.key.clone())), Vec::new());
        while wait && !running.is_empty() && longest_wait.is_none_or(|longest| began.elapsed() < longest) {
            if running != told {
                Log::default().notice("waiting", format!("waiting for {} on {node}", list(&running)));
                told.clone_from(&running);
            }
            sleep(POLL).await;
            running = link.still_running_on(&node, &running).await?;
            if running.is_empty() {
                // Release 0.1.1 knows of no drain, and may have started another.
                running = link.running_on(&node).await?;
            }
        }
        Ok(DrainStatus { node, drained: true, running })
    })?;
    let DrainStatus { node, running, .. } = &status;
    if wait && !running.is_empty() {
        return Err(Exit::TimedOut.because(format!(
            "{node} is drained, but still runs {}; wait again, or use `cronlock stop`",
            list(running)
        )));
    }
    form.show(&[&status], || match running.is_empty() {
        true => line(format!("{node}: drained, and nothing is running there")),
        false => line(format!("{node}: drained, but it still runs {}", list(running))),
    })
}

fn undrain(matches: &ArgMatches) -> Result<Status> {
    let UndrainArgs { host, form, .. } = parse(matches)?;
    let (was_drained, status) = ask(matches, None, async |link, backend| {
        let node = host.unwrap_or_else(|| backend.node.clone());
        let was_drained = link.undrain(&node).await?;
        let running = link.running_on(&node).await?;
        Ok((was_drained, DrainStatus { node, drained: false, running }))
    })?;
    let news = if was_drained { "takes work again" } else { "it was not drained" };
    form.show(&[&status], || line(format!("{}: {news}", status.node)))
}

fn warn(message: String) {
    Log::default().notice("warning", message);
}

fn list(keys: &[Key]) -> String {
    let named = keys.iter().take(MOST_NAMED).map(Key::as_str).collect::<Vec<_>>().join(", ");
    if keys.len() > MOST_NAMED { format!("{named} and {} more", keys.len() - MOST_NAMED) } else { named }
}
