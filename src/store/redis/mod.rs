//! Redis and Valkey: one server, a master that Sentinel watches, or a cluster.

mod address;
mod cluster;
mod connection;
mod driver;
mod fault;
mod inspect;
mod nodes;
mod open;
mod sentinel;
mod witness;

pub use self::open::opener;
