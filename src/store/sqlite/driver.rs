//! The calls of a store in SQLite's SQL.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{fs, io, thread};

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Transaction, params};

use super::fault::MOVE_IT;
use super::file::SqliteFile;
use super::schema;
use crate::clock::{Moment, millis};
use crate::procfs;
use crate::store::blocking::Driver;
use crate::store::{
    Change, Commit, Fault, Finding, KEYS_PER_PAGE, KeyPage, Lease, LeaseChange, LeaseId, Renewal, Result,
    Seal, Snapshot, Version,
};

const LOOK_FOR_REMOVAL_EVERY: Duration = Duration::from_millis(500);

/// Over the parameters that `Sqlite::at` gives.
const LIVE: &str = "iif(clock = ?2, expiry > ?3, wall_expiry > ?4)";

pub struct Sqlite {
    file: SqliteFile,
    prefix: String,
    clock: String,
    /// The last thing that this connection did to a lease was to start it.
    has_lease: bool,
}

impl Drop for Sqlite {
    /// If the file was removed before the lease's listener could open it, nobody else can put it back.
    fn drop(&mut self) {
        if self.has_lease {
            let _ = self.file.follow();
        }
    }
}

/// A key, the name of our clock, and milliseconds since boot and since 1970.
type SqliteParameters<'a> = (String, &'a str, i64, i64);

impl Sqlite {
    pub fn new(file: SqliteFile, namespace: &str) -> Self {
        let time_namespace = fs::read_link("/proc/self/ns/time").unwrap_or_default();
        let clock = format!("{}{}", procfs::boot_id(), time_namespace.display());
        Self { file, prefix: format!("{namespace}/"), clock, has_lease: false }
    }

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
        let write = self.file.begin_write()?;
        let sql = "SELECT version FROM cronlock_keys WHERE key = ?";
        let found = write.query_row(sql, [self.at(key).0], |row| row.get(0)).optional()?;
        Ok((found.map_or(Version::ABSENT, Version) == version).then_some(write))
    }

    fn prepare_to_write(&mut self, wait_for_disk: bool) -> Result<()> {
        self.file.follow()?;
        Ok(self.file.db.pragma_update(None, "synchronous", if wait_for_disk { "FULL" } else { "NORMAL" })?)
    }

    /// Those of `keys` that have a state.
    fn snapshots(&self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        schema::check(&self.file.db)?;
        let sql = format!(
            "SELECT version, state, (SELECT group_concat(id) FROM cronlock_leases l WHERE l.key = k.key AND {LIVE})
             FROM cronlock_keys k WHERE key = ?1"
        );
        let (mut query, mut found) = (self.file.db.prepare(&sql)?, Vec::new());
        for key in keys {
            let snapshot = query.query_row(self.at(key), |row| {
                let leases = row.get::<_, Option<String>>(2)?.unwrap_or_default();
                Ok(Snapshot {
                    version: Version(row.get(0)?),
                    now: Timestamp::now(),
                    state: row.get(1)?,
                    leases: leases.split(',').filter_map(|id| id.parse().ok()).collect(),
                    ..Snapshot::default()
                })
            });
            found.extend(snapshot.optional()?.map(|snapshot| (key.clone(), snapshot)));
        }
        Ok(found)
    }
}

impl Driver for Sqlite {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        self.file.follow()?;
        let read = self.file.db.unchecked_transaction()?;
        let absent = Snapshot { now: Timestamp::now(), ..Snapshot::default() };
        let mut snapshot = self.snapshots(&[key.into()])?.pop().map_or(absent, |(_, found)| found);
        let mut query = read.prepare("SELECT value FROM cronlock_entries WHERE key = ? AND name = ?")?;
        for name in names {
            if let Some(value) = query.query_row([&self.at(key).0, name], |row| row.get(0)).optional()? {
                snapshot.entries.insert(name.clone(), value);
            }
        }
        Ok(snapshot)
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        self.prepare_to_write(!change.transient)?;
        if let Some(lease) = change.lease {
            self.has_lease = matches!(lease, LeaseChange::Start(_));
        }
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
        self.prepare_to_write(false)?;
        let write = self.file.begin_write()?;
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
        self.prepare_to_write(true)?;
        let Some(write) = self.begin(key, version)? else { return Ok(false) };
        for table in schema::TABLES {
            write.execute(&format!("DELETE FROM {table} WHERE key = ?"), [self.at(key).0])?;
        }
        write.commit()?;
        Ok(true)
    }

    fn list(&mut self, from: &str) -> Result<KeyPage> {
        self.file.follow()?;
        schema::check(&self.file.db)?;
        let sql = "SELECT key FROM cronlock_keys WHERE key >= ? AND key < ? ORDER BY key LIMIT ?";
        let mut query = self.file.db.prepare(sql)?;
        // `0` follows the one `/` of the prefix, which ends it.
        let range = params![self.at(from).0, self.prefix.replace('/', "0"), KEYS_PER_PAGE as i64 + 1];
        let keys =
            query.query_map(range, |row| Ok(row.get::<_, String>(0)?.replacen(&self.prefix, "", 1)))?;
        Ok(KeyPage::of_sorted(keys.collect::<rusqlite::Result<_>>()?))
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.file.follow()?;
        let _read = self.file.db.unchecked_transaction()?;
        self.snapshots(keys)
    }

    /// Having put a removed file back, it keeps that open until the listener has had time to open it.
    /// Otherwise a second removal would find it in use by nobody, and would be a fresh start.
    fn may_hang_up(&mut self) -> bool {
        let must_stay = self.has_lease && !self.file.is_in_place();
        if must_stay {
            let _ = self.file.follow();
        }
        !must_stay
    }

    fn listen(&mut self, _key: &str, lease: LeaseId, notify: &dyn Fn() -> bool) -> Result<()> {
        let socket = notifier(lease)
            .and_then(|address| UnixDatagram::bind_addr(&address))
            .map_err(Fault::unreachable)?;
        socket.set_read_timeout(Some(LOOK_FOR_REMOVAL_EVERY)).map_err(Fault::unreachable)?;
        while notify() {
            // A failure to put the file back is tried again, as letting go of it would lose it.
            let _ = self.file.follow();
            while self.file.is_in_place() && socket.recv(&mut [0]).is_err() {}
            if !self.file.is_in_place() {
                // Whoever is removing the folder must be able to finish.
                thread::sleep(LOOK_FOR_REMOVAL_EVERY);
            }
        }
        Ok(())
    }

    fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        self.prepare_to_write(true)?;
        let (name, prefix) = (Seal::trigger_of(&self.prefix), &self.prefix);
        let sql = match seal.map(Seal::text) {
            Some(text) => format!(
                "CREATE TRIGGER IF NOT EXISTS {name} BEFORE INSERT ON cronlock_keys
                 WHEN instr(NEW.key, '{prefix}') = 1 AND NEW.key NOT IN (SELECT key FROM cronlock_keys)
                 BEGIN SELECT RAISE(ABORT, '{text}'); END"
            ),
            None => format!("DROP TRIGGER IF EXISTS {name}"),
        };
        let write = self.file.begin_write()?;
        write.execute_batch(&sql)?;
        Ok(write.commit()?)
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        let verdict: String = self.file.db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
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
