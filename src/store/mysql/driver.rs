//! The calls of a store in MySQL's SQL. Each is one script, sent whole, and so one round trip.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, Row};

use super::fault;
use crate::store::blocking::Driver;
use crate::store::{Change, Commit, Fault, Finding, Lease, LeaseChange, Renewal, Result, Snapshot, Version};

/// Starts every script, so that no default of the server's matters, and gives one row: whether
/// the server is read-only, and its clock.
///
/// READ COMMITTED takes no gap locks, which would deadlock neighbouring keys. An error ends a
/// script with its transaction open: `wait_timeout` frees the rows if the client is frozen then.
const PREAMBLE: &str = "
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00', autocommit = 1,
        completion_type = 0, sql_safe_updates = 0, sql_select_limit = 18446744073709551615,
        character_set_results = NULL, wait_timeout = 3;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT @@global.read_only, @@global.innodb_read_only, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6));";

const NO_SUCH_TABLE: u16 = 1146;

pub struct Mysql {
    conn: Conn,
    /// As a literal.
    namespace: String,
}

/// The tables, as a query tags their rows.
const KEY: u8 = 0;
const LEASE: u8 = 1;
const ENTRY: u8 = 2;

/// What a script gave.
struct ScriptOutput {
    now: Timestamp,
    rows: Vec<Row>,
    /// How many rows its last statement changed.
    changed: u64,
}

impl Mysql {
    pub fn new(conn: Conn, namespace: &str) -> Self {
        Self { conn, namespace: literal(namespace) }
    }

    /// Runs a script, and runs it again after creating the tables if it found them missing.
    fn run(&mut self, script: &str) -> Result<ScriptOutput> {
        match self.try_run(script)? {
            Err(mysql::Error::MySqlError(error)) if error.code == NO_SUCH_TABLE => {
                // CREATE TABLE would commit the part of the script that had run.
                self.try_run(concat!("ROLLBACK;", include_str!("schema.sql")))??;
                Ok(self.try_run(script)??)
            }
            answer => Ok(answer?),
        }
    }

    /// The inner error is the script's own.
    fn try_run(&mut self, script: &str) -> Result<mysql::Result<ScriptOutput>> {
        let (mut rows, mut changed, mut failure) = (Vec::new(), 0, None);
        // The driver's shortcuts drop the errors of all statements but the first.
        let mut results = self.conn.query_iter(format!("{PREAMBLE}{script}"))?;
        while failure.is_none()
            && let Some(mut result) = results.iter()
        {
            changed = result.affected_rows();
            failure = result.try_for_each(|row| row.map(|row| rows.push(row))).err();
        }
        if rows.is_empty() {
            return Err(failure.map_or_else(|| Fault::unreachable("the server sent no row"), Fault::from));
        }
        let (read_only, engine_read_only, now): (String, String, i64) = parse(rows.remove(0))?;
        if [read_only, engine_read_only].iter().any(|flag| flag != "0" && flag != "OFF") {
            return Err(fault::read_only());
        }
        let now = Timestamp::from_microsecond(now).map_err(Fault::refused)?;
        Ok(failure.map_or(Ok(ScriptOutput { now, rows, changed }), Err))
    }

    /// Runs `steps` in a transaction. They set `@won`, which is the result.
    fn transact(&mut self, steps: &[String]) -> Result<bool> {
        let script = format!("SET @won = 0; START TRANSACTION; {}; COMMIT; SELECT @won", steps.join("; "));
        self.run(&script)?.rows.pop().map_or(Ok(false), parse)
    }

    fn rows_of(&self, key: &str) -> String {
        format!("namespace = {} AND lock_key = {}", self.namespace, literal(key))
    }

    /// The server's clock and the keys that satisfy `condition`. One statement is one snapshot.
    fn snapshots(
        &mut self,
        condition: &str,
        names: &[String],
    ) -> Result<(Timestamp, BTreeMap<String, Snapshot>)> {
        let mut query = format!(
            "SELECT {KEY}, lock_key, version, NULL, state FROM cronlock_keys WHERE {condition} UNION ALL
             SELECT {LEASE}, lock_key, 0, id, NULL FROM cronlock_leases WHERE {condition} AND expiry > NOW(6)"
        );
        if !names.is_empty() {
            query += &format!(
                " UNION ALL SELECT {ENTRY}, lock_key, 0, name, value FROM cronlock_entries
                 WHERE {condition} AND name IN ({})",
                literals(names)
            );
        }
        let ScriptOutput { now, rows, .. } = self.run(&query)?;
        let mut found = BTreeMap::new();
        for row in rows {
            let (table, key, version, name, text): (u8, String, i64, Option<String>, Option<String>) =
                parse(row)?;
            let snapshot = found.entry(key).or_insert(Snapshot { now, ..Snapshot::default() });
            match table {
                KEY => (snapshot.version, snapshot.state) = (Version(version), text),
                LEASE => snapshot.leases.extend(name.and_then(|id| id.parse::<crate::store::LeaseId>().ok())),
                _ => snapshot.entries.extend(name.zip(text)),
            }
        }
        found.retain(|_, snapshot| snapshot.state.is_some());
        Ok((now, found))
    }
}

