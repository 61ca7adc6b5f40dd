//! `cronlock run`.

use std::io::Write;
use std::mem::ManuallyDrop;

use clap::{ArgMatches, Args};

use super::command::{Subcommand, ask, block_on, parse};
use crate::config::by_hand::Ask;
use crate::config::options::{LogFormat, Options, RunArgs};
use crate::config::settings::Settings;
use crate::exit::{Exit, Result, Status};
use crate::firing::{Caller, Origin};
use crate::lock::{Key, Lock, Preview};
use crate::log::{Level, Log};
use crate::run::errand::Rerun;
use crate::run::{Plan, boxed, explain, run_here, with_presence};
use crate::text::printable;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "run",
    about: "Run a command on one host only, and never twice at once",
    arguments: RunArgs::augment_args,
    main,
};

fn main(matches: &ArgMatches) -> Result<Status> {
    let args = parse::<RunArgs>(matches)?;
    let (task, key) = args.task_and_key()?;
    // Freeing them would only delay the exit.
    let settings = ManuallyDrop::new(Settings::<Options>::resolve(matches, Some(&key))?);
    let rerun = Rerun::above(&key)?;
    let origin = match rerun {
        // No call in the line is for a firing of cron's, whatever its key.
        Some(_) => Origin::Unscheduled(Caller::Other),
        None => Origin::detect(&key, settings.options.wants_callers_firing()),
    };
    let log = log_for(&settings.options, &key, origin.caller());
    let plan = asked_for(matches, &key, &settings.options, rerun.as_ref())
        .and_then(|ask| Plan::new(key, task, &settings, &origin, ask.as_ref()));
    let result = plan.and_then(|plan| {
        if args.dry_run {
            return block_on(boxed(|| dry_run(&plan)));
        }
        let run = boxed(|| run_here(&plan, &log));
        block_on(with_presence(&plan, &origin, &settings.options.backend.namespace, run))
    });
    let status = result.unwrap_or_else(|error| log.fail(error));
    rerun.inspect(|rerun| rerun.tell(status));
    Ok(status)
}

/// What an operator has asked for, if this is a run by hand.
fn asked_for(
    matches: &ArgMatches,
    key: &Key,
    options: &Options,
    rerun: Option<&Rerun>,
) -> Result<Option<Ask>> {
    if let Some(errand) = rerun.and_then(|rerun| rerun.errand.as_ref()) {
        return Ok(Some(Ask::of_errand(errand)));
    }
    let Some(mut asked) = Ask::of_options(options) else { return Ok(None) };
    if options.wants_callers_firing() {
        let state = ask(matches, Some(key), async |link, _| boxed(|| link.look(&[])).await)?.state;
        asked.timetable = state.calendar.map(|calendar| calendar.timetable());
    }
    Ok(Some(asked))
}

fn log_for(options: &Options, key: &Key, caller: Caller) -> Log {
    let reporting = &options.reporting;
    let level = match reporting.log_format {
        _ if reporting.quiet => Level::Error,
        LogFormat::Text if !reporting.verbose => Level::Notice,
        LogFormat::Text | LogFormat::Json => Level::Info,
    };
    Log {
        as_json: reporting.log_format == LogFormat::Json,
        level,
        to_syslog: caller.is_cron(),
        key: Some(key.to_string()),
        ..Log::default()
    }
}

async fn dry_run(plan: &Plan) -> Result<Status> {
    let Plan { key, task, backend, .. } = plan;
    let show = |label: &str, text: &str| drop(writeln!(std::io::stdout(), "{label:<9}{}", printable(text)));
    show("key", key.as_str());
    show("command", &task.find()?.path.to_string_lossy());
    show(
        "backend",
        &if backend.is_unchosen {
            "local, as none is named: it locks this host only".into()
        } else {
            backend.name()
        },
    );

    let mut link = backend.link(key);
    let lock = Lock::new(plan.request.clone());
    let preview = lock.preview(&mut link).await;
    link.close().await;
    explain::request(lock.request(), &plan.because).iter().for_each(|(label, text)| show(label, text));
    if !plan.policy.after.keys.is_empty() {
        let keys: Vec<_> = plan.policy.after.keys.iter().map(Key::as_str).collect();
        show(
            "after",
            &format!("{}, which must succeed first; the next line leaves that out", keys.join(", ")),
        );
    }
    let verdict = match preview.map_err(|failure| explain::failure(backend, &plan.request, failure))? {
        Preview::Run => "it would run".into(),
        Preview::Wait(skip) => format!("it would wait: {}", explain::skip(&skip)),
        Preview::Skip(skip) => format!("it would skip: {}", explain::skip(&skip)),
    };
    show("now", &verdict);
    Ok(Exit::Success.into())
}
