//! One call of `cronlock run`, as the lock sees it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use super::link::Link;
use crate::clock::Moment;
use crate::lock::model::Request;
use crate::lock::rules::{Refusal, Txn, firing};
use crate::store::Fault;

/// With shards it is acquired many times, and through several links at once.
pub struct Lock {
    asked: Request,
    /// Set at the first read of the key, to the request that its stored schedule gives, if any.
    corrected: OnceCell<Option<Request>>,
    /// The shards that this call has not run yet.
    pub(super) unvisited: RefCell<BTreeSet<u32>>,
    /// It has left a failed attempt to whichever host comes first.
    pub(super) is_retrying: Cell<bool>,
}

#[derive(Debug)]
pub enum Failure {
    Store(Fault),
    Refused(Refusal),
    Cancelled,
}

impl Lock {
    pub fn new(request: Request) -> Self {
        Self {
            unvisited: RefCell::new((0..request.mode.shard_count()).collect()),
            asked: request,
            corrected: OnceCell::new(),
            is_retrying: Cell::new(false),
        }
    }

    pub fn request(&self) -> &Request {
        self.corrected.get().and_then(Option::as_ref).unwrap_or(&self.asked)
    }

    /// The key, with the entries that our request needs. The first read may change that request.
    pub(super) async fn read(&self, link: &mut Link) -> Result<Txn, Fault> {
        let entries = self.request().entries();
        let txn = link.read(&entries).await?;
        // Later the firing may be old because this call has waited, or has run many shards.
        if self.corrected.get().is_none() {
            firing::refuse_wrong_clock(&txn, &self.asked)?;
        }
        self.corrected.get_or_init(|| firing::by_stored_schedule(&txn.state, &self.asked));
        if self.request().entries() == entries { Ok(txn) } else { link.read(&self.request().entries()).await }
    }

    /// Whether this call has had every shard of its job.
    pub fn is_spent(&self) -> bool {
        self.unvisited.borrow().is_empty()
    }

    /// Lets this call take again the shard of a run that it has abandoned.
    pub fn revisit(&self, shard: Option<u32>) {
        self.unvisited.borrow_mut().insert(shard.unwrap_or(0));
    }

    /// The same for a run that has failed, and left its retry with the claim.
    pub fn revisit_for_retry(&self, shard: Option<u32>) {
        self.is_retrying.set(true);
        self.revisit(shard);
    }

    /// How long is left to begin in. Once one shard has begun, the others follow however late.
    pub(super) fn time_to_begin(&self, now: Moment) -> Option<Duration> {
        self.asked.start_by.filter(|_| self.is_fresh()).map(|start_by| start_by.since(now))
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.unvisited.borrow().len() == self.asked.mode.shard_count() as usize && !self.is_retrying.get()
    }
}
