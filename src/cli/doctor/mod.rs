//! `cronlock doctor`.

mod hosts;
mod probe;
mod settings;

use std::fmt::Display;

use clap::{ArgMatches, Args};
use serde::Serialize;

use self::settings::Setup;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::cli::output::{Cell, Colour, Form, table};
use crate::config::options::BackendArgs;
use crate::exit::{Exit, Result, Status};
use crate::fleet::Fleet;
use crate::lock::Key;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "doctor",
    about: "Check the settings, the backend, the clocks and the hosts",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
struct Arguments {
    /// Use this job's table in the config file too
    key: Option<Key>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

/// One thing that was looked at.
#[derive(Serialize)]
struct Check {
    check: String,
    ok: bool,
    detail: String,
    /// Where a setting came from.
    source: Option<String>,
    remedy: Option<String>,
}

impl Check {
    fn new(name: &str, detail: impl Display) -> Self {
        Self { check: name.into(), ok: true, detail: detail.to_string(), source: None, remedy: None }
    }

    fn needs(self, remedy: impl Display) -> Self {
        Self { ok: false, remedy: Some(remedy.to_string()), ..self }
    }

    fn rows(&self) -> impl Iterator<Item = [Cell; 3]> {
        let (word, colour) = if self.ok { ("ok", Colour::Green) } else { ("PROBLEM", Colour::Red) };
        let source = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let first = [
            Cell::new(&self.check),
            Cell::new(word).coloured(colour),
            Cell::new(self.detail.clone() + &source),
        ];
        let remedy =
            |remedy| [Cell::default(), Cell::new("remedy").coloured(Colour::Yellow), Cell::new(remedy)];
        [first].into_iter().chain(self.remedy.as_ref().map(remedy))
    }
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, form, .. } = parse(matches)?;
    let Setup { backend, ttl, mut checks } = Setup::examine(matches, key.as_ref())?;
    let failure = block_on(async {
        let mut link = backend.link(&unused_key()?);
        let result = async {
            probe::examine(&mut link, &backend.node, ttl, &mut checks).await?;
            let fleet = Fleet::read(&mut *link.store, link.timing.give_up_after).await?;
            checks.extend(hosts::examine(&fleet, &backend));
            Ok(())
        }
        .await;
        link.close().await;
        Ok(result.err().map(|fault| backend.error(&fault)))
    })?;
    let remedy = "check the backend's URL and login, that its server is up, and that this host may reach it";
    checks.extend(failure.as_ref().map(|error| Check::new("connection", &error.message).needs(remedy)));
    form.show(&checks, || table(["CHECK", "RESULT", "DETAIL"], checks.iter().flat_map(Check::rows)))?;
    let verdict = if checks.iter().all(|check| check.ok) { Exit::Success } else { Exit::No };
    Ok(failure.map_or(verdict, |error| error.exit).into())
}
