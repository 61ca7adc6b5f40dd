//! MySQL and MariaDB.

mod driver;
mod fault;
mod fitness;
mod literal;
mod login;
mod pin;
mod server;
mod session;
mod settings;
mod tls_note;
mod tunnel;

pub use self::server::opener;
