//! The lock, written once for every store. Nothing here knows of processes or drivers.
//!
//! Every change to a key is the same three steps: read it into a [`Txn`], apply a rule, and commit
//! if nobody else has. Every rule is safe to repeat, since a reply may be lost.
//! `docs/protocol.md` has the words, and the argument that the promises hold.

mod client;
mod model;
pub mod rules;

pub use self::client::*;
pub use self::model::*;
pub use self::rules::{ClaimResult, Loss, Miss, Refusal, Report, Skip, Txn, join_states};
