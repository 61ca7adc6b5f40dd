//! Crontab text, read as cron reads it. It is bytes throughout.

mod bytes;
pub mod call;
mod cautions;
pub mod comments;
pub mod diff;
mod environment;
mod format;
mod handover;
pub mod host;
pub mod key;
mod line;
pub mod packages;
pub mod programs;
pub mod rewrite;
pub mod shell;
pub mod source;
pub mod span;
pub mod spool;
pub mod times;
pub mod unwrap;
pub mod upkeep;
mod variables;
pub mod wrap;

pub use self::bytes::{base_name, contains};
pub use self::environment::environment;
pub use self::format::{Cron, Format};
pub use self::handover::Handover;
pub use self::line::{Entry, Line, lines};
pub use self::variables::{VARIABLES, Variables, assignment};
