//! When a job fires: cron expressions, time zones, and all of a job's schedules together.

mod expression;
mod tick;
mod timetable;
mod zone;

pub use self::expression::Schedule;
pub use self::tick::Tick;
pub use self::timetable::Timetable;
pub use self::zone::Zone;
