//! What a run claims, from its options and from who started it.

use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;

use super::options::Options;
use crate::clock::between;
use crate::exit::{Exit, OrExit, Result};
use crate::firing::scheduler::Trigger;
use crate::firing::{CronLaunch, LineFiring, Origin};
use crate::lock::{ClaimId, ClaimRequest, Evidence, Regularity};
use crate::schedule::{Schedule, Timetable, Zone};

const KEEP_ID: Duration = Duration::from_hours(30 * 24);
/// A script that cron launched longer ago may be calling us for each firing in turn.
const RECENT_LAUNCH: Duration = Duration::from_mins(2);

/// A line that takes no longer than this to call us has not been waiting for anything.
const START_UP: Duration = Duration::from_secs(10);

/// A claim, or none, and why.
pub struct Choice {
    pub claim: Option<ClaimRequest>,
    /// For `--dry-run` and `--verbose`.
    pub because: String,
}

impl Options {
    /// Whether the firing is for the caller to tell, as no option says what to claim.
    pub fn wants_callers_firing(&self) -> bool {
        let Self { claim, sharing, .. } = self;
        claim.id.is_none()
            && claim.schedule.is_none()
            && !claim.lock_only
            && !self.recovery.keep_running
            && !sharing.shared
            && sharing.slots.is_none()
    }
}

pub fn choose(options: &Options, origin: &Origin, now: Timestamp) -> Result<Choice> {
    let nothing = |because: &str| Ok(Choice { claim: None, because: because.into() });
    if let Some(id) = &options.claim.id {
        return Ok(Choice {
            claim: Some(ClaimRequest::new(ClaimId::Id(id.clone()), KEEP_ID)),
            because: "--id names it".into(),
        });
    }
    if let Some(schedule) = &options.claim.schedule {
        return by_option(schedule, options.claim.tz.as_ref(), origin, now).or_exit(Exit::Config);
    }
    match origin {
        _ if options.recovery.keep_running => nothing("with --keep-running, the job has no firings"),
        _ if !options.wants_callers_firing() => {
            nothing("with --lock-only, --shared or --slots, runs only take turns")
        }
        Origin::Cron(launch) => Ok(by_cron(launch, now)),
        Origin::Scheduler(Ok(trigger), crons_minute) => Ok(by_trigger(trigger, *crons_minute)),
        Origin::Scheduler(Err(why), _) => Err(Exit::Config.because(format!(
            "{why}; name the firing with --schedule EXPR, or give --lock-only if hosts need only take turns"
        ))),
        Origin::Runner | Origin::Unscheduled(_) => nothing("no scheduler started this call"),
    }
}

fn by_option(
    schedule: &Schedule,
    tz: Option<&Zone>,
    origin: &Origin,
    now: Timestamp,
) -> anyhow::Result<Choice> {
    let cron = match origin {
        Origin::Cron(launch) => Some(launch),
        _ => None,
    };
    let zone = match (tz, cron) {
        (Some(zone), _) => zone.clone(),
        (None, Some(launch)) => launch.zone.clone().map_err(|cause| anyhow!(cause))?,
        (None, None) => Zone::of_process()?,
    };
    let is_recent = |launch: &Timestamp| !schedule.has_seconds() && between(*launch, now) < RECENT_LAUNCH;
    let launch = cron.map(|launch| launch.time).filter(is_recent).unwrap_or(now);
    let firing = schedule.firing_for(launch, &zone.rules)?;

    // Release 0.1.1 reads the schedule in the zone of a `TZ` that the crontab sets.
    let has_crontabs_zone = tz.is_none() && cron.is_some() && std::env::var_os("TZ").is_some();
    let alias = has_crontabs_zone
        .then(|| schedule.firing_for(launch, &Zone::of_process()?.rules))
        .and_then(anyhow::Result::ok);
    let because = format!("it is the latest of --schedule '{schedule}' in {}", zone.name);
    let timetable = Timetable { schedules: vec![schedule.clone()], zone };
    let claim = ClaimRequest {
        alias: alias.filter(|alias| *alias != firing),
        ..ClaimRequest::of_firing(firing, Some(timetable), Evidence::Option)
    };
    Ok(Choice { claim: Some(claim), because })
}

pub fn by_cron(launch: &CronLaunch, now: Timestamp) -> Choice {
    let Some(minute) = launch.minute(now) else {
        return Choice { claim: None, because: "cron launched this line at boot, or over a day ago".into() };
    };
    let launched = format!("launched at {:.0}", launch.time);
    let guess = || ClaimRequest {
        zone: launch.zone.clone().ok(),
        ..ClaimRequest::of_firing(minute, None, Evidence::Minute)
    };
    let (claim, because) = match launch.line.as_ref().map(|line| (&line.place, &line.firing)) {
        Some((place, LineFiring::At(firing, timetable))) => {
            let claim = ClaimRequest {
                // If the job also fires in the minute of the launch, that minute's claim is another firing's.
                alias: Some(minute).filter(|minute| {
                    minute != firing && timetable.as_ref().is_none_or(|all| !all.fires_at(*minute))
                }),
                regularity: launch.line.as_ref().map_or(Regularity::Likely, |line| line.regularity),
                leeway: launch.line.as_ref().map_or(Duration::ZERO, |line| line.random_delay),
                ..ClaimRequest::of_firing(*firing, timetable.clone(), Evidence::Line)
            };
            (claim, format!("it is the latest of {place}, {launched}"))
        }
        Some((place, _)) => (guess(), format!("the times of {place} do not name the firing {launched}")),
        None => (guess(), format!("no crontab that this user may read has the line {launched}")),
    };
    let delay = Some(between(launch.time, now)).filter(|delay| *delay > START_UP).unwrap_or_default();
    // A line with seconds is started many times for the one minute that it claims.
    let launch = launch.identity.clone().filter(|_| claim.evidence == Some(Evidence::Line));
    Choice { claim: Some(ClaimRequest { repeatable: true, launch, delay, ..claim }), because }
}

/// One unit or pod may call cronlock several times, as one crontab line may.
fn by_trigger(trigger: &Trigger, crons_minute: Option<Timestamp>) -> Choice {
    let mut claim = ClaimRequest::of_firing(
        trigger.firing,
        trigger.timetable.clone(),
        Evidence::Scheduler(trigger.scheduler),
    );
    (claim.repeatable, claim.leeway) = (true, trigger.leeway);
    claim.alias = crons_minute.filter(|minute| *minute != trigger.firing);
    Choice { claim: Some(claim), because: trigger.evidence.clone() }
}
