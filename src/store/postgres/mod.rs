//! PostgreSQL, directly or through a pooler.

mod connect;
mod driver;
mod fault;
mod fitness;
mod passfile;
mod settings;

pub use self::connect::opener;
