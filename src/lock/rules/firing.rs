//! What the key's own records say about a firing: which one it is, and whether it has been run
//! under another name.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::txn::Txn;
use crate::clock::{between, later};
use crate::digest::digest;
use crate::lock::model::{Claim, ClaimRequest, Evidence, Regularity, Request, Run, State, ZoneMark};
use crate::schedule::Timetable;
use crate::store::{Fault, Result};
use crate::text::span;
use crate::timing::ttl_for_period;

/// Cron catches up five minutes after a stall, and takes about ten to replay the hour that is
/// skipped in spring. A launch that is later than this after a firing may be for something else.
pub const LATEST_FITTING_LAUNCH: Duration = Duration::from_mins(15);
/// No cron is this late, so a key's latest firing that is further ahead came from a wrong clock.
pub(super) const LATEST_CRON: Duration = Duration::from_hours(4);
const MAX_MARKS: usize = 16;
/// No two time zones are further apart.
const WIDEST_ZONE_GAP: SignedDuration = SignedDuration::from_hours(26);

/// For a request that has only the minute of its launch: the same request for the firing of the
/// key's stored schedule, if the launch fits one.
pub fn by_stored_schedule(state: &State, request: &Request) -> Option<Request> {
    let guess = request.claim.as_ref().filter(|claim| claim.evidence == Some(Evidence::Minute))?;
    let (minute, timetable) =
        (guess.id.firing()?, state.calendar.as_ref()?.timetable_in(guess.zone.clone()?));
    let firing = timetable.at_or_before(minute)?;
    if between(firing, minute) > LATEST_FITTING_LAUNCH {
        return None;
    }
    let claim = ClaimRequest {
        repeatable: guess.repeatable,
        grace: guess.grace,
        delay: guess.delay,
        regularity: Regularity::Likely,
        alias: (firing != minute).then_some(minute),
        ..ClaimRequest::of_firing(firing, Some(timetable), Evidence::Record)
    };
    let ttl = claim.period().filter(|_| request.ttl_follows_period).map_or(request.ttl, ttl_for_period);
    Some(Request { claim: Some(claim), ttl, ..request.clone() })
}

/// A claim is kept for a limited time. A host whose clock is off by more than that would run an old
/// firing whose claim has been pruned, or a future one whose claim will be before it is due.
///
/// The store's clock may be the wrong one, so the key's latest firing has to speak against us too.
pub fn refuse_wrong_clock(txn: &Txn, request: &Request) -> Result<()> {
    let (state, now) = (&txn.state, txn.now);
    let Some(claiming) = request.claim.as_ref().filter(|_| request.by_hand.is_none()) else { return Ok(()) };
    let latest = state.calendar.as_ref().map(|calendar| calendar.latest);
    let latest = latest.or_else(|| state.tally.last.as_ref()?.firing());
    let Some((firing, latest)) = claiming.id.firing().zip(latest) else { return Ok(()) };
    let side = if later(firing, claiming.keep_for) < now.min(latest) {
        "behind"
    } else if firing > later(now, claiming.keep_for) && between(now, latest) < LATEST_CRON {
        "ahead of"
    } else {
        return Ok(());
    };
    if txn.claim(&claiming.id)?.is_some_and(|claim| !claim.is_unused()) {
        return Ok(());
    }
    Err(Fault::refused(format!(
        "the firing of {firing} is {} {side} the store's clock, which is too far to be sure that it runs once; \
         set the clock that is wrong, and run NTP",
        span(firing.duration_since(now).unsigned_abs())
    )))
}

/// The claim of another host that ran our firing under its alias.
pub(super) fn claim_under_alias(txn: &Txn, request: &Request) -> Result<Option<Claim>> {
    let Some(alias) = request.claim.as_ref().and_then(ClaimRequest::alias_id) else { return Ok(None) };
    Ok(txn
        .claim(&alias)?
        .filter(|claim| !claim.is_alias && !claim.is_unused() && !claim.is_owned_by(request)))
}

/// Keeps a host that knows our firing only by its alias from running it.
pub(super) fn claim_alias(txn: &mut Txn, claiming: &ClaimRequest, claim: &Claim) -> Result<()> {
    if let Some(alias) = claiming.alias_id()
        && txn.claim(&alias)?.is_none()
    {
        txn.schedule_sweep(alias.entry(), claim.keep_until)?;
        txn.state.claims.insert(alias.entry(), claim.as_alias());
    }
    Ok(())
}

