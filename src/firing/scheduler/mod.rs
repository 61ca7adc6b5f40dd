//! Schedulers other than cron, and the firing that each started us for.

mod anacron;
mod calendar;
mod fcron;
mod kubernetes;
mod launch;
mod nearest;
mod period;
mod systemctl;
mod systemd;
mod trigger;

pub use self::nearest::detect;
pub use self::trigger::Trigger;
