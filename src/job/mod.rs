//! Running a command so that it cannot outlive its lease. Nothing here touches the network.
//!
//! ```text
//! cronlock ── guard ── command ── its children
//! ```

mod capture;
mod channel;
mod guard;
mod handle;
mod launch;
mod program;
mod spec;
mod supervisor;
mod sys;
mod terminal;
pub mod watchdog;

pub use self::handle::Job;
pub use self::program::Program;
pub use self::spec::{Cause, Ending, Order, Spec, Streams, Variables};
pub use self::supervisor::{Supervisor, exit_like};
