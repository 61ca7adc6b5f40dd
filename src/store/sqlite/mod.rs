//! SQLite: a file on this host.

mod driver;
mod fault;
mod file;
mod open;
mod schema;

pub use self::open::{at, local};
