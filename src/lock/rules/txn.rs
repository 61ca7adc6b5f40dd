//! A key as it was read, with the changes that the rules have made to it since.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::lock::model::{Claim, ClaimId, Holder, Run, State, Ticket, output_entry, run_entry};
use crate::store::record::{self, Stored};
use crate::store::{Change, Lease, LeaseChange, LeaseId, MAX_ENTRIES_PER_CALL, Result, Snapshot, Version};
use crate::timing::LONGEST_TTL;

/// More than any store adds to a TTL when it rounds it.
const ROUNDING: Duration = Duration::from_secs(2);
const RESTING_CLAIMS_IN_STATE: usize = 3;
/// A login takes as long as two or three hand-overs between short jobs.
const WAITERS_TOLD_EARLY: usize = 4;
/// ZooKeeper takes 1 MiB in a commit, the least of any store. The rest of that is for a release's
/// record and output, so that a full key can always be emptied.
const FULL_STATE_BYTES: usize = 850_000;

/// What a rule did with a transaction.
pub enum Edit<T> {
    Commit(T),
    Leave(T),
}

#[derive(Clone)]
pub struct Txn {
    pub state: State,
    pub now: Timestamp,
    pub version: Version,
    pub leases: BTreeSet<LeaseId>,
    time_left: BTreeMap<LeaseId, Duration>,
    pub uptime: Option<Duration>,
    pub degraded: bool,
    /// What to do to our own lease.
    pub lease: Option<LeaseChange>,
    pub wake: Vec<LeaseId>,
    /// See [`Change::transient`].
    pub transient: bool,
    /// Of the state as read. Entries get it, so that those of a commit that failed never outrank later ones.
    base_revision: u64,
    state_bytes: usize,
    /// The claims in the state whose entries are up to date.
    filed: BTreeMap<String, Claim>,
    entries: BTreeMap<String, String>,
    /// `None` deletes.
    edits: BTreeMap<String, Option<String>>,
}

impl Txn {
    pub fn new(snapshot: Snapshot) -> Result<Self> {
        let (state, revision): (State, _) = match snapshot.used_state() {
            None => (State::default(), 0),
            Some(text) => record::decode(text).map(|Stored { value, revision, .. }| (value, revision))?,
        };
        Ok(Self {
            state_bytes: snapshot.state.as_ref().map_or(0, String::len),
            filed: state.resting_claims(),
            state,
            now: snapshot.now,
            version: snapshot.version,
            leases: snapshot.leases,
            time_left: snapshot.time_left,
            uptime: snapshot.uptime,
            degraded: snapshot.degraded,
            lease: None,
            wake: Vec::new(),
            transient: false,
            base_revision: revision,
            entries: snapshot.entries,
            edits: BTreeMap::new(),
        })
    }

