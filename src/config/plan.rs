//! From the options to the plan of a run. All bad input is refused here, before
//! anything is locked.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::by_hand::Ask;
use super::claim::{self, Choice};
use super::layer::Source;
use super::options::{OnLost, OnUnavailable, Options, RunArgs};
use super::settings::Settings;
use super::who;
use crate::backend::Backend;
use crate::clock::{Moment, between, later, millis};
use crate::exit::{Exit, OrExit, Result};
use crate::firing::{Caller, Origin};
use crate::lock::{
    After, Alerting, Breaker, ClaimRequest, Key, MAX_SHARDS, Mode, Request, Retries, Routing, Shards, Wait,
};
use crate::run::task::Task;
use crate::run::{AlertPlan, PingUrl, Plan, Policy};
use crate::timing::{OutageLimits, ttl_for_period};

/// How long a job waits for another that shares its derived key, if its next firing is not known.
const LONGEST_TURN: Duration = Duration::from_hours(1);

/// Each is read at every look.
const MAX_AFTER: usize = 32;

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
    pub fn new(
        key: Key,
        task: Task,
        settings: &Settings<Options>,
        origin: &Origin,
        ask: Option<&Ask>,
    ) -> Result<Self> {
        let Options { backend, claim, lease, sharing, recovery, routing, reporting } = &settings.options;
        let is_set = |flag: &str| settings.sources.contains_key(flag);
        let ping = reporting.ping.as_deref().map(PingUrl::parse).transpose();
        let ping = ping.or_exit(settings.sources.get("ping").map_or(Exit::Usage, Source::blame))?;
        let (mode, shard_names) = mode(settings)?;
        check_worker(settings, ask)?;
        let now = Timestamp::now();
        let Choice { claim: mut claiming, because } = match ask {
            Some(ask) => {
                refuse_scheduled_force(settings, origin, now)?;
                let unscheduled = Origin::Unscheduled(origin.caller());
                ask.choose(&settings.options, claim::choose(&settings.options, &unscheduled, now)?)?
            }
            None => claim::choose(&settings.options, origin, now)?,
        };
        check_dependencies(settings, claiming.is_some() || ask.is_some())?;
        claiming.iter_mut().for_each(|claiming| claiming.grace = reporting.grace);

        let firing = claiming.as_ref().and_then(|claiming| claiming.id.firing());
        let period = claiming.as_ref().and_then(ClaimRequest::period);
        // The next firing will take as long to call us as this one has.
        let delay = claiming.as_ref().map_or(Duration::ZERO, |claiming| claiming.delay);
        let until_next =
            firing.zip(period).map(|(firing, period)| between(now, later(firing, period + delay)));
        // A standby takes over only once the TTL has passed, so there it stays short.
        let ttl_follows_period = !is_set("ttl") && !recovery.failover;
        let ttl = period.filter(|_| ttl_follows_period).map_or(lease.ttl, ttl_for_period);
        let outage = match firing {
            _ if is_set("connect-timeout") || lease.on_unavailable == OnUnavailable::Run => {
                OutageLimits::default()
            }
            Some(_) if origin.caller() != Caller::Person => OutageLimits::of_firing(until_next),
            _ => OutageLimits::of_call(),
        };
        let backend = Backend::new(backend, &settings.sources, ttl, outage)?;
        refuse_unchosen_local(&backend, &settings.options, origin, ask)?;

        let zone = claiming.as_ref().filter(|_| claim.tz.is_none()).and_then(ClaimRequest::zone);
        let utc_offset = zone.map(|zone| zone.rules.to_offset(firing.unwrap_or(now)).seconds());
        let has_derived_key = task.key().is_ok_and(|derived| derived == key);
        let mut request = Request {
            who: who::this_call(&backend.node, &task, utc_offset),
            mode,
            claim: claiming,
            ttl,
            ttl_follows_period,
            outage,
            wait: sharing.wait.unwrap_or(if sharing.replace || recovery.keep_running {
                Wait::Forever
            } else {
                Wait::No
            }),
            full_queue: Request::FULL_QUEUE,
            takes_turns: (has_derived_key && firing.is_some() && origin.caller().is_cron())
                .then(|| until_next.unwrap_or(LONGEST_TURN)),
            start_by: firing
                .zip(claim.max_late)
                .map(|(firing, most)| Moment::now() + between(now, later(firing, most))),
            replace: sharing.replace,
            failover: recovery.failover,
            retries: (recovery.failover && recovery.retries > 0)
                .then_some(Retries { count: recovery.retries, first_delay: recovery.retry_delay }),
            hold: lease.hold.unwrap_or_default(),
            breaker: recovery
                .breaker
                .map(|failures| Breaker { failures, cooldown: recovery.breaker_cooldown }),
            alerting: Alerting {
                alert_after: reporting.alert_after,
                warn_after_ms: reporting.warn_after.map(millis),
            },
            routing: Routing {
                jitter: routing.jitter.unwrap_or_default(),
                prefer: routing.prefer.clone(),
                rotate: routing.rotate,
                step: routing.head_start,
            },
            keep_runs: reporting.keep_runs,
            shard_names,
            runs_after: settings.options.claim.after.iter().map(Key::to_string).collect(),
            by_hand: None,
            keep_running: recovery.keep_running,
        };
        if let Some(ask) = ask {
            request = for_one_host(request, ask, sharing.wait);
        }
        // The line's own code for a skip may be 0, which would pass for the job's success.
        let is_rerun = ask.is_some_and(|ask| ask.is_rerun);
        let policy = Policy {
            early_by: firing
                .filter(|_| claim.schedule.is_some())
                .map_or(Duration::ZERO, |firing| between(now, firing)),
            after: after(settings, &key, until_next)?,
            parallel: sharing.parallel,
            timeout: lease.timeout,
            kill_after: lease.kill_after,
            retries: recovery.retries,
            retry_delay: recovery.retry_delay,
            capture: reporting.capture,
            outlives_lease: lease.on_lost == OnLost::Continue,
            runs_without_store: lease.on_unavailable == OnUnavailable::Run,
            skip_code: if is_rerun { Exit::Skipped as u8 } else { reporting.skip_code },
            done_code: reporting.done_code,
        };
        let alerts = AlertPlan { ping, on_failure: reporting.on_failure.clone() };
        Ok(Self { key, task, caller: origin.caller(), backend, request, because, policy, alerts })
    }
}

