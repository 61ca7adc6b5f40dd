//! Who launched us, and for which firing.

mod caller;
mod daemon;
pub mod scheduler;

pub use self::caller::Caller;
