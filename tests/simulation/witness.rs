//! Which stores answered which runs. A fallback's promises are stated in those terms.

use std::cell::RefCell;
use std::collections::BTreeSet;

use cronlock::clock::Moment;
use cronlock::lock::State;
use cronlock::store::{Change, Lease, LeaseChange, LeaseId, record};

use crate::now;
use crate::scenario::TTL;

/// A commit or a renewal whose confirmation reached its host.
struct Answer {
    store: usize,
    sent: Moment,
    lease: Option<LeaseChange>,
    /// The same in every store that took one commit. A renewal has none.
    state: Option<String>,
}

/// A commit that a store applied, whether or not its host heard of that.
struct Write {
    store: usize,
    at: Moment,
    state: String,
}

/// One commit, and the stores that confirmed it.
#[derive(Clone, Debug)]
pub struct Confirmed {
    pub sent: Moment,
    pub stores: BTreeSet<usize>,
}

impl Confirmed {
    pub fn shares_a_store_with(&self, other: &Self) -> bool {
        !self.stores.is_disjoint(&other.stores)
    }
}

#[derive(Default)]
pub struct Witness {
    answers: RefCell<Vec<Answer>>,
    writes: RefCell<Vec<Write>>,
}

impl Witness {
    pub fn applied(&self, store: usize, change: &Change) {
        // An inspection writes an empty state, under a key of its own.
        if !change.state.is_empty() {
            self.writes.borrow_mut().push(Write { store, at: now(), state: change.state.clone() });
        }
    }

    pub fn committed(&self, store: usize, sent: Moment, change: &Change) {
        let state = Some(change.state.clone());
        self.answers.borrow_mut().push(Answer { store, sent, lease: change.lease, state });
    }

    pub fn renewed(&self, store: usize, sent: Moment, lease: Lease) {
        let lease = Some(LeaseChange::Start(lease));
        self.answers.borrow_mut().push(Answer { store, sent, lease, state: None });
    }

    /// The latest commit that started or ended this run's lease.
    pub fn last_commit_of(&self, run_id: LeaseId) -> Confirmed {
        let answers = self.answers.borrow();
        let is_ours = |answer: &&Answer| match answer.lease {
            Some(LeaseChange::Start(lease)) => lease.id == run_id && answer.state.is_some(),
            Some(LeaseChange::End(id)) => id == run_id,
            None => false,
        };
        let last = answers.iter().rfind(is_ours).expect("a job started with no confirmed commit");
        let same: Vec<_> = answers.iter().filter(|answer| answer.state == last.state).collect();
        Confirmed { sent: same[0].sent, stores: same.iter().map(|answer| answer.store).collect() }
    }

    /// Whether the store had confirmed this run as a holder, and had its lease at that moment.
    pub fn had_holder(&self, store: usize, run_id: LeaseId, admitted: Moment, at: Moment) -> bool {
        let answers = self.answers.borrow();
        let is_ours = |answer: &&Answer| {
            matches!(answer.lease, Some(LeaseChange::Start(lease)) if lease.id == run_id)
                && answer.store == store
                && (admitted..=at).contains(&answer.sent)
        };
        let mut ours = answers.iter().filter(is_ours);
        ours.clone().any(|answer| answer.state.is_some()) && ours.any(|answer| at < answer.sent + TTL)
    }

    /// Whether a host struck this run off as dead, having reached no store that had its lease.
    pub fn was_taken_for_dead(&self, run_id: LeaseId, admitted: Moment) -> bool {
        let writes = self.writes.borrow();
        let mut lists_it = BTreeSet::new();
        for write in writes.iter() {
            if record::decode::<State>(&write.state).unwrap().value.running_as(run_id).is_some() {
                lists_it.insert(write.store);
            } else if lists_it.remove(&write.store) {
                let mut reached = writes.iter().filter(|other| other.state == write.state);
                if !reached.any(|other| self.had_holder(other.store, run_id, admitted, write.at)) {
                    return true;
                }
            }
        }
        false
    }
}
