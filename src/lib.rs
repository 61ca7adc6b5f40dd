//! The internals of the `cronlock` command. They are a library so that tests can reach them, and
//! make no promise of stability. `docs/architecture.md` is the map.

pub mod backend;
pub mod cli;
pub mod clock;
pub mod config;
pub mod crontab;
pub mod digest;
pub mod exit;
pub mod files;
pub mod firing;
pub mod fleet;
pub mod job;
pub mod lint;
pub mod lock;
pub mod log;
pub mod procfs;
pub mod run;
pub mod schedule;
pub mod store;
pub mod text;
pub mod timing;
pub mod users;
pub mod web;
