//! What cronlock needs of a store, and the stores that give it. None of them knows of locks.

mod access;
pub mod blocking;
mod combine;
pub mod conditional;
#[cfg(feature = "etcd")]
mod etcd;
pub mod fallback;
mod host;
pub mod identity;
mod interface;
#[cfg(feature = "kubernetes")]
mod kubernetes;
pub mod mask;
pub mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod neighbours;
pub mod open;
pub mod panics;
#[cfg(feature = "postgres")]
mod postgres;
pub mod quorum;
pub mod record;
#[cfg(feature = "redis")]
mod redis;
pub mod retry;
#[cfg(feature = "s3")]
mod s3;
mod scan;
mod seal;
mod secret;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod sql_options;
mod sqlite;
pub mod tls;
#[cfg(any(feature = "etcd", feature = "kubernetes", feature = "s3"))]
mod transport;
pub mod twins;
pub mod url;
#[cfg(feature = "zookeeper")]
mod zookeeper;

pub use self::access::{Access, Opener};
pub use self::combine::Member;
pub use self::interface::*;
pub use self::scan::Scan;
pub use self::seal::Seal;
