//! The rules: plain functions that edit a [`Txn`]. None of them waits, reads a clock or calls a store.

pub mod admission;
pub mod after;
mod by_hand;
mod ending;
mod enrolment;
pub mod firing;
mod join;
mod line;
pub mod misses;
mod moving;
pub mod output;
pub mod release;
pub mod renewal;
pub mod results;
pub mod routing;
pub mod steering;
pub mod sweep;
mod txn;
pub mod worker;

pub use self::admission::{Refusal, Skip};
pub use self::join::join_states;
pub use self::misses::Miss;
pub use self::release::Report;
pub use self::renewal::Loss;
pub use self::results::ClaimResult;
pub use self::txn::{Edit, Txn, above};
