//! Who launched us, from which line, for which firing, and on what evidence.

mod ancestry;
pub mod crontabs;
mod daemon;
mod line;
mod matching;
mod origin;
mod own_line;
pub mod scheduler;

pub use self::line::{FoundLine, LineFiring, ParsedLine};
pub use self::origin::{Caller, CronLaunch, Origin};
pub use self::own_line::OwnLine;
