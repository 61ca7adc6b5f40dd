//! `cronlock doctor`.

mod check;
mod hosts;
mod keys;
mod probe;
mod settings;

use clap::{ArgMatches, Args};

use self::check::Check;
use self::settings::Setup;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::cli::output::{Form, table};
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

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { key, form, .. } = parse(matches)?;
    let Setup { backend, ttl, mut checks } = Setup::examine(matches, key.as_ref())?;
    let failure = block_on(async {
        let mut link = backend.link(&unused_key()?);
        let result = async {
            probe::examine(&mut link, &backend.node, ttl, &mut checks).await?;
            let fleet = Fleet::read(&mut link).await?;
            checks.extend(hosts::examine(&fleet, &backend));
            checks.push(keys::examine(&fleet));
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
