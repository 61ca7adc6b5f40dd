//! `--after`: whether another key has done the work that a run builds on.
//!
//! Only a success that is on record for the very firing or id lets the run go ahead.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::results::{ClaimResult, result_of};
use super::txn::Txn;
use crate::clock::later;
use crate::lock::model::{Awaited, Calendar, ClaimId, Key, Outcome, Regularity, Request, State};
use crate::store::Result;

/// A firing that a host is waiting to run becomes overdue at most this long after that host is gone.
const OVERDUE_AFTER_WAIT: Duration = Duration::from_mins(4);

/// Each text says what the other key has done, to follow its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// With the node that ran it, if that is known and is one.
    Ready(Option<String>),
    Running(String),
    /// A host may yet come for it.
    Due(String),
    /// Nothing says that a host will.
    Unknown(String),
    Blocked(String),
}

/// What `request` waits for in the key that has this `state`. A request that claims nothing is for `now`.
pub fn awaited(state: &State, request: &Request, now: Timestamp) -> ClaimId {
    let ours = match request.claim_id() {
        Some(id @ ClaimId::Id(_)) => return id.clone(),
        Some(ClaimId::Firing(firing)) => *firing,
        None => now,
    };
    let by_calendar = || latest_firing(state, state.calendar.as_ref()?, request, ours);
    let by_hand = || {
        let covers_ours = state.claims.iter().filter(|(_, claim)| claim.next_firing > Some(ours));
        covers_ours
            .filter_map(|(entry, _)| ClaimId::firing_of_entry(entry))
            .filter(|time| *time <= ours)
            .max()
    };
    // With no schedule, any earlier firing may have had another after it.
    ClaimId::Firing(by_calendar().or_else(by_hand).unwrap_or(ours))
}

/// The key's calendar is in the zone of the host that ran it last. If that is behind ours, its latest
/// firing may be yesterday's where our own clock has shown today's. Then it is today's that counts.
fn latest_firing(
    state: &State,
    calendar: &Calendar,
    request: &Request,
    ours: Timestamp,
) -> Option<Timestamp> {
    let theirs = calendar.timetable();
    let latest = theirs.at_or_before(ours)?;
    let our_zone = request.claim.as_ref().and_then(|claim| claim.zone());
    // Only a job that fires by each host's own clock leaves zone marks.
    let Some(our_zone) = our_zone.filter(|_| !state.zones.is_empty() && request.who.utc_offset.is_some())
    else {
        return Some(latest);
    };
    let here = calendar.timetable_in(our_zone.clone());
    let lead = here.utc_offset(ours) - theirs.utc_offset(ours);
    if lead <= 0 || theirs.is_alike_when_shifted(latest, lead) {
        return Some(latest);
    }
    let on_our_wall = our_zone.rules.to_datetime(here.at_or_before(ours)?);
    Some(latest.max(theirs.at_or_before(theirs.zone.rules.to_timestamp(on_our_wall).ok()?)?))
}

/// `txn` is the other key, read with the entry of `claim_id` and with its dead holders cleared away.
pub fn readiness(txn: &Txn, claim_id: &ClaimId) -> Result<Readiness> {
    let state = &txn.state;
    let claim = txn.claim(claim_id)?.filter(|claim| !claim.is_alias && !claim.is_unused());
    let is_paused = state.paused_at(txn.now).is_some();
    let Some(claim) = claim else {
        let mut misses = state.tally.open_miss.iter().chain(&state.tally.last);
        let miss = misses.find(|run| run.outcome.is_miss() && run.claim_id.as_ref() == Some(claim_id));
        return Ok(match miss.map(|run| run.outcome) {
            _ if is_paused => Readiness::Blocked(format!("is paused, and has not run {claim_id}")),
            // After the other kinds of miss, a late or a healthy host can still take the firing.
            Some(outcome @ (Outcome::Missed | Outcome::Paused | Outcome::Blocked)) => {
                Readiness::Blocked(format!("has {claim_id} on record as {outcome}"))
            }
            _ if claim_id.firing().is_none() || state.calendar.is_some() => {
                Readiness::Due(format!("has no run on record for {claim_id}"))
            }
            _ if state.token == 0 => Readiness::Unknown("has never run; check the key".into()),
            _ => Readiness::Unknown(
                "has no schedule on record; upgrade its hosts, or give it --schedule".into(),
            ),
        });
    };
    Ok(match result_of(state, claim_id, &claim) {
        ClaimResult::Succeeded => {
            let claimant = (claim.mode.shard_count() == 1).then_some(claim.node.as_str());
            Readiness::Ready(claim.results.only_node(claimant).map(String::from))
        }
        ClaimResult::Running => Readiness::Running(format!("is still running {claim_id}")),
        ClaimResult::Unfinished if is_paused => {
            Readiness::Blocked(format!("is paused, and has not finished {claim_id}"))
        }
        ClaimResult::Unfinished => Readiness::Running(format!("has not finished {claim_id}")),
        ClaimResult::Failed => Readiness::Blocked(format!("failed for {claim_id}")),
        ClaimResult::Unknown => {
            Readiness::Blocked(format!("has no result on record for {claim_id}; upgrade its hosts"))
        }
    })
}

impl Txn {
    /// Keeps our own firing from counting as absent for a while, as a host has come for it. It is not
    /// yet on record, so it still will if this host dies. Returns whether that changed anything.
    pub fn note_waiting(&mut self, request: &Request, key: &Key) -> Result<bool> {
        let Some(claiming) = request.claim.as_ref().filter(|_| request.by_hand.is_none()) else {
            return Ok(false);
        };
        let Some((firing, timetable)) = claiming.id.firing().zip(claiming.timetable.as_ref()) else {
            return Ok(false);
        };
        let just_before = firing.checked_sub(SignedDuration::from_secs(1)).ok();
        let Some(previous) = just_before.and_then(|time| timetable.at_or_before(time)) else {
            return Ok(false);
        };
        let calendar = self.state.calendar.as_ref();
        // No firing of an irregular job counts as absent anyway.
        let is_irregular = calendar.map_or(claiming.regularity != Regularity::Certain, |it| it.is_irregular);
        if is_irregular || calendar.is_some_and(|calendar| calendar.latest >= firing) {
            return Ok(false);
        }
        if calendar.is_none_or(|calendar| calendar.next != Some(firing)) {
            let mut moved_on = Calendar::new(timetable, previous);
            moved_on.longest_delay = calendar.map_or(0, |calendar| calendar.longest_delay);
            self.record_absences(claiming)?;
            self.state.calendar = Some(moved_on);
        } else if self.state.overdue_at > Some(later(self.now, OVERDUE_AFTER_WAIT / 2))
            && self.state.awaited.as_ref().is_some_and(|awaited| awaited.firing == firing)
        {
            return Ok(false);
        }
        self.state.overdue_at = self.state.overdue_at.max(Some(later(self.now, OVERDUE_AFTER_WAIT)));
        self.state.awaited = Some(Awaited { key: key.to_string(), firing });
        Ok(true)
    }
}
