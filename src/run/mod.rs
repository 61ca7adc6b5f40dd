//! The life of one run: acquire, attempts, release, report. The simulation runs this very code, on
//! a [`Host`] of its own.

mod alerts;
mod attempt;
mod boxed;
pub mod errand;
pub mod explain;
mod host;
pub mod line;
mod linux;
mod outage;
mod ping;
mod plan;
mod presence;
mod runner;
mod scope;
pub mod task;
mod unstarted;

pub use self::boxed::boxed;
pub use self::host::{Finished, Host, RunningJob};
pub use self::linux::run_here;
pub use self::ping::{PingResult, PingUrl, Pings};
pub use self::plan::{AlertPlan, Plan, Policy};
pub use self::presence::{is_expected_back, with_presence};
pub use self::runner::{Conclusion, Runner};
