//! `cronlock crontab`: wrap, unwrap and check.

mod command;
mod messages;
mod questions;
mod source;

pub use self::command::{main, subcommand};
