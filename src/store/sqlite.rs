//! SQLite: a file on this host.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::ensure;
use jiff::Timestamp;
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, statfs};
use nix::unistd::geteuid;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params};

use super::access::{Access, Opener};
use super::blocking::{self, Driver, Server};
use super::{
    Change, Commit, Fault, Finding, Lease, LeaseChange, LeaseId, Renewal, Result, Snapshot, Version, url,
};
use crate::clock::{Moment, millis};
use crate::procfs;

/// A lease expires by the time since boot, which no change of the wall clock moves. `wall_expiry`
/// serves a reader that does not share that `clock`, such as one after a reboot.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS cronlock_keys (
        key TEXT PRIMARY KEY, version INTEGER NOT NULL, state TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS cronlock_entries (
        key TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (key, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS cronlock_leases (
        key TEXT, id TEXT, clock TEXT NOT NULL, expiry INTEGER NOT NULL, wall_expiry INTEGER NOT NULL,
        PRIMARY KEY (key, id)) WITHOUT ROWID;
    COMMIT;";

/// Over the parameters that `Sqlite::at` gives.
const LIVE: &str = "iif(clock = ?2, expiry > ?3, wall_expiry > ?4)";

/// File systems whose locks and shared memory do not reach other hosts: NFS, SMB 1 to 3, Ceph.
const NETWORKED: [FsType; 5] = [
    NFS_SUPER_MAGIC,
    SMB_SUPER_MAGIC,
    FsType(0xFF53_4D42_u32 as _),
    FsType(0xFE53_4D42_u32 as _),
    FsType(0x00C3_6400),
];

/// The embedded default. Its place depends on the user's id alone, so that a shell, cron and a
/// service all find the same file, whatever their environment and whether or not there is a home.
pub fn local(access: &Access) -> Opener {
    let path = PathBuf::from(format!("/var/tmp/cronlock-{}/local.db", geteuid()));
    blocking::opener(SqliteFile { path, private: true, namespace: access.namespace.clone() }, access)
}

pub fn at(path: &str, access: &Access) -> anyhow::Result<Opener> {
    ensure!(
        path.starts_with('/') && !path.ends_with('/') && !path.contains('?'),
        "an SQLite URL is the absolute path of a file, as in sqlite:///var/lib/cronlock/locks.db"
    );
    let file =
        SqliteFile { path: url::decode(path)?.into(), private: false, namespace: access.namespace.clone() };
    Ok(blocking::opener(file, access))
}

struct SqliteFile {
    path: PathBuf,
    /// Its folder stands where anyone could have made it first.
    private: bool,
    namespace: String,
}

impl SqliteFile {
    fn prepare_folder(&self) -> anyhow::Result<()> {
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        fs::DirBuilder::new()
            .recursive(true)
            .mode(if self.private { 0o700 } else { 0o777 })
            .create(folder)?;
        if self.private {
            let found = fs::symlink_metadata(folder)?;
            let is_ours = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
            ensure!(is_ours, "others can write to its folder; remove the folder, or name another backend");
        }
        ensure!(
            !NETWORKED.contains(&statfs(folder)?.filesystem_type()),
            "SQLite cannot lock across hosts on a network file system; use a local disk or a server"
        );
        Ok(())
    }
}

impl Server for SqliteFile {
    type Driver = Sqlite;

    const LISTENS: bool = true;

    fn connect(&self, _attempt: usize) -> Result<Sqlite> {
        let cannot_open = |cause| Fault::refused(format!("cannot open {}: {cause}", self.path.display()));
        self.prepare_folder().map_err(cannot_open)?;
        let mut db = Connection::open(&self.path)?;
        db.busy_handler(Some(|tries: i32| {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..200 << tries.min(7))));
            tries < 400
        }))?;
        // A checkpoint at each exit costs two syncs. A short log is cheap to read at each start.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.execute_batch("PRAGMA wal_autocheckpoint = 100")?;
        if !db.table_exists(None, "cronlock_leases")? {
            db.execute_batch(SCHEMA)?;
        }
        let time_namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
        let clock = format!("{}{}", procfs::boot_id(), time_namespace.display());
        Ok(Sqlite { db, prefix: format!("{}/", self.namespace), clock })
    }
}

struct Sqlite {
    db: Connection,
    prefix: String,
    clock: String,
}

/// A key, the name of our clock, and milliseconds since boot and since 1970.
type SqliteParameters<'a> = (String, &'a str, i64, i64);

