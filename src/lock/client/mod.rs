//! Applying the rules to a store: reading, committing, waiting and trying again.

mod acquire;
mod after;
mod contender;
mod held;
mod link;
mod lock;
mod orders;
mod output;
mod polling;
mod turn;

pub use self::acquire::{Acquired, Preview};
pub use self::after::After;
pub use self::held::{Held, LeaseEvent};
pub use self::link::Link;
pub use self::lock::{Failure, Lock};
pub use self::output::FIRST_OUTPUT_AFTER;