fn check_worker(settings: &Settings<Options>, ask: Option<&Ask>) -> Result<()> {
    let Options { lease, recovery, .. } = &settings.options;
    let exit = settings.sources.get("keep-running").map_or(Exit::Usage, Source::blame);
    match ask {
        _ if !recovery.keep_running => Ok(()),
        Some(_) => Err(exit.because("this job has --keep-running; `cronlock stop` makes it start again")),
        None if lease.on_unavailable == OnUnavailable::Run || lease.on_lost == OnLost::Continue => Err(exit
            .because("--keep-running would leave a second copy running for good; use neither --on-unavailable run nor --on-lost continue")),
        None => Ok(()),
    }
}

fn after(settings: &Settings<Options>, key: &Key, until_next: Option<Duration>) -> Result<After> {
    let claim = &settings.options.claim;
    let exit = settings.sources.get("after").map_or(Exit::Usage, Source::blame);
    if claim.after.contains(key) {
        return Err(
            exit.because(format!("--after names its own key, {key}; name the job that comes before it"))
        );
    }
    if claim.after.len() > MAX_AFTER {
        return Err(exit.because(format!("--after takes at most {MAX_AFTER} keys; chain the jobs")));
    }
    Ok(After { keys: claim.after.clone(), same_host: claim.same_host, until_next })
}

/// A run by hand has no rivals for its firing, and is neither early nor late.
fn for_one_host(request: Request, ask: &Ask, wait: Option<Wait>) -> Request {
    let replace = request.replace && !ask.is_rerun;
    Request {
        outage: OutageLimits { to_start: Duration::ZERO, ..request.outage },
        wait: if replace { request.wait } else { wait.unwrap_or(Wait::No) },
        takes_turns: None,
        start_by: None,
        replace,
        failover: false,
        retries: None,
        routing: Routing::default(),
        by_hand: Some(ask.by_hand.clone()),
        ..request
    }
}

fn refuse_scheduled_force(settings: &Settings<Options>, origin: &Origin, now: Timestamp) -> Result<()> {
    let is_fired = match origin {
        Origin::Cron(launch) => !launch.is_presumed && launch.minute(now).is_some(),
        Origin::Scheduler(trigger, _) => trigger.is_ok(),
        Origin::Runner | Origin::Unscheduled(_) => false,
    };
    match settings.sources.get("force") {
        Some(source) if is_fired && settings.options.claim.force => Err(source.blame().because(format!(
            "under cron or another scheduler --force would run this job on every host; take it out of {source}, and use `cronlock rerun`"
        ))),
        _ => Ok(()),
    }
}

/// On `local` every host runs the job. So where other hosts are likely, it must have been chosen.
fn refuse_unchosen_local(
    backend: &Backend,
    options: &Options,
    origin: &Origin,
    ask: Option<&Ask>,
) -> Result<()> {
    let setting = match (origin.fleet_caller(), &options.claim) {
        _ if !backend.is_unchosen => return Ok(()),
        _ if ask.is_some_and(|ask| ask.is_rerun) => "under cron".into(),
        (Some(caller), _) => format!("under {caller}"),
        (None, claim) if claim.schedule.is_some() => "with --schedule".into(),
        _ if options.recovery.keep_running => "with --keep-running".into(),
        (None, claim) if claim.id.is_some() => "with --id".into(),
        (None, _) => return Ok(()),
    };
    Err(Exit::Config.because(format!(
        "no backend is named, so {setting} every host would run this job; name the store that all \
         hosts share with `cronlock init URL`, or for this host alone say `cronlock init local`"
    )))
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

/// Refuses a flag that would do nothing. In a config file it may be a default for other jobs.
fn check_dependencies(settings: &Settings<Options>, has_claim: bool) -> Result<()> {
    let Options { claim, sharing, recovery, routing, .. } = &settings.options;
    let needs = [
        ("tz", claim.schedule.is_some(), "--schedule"),
        ("max-late", has_claim, "--schedule, or cron as the caller"),
        ("failover", has_claim, "--schedule, --id, or cron as the caller"),
        ("done-code", has_claim, "--schedule, --id, or cron as the caller"),
        ("same-host", !claim.after.is_empty(), "--after"),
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
