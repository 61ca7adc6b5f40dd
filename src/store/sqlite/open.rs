//! From a path to a store.

use std::time::Duration;

use anyhow::ensure;

use super::driver::Sqlite;
use super::file::SqlitePath;
use crate::files::private_folder_path;
use crate::store::blocking::{self, Server};
use crate::store::{Access, Opener, Result, url};

/// The embedded default.
pub fn local(access: &Access) -> Opener {
    let path = private_folder_path().join("local.db");
    opener(SqlitePath { path, private: true }, access)
}

pub fn at(path: &str, access: &Access) -> anyhow::Result<Opener> {
    ensure!(
        path.starts_with('/') && !path.ends_with('/') && !path.contains('?'),
        "an SQLite URL is the absolute path of a file, as in sqlite:///var/lib/cronlock/locks.db"
    );
    Ok(opener(SqlitePath { path: url::decode(path)?.into(), private: false }, access))
}

fn opener(path: SqlitePath, access: &Access) -> Opener {
    blocking::opener(SqliteServer { path, namespace: access.namespace.clone() }, access)
}

struct SqliteServer {
    path: SqlitePath,
    namespace: String,
}

impl Server for SqliteServer {
    type Driver = Sqlite;

    const LISTENS: bool = true;

    /// Newcomers wait while a removed file is open, and an idle connection would never put it back.
    /// A run with a lease also listens, and that connection stays.
    const IDLE_LIMIT: Option<Duration> = Some(Duration::from_secs(1));

    fn connect(&self, _attempt: usize) -> Result<Sqlite> {
        Ok(Sqlite::new(self.path.open()?, &self.namespace))
    }
}
