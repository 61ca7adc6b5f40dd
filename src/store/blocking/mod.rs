//! Makes a [`Store`] of a driver that blocks, and that may block for ever.
//!
//! Each connection lives on a thread of its own. A call that gets no answer in time is repeated
//! on a new connection while the old one goes on waiting, and the first answer wins. So a dead
//! connection costs little time, and a slow server is not mistaken for a dead one.

mod driver;
mod thread;
mod threaded;

pub use self::driver::{Driver, Server, Sharing};
pub use self::threaded::opener;
