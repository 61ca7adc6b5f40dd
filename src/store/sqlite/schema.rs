//! The tables.

use rusqlite::Connection;
use rusqlite::types::Value;

use super::fault::RESTORE;
use crate::store::{Fault, Result, Seal};

pub const TABLES: [&str; 3] = ["cronlock_keys", "cronlock_entries", "cronlock_leases"];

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

pub fn create_if_missing(db: &Connection) -> Result<()> {
    if !db.table_exists(None, "cronlock_leases")? {
        db.execute_batch(SCHEMA)?;
    }
    Ok(())
}

/// Refuses tables that are not as we made them. A write replaces the rows that have its primary or
/// unique key, and a trigger may do anything, so only a plain index and a seal are known to do no harm.
pub fn check(db: &Connection) -> Result<()> {
    // A table that has been renamed has its name in quotes.
    let plain =
        |sql: &str| sql.replace("IF NOT EXISTS", "").replace(|c: char| c.is_whitespace() || c == '"', "");
    let ours = plain(SCHEMA);
    let mut query = db.prepare(
        "SELECT tbl_name, sql, name FROM sqlite_schema WHERE tbl_name IN (?, ?, ?) AND sql NOT LIKE 'CREATE INDEX%'",
    )?;
    let mut rows = query.query(TABLES)?;
    while let Some(row) = rows.next()? {
        let (table, sql, name): (String, String, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
        if !name.starts_with(Seal::TRIGGERS) && !ours.contains(&format!(";{};", plain(&sql))) {
            return Err(Fault::refused(format!("{table} is not as cronlock made it; {RESTORE}")));
        }
    }
    Ok(())
}

pub fn copy_rows(from: &Connection, to: &Connection) -> Result<()> {
    let write = to.unchecked_transaction()?;
    for table in TABLES {
        let mut query = from.prepare(&format!("SELECT * FROM {table}"))?;
        let columns = query.column_count();
        let mut insert =
            write.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let values =
                (0..columns).map(|index| row.get(index)).collect::<rusqlite::Result<Vec<Value>>>()?;
            insert.execute(rusqlite::params_from_iter(values))?;
        }
    }
    Ok(write.commit()?)
}
