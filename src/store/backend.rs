//! From a backend's URL to its store.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::url::{Secret, Url};
use super::{Store, sqlite};

/// Opens a store. Each call gives one with connections and leases of its own.
pub type Opener = Rc<dyn Fn() -> Box<dyn Store>>;

/// What a store needs to know beside its URL.
#[derive(Clone, Debug)]
pub struct Access {
    /// Up to 64 letters, digits, `.`, `_` and `-`, starting with a letter or digit.
    pub namespace: String,
    /// For a URL that has no password of its own.
    pub password: Option<Secret>,
    /// How long to wait for an answer before also trying elsewhere.
    pub patience: Duration,
    /// The TTL that leases will ask for, since a ZooKeeper session fixes it when it connects.
    pub ttl: Duration,
}

/// The name of the embedded default.
pub const LOCAL: &str = "local";

/// Checks a URL and the files that it names. It does not connect.
pub fn opener(text: &str, access: &Access) -> Result<Opener> {
    if text == LOCAL {
        return Ok(sqlite::local(access));
    }
    let Some((scheme, rest)) = text.split_once("://") else {
        bail!("a backend is `local` or a URL such as redis://HOST, postgres://HOST/DB or sqlite:///PATH");
    };
    let open: fn(Url, &Access) -> Result<Opener> = match scheme.to_ascii_lowercase().as_str() {
        "sqlite" => return sqlite::at(rest, access),
        #[cfg(feature = "redis")]
        "redis" | "rediss" | "redis+unix" | "redis+sentinel" | "rediss+sentinel" | "redis+cluster"
        | "rediss+cluster" => super::redis::opener,
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => super::postgres::opener,
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => super::mysql::opener,
        #[cfg(feature = "zookeeper")]
        "zk" | "zks" => super::zookeeper::opener,
        #[cfg(feature = "etcd")]
        "etcd" | "etcds" => super::etcd::opener,
        _ => unknown_scheme,
    };
    open(Url::parse(text, access.password.as_ref())?, access)
}

fn unknown_scheme(url: Url, _: &Access) -> Result<Opener> {
    bail!(
        "this build has no {}:// backend; a full build has sqlite, redis, rediss, redis+unix, \
         redis+sentinel, redis+cluster, postgres, mysql, zk, etcd and etcds",
        url.scheme
    )
}
