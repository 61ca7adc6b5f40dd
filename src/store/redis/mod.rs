//! Redis and Valkey: one server, a master that Sentinel watches, or a cluster.

mod address;
mod cluster;
mod connection;
mod diagnosis;
mod driver;
mod fault;
mod info;
mod inspect;
mod nodes;
mod open;
mod options;
mod sentinel;
mod witness;

pub use self::open::opener;
