//! PostgreSQL, directly or through a pooler.

mod client;
mod connect;
mod driver;
mod end_point;
mod fault;
mod fitness;
mod passfile;
mod pipelined;
mod scram_note;
mod settings;

pub use self::connect::opener;
