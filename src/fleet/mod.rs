//! Looking at keys, and steering them from outside a run.

mod orders;
mod output;
mod runs;
mod steering;
mod summary;
mod view;

pub use self::output::{Follower, Piece};
pub use self::runs::{Listing, Record, Search, Since, search_all};
pub use self::steering::Forgotten;
pub use self::summary::{Activity, Paused, Progress, Summary, summaries};
pub use self::view::{View, survey};
