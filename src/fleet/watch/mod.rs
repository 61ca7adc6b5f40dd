//! Telling each change in what needs attention, once for the whole fleet and with no daemon.

mod changes;
mod incidents;
mod journal;
mod message;
mod notice;
mod outage;
mod outlet;
mod pass;

pub use self::outlet::{Outlet, SecretUrl};
pub use self::pass::{OwnHost, PassReport, Watcher};
