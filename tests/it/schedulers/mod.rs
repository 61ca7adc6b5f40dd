//! Schedulers other than cron, and their ways of writing a schedule.

mod quartz;