impl Sqlite {
    fn at(&self, key: &str) -> SqliteParameters<'_> {
        (
            format!("{}{key}", self.prefix),
            &self.clock,
            millis(Moment::now().0).cast_signed(),
            Timestamp::now().as_millisecond(),
        )
    }

    /// Begins to write, if the key is still at `version`.
    fn begin(&self, key: &str, version: Version) -> Result<Option<Transaction<'_>>> {
        let write = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let sql = "SELECT version FROM cronlock_keys WHERE key = ?";
        let found = write.query_row(sql, [self.at(key).0], |row| row.get(0)).optional()?;
        Ok((found.map_or(Version::ABSENT, Version) == version).then_some(write))
    }

    fn wait_for_disk(&self, wait: bool) -> Result<()> {
        Ok(self.db.pragma_update(None, "synchronous", if wait { "FULL" } else { "NORMAL" })?)
    }

    /// The keys that satisfy `condition`, which compares `key` with the first parameter.
    fn snapshots(&self, condition: &str, key: &str) -> Result<Vec<(String, Snapshot)>> {
        let sql = format!(
            "SELECT key, version, state,
                (SELECT group_concat(id) FROM cronlock_leases l WHERE l.key = k.key AND {LIVE})
             FROM cronlock_keys k WHERE {condition}"
        );
        let mut query = self.db.prepare(&sql)?;
        let rows = query.query_map(self.at(key), |row| {
            let leases = row.get::<_, Option<String>>(3)?.unwrap_or_default();
            let snapshot = Snapshot {
                version: Version(row.get(1)?),
                now: Timestamp::now(),
                state: row.get(2)?,
                leases: leases.split(',').filter_map(|id| id.parse().ok()).collect(),
                ..Snapshot::default()
            };
            Ok((row.get::<_, String>(0)?.replacen(&self.prefix, "", 1), snapshot))
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

impl Driver for Sqlite {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let read = self.db.unchecked_transaction()?;
        let absent = Snapshot { now: Timestamp::now(), ..Snapshot::default() };
        let mut snapshot = self.snapshots("key = ?1", key)?.pop().map_or(absent, |(_, found)| found);
        let mut query = read.prepare("SELECT value FROM cronlock_entries WHERE key = ? AND name = ?")?;
        for name in names {
            if let Some(value) = query.query_row([&self.at(key).0, name], |row| row.get(0)).optional()? {
                snapshot.entries.insert(name.clone(), value);
            }
        }
        Ok(snapshot)
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        self.wait_for_disk(!change.transient)?;
        let Some(write) = self.begin(key, version)? else { return Ok(Commit::Conflict) };
        let (key, clock, now, wall_now) = self.at(key);
        let version = Version::random();
        write
            .execute("REPLACE INTO cronlock_keys VALUES (?, ?, ?)", params![key, version.0, change.state])?;
        for (name, value) in &change.put {
            write.execute("REPLACE INTO cronlock_entries VALUES (?, ?, ?)", [&key, name, value])?;
        }
        for name in &change.delete {
            write.execute("DELETE FROM cronlock_entries WHERE key = ? AND name = ?", [&key, name])?;
        }
        let ended = match change.lease {
            Some(LeaseChange::End(id)) => id.to_string(),
            _ => String::new(),
        };
        let sql = format!("DELETE FROM cronlock_leases WHERE key = ?1 AND (id = ?5 OR NOT {LIVE})");
        write.execute(&sql, params![key, clock, now, wall_now, ended])?;
        if let Some(lease) = change.started() {
            let sql = "REPLACE INTO cronlock_leases VALUES (?1, ?5, ?2, ?3 + ?6, ?4 + ?6)";
            write.execute(sql, params![key, clock, now, wall_now, lease.id.to_string(), lease.millis()])?;
        }
        write.commit()?;
        change.wake.iter().for_each(|lease| drop(notify(*lease)));
        Ok(change.done(version))
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.wait_for_disk(false)?;
        let write = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
        let (key, clock, now, wall_now) = self.at(key);
        let sql = format!(
            "UPDATE cronlock_leases SET expiry = ?3 + ?6, wall_expiry = ?4 + ?6 WHERE key = ?1 AND id = ?5 AND {LIVE}"
        );
        let found =
            write.execute(&sql, params![key, clock, now, wall_now, lease.id.to_string(), lease.millis()])?;
        write.commit()?;
        Ok(if found == 0 { Renewal::Gone } else { Renewal::Kept(lease.ttl) })
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.wait_for_disk(true)?;
        let Some(write) = self.begin(key, version)? else { return Ok(false) };
        for table in ["cronlock_keys", "cronlock_entries", "cronlock_leases"] {
            write.execute(&format!("DELETE FROM {table} WHERE key = ?"), [self.at(key).0])?;
        }
        write.commit()?;
        Ok(true)
    }

    fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        self.snapshots("substr(key, 1, length(?1)) = ?1", "")
    }

    fn listen(&mut self, _key: &str, lease: LeaseId, notify: &dyn Fn() -> bool) -> Result<()> {
        let socket = notifier(lease)
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .map_err(Fault::unreachable)?;
        while notify() {
            socket.recv(&mut [0]).map_err(Fault::unreachable)?;
        }
        Ok(())
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        let verdict: String = self.db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        let damage =
            Finding { problem: format!("the database is damaged: {verdict}"), remedy: MOVE_IT.into() };
        Ok(if verdict == "ok" { Vec::new() } else { vec![damage] })
    }
}

/// SQLite has no way to notify, but all its users are on this host. An abstract name leaves no file.
fn notifier(lease: LeaseId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cronlock-{lease}"))
}

fn notify(lease: LeaseId) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(&[0], &notifier(lease)?)
}

const MOVE_IT: &str = "while no job runs, move the file and its -wal and -shm files aside";

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let remedy = match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed) => {
                return Self::unreachable(error);
            }
            Some(NotADatabase | DatabaseCorrupt) => MOVE_IT,
            Some(CannotOpen | ReadOnly | PermissionDenied) => {
                "this user must be able to write the file and its folder"
            }
            Some(DiskFull | SystemIoFailure) => "check the disk's free space and health",
            _ => "if cronlock's tables were altered, restore or drop them",
        };
        // A failed statement would be quoted in full.
        match error {
            rusqlite::Error::SqlInputError { msg, .. } => Self::refused(format!("{msg}; {remedy}")),
            _ => Self::refused(format!("{error}; {remedy}")),
        }
    }
}
