//! etcd 3.4 or later, through its JSON gateway.

mod driver;
mod gateway;
mod inspect;
mod json;
mod open;

pub use self::open::opener;
