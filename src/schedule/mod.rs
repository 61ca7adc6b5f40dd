//! When a job fires: cron expressions, time zones, and all of a job's schedules together.

mod expression;
mod timetable;
mod zone;

pub use self::expression::Schedule;
pub use self::timetable::Timetable;
pub use self::zone::Zone;