    /// In order. A store may show only the first few.
    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.leases.iter().copied().filter_map(Ticket::of_lease)
    }

    /// Corrects the length of the line as far as the tickets that are shown allow.
    pub(super) fn count_line(&mut self) {
        let shown = self.tickets().count();
        self.state.in_line = if shown == 0 { 0 } else { self.state.in_line.max(shown) };
    }

    /// Whether the state has no room for another holder or waiter.
    pub fn is_full(&self) -> bool {
        self.state_bytes > FULL_STATE_BYTES
    }

    /// Whether the state is as large as with a hundred holders.
    pub fn is_crowded(&self) -> bool {
        self.state_bytes > 64_000
    }

    /// About how long it takes to read this key and commit to it, on a store that is near.
    pub fn time_to_commit(&self) -> Duration {
        const BYTES_IN_A_MICROSECOND: usize = 50;
        Duration::from_millis(2) + Duration::from_micros((self.state_bytes / BYTES_IN_A_MICROSECOND) as u64)
    }

    /// Rises with each commit.
    pub fn revision(&self) -> u64 {
        self.base_revision
    }

    /// Whether the key has ever been committed to.
    pub fn exists(&self) -> bool {
        self.base_revision != 0
    }

    /// An entry that was asked for in the read, or that has been put since.
    pub fn entry<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let text = self.edits.get(name).map_or(self.entries.get(name), Option::as_ref);
        text.map(|text| Ok(record::decode(text)?.value)).transpose()
    }

    /// On a quorum an entry may be stored though the commit fails. So it may only say what is true
    /// whether or not the commit succeeds, and what decides an admission goes in the state.
    pub fn put(&mut self, name: String, value: &impl Serialize) -> Result<()> {
        self.edits.insert(name, Some(record::encode(value, self.base_revision)?));
        Ok(())
    }

    /// The same for an entry that is to be replaced. Where stores differ, it ranks below one that a
    /// rival commit put on the same state.
    pub(super) fn put_provisional(&mut self, name: String, value: &impl Serialize) -> Result<()> {
        self.edits.insert(name, Some(record::encode(value, self.base_revision.saturating_sub(1))?));
        Ok(())
    }

    pub fn delete(&mut self, name: String) {
        self.edits.insert(name, None);
    }

    pub fn claim(&self, claim_id: &ClaimId) -> Result<Option<Claim>> {
        let name = claim_id.entry();
        self.state.claims.get(&name).cloned().map_or_else(|| self.entry(&name), |claim| Ok(Some(claim)))
    }

    /// Changes a claim, if there is one.
    pub fn edit_claim(&mut self, claim_id: Option<&ClaimId>, edit: impl FnOnce(&mut Claim)) -> Result<()> {
        if let Some(claim_id) = claim_id
            && let Some(mut claim) = self.claim(claim_id)?
        {
            edit(&mut claim);
            self.state.claims.insert(claim_id.entry(), claim);
        }
        Ok(())
    }

    /// Makes room in the history for one more run.
    pub fn next_number(&mut self) -> u64 {
        let (number, dropped) = self.state.tally.next_number();
        for old in dropped {
            if self.state.tally.failed_shards.iter().all(|failed| failed.number != old) {
                self.delete_run(old);
            }
        }
        number
    }

    pub(super) fn delete_run(&mut self, number: u64) {
        self.delete(run_entry(number));
        if self.state.tally.has_output {
            self.delete(output_entry(number));
        }
    }

    /// The leases that have more time left than they can have asked for, as after the store's clock
    /// was set back. Each comes with the TTL that it should have.
    pub fn overlong_leases(&self) -> Vec<Lease> {
        let holders = self.state.running().map(|holder| (holder.run.run_id, holder.ttl_ms));
        let waiters = self.state.queue.iter().map(|waiter| (waiter.run_id, waiter.ttl_ms));
        let lease = |(id, ttl_ms): (Uuid, Option<u64>)| Lease {
            id,
            ttl: ttl_ms.map_or(LONGEST_TTL, Duration::from_millis),
        };
        let is_overlong = |lease: &Lease| {
            self.time_left.get(&lease.id).is_some_and(|left| *left > lease.ttl.saturating_add(ROUNDING))
        };
        let tickets = self.tickets().map(Ticket::lease);
        holders.chain(waiters).map(lease).chain(tickets).filter(is_overlong).collect()
    }

    /// Writes an ended run into the history, and counts it.
    pub fn record(&mut self, run: &mut Run) -> Result<()> {
        // A long run may have seen a whole history pass by.
        if !self.state.tally.numbers.contains(&run.number) {
            run.number = self.next_number();
        }
        self.state.tally.count(run);
        self.put(run_entry(run.number), run)
    }

    pub fn take_holder(&mut self, run_id: Uuid) -> Option<Holder> {
        let place = self.state.holders.iter().position(|holder| holder.run.run_id == run_id)?;
        Some(self.state.holders.remove(place))
    }

    /// Half of a commit is kept free for what the rule that is under way has to put.
    pub(super) fn has_room_for_records(&self) -> bool {
        self.edits.len() < MAX_ENTRIES_PER_CALL / 2
    }

    /// Copies each claim that has come to rest into its entry. The latest few also stay in the
    /// state, where no commit that failed on a quorum or a fallback can overwrite them.
    fn file_claims(&mut self) -> Result<()> {
        let mut resting: Vec<_> = self.state.resting_claims().into_iter().collect();
        resting.sort_by_key(|(_, claim)| Reverse(claim.since));
        for (place, (name, claim)) in resting.into_iter().enumerate() {
            if place < RESTING_CLAIMS_IN_STATE {
                if self.filed.get(&name) != Some(&claim) {
                    self.put(name, &claim)?;
                }
            } else if self.edits.len() < MAX_ENTRIES_PER_CALL {
                self.state.claims.remove(&name);
                self.put(name, &claim)?;
            }
        }
        self.filed = self.state.resting_claims();
        Ok(())
    }

    /// The first few waiters, each time that somebody leaves.
    fn soon(&self) -> Vec<LeaseId> {
        let has_moved = matches!(self.lease, Some(LeaseChange::End(_)));
        let queue = self.state.queue.iter().map(|waiter| waiter.run_id);
        let waiters = queue.chain(self.tickets().map(|ticket| ticket.lease().id));
        waiters.take(if has_moved { WAITERS_TOLD_EARLY } else { 0 }).collect()
    }

    /// Gives the change to commit. What is left is the key as it will be once that is done.
    pub fn take_change(&mut self) -> Result<Change> {
        self.file_claims()?;
        self.wake.extend(self.state.next_in_line().into_iter().map(|waiter| waiter.run_id));
        let first_in_line = self.tickets().next();
        self.wake.extend(first_in_line.map(|ticket| ticket.lease().id));
        // A fallback tells rival commits on one base apart by their revisions.
        self.base_revision = above(self.base_revision, self.now).saturating_add(fastrand::u64(..1000));
        let mut change = Change {
            state: record::encode(&self.state, self.base_revision)?,
            soon: self.soon(),
            lease: self.lease.take(),
            wake: mem::take(&mut self.wake),
            transient: mem::take(&mut self.transient),
            ..Change::default()
        };
        self.state_bytes = change.state.len();
        self.leases.extend(change.started().map(|lease| lease.id));
        for (name, edit) in mem::take(&mut self.edits) {
            self.entries.remove(&name);
            match edit {
                Some(value) => change.put.push((name, value)),
                None => change.delete.push(name),
            }
        }
        Ok(change)
    }
}

/// A number above `last` that also rises if `last` was forgotten.
pub fn above(last: u64, now: Timestamp) -> u64 {
    last.saturating_add(1).max(now.as_microsecond().try_into().unwrap_or(0))
}
