//! Schedulers other than cron, and their ways of writing a schedule.

mod anacron;
mod kubernetes;
mod quartz;
mod systemd;
