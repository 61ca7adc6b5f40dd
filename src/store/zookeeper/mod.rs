//! ZooKeeper 3.6 or later. A lease is an ephemeral node, so it lasts as long as its session.

mod client;
mod connection;
mod fault;
mod open;
mod session;
mod store;
#[cfg(feature = "zookeeper-tls")]
mod tls;
mod tree;

pub use self::open::opener;
