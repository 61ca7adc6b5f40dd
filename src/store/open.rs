//! From a backend's URL to its store.

use anyhow::{Result, bail};

use super::access::{Access, Opener};
use super::sqlite;
use super::url::{Url, standard};

/// The name of the embedded default.
pub const LOCAL: &str = "local";

/// Checks a URL and the files that it names. It does not connect.
pub fn opener(text: &str, access: &Access) -> Result<Opener> {
    if text == LOCAL {
        return Ok(sqlite::local(access));
    }
    let text = &standard(text);
    let Some((scheme, rest)) = text.split_once("://") else {
        bail!("a backend is `local` or a URL such as redis://HOST, postgres://HOST/DB or sqlite:///PATH");
    };
    let open: fn(Url, &Access) -> Result<Opener> = match scheme {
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
        #[cfg(feature = "s3")]
        "s3" => super::s3::opener,
        #[cfg(feature = "kubernetes")]
        "kubernetes" => super::kubernetes::opener,
        _ => unknown_scheme,
    };
    open(Url::parse(text, access.password.as_ref())?, access)
}

fn unknown_scheme(url: Url, _: &Access) -> Result<Opener> {
    bail!(
        "this build has no {}:// backend; a full build has sqlite, redis, rediss, redis+unix, \
         redis+sentinel, redis+cluster, postgres, mysql, zk, etcd, etcds, s3 and kubernetes",
        url.scheme
    )
}
