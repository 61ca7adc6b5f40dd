//! Crontab text, read as cron reads it. It is bytes throughout.

mod bytes;
pub mod call;
pub mod diff;
mod format;
mod handover;
pub mod host;
mod key;
mod line;
mod markers;
pub mod shell;
pub mod source;
mod span;
pub mod spool;
pub mod times;
mod variables;
pub mod wrap;

pub use self::bytes::{base_name, contains};
pub use self::format::{Cron, Format};
pub use self::handover::Handover;
pub use self::line::{Entry, Line, lines};
pub use self::variables::{VARIABLES, Variables, assignment};
