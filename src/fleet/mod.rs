//! One view of the jobs and the hosts, the alerts that follow from it, and steering from outside a run.

mod actions;
mod details;
mod diagnosis;
mod drift;
mod hidden;
mod hosts;
mod idle;
mod migration;
mod nearest;
mod orders;
mod outline;
mod output;
mod overview;
mod problem;
mod runs;
mod sighting;
mod steering;
mod summary;
mod transfer;
mod view;
pub mod watch;

pub use self::actions::{ACTIONS_KEPT, ActionKind, ActionRecord};
pub use self::hosts::HostSummary;
pub use self::migration::{MoveEvent, Moved, migrate};
pub use self::outline::Outline;
pub use self::output::{Follower, NOT_CAPTURED, PRUNED, Piece, choose_output};
pub use self::overview::Fleet;
pub use self::problem::{Problem, ProblemKind, command_for, shell_word};
pub use self::runs::{Listing, MOST_OF_ALL_KEYS, Record, Search, Since, search_all};
pub use self::sighting::{REPORT_EVERY, Visit, forget_host};
pub use self::steering::{Forgotten, LONGEST_REASON};
pub use self::summary::{Activity, Paused, Progress, Summary};
pub use self::view::{Survey, View};