/// The mark of a host in another time zone that has already run our firing.
///
/// `0 2 * * *` means two o'clock on each host's wall, and those are different instants with different
/// claims. So a firing also counts as run once a host in another zone has run that time of its day,
/// or with the same schedule a later one. Where both zones fire at the same instants, as for an
/// hourly job, the claims agree already and this does not apply.
pub(super) fn run_in_another_zone(state: &State, request: &Request) -> Option<ZoneMark> {
    let (firing, timetable) = by_wall_clock(request)?;
    // A time that spring skips fires at the change itself, and counts as the time before the change.
    let just_before = firing.checked_sub(SignedDuration::from_secs(1)).ok()?;
    let our_wall_time =
        firing.as_second() + i64::from(timetable.utc_offset(just_before).min(timetable.utc_offset(firing)));

    // An older release leaves no marks, but its runs have their offset.
    let runs = state.running().map(|holder| &holder.run).chain(&state.tally.last);
    for mark in state.zones.iter().cloned().chain(runs.filter_map(mark_of)) {
        let shift = mark.utc_offset - timetable.utc_offset(mark.firing);
        if shift == 0 {
            continue;
        }
        let lead = SignedDuration::from_secs(mark.wall_time() - our_wall_time);
        let is_past_ours = lead.is_positive()
            && lead <= WIDEST_ZONE_GAP
            && mark.schedules == Some(schedules_digest(timetable));
        if (lead.is_zero() || is_past_ours) && !timetable.is_alike_when_shifted(firing, shift) {
            return Some(mark);
        }
    }
    None
}

/// Leaves the mark that [`run_in_another_zone`] looks for.
pub(super) fn mark_zone(state: &mut State, request: &Request) {
    let Some((firing, timetable)) = by_wall_clock(request) else { return };
    let utc_offset = timetable.utc_offset(firing);
    let schedules = Some(schedules_digest(timetable));
    let is_ours = |mark: &ZoneMark| mark.utc_offset == utc_offset && mark.schedules == schedules;
    let is_outdated =
        |mark: &ZoneMark| is_ours(mark) || firing.duration_since(mark.firing).abs() > WIDEST_ZONE_GAP * 2;
    let old = state.zones.iter().find(|mark| is_ours(mark));
    // A repeat of the firing, or one that comes late, changes nothing.
    if old.is_some_and(|old| firing <= old.firing && old.firing.duration_since(firing) <= WIDEST_ZONE_GAP) {
        return;
    }
    let previous = old.map(|old| old.firing);
    state.zones.retain(|mark| !is_outdated(mark));
    state.zones.drain(..state.zones.len().saturating_sub(MAX_MARKS - 1));
    state.zones.push(ZoneMark { firing, previous, utc_offset, node: request.who.node.clone(), schedules });
}

/// Takes back that mark, for a job that never started.
pub(super) fn unmark_zone(state: &mut State, request: &Request) {
    let Some((firing, _)) = by_wall_clock(request) else { return };
    state.zones.retain(|mark| mark.firing != firing || mark.previous.is_some());
    for mark in state.zones.iter_mut().filter(|mark| mark.firing == firing) {
        mark.firing = mark.previous.take().unwrap_or(firing);
    }
}

/// The firing and its timetable, if it was the host's own zone that made it fire.
fn by_wall_clock(request: &Request) -> Option<(Timestamp, &Timetable)> {
    let claim = request.claim.as_ref().filter(|_| request.who.utc_offset.is_some())?;
    claim.id.firing().zip(claim.timetable.as_ref())
}

fn mark_of(run: &Run) -> Option<ZoneMark> {
    let firing = run.firing().filter(|_| !run.outcome.is_miss())?;
    Some(ZoneMark {
        firing,
        previous: None,
        utc_offset: run.utc_offset?,
        node: run.node.clone(),
        schedules: None,
    })
}

fn schedules_digest(timetable: &Timetable) -> String {
    format!("{:.8}", digest(timetable.expressions().join("\n").as_bytes()))
}
