//! From the options to the plan of a run. All bad input is refused here, before
//! anything is locked.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::layer::Source;
use super::options::{ClaimOptions, MAX_SHARDS, OnLost, OnUnavailable, Options, RunArgs};
use super::settings::Settings;
use crate::backend::Backend;
use crate::clock::{Moment, between, later};
use crate::digest::digest;
use crate::exit::{Exit, OrExit, Result};
use crate::firing::Caller;
use crate::job::nesting;
use crate::lock::{Breaker, ClaimId, ClaimRequest, Key, Mode, Process, Request, Routing, Shards, Wait, Who};
use crate::procfs;
use crate::run::task::Task;
use crate::run::{AlertPlan, PingUrl, Plan, Policy};
use crate::schedule::{Schedule, Zone};

/// Longer than the longest day, so that it also outlasts a host in the wrong time zone.
const KEEP_FIRING: Duration = Duration::from_hours(25);
const KEEP_ID: Duration = Duration::from_hours(30 * 24);
/// A firing is overdue after its period or this long, which leaves time for a catch-up call.
const LONGEST_GRACE: Duration = Duration::from_mins(6);
/// A script that cron launched longer ago may be calling us for each firing in turn.
const RECENT_LAUNCH: Duration = Duration::from_mins(2);

impl RunArgs {
    /// What is to run, and the key that it runs under.
    pub fn task_and_key(&self) -> Result<(Task, Key)> {
        let task = Task::new(self.text.as_ref(), &self.argv)?;
        let key = self.key.clone().map_or_else(|| task.key(), Ok)?;
        Ok((task, key))
    }
}

impl Plan {
    /// It reads files that the settings name, but connects to nothing.
    pub fn new(key: Key, task: Task, settings: &Settings<Options>, caller: Caller) -> Result<Self> {
        let Options { backend, claim, lease, sharing, recovery, routing, reporting } = &settings.options;
        let backend = Backend::new(backend, &settings.sources, lease.ttl)?;
        let ping = reporting.ping.as_deref().map(PingUrl::parse).transpose();
        let ping = ping.or_exit(settings.sources.get("ping").map_or(Exit::Usage, Source::blame))?;
        let now = Timestamp::now();
        let (mode, shard_names) = mode(settings)?;
        let may_claim = !claim.lock_only
            && !sharing.shared
            && (sharing.slots.is_none() || claim.schedule.is_some() || claim.id.is_some());
        let claiming = if may_claim { claiming(claim, caller, now)? } else { None };
        check_dependencies(settings, claiming.as_ref())?;

        let firing = claiming.as_ref().and_then(|claiming| claiming.id.firing());
        let by_host_zone = firing.is_some() && (claim.schedule.is_none() || claim.tz.is_none());
        let who = Who {
            node: backend.node.clone(),
            machine: format!("{:.16}", digest(procfs::machine().as_bytes())),
            process: procfs::lineage().first().map(process).unwrap_or_default(),
            descends_from: |holder| nesting::join(|ancestor| process(ancestor) == holder),
            program: task.name(),
            utc_offset: by_host_zone
                .then(Zone::of_process)
                .and_then(|zone| Some(zone.ok()?.rules.to_offset(now).seconds())),
        };
        let request = Request {
            who,
            mode,
            claim: claiming,
            ttl: lease.ttl,
            wait: sharing.wait.unwrap_or(if sharing.replace { Wait::Forever } else { Wait::No }),
            start_by: firing
                .zip(claim.max_late)
                .map(|(firing, most)| Moment::now() + between(now, later(firing, most))),
            replace: sharing.replace,
            failover: recovery.failover,
            hold: lease.hold.unwrap_or_default(),
            breaker: recovery
                .breaker
                .map(|failures| Breaker { failures, cooldown: recovery.breaker_cooldown }),
            routing: Routing {
                jitter: routing.jitter.unwrap_or_default(),
                prefer: routing.prefer.clone(),
                rotate: routing.rotate,
                step: routing.head_start,
            },
            keep_runs: reporting.keep_runs,
        };
        let policy = Policy {
            early_by: firing
                .filter(|_| claim.schedule.is_some())
                .map_or(Duration::ZERO, |firing| between(now, firing)),
            shard_names,
            parallel: sharing.parallel,
            timeout: lease.timeout,
            kill_after: lease.kill_after,
            retries: recovery.retries,
            retry_delay: recovery.retry_delay,
            capture: reporting.capture,
            outlives_lease: lease.on_lost == OnLost::Continue,
            runs_without_store: lease.on_unavailable == OnUnavailable::Run,
            skip_code: reporting.skip_code,
        };
        let alerts = AlertPlan { ping, on_failure: reporting.on_failure.clone() };
        Ok(Self { key, task, caller, backend, request, policy, alerts })
    }
}

