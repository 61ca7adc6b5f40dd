//! etcd 3.4 or later, through its JSON gateway.

mod driver;
mod gateway;
mod inspect;
mod json;
mod open;
mod transport;

pub use self::open::opener;
