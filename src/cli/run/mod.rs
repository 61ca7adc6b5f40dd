//! `cronlock run`.

mod alerts;
mod attempt;
mod explain;
pub mod options;
mod plan;
mod runner;
pub mod task;

use std::io::Write;

use clap::{ArgMatches, Args};

use self::alerts::PingUrl;
use self::options::{Options, RunArgs};
use self::plan::Plan;
use self::runner::Runner;
use self::task::Task;
use super::backend::Backend;
use super::exit::{Exit, OrExit, Result};
use super::log::{Format, Level, Log};
use super::settings::{Settings, Source};
use super::{Subcommand, block_on, parse};
use crate::cron::launch::Caller;
use crate::job::{Status, Supervisor};
use crate::lock::{Key, Lock, Preview};
use crate::text::printable;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "run",
    about: "Run a command on one host only, and never twice at once",
    arguments: RunArgs::augment_args,
    main,
};

/// A command line that has been checked and is ready to run.
pub struct Invocation {
    pub key: Key,
    pub task: Task,
    pub options: Options,
    pub backend: Backend,
    caller: Caller,
    ping: Option<PingUrl>,
    plan: Plan,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let (args, caller) = (parse::<RunArgs>(matches)?, Caller::detect());
    let task = Task::new(&args)?;
    let key = args.key.map_or_else(|| task.key(), Ok)?;
    let settings = Settings::<Options>::resolve(matches, Some(&key))?;
    let log = log_for(&settings.options, &key, caller);
    let result = Invocation::new(key, task, settings, caller).and_then(|invocation| {
        block_on(async { if args.dry_run { dry_run(invocation).await } else { run(invocation, &log).await } })
    });
    Ok(result.unwrap_or_else(|error| log.fail(error)))
}

async fn run(invocation: Invocation, log: &Log) -> Result<Status> {
    let program = invocation.task.find()?;
    let supervisor = Supervisor::new().or_exit(Exit::System)?;
    if invocation.caller == Caller::Ci {
        supervisor.stop_with_parent().or_exit(Exit::System)?;
    }
    if invocation.caller.is_cron() && invocation.backend.is_unchosen {
        let remedy = "name a backend with `cronlock init URL`, or say --backend local";
        log.notice("local", format!("this locks this host only; {remedy}"));
    }
    let runner = Runner::new(&invocation, &program, &supervisor, log);
    tokio::select! {
        biased;
        never = supervisor.serve() => match never {},
        status = runner.run() => Ok(status),
    }
}

impl Invocation {
    /// It reads files that the settings name, but connects to nothing.
    pub fn new(key: Key, task: Task, settings: Settings<Options>, caller: Caller) -> Result<Self> {
        let Settings { options, sources } = &settings;
        let backend = Backend::new(&options.backend, sources, options.lease.ttl)?;
        let ping = options.reporting.ping.as_deref().map(PingUrl::parse).transpose();
        let ping = ping.or_exit(sources.get("ping").map_or(Exit::Usage, Source::blame))?;
        let plan = Plan::new(&settings, caller, &backend.node, task.name())?;
        Ok(Self { key, task, options: settings.options, backend, caller, ping, plan })
    }
}

fn log_for(options: &Options, key: &Key, caller: Caller) -> Log {
    let reporting = &options.reporting;
    let level = match reporting.log_format {
        _ if reporting.quiet => Level::Error,
        Format::Text if !reporting.verbose => Level::Notice,
        Format::Text | Format::Json => Level::Info,
    };
    Log { format: reporting.log_format, level, key: Some(key.to_string()), ..Log::for_caller(caller) }
}

async fn dry_run(invocation: Invocation) -> Result<Status> {
    let Invocation { key, task, backend, plan, .. } = &invocation;
    let show = |label: &str, text: &str| drop(writeln!(std::io::stdout(), "{label:<9}{}", printable(text)));
    show("key", key.as_str());
    show("command", &task.find()?.path.to_string_lossy());
    show(
        "backend",
        &if backend.is_unchosen {
            "local, as none is named: it locks this host only".into()
        } else {
            backend.name.clone()
        },
    );
    explain::request(&plan.request).iter().for_each(|(label, text)| show(label, text));

    let mut link = backend.link(key);
    let preview = Lock::new(plan.request.clone()).preview(&mut link).await;
    link.close().await;
    let verdict = match preview.map_err(|failure| runner::error(backend, &plan.request, failure))? {
        Preview::Run => "it would run".into(),
        Preview::Wait(skip) => format!("it would wait: {}", explain::skip(&skip)),
        Preview::Skip(skip) => format!("it would skip: {}", explain::skip(&skip)),
    };
    show("now", &verdict);
    Ok(Exit::Success.into())
}
