//! What every backend is given beside its URL, and what it gives back.

use std::rc::Rc;

use super::interface::Store;
use super::url::Secret;
use crate::timing::Timing;

/// Opens a store. Each call gives one with connections and leases of its own.
pub type Opener = Rc<dyn Fn() -> Box<dyn Store>>;

#[derive(Clone, Debug)]
pub struct Access {
    /// Up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit.
    pub namespace: String,
    /// For a URL that has no password of its own.
    pub password: Option<Secret>,
    /// It has the TTL that leases will ask for, since a ZooKeeper session fixes that when it connects.
    pub timing: Timing,
}