fn process(stat: &procfs::Stat) -> Process {
    Process { pid: stat.pid, start_ticks: stat.start_ticks }
}

fn mode(settings: &Settings<Options>) -> Result<(Mode, Vec<String>)> {
    let sharing = &settings.options.sharing;
    let names: Vec<String> = sharing.shards.iter().map(|name| name.trim().into()).collect();
    let refuse = |why: &str| {
        Err(settings
            .sources
            .get("shards")
            .map_or(Exit::Usage, Source::blame)
            .because(format!("--shards {why}")))
    };
    let is_unique = names.iter().collect::<BTreeSet<_>>().len() == names.len();
    match &names[..] {
        [] if sharing.shared || sharing.overlap => Ok((Mode::Shared, names)),
        [] => Ok((sharing.slots.map_or(Mode::Exclusive, Mode::Slots), names)),
        _ if settings.options.lease.on_unavailable == OnUnavailable::Run => {
            refuse("cannot be used with --on-unavailable run, as only the backend can hand out shards")
        }
        [count] if count.parse::<f64>().is_ok() => match count.parse() {
            Ok(count @ 1..=MAX_SHARDS) => Ok((Mode::Shards(Shards::numbered(count)), Vec::new())),
            _ => refuse("takes a number from 1 to 100000, or names with commas between them"),
        },
        _ if !is_unique || names.contains(&String::new()) => {
            refuse("has a name that is empty or is given twice")
        }
        _ if names.len() > MAX_SHARDS as usize => refuse("takes at most 100000 names"),
        _ => Ok((Mode::Shards(Shards::named(&names)), names)),
    }
}

fn claiming(options: &ClaimOptions, caller: Caller, now: Timestamp) -> Result<Option<ClaimRequest>> {
    if let Some(id) = &options.id {
        return Ok(Some(ClaimRequest {
            id: ClaimId::Id(id.clone()),
            repeatable: false,
            keep_for: KEEP_ID,
            overdue_at: None,
        }));
    }
    if let Some(schedule) = &options.schedule {
        return scheduled(schedule, options, caller, now).map(Some).or_exit(Exit::Config);
    }
    let claim = |minute| ClaimRequest {
        id: ClaimId::Firing(minute),
        repeatable: true,
        keep_for: KEEP_FIRING,
        overdue_at: None,
    };
    Ok(caller.minute(now).map(claim))
}

fn scheduled(
    schedule: &Schedule,
    options: &ClaimOptions,
    caller: Caller,
    now: Timestamp,
) -> anyhow::Result<ClaimRequest> {
    let zone = options.tz.clone().map_or_else(Zone::of_process, Ok)?.rules;
    let launch = match caller {
        Caller::Cron(launch) if !schedule.has_seconds() && between(launch, now) < RECENT_LAUNCH => launch,
        _ => now,
    };
    let firing = schedule.firing_for(launch, &zone)?;
    let next = schedule.after(firing, &zone)?;
    Ok(ClaimRequest {
        id: ClaimId::Firing(firing),
        repeatable: false,
        keep_for: between(now, next).saturating_add(KEEP_FIRING),
        overdue_at: Some(later(next, between(firing, next).min(LONGEST_GRACE))),
    })
}

/// Refuses a flag that would do nothing. In a config file it may be a default for other jobs.
fn check_dependencies(settings: &Settings<Options>, claiming: Option<&ClaimRequest>) -> Result<()> {
    let Options { claim, sharing, recovery, routing, .. } = &settings.options;
    let needs = [
        ("tz", claim.schedule.is_some(), "--schedule"),
        ("max-late", claiming.is_some(), "--schedule, or cron as the caller"),
        ("failover", claiming.is_some(), "--schedule, --id, or cron as the caller"),
        ("parallel", !sharing.shards.is_empty(), "--shards"),
        ("retry-delay", settings.sources.contains_key("retries"), "--retries"),
        ("breaker-cooldown", recovery.breaker.is_some(), "--breaker"),
        ("head-start", routing.rotate || !routing.prefer.is_empty(), "--prefer or --rotate"),
    ];
    match needs.iter().find(|(flag, is_met, _)| !is_met && settings.sources.get(*flag) == Some(&Source::Flag))
    {
        Some((flag, _, needed)) => Err(Exit::Usage.because(format!("--{flag} needs {needed}"))),
        None => Ok(()),
    }
}
