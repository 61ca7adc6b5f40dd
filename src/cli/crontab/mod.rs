//! `cronlock crontab`: wrap, unwrap and check.

mod command;
mod source;

pub use self::command::{main, subcommand};
