//! Cron's side of things: who launched us, and when a schedule fires.

pub mod crontab;
mod daemon;
pub mod launch;
pub mod schedule;
