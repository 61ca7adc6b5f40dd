//! What is stored, and what a run asks for. Stored field names never change.

mod claim;
mod claim_id;
mod history;
mod key;
mod ledger;
mod mode;
mod request;
mod state;

pub use self::claim::{Claim, Shard};
pub use self::claim_id::ClaimId;
pub use self::history::{MAX_KEPT_RUNS, Outcome, Run, RunOutput, Tally, output_entry, run_entry};
pub use self::key::Key;
pub use self::ledger::{Ledger, Page, page_entry};
pub use self::mode::{Mode, Shards, has_room};
pub use self::request::{Breaker, ClaimRequest, Process, Request, Routing, Wait, Who};
pub use self::state::{Holder, Pause, State, Waiter};
