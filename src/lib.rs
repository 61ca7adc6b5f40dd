//! The internals of the `cronlock` command. They are a library so that tests can reach them, and
//! make no promise of stability. `docs/architecture.md` is the map.

pub mod cli;
pub mod clock;
pub mod cron;
pub mod job;
pub mod lock;
pub mod procfs;
pub mod store;
pub mod text;
pub mod web;
