//! What is stored, and what a run asks for. Stored field names never change.

mod alerting;
mod calendar;
mod claim;
mod claim_id;
mod history;
mod key;
mod ledger;
mod mode;
mod orders;
mod outcome;
mod output;
mod pause;
mod request;
mod results;
mod retry;
mod shard_set;
mod state;
mod tally;
mod ticket;
mod undone;
mod worker;

pub use self::alerting::Alerting;
pub use self::calendar::{Calendar, ZoneMark};
pub use self::claim::Claim;
pub use self::claim_id::ClaimId;
pub use self::history::{Run, Series, run_entry};
pub use self::key::Key;
pub use self::ledger::{Ledger, Page, page_entry};
pub use self::mode::{Mode, Shards, has_room};
pub use self::orders::{Drain, MAX_DRAINED, Move, Orders};
pub use self::outcome::Outcome;
pub use self::output::{Excerpt, RunOutput, output_entry};
pub use self::pause::Pause;
pub use self::request::{
    Breaker, ByHand, ClaimRequest, Evidence, LineLaunch, Process, Regularity, Request, Routing, Wait, Who,
};
pub use self::results::Results;
pub use self::retry::{Retries, Retry};
pub use self::shard_set::MAX_SHARDS;
pub use self::state::{Awaited, Holder, State, Waiter};
pub use self::tally::{MAX_KEPT_RUNS, Tally};
pub use self::ticket::Ticket;
pub use self::undone::Shard;
pub use self::worker::{STEADY_AFTER, Standby, Worker};
