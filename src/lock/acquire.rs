//! The way in to the rules for a run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use super::admission::{Candidate, Refusal, Skip, Verdict};
use super::contender::{Contender, End};
use super::held::Held;
use super::history::Run;
use super::link::{Link, persist};
use super::request::{Request, Wait};
use crate::clock::Moment;
use crate::store::Fault;

/// One call of `cronlock run`. With shards it is acquired many times, and by several links at once.
pub struct Lock {
    pub request: Request,
    /// The pieces of the job that this call has not run yet.
    pub(super) unvisited: RefCell<BTreeSet<u32>>,
}

pub enum Acquired<'a> {
    Held(Box<Held<'a>>),
    /// This ancestor holds the key.
    Nested(Box<Run>),
    Skipped(Skip),
}

#[derive(Debug)]
pub enum Failure {
    Store(Fault),
    Refused(Refusal),
    Cancelled,
}

/// What an acquire would do now.
pub enum Preview {
    Run,
    Wait(Skip),
    Skip(Skip),
}

impl Lock {
    pub fn new(request: Request) -> Self {
        Self { unvisited: RefCell::new((0..request.mode.pieces()).collect()), request }
    }

    /// Whether this call has had every piece of its job.
    pub fn is_spent(&self) -> bool {
        self.unvisited.borrow().is_empty()
    }

    /// How long is left to begin in. Once one shard has begun, the others follow however late.
    pub(super) fn time_to_begin(&self, now: Moment) -> Option<Duration> {
        self.request.start_by.filter(|_| self.is_fresh()).map(|start_by| start_by.since(now))
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.unvisited.borrow().len() == self.request.mode.pieces() as usize
    }

    /// An acquire that fails or is cancelled is rolled back, claim included.
    pub async fn acquire<'a>(
        &'a self,
        link: &'a mut Link,
        run_id: Uuid,
        cancel: impl Future<Output = ()>,
    ) -> std::result::Result<Acquired<'a>, Failure> {
        Ok(match Contender::new(self, link, run_id).contend(cancel).await? {
            End::Admitted(draft, deadline, watching) => {
                let held = Held::new(link, &self.request, run_id, *draft, deadline, watching)
                    .map_err(Failure::Store)?;
                self.unvisited.borrow_mut().remove(&held.run().shard.unwrap_or(0));
                Acquired::Held(Box::new(held))
            }
            // The ancestor's one shard is all that there is to run.
            End::Nested(_) if self.unvisited.take().is_empty() => Acquired::Skipped(Skip::NoShardLeft),
            End::Nested(run) => Acquired::Nested(run),
            End::Skipped(skip) => Acquired::Skipped(skip),
        })
    }

    /// Changes nothing.
    pub async fn preview(&self, link: &mut Link) -> std::result::Result<Preview, Failure> {
        let candidate = Candidate::new(&self.request, Uuid::nil());
        if self.time_to_begin((link.clock)()) == Some(Duration::ZERO) {
            return Ok(Preview::Skip(Skip::TooLate));
        }
        let limit = link.timeout;
        let look = async || {
            let mut draft = link.read(&self.request.entries()).await?;
            candidate.judge(&mut draft, &self.unvisited.borrow())
        };
        Ok(match persist(limit, look).await.map_err(Failure::Store)? {
            Verdict::Admit(_) | Verdict::AlreadyAdmitted | Verdict::Nested(_) => Preview::Run,
            Verdict::Busy(skip) if self.request.wait == Wait::No => Preview::Skip(skip),
            Verdict::Busy(skip) | Verdict::StandBy(skip) => Preview::Wait(skip),
            Verdict::Skip(skip) => Preview::Skip(skip),
            Verdict::Refuse(refusal) => return Err(Failure::Refused(refusal)),
        })
    }
}
