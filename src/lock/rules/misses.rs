//! Putting every firing that did not run on record, once for the fleet.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::admission::Candidate;
use super::firing::{self, LATEST_CRON};
use super::txn::Txn;
use crate::clock::{between, later};
use crate::lock::model::{
    Calendar, ClaimId, ClaimRequest, Evidence, Outcome, Regularity, Run, Series, State, run_entry,
};
use crate::schedule::Timetable;
use crate::store::Result;

/// By default a firing is overdue after its period or this long, which leaves time for a late cron.
const LONGEST_GRACE: Duration = Duration::from_mins(6);
/// Absent firings are counted one by one, up to this many.
const MOST_COUNTED: usize = 10_000;

/// Why a firing did not run.
#[derive(Clone, Debug)]
pub struct Miss {
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub exit_code: Option<u8>,
}

impl Miss {
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, reason: None, exit_code: None }
    }
}

impl Candidate<'_> {
    /// Returns false if there is nothing to record: there is no firing, or it is on record already.
    pub fn record_miss(&self, txn: &mut Txn, miss: &Miss) -> Result<bool> {
        let Some(claiming) = &self.request.claim else { return Ok(false) };
        let Some(firing) = claiming.id.firing().filter(|_| self.request.by_hand.is_none()) else {
            return Ok(false);
        };
        // A busy or paused key turned away a call that could have run. Other misses have not been
        // judged, and count only if nobody has run the firing.
        let was_turned_away = matches!(miss.outcome, Outcome::Missed | Outcome::Paused);
        if !was_turned_away
            && (self.claim_in_force(txn)?.is_some() || self.run_under_another_name(txn)?.is_some())
        {
            return Ok(false);
        }
        if txn.state.tally.missed.contains(&firing) {
            return Ok(false);
        }
        txn.note_firing(claiming)?;
        txn.state.tally.note_missed(firing);
        txn.state.note_settings(self.request, true);
        let mut run = Run::new(0, self.run_id, self.request, txn.now);
        (run.outcome, run.reason, run.exit_code) = (miss.outcome, miss.reason.clone(), miss.exit_code);
        txn.add_miss(run)?;
        Ok(true)
    }

    /// For a job that was admitted and never started.
    pub(super) fn record_unstarted(&self, txn: &mut Txn, miss: &Miss) -> Result<()> {
        if self.claim_in_force(txn)?.is_none() {
            firing::unmark_zone(&mut txn.state, self.request);
        }
        self.record_miss(txn, miss).map(drop)
    }
}

impl Txn {
    /// Moves the key's calendar on to a firing that has come, and records those before it that did not.
    pub(super) fn note_firing(&mut self, claiming: &ClaimRequest) -> Result<()> {
        let Some(firing) = claiming.id.firing() else { return Ok(()) };
        self.record_untried_shards(|earlier| earlier < firing)?;
        let Some(timetable) = &claiming.timetable else {
            // A launch that fits no stored schedule shows that the schedule has changed.
            if claiming.evidence == Some(Evidence::Minute) {
                self.state.calendar = None;
            }
            self.state.overdue_at = None;
            return Ok(());
        };
        let lead = self.state.calendar.as_ref().map(|calendar| between(firing, calendar.latest));
        if lead.is_some_and(|lead| !lead.is_zero() && lead < LATEST_CRON) {
            return Ok(());
        }
        if let Some(absent) = absences_before(&self.state, firing, Some(timetable)) {
            self.add_miss(absent)?;
        }
        let mut calendar = Calendar::new(timetable, firing);
        let before = self.state.calendar.as_ref().filter(|before| before.schedules == calendar.schedules);
        calendar.is_irregular = match claiming.regularity {
            Regularity::Certain => false,
            Regularity::Likely => {
                before.is_none_or(|before| before.is_irregular && before.next != Some(firing))
            }
            Regularity::Conditional => true,
        };
        calendar.longest_delay =
            claiming.delay.as_secs().max(before.map_or(0, |before| before.longest_delay));
        // A random sleep may be longer next time than it has been so far.
        let leeway =
            claiming.leeway.saturating_add(Duration::from_secs(calendar.longest_delay.saturating_mul(2)));
        let grace =
            |next| claiming.grace.unwrap_or(between(firing, next).min(LONGEST_GRACE).saturating_add(leeway));
        self.state.overdue_at =
            calendar.next.filter(|_| !calendar.is_irregular).map(|next| later(next, grace(next)));
        self.state.calendar = Some(calendar);
        Ok(())
    }