impl Driver for Mysql {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (now, mut found) = self.snapshots(&self.rows_of(key), names)?;
        Ok(found.remove(key).unwrap_or(Snapshot { now, ..Snapshot::default() }))
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (ours, owner) = (self.rows_of(key), format!("{}, {}", self.namespace, literal(key)));
        let (Version(new), state) = (Version::random(), literal(&change.state));
        let mut steps = vec![match version {
            Version::ABSENT => format!(
                "INSERT INTO cronlock_keys (namespace, lock_key, version, state) VALUES ({owner}, {new}, {state})
                 ON DUPLICATE KEY UPDATE version = version"
            ),
            Version(old) => {
                format!("UPDATE cronlock_keys SET version = {new}, state = {state} WHERE {ours} AND version = {old}")
            }
        }];
        // ROW_COUNT would count a duplicate too, if a proxy has logged in with CLIENT_FOUND_ROWS.
        steps.push(format!("SELECT COUNT(*) INTO @won FROM cronlock_keys WHERE {ours} AND version = {new}"));
        steps.extend(change.put.iter().map(|(name, value)| {
            format!(
                "REPLACE INTO cronlock_entries (namespace, lock_key, name, value)
                 SELECT {owner}, {}, {} FROM DUAL WHERE @won",
                literal(name),
                literal(value)
            )
        }));
        if !change.delete.is_empty() {
            let names = literals(&change.delete);
            steps.push(format!("DELETE FROM cronlock_entries WHERE @won AND {ours} AND name IN ({names})"));
        }
        let ended = match change.lease {
            Some(LeaseChange::End(id)) => format!("OR id = '{id}'"),
            _ => String::new(),
        };
        steps.push(format!(
            "DELETE FROM cronlock_leases WHERE @won AND {ours} AND (expiry <= NOW(6) {ended})"
        ));
        if let Some(lease) = change.started() {
            steps.push(format!(
                "REPLACE INTO cronlock_leases (namespace, lock_key, id, expiry)
                 SELECT {owner}, '{}', {} FROM DUAL WHERE @won",
                lease.id,
                expiry(lease)
            ));
        }
        Ok(if self.transact(&steps)? { change.done(Version(new)) } else { Commit::Conflict })
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let answer = self.run(&format!(
            "UPDATE cronlock_leases SET expiry = {} WHERE {} AND id = '{}' AND expiry > SYSDATE(6)",
            expiry(lease),
            self.rows_of(key),
            lease.id
        ))?;
        Ok(if answer.changed == 0 { Renewal::Gone } else { Renewal::Kept(lease.ttl) })
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        if version == Version::ABSENT {
            return Ok(self.read(key, &[])?.version == version);
        }
        let ours = self.rows_of(key);
        self.transact(&[
            format!("DELETE FROM cronlock_keys WHERE {ours} AND version = {}", version.0),
            "SET @won = ROW_COUNT() = 1".into(),
            format!("DELETE FROM cronlock_entries WHERE @won AND {ours}"),
            format!("DELETE FROM cronlock_leases WHERE @won AND {ours}"),
        ])
    }

    fn scan(&mut self) -> Result<Vec<(String, Snapshot)>> {
        Ok(self.snapshots(&format!("namespace = {}", self.namespace), &[])?.1.into_iter().collect())
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        let rows = self.run(include_str!("inspect.sql"))?.rows;
        rows.into_iter().map(|row| parse(row).map(|(problem, remedy)| Finding { problem, remedy })).collect()
    }
}

fn parse<T: FromRow>(row: Row) -> Result<T> {
    Ok(mysql::from_row_opt(row).map_err(|error| mysql::Error::FromRowError(error.0))?)
}

/// Unlike NOW, SYSDATE moves on while a statement waits for its row.
fn expiry(lease: Lease) -> String {
    format!("SYSDATE(6) + INTERVAL {} MICROSECOND", lease.ttl.as_micros())
}

/// The bytes of a text. A backslash means different things under different modes and character
/// sets, so a text that has one goes in hexadecimal.
fn literal(text: &str) -> String {
    if text.is_empty() || text.bytes().any(|byte| !matches!(byte, b' '..=b'~') || byte == b'\\') {
        format!("x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
    } else {
        format!("_binary'{}'", text.replace('\'', "''"))
    }
}

fn literals(texts: &[String]) -> String {
    texts.iter().map(|text| literal(text)).collect::<Vec<_>>().join(", ")
}
