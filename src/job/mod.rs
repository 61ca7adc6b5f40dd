//! Running a command so that it cannot outlive its lease. Nothing here touches the network.
//!
//! ```text
//! cronlock ── guard ── command ── its children
//! ```

mod capture;
mod channel;
mod guard;
mod handle;
mod idle;
mod launch;
pub mod nesting;
mod program;
mod spec;
mod supervisor;
mod sys;
mod tail;
mod terminal;
mod tripwire;
pub mod watchdog;

pub use self::handle::Job;
pub use self::idle::IdleGuard;
pub use self::program::Program;
pub use self::spec::{Cause, Ending, EnvChanges, Order, Spec, Streams, Survivor, Usage};
pub use self::supervisor::{Supervisor, exit_like};
pub use self::sys::in_new_session;
