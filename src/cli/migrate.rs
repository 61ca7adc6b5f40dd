//! `cronlock migrate`.

use std::path::PathBuf;

use clap::{ArgMatches, Args};
use serde_json::json;

use crate::backend::Backend;
use crate::cli::command::{Subcommand, block_on, parse};
use crate::cli::output::{Form, line};
use crate::config::options::{BackendArgs, BackendOptions};
use crate::config::settings::Settings;
use crate::exit::{Exit, Result, Status};
use crate::fleet::{MoveEvent, migrate};
use crate::log::Log;
use crate::store::identity::StoreIdentity;
use crate::store::url::redact;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "migrate",
    about: "Move a namespace to another store",
    arguments: MigrateArgs::augment_args,
    main,
};

#[derive(Args)]
#[command(after_help = "Example:  cronlock migrate --to postgres://cron@db.internal/locks")]
struct MigrateArgs {
    /// The new backend. Give it three or more times for a quorum
    #[arg(long, value_name = "URL", required = true)]
    to: Vec<String>,

    /// A fallback of the new backend
    #[arg(long, value_name = "URL")]
    to_fallback: Vec<String>,

    /// Read the new backend's password from the first line of this file
    #[arg(long, value_name = "FILE")]
    to_password_file: Option<PathBuf>,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let MigrateArgs { to, to_fallback, to_password_file, form, .. } = parse(matches)?;
    let Settings { options, sources } = Settings::<BackendOptions>::resolve(matches, None)?;
    let old = Backend::from_settings(&options, &sources)?;
    for url in to.iter().chain(&to_fallback) {
        let store = StoreIdentity::of(url);
        if options
            .backend
            .iter()
            .chain(&options.fallback)
            .any(|old| StoreIdentity::of(old).is_same_store(&store))
        {
            return Err(Exit::Usage.because(format!(
                "{} is in use now; name the old store with --backend, and an empty store or database with --to",
                redact(url)
            )));
        }
    }
    let options =
        BackendOptions { backend: to, fallback: to_fallback, password_file: to_password_file, ..options };
    let new = Backend::from_flags(&options)?;

    let log = Log::default();
    let moved = block_on(migrate(&old, &new, |event| match event {
        MoveEvent::Moved { key, count, total } => {
            log.notice("moved", format!("moved {key} ({count} of {total})"))
        }
        MoveEvent::Waiting(runs) => {
            let runs: Vec<_> = runs.iter().map(|(key, node)| format!("{key} on {node}")).collect();
            log.notice("waiting", format!("waiting for {}; `cronlock stop KEY` ends a job", runs.join(", ")));
        }
    }))?;
    for (store, fault) in &moved.unsealed {
        log.notice(
            "warning",
            format!(
                "a host with cronlock 0.1.1 that still names {store} can run a key that it has never seen \
                 ({fault}); upgrade such hosts, or change their config, before you add a job"
            ),
        );
    }
    let (from, to, keys) = (old.name(), new.name(), moved.keys);
    let report = json!({ "from": from, "to": to, "keys": keys, "sealed": moved.unsealed.is_empty() });
    form.show(&[report], || {
        let keys = if keys == 1 { "1 key".into() } else { format!("{keys} keys") };
        line(format!(
            "moved {keys} from {from} to {to}; each host runs jobs again once its config names the new store, \
             as after `cronlock init --force URL`"
        ))
    })
}
