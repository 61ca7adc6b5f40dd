//! MySQL and MariaDB.

mod connect;
mod driver;
mod fault;

pub use self::connect::opener;