    /// For a run that leaves the calendar alone: records the firings that are overdue, and those before
    /// its own, as its claim would hide them.
    pub(super) fn record_absences(&mut self, claiming: &ClaimRequest) -> Result<()> {
        let Some(firing) = claiming.id.firing() else { return Ok(()) };
        let overdue = overdue_firings(&self.state, self.now);
        let earlier = absences_before(&self.state, firing, claiming.timetable.as_ref());
        let Some(absent) = overdue.into_iter().chain(earlier).max_by_key(Run::firing) else { return Ok(()) };
        if let Some(last) = absent.firing() {
            self.state.tally.note_missed(last);
        }
        self.add_miss(absent)
    }

    /// Records the `chosen` firings that were begun, and left with shards that nobody has run or is
    /// running. A claim counts as a firing that was served, so nothing else would show them.
    pub(super) fn record_untried_shards(&mut self, chosen: impl Fn(Timestamp) -> bool) -> Result<()> {
        for (name, claim) in self.state.resting_claims() {
            let Some(firing) = ClaimId::firing_of_entry(&name).filter(|firing| chosen(*firing)) else {
                continue;
            };
            let is_awaited =
                self.state.queue.iter().any(|waiter| waiter.claim_id == Some(ClaimId::Firing(firing)));
            if claim.untried() == 0
                || claim.is_unused()
                || is_awaited
                || !self.state.tally.note_missed(firing)
            {
                continue;
            }
            let mut run = Run::absent(Series { first: firing, count: 1 }, firing);
            run.reason =
                Some(format!("{} of {} shards were not run", claim.untried(), claim.mode.shard_count()));
            (run.outcome, run.node, run.started) = (Outcome::Missed, claim.node, self.now);
            self.add_miss(run)?;
        }
        Ok(())
    }

    /// Misses of one kind in a row share a line, so that they cannot push real runs out of the history.
    fn add_miss(&mut self, mut run: Run) -> Result<()> {
        self.state.tally.count(&run);
        let newest = self.state.tally.numbers.end.checked_sub(1);
        match self.state.tally.open_miss.take() {
            Some(open) if open.outcome == run.outcome && Some(open.number) == newest => {
                let first = open.series.map(|series| series.first).or(open.firing()).unwrap_or(open.started);
                run.series = Some(Series { first, count: open.count().saturating_add(run.count()) });
                run.number = open.number;
            }
            _ => run.number = self.next_number(),
        }
        let tally = &mut self.state.tally;
        if run.outcome != Outcome::Paused {
            tally.last = Some(run.clone());
        }
        tally.open_miss = Some(run.clone());
        self.put(run_entry(run.number), &run)
    }
}

/// The firings that are overdue by `now`, as the line that the next run will put on record.
pub fn overdue_firings(state: &State, now: Timestamp) -> Option<Run> {
    let (next, overdue_at) = (state.calendar.as_ref()?.next?, state.overdue_at?);
    if now <= overdue_at || state.paused_at(now).is_some() {
        return None;
    }
    let mut absent = absences_before(state, now.checked_sub(between(next, overdue_at)).ok()?, None)?;
    absent.number = state.tally.numbers.end;
    Some(absent)
}

/// The firings of the stored schedule before `end` that no host came for. If the host that has come
/// now has `another` timetable, the line was edited, and only the firings that both have were due.
fn absences_before(state: &State, end: Timestamp, another: Option<&Timetable>) -> Option<Run> {
    let calendar = state
        .calendar
        .as_ref()
        .filter(|calendar| !calendar.is_irregular && calendar.next.is_some_and(|next| next < end))?;
    // An older release leaves the calendar alone, but not the claims or the misses.
    let claimed = state.claims.keys().filter_map(|entry| ClaimId::firing_of_entry(entry));
    let waiting = state.queue.iter().filter_map(|waiter| waiter.claim_id.as_ref()?.firing());
    let seen = claimed.chain(waiting).chain(state.tally.missed.iter().copied());
    let latest = seen.filter(|firing| *firing < end).fold(calendar.latest, Timestamp::max);

    let stored = calendar.timetable();
    let edited =
        another.filter(|new| new.expressions() != calendar.schedules || new.zone.name != calendar.zone);
    let was_due = |firing: &Timestamp| edited.is_none_or(|new| new.fires_at(*firing));
    let mut firings =
        stored.firings_after(latest).take(MOST_COUNTED).take_while(|firing| *firing < end).filter(was_due);
    let first = firings.next()?;
    let (count, mut last) = firings.fold((1, first), |(count, _), firing| (count + 1, firing));
    if count == MOST_COUNTED as u64 {
        last = stored.at_or_before(end.checked_sub(SignedDuration::from_secs(1)).ok()?)?;
    }
    Some(Run::absent(Series { first, count }, last))
}
