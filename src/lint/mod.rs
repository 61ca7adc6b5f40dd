//! Finds what in a crontab would make a job run twice, or not at all. It connects to nothing.

mod account;
mod carried;
mod dry_run;
mod file;
mod keys;
mod linter;
mod order;
mod schedule;

pub use self::carried::keys_in_crontabs;
pub use self::file::unfinished_line;
pub use self::linter::{LintReport, lint, lint_change};
