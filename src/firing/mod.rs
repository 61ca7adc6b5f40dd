//! Who launched us, and for which firing.

mod caller;
mod daemon;

pub use self::caller::Caller;
