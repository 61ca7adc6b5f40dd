//! What happens to a run, in words.

use jiff::tz::Offset;

use super::scope::LockScope;
use crate::backend::Backend;
use crate::crontab::shell::quote;
use crate::exit::{Error, Exit};
use crate::lock::{
    ClaimId, ClaimResult, Evidence, Failure, Key, Loss, Pause, Refusal, Report, Request, Skip, Wait,
};
use crate::store::Fault;
use crate::text::span;

pub(super) fn start(scope: &LockScope) -> String {
    let (run, ttl) = match scope {
        LockScope::Own(held) => (held.run(), held.deadline().ttl),
        LockScope::Ancestor(run) => {
            return format!("running under the lock of the outer run {}", run.run_id);
        }
        LockScope::Unlocked => return "running unlocked".into(),
    };
    let shard = run.shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
    let claim = run.claim_id.as_ref().map(|claim_id| format!(", for {claim_id}")).unwrap_or_default();
    format!("acquired with token {} and a TTL of {}{shard}{claim}", run.token.unwrap_or(0), span(ttl))
}

pub fn end(report: &Report) -> String {
    format!("{} after {}, exit {}", report.outcome, span(report.duration), report.exit_code)
}

pub fn skip(skip: &Skip) -> String {
    match skip {
        Skip::Held { node, program, run_id, age } => {
            format!("held by {node} for {} ({program}, run {run_id})", span(*age))
        }
        Skip::OnHold { node, left } => format!("held by {node} for another {}, by its --hold", span(*left)),
        Skip::Queued { node, age } => format!("{node} has been waiting for it for {}", span(*age)),
        Skip::Claimed { claim_id, node, age, result, .. } => {
            let end = if *result == ClaimResult::Failed { ", and failed" } else { "" };
            format!("{claim_id} was already run by {node}, starting {} ago{end}", span(*age))
        }
        Skip::Clash { program } => {
            format!("another line on this host is running {program} under this key, for the same firing")
        }
        Skip::OtherZone { node, utc_offset } => {
            let offset = Offset::from_seconds(*utc_offset).unwrap_or(Offset::UTC);
            format!("{node}, whose clock is at UTC{offset}, has already run this time of the day")
        }
        Skip::Overtaken => "another host had a head start, and ran it".into(),
        Skip::Paused(paused) => pause(paused),
        Skip::Drained { drain, .. } => {
            format!(
                "this host was drained by {} at {:.0}; `cronlock undrain` ends that",
                drain.by, drain.since
            )
        }
        Skip::Blocked { why, .. } => format!("blocked: {why}"),
        Skip::OtherHost { node } => format!("--same-host leaves it to {node}"),
        Skip::KeptHere => "another call on this host already runs it, or waits to take over".into(),
        Skip::Restarting { left } => format!("it has exited, and starts again in {}", span(*left)),
        Skip::Retrying => "an attempt has failed, and the next is not due yet".into(),
        Skip::TooLate => "the firing is older than --max-late".into(),
        Skip::NoShardLeft => "no shard is left".into(),
    }
}

/// A clause that says how to run a firing that has failed or is blocked, or nothing.
pub fn how_to_repeat(skip: &Skip, key: &Key, has_line: bool) -> String {
    let key = String::from_utf8_lossy(&quote(key.as_str().as_bytes())).into_owned();
    match skip {
        Skip::Blocked { .. } if has_line => format!("; once that is fixed, `cronlock rerun {key}` runs it"),
        Skip::Claimed { claim_id: ClaimId::Firing(firing), result: ClaimResult::Failed, .. } if has_line => {
            format!("; `cronlock rerun {key} --tick {firing}` repeats it")
        }
        Skip::Claimed { result: ClaimResult::Failed, .. } => "; add --force to repeat it".into(),
        _ => String::new(),
    }
}

pub fn pause(pause: &Pause) -> String {
    let by = if pause.breaker { "the breaker" } else { &pause.node };
    let until = pause.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    let reason = pause.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let all = if pause.is_of_all { " --all" } else { "" };
    format!("paused by {by}{until}{reason}; `cronlock resume{all}` lifts it")
}

/// With no `loss`, the guard was first to see the deadline pass.
pub fn loss(loss: Option<&Loss>, fault: Option<&Fault>) -> String {
    match (loss, fault) {
        (Some(Loss::Revoked), _) => "the backend no longer has our lease".into(),
        (Some(Loss::Taken), _) => "another run has taken the key".into(),
        (_, Some(fault)) => format!("it could not be renewed in time ({fault})"),
        (_, None) => "it was not renewed in time, as the backend was silent or cronlock was frozen".into(),
    }
}

pub fn request(request: &Request, because: &str) -> [(&'static str, String); 4] {
    let waiting = match request.wait {
        Wait::No => "skipping if it is busy".into(),
        Wait::For(most) => format!("waiting up to {}", span(most)),
        Wait::Forever => "waiting for as long as it takes".into(),
    };
    let claim = match &request.claim {
        Some(claiming) if claiming.repeatable => {
            format!("{}, which only this host may repeat", claiming.id)
        }
        Some(claiming) if claiming.id.firing().is_some() => format!("{}, once", claiming.id),
        Some(claiming) => format!("{}, until it has succeeded", claiming.id),
        None => "nothing".into(),
    };
    [
        ("node", request.who.node.clone()),
        ("lock", format!("{} with a TTL of {}, {waiting}", request.mode, span(request.ttl))),
        ("claim", claim),
        ("because", evidence(request, because)),
    ]
}

pub fn failure(backend: &Backend, request: &Request, failure: Failure) -> Error {
    match failure {
        Failure::Store(fault) => backend.error(&fault),
        Failure::Refused(Refusal::Nested(wanted)) => Exit::Usage.because(format!(
            "the run that started this one holds the key, but not with {wanted}; use another key"
        )),
        Failure::Refused(Refusal::Disagreement { node, mode }) => Exit::Config.because(format!(
            "{node} uses this key with {mode}, and this host with {}; use the same on every host",
            request.mode
        )),
        Failure::Refused(Refusal::Full) => Exit::Unavailable.because(
            "the key has too many runs at once to take another, as its record is full; spread them over several keys",
        ),
        Failure::Cancelled => Exit::Lost.because("interrupted"),
    }
}

/// Why `request` claims what it does. `because` is the reason that the plan had.
pub fn evidence(request: &Request, because: &str) -> String {
    match request.claim.as_ref().and_then(|claim| claim.evidence) {
        Some(Evidence::Record) => format!("{because}, but it fits the schedule that the key has on record"),
        Some(Evidence::Minute) => format!("{because}, so it is the minute of the launch"),
        _ => because.into(),
    }
}
