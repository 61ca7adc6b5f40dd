//! `cronlock watch`.

use std::time::Duration;

use clap::{ArgMatches, Args};
use jiff::Timestamp;

use crate::backend::Backend;
use crate::cli::command::{Subcommand, block_on, parse, unused_key};
use crate::cli::output::{Form, line, print};
use crate::config::layer::Source;
use crate::config::options::{BackendArgs, BackendOptions};
use crate::config::settings::Settings;
use crate::config::watch::WatchOptions;
use crate::exit::{Exit, Result, Status};
use crate::firing::{FoundLine, LineFiring, Origin};
use crate::fleet::watch::{Outlet, OwnHost, PassReport, SecretUrl, Watcher};
use crate::lint::keys_in_crontabs;
use crate::lock::Regularity;
use crate::log::Log;
use crate::run::is_expected_back;
use crate::schedule::Zone;

pub const SUBCOMMAND: Subcommand = Subcommand {
    name: "watch",
    about: "Send one alert for each job or host that has failed or recovered",
    arguments: Arguments::augment_args,
    main,
};

#[derive(Args)]
#[command(after_help = "Example, as the same crontab line on every host:\n  * * * * *  cronlock watch")]
struct Arguments {
    #[command(flatten)]
    options: WatchOptions,

    #[command(flatten)]
    form: Form,

    #[command(flatten)]
    backend: BackendArgs,
}

fn main(matches: &ArgMatches) -> Result<Status> {
    let Arguments { form, .. } = parse(matches)?;
    let Settings { options, sources } = Settings::of_watch(matches)?;
    let url = |flag: &str, text: &Option<String>| {
        let blame = sources.get(flag).map_or(Exit::Usage, Source::blame);
        let url = text.as_deref().map(str::parse::<SecretUrl>).transpose();
        url.map_err(|cause| blame.because(format!("--{flag} {cause}")))
    };
    let ping = url("ping", &options.ping)?;
    let mut outlets = Vec::from_iter(url("notify", &options.notify)?.map(Outlet::Notify));
    outlets.extend(options.on_event.map(Outlet::OnEvent));
    if outlets.is_empty() || form.json {
        outlets.push(Outlet::Print { as_json: form.json });
    }

    let backend = Backend::from_matches(matches, None)?;
    let place = Settings::<BackendOptions>::resolve(matches, None)?.options;
    let key = unused_key()?;
    let origin = Origin::detect(&key, true);
    if backend.is_unchosen && origin.fleet_caller().is_some() {
        let remedy = "name the one that the jobs use with `cronlock init URL`";
        return Err(
            Exit::Config.because(format!("no backend is named, so there is nothing to watch; {remedy}"))
        );
    }
    let watcher = Watcher {
        backend: &backend,
        namespace: &place.namespace,
        outlets,
        remind: options.remind,
        settle: options.settle,
        own_host: own_host(&origin, &place, options.grace),
    };
    let report = block_on(async {
        let mut link = backend.link(&key);
        let mut report = watcher.pass(&mut link).await;
        link.close().await;
        if let Some(ping) = ping.filter(|_| !report.is_store_down && report.errors.is_empty()) {
            report
                .errors
                .extend(ping.call(None).await.err().map(|error| format!("--ping failed: {error:#}")));
        }
        Ok(report)
    })?;
    conclude(&report, form, &origin)
}

/// `None` on a host that has no line and is not expected back, such as a laptop or a pod.
fn own_host(origin: &Origin, place: &BackendOptions, grace: Option<Duration>) -> Option<OwnHost> {
    let (timetable, zone) = match origin {
        Origin::Cron(launch) => match &launch.line {
            Some(FoundLine {
                firing: LineFiring::At(_, timetable), regularity: Regularity::Certain, ..
            }) => (timetable.as_ref(), launch.zone.clone().ok()),
            _ => (None, launch.zone.clone().ok()),
        },
        Origin::Scheduler(Ok(trigger), _) => (trigger.timetable.as_ref(), None),
        _ => (None, None),
    };
    let now = Timestamp::now();
    let zone = zone.or_else(|| Zone::of_host().ok());
    let lines = zone.map(|zone| keys_in_crontabs(place, &zone, now)).unwrap_or_default();
    let next_pass = timetable.and_then(|timetable| timetable.after(now));
    (is_expected_back(origin) || !lines.is_empty()).then_some(OwnHost { next_pass, grace, lines })
}

fn conclude(report: &PassReport, form: Form, origin: &Origin) -> Result<Status> {
    // Under cron any byte is a mail, and these are no news.
    let is_asked = origin.fleet_caller().is_none() && !origin.caller().is_cron();
    if form.json && !report.has_news {
        print("[]\n")?;
    } else if is_asked && !form.json {
        let unrun = |key| line(format!("{key} has a line on this host, and has never run"));
        print(report.never_run.iter().map(unrun).collect::<String>())?;
    }
    let log = Log { to_syslog: origin.caller().is_cron(), ..Log::default() };
    report.errors.iter().for_each(|error| log.error("delivery_failed", error));
    if report.is_store_down && is_asked && !report.has_news {
        log.error("error", "the store still cannot be used; `cronlock doctor` says why");
    }
    Ok(match report {
        PassReport { is_store_down: true, .. } => Exit::Unavailable,
        PassReport { errors, .. } if !errors.is_empty() => Exit::No,
        _ => Exit::Success,
    }
    .into())
}
