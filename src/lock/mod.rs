//! The lock rules, written once for every store. Nothing here knows of processes or drivers.
//!
//! Every change to a key is the same three steps: read it into a [`draft::Draft`], apply a rule,
//! and commit if nobody else has. Every rule is safe to repeat, since a reply may be lost.

mod acquire;
mod admission;
mod claim;
mod combine;
mod contender;
pub mod control;
mod draft;
mod enrolment;
pub mod fallback;
mod held;
mod history;
mod link;
pub mod quorum;
mod record;
mod release;
mod request;
mod routing;
mod state;
mod sweep;

pub use acquire::{Acquired, Failure, Lock, Preview};
pub use admission::{Refusal, Skip};
pub use claim::{Claim, Occasion};
pub use combine::Member;
pub use held::{Deadline, Held, Loss, News};
pub use history::{MAX_KEPT_RUNS, Outcome, Run, Tally};
pub use link::{Link, persist};
pub use record::digest;
pub use release::Report;
pub use request::{Breaker, Claiming, Key, Mode, Process, Request, Shards, Wait, Who};
pub use routing::Routing;
pub use state::{Holder, Pause, State, Waiter};
