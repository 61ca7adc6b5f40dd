//! The calls of a store in MySQL's SQL. Each is one script, and so one round trip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::fitness;
use super::literal::{RowOwner, expiry, literal, literals};
use super::pin::{NAMED_LOCK, Pins};
use super::session::{LOCK_WAIT_TIMEOUT, MysqlSession, NO_SUCH_TABLE, ScriptError, ScriptOutput, parse};
use crate::store::blocking::Driver;
use crate::store::neighbours::lookout::WakeMarks;
use crate::store::{
    Change, Commit, Fault, Finding, KEYS_PER_PAGE, KeyPage, Lease, LeaseChange, Renewal, Result, Seal,
    Snapshot, Version,
};

pub struct Mysql {
    session: MysqlSession,
    namespace: String,
    pins: Arc<Pins>,
    /// The operator has said so, or this connection has found it so.
    is_only_writer: bool,
}

/// The tables, as a query tags their rows.
const KEY: u8 = 0;
const LEASE: u8 = 1;
const ENTRY: u8 = 2;

impl Mysql {
    pub fn new(session: MysqlSession, namespace: &str, pins: Arc<Pins>, is_only_writer: bool) -> Self {
        Self { session, namespace: namespace.into(), pins, is_only_writer }
    }

    /// Runs a script, and runs it again after creating the tables if it found them missing.
    fn run(&mut self, script: &str) -> std::result::Result<ScriptOutput, ScriptError> {
        match self.session.run(script) {
            Err(error) if error.code == Some(NO_SUCH_TABLE) => {
                // CREATE TABLE would commit the part of the script that had run. It also waits
                // for every other host that is creating the same table.
                self.session
                    .run(concat!("ROLLBACK; SET lock_wait_timeout = 30;", include_str!("schema.sql")))?;
                self.session.run(script)
            }
            output => output,
        }
    }

    /// Runs `steps` in a transaction. They set `@won`, which is the result.
    fn transact(&mut self, steps: &[String]) -> std::result::Result<bool, ScriptError> {
        let script = format!("SET @won = 0; START TRANSACTION; {}; COMMIT; SELECT @won", steps.join("; "));
        Ok(self.run(&script)?.pop_rows().pop().map_or(Ok(false), parse)?)
    }

    fn owner(&self, key: &str) -> RowOwner {
        RowOwner::new(&self.namespace, key)
    }

    /// The server's clock and the keys that satisfy `condition`. One statement is one snapshot.
    ///
    /// NOW is no later than the rows are, so no lease is taken for expired too soon. SYSDATE is no
    /// earlier, so none seems to have more time left than it was given.
    fn snapshots(
        &mut self,
        condition: &str,
        names: &[String],
    ) -> Result<(Timestamp, BTreeMap<String, Snapshot>)> {
        let mut query = format!(
            "SELECT {KEY}, lock_key, version, NULL, state FROM cronlock_keys WHERE {condition} UNION ALL
             SELECT {LEASE}, lock_key, TIMESTAMPDIFF(MICROSECOND, SYSDATE(6), expiry), id, NULL
             FROM cronlock_leases
             WHERE {condition} AND (expiry > NOW(6) OR IS_USED_LOCK(CONCAT('{NAMED_LOCK}', id)) IS NOT NULL)"
        );
        if !names.is_empty() {
            query += &format!(
                " UNION ALL SELECT {ENTRY}, lock_key, 0, name, value FROM cronlock_entries
                 WHERE {condition} AND name IN ({})",
                literals(names)
            );
        }
        let writers = if self.is_only_writer { "" } else { fitness::SHOW_WRITERS };
        let mut output = self.run(&format!("{}{writers}{query}", fitness::SHOW_TABLES))?;
        let (now, rows) = (output.now, output.pop_rows());
        if !self.is_only_writer {
            fitness::check_writers(output.pop_rows())?;
            self.is_only_writer = true;
        }
        fitness::check_tables(output.results)?;

        let mut found = BTreeMap::new();
        for row in rows {
            let (table, key, number, name, text): (u8, String, i64, Option<String>, Option<String>) =
                parse(row)?;
            let snapshot = found.entry(key).or_insert(Snapshot { now, ..Snapshot::default() });
            match table {
                KEY => (snapshot.version, snapshot.state) = (Version(number), text),
                LEASE => {
                    let Some(id) = name.and_then(|id| id.parse().ok()) else { continue };
                    snapshot.leases.insert(id);
                    snapshot.time_left.insert(id, Duration::from_micros(number.try_into().unwrap_or(0)));
                }
                _ => snapshot.entries.extend(name.zip(text)),
            }
        }
        found.retain(|_, snapshot| snapshot.state.is_some());
        Ok((now, found))
    }
}

impl Driver for Mysql {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (now, mut found) = self.snapshots(&self.owner(key).matches, names)?;
        Ok(found.remove(key).unwrap_or(Snapshot { now, ..Snapshot::default() }))
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let rows = self.owner(key);
        let RowOwner { matches: ours, values: owner } = &rows;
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
        if let Some(ids) = change.leases_to_mark() {
            steps.push(format!(
                "UPDATE cronlock_leases SET expiry = expiry + INTERVAL (1 + MICROSECOND(expiry) % 2) MICROSECOND
                 WHERE @won AND {ours} AND id IN ({ids})"
            ));
        }
        let won = self.transact(&steps).inspect_err(|error| {
            if let (Some(LOCK_WAIT_TIMEOUT), Some(LeaseChange::End(id))) = (error.code, change.lease) {
                self.pins.keep_until_ended(&rows, id);
            }
        })?;
        Ok(if won { change.done(Version(new)) } else { Commit::Conflict })
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        if let Some(renewal) = self.pins.renew(lease.id) {
            return renewal;
        }
        let owner = self.owner(key);
        let script = format!(
            "UPDATE cronlock_leases SET expiry = {} WHERE {} AND id = '{}' AND expiry > SYSDATE(6)",
            expiry(lease),
            owner.matches,
            lease.id
        );
        match self.run(&script) {
            Ok(output) if output.changed == 0 => Ok(Renewal::Gone),
            Ok(_) => Ok(Renewal::Kept(lease.ttl)),
            Err(error) if error.code == Some(LOCK_WAIT_TIMEOUT) => self.pins.pin(&owner, lease),
            Err(error) => Err(error.into()),
        }
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        if version == Version::ABSENT {
            return Ok(self.read(key, &[])?.version == version);
        }
        let ours = self.owner(key).matches;
        Ok(self.transact(&[
            format!("DELETE FROM cronlock_keys WHERE {ours} AND version = {}", version.0),
            "SET @won = ROW_COUNT() = 1".into(),
            format!("DELETE FROM cronlock_entries WHERE @won AND {ours}"),
            format!("DELETE FROM cronlock_leases WHERE @won AND {ours}"),
        ])?)
    }

    fn list(&mut self, from: &str) -> Result<KeyPage> {
        let query = format!(
            "SELECT lock_key FROM cronlock_keys WHERE namespace = {} AND lock_key >= {} ORDER BY lock_key LIMIT {}",
            literal(&self.namespace),
            literal(from),
            KEYS_PER_PAGE + 1
        );
        let rows = self.run(&query)?.pop_rows();
        if rows.is_empty() {
            // No peek may follow, and a server that is unfit must still be noticed.
            self.read("", &[])?;
        }
        Ok(KeyPage::of_sorted(rows.into_iter().map(parse).collect::<Result<_>>()?))
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let condition =
            format!("namespace = {} AND lock_key IN ({})", literal(&self.namespace), literals(keys));
        Ok(self.snapshots(&condition, &[])?.1.into_iter().collect())
    }

    fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        const TRIGGER_EXISTS: u16 = 1359;
        let (name, namespace) = (Seal::trigger_of(&self.namespace), literal(&self.namespace));
        let script = match seal.map(Seal::text) {
            // Release 0.1.1 takes most other states for an outage.
            Some(text) => format!(
                "CREATE TRIGGER {name} BEFORE INSERT ON cronlock_keys FOR EACH ROW
                 IF NEW.namespace = {namespace} THEN SIGNAL SQLSTATE '23000' SET MESSAGE_TEXT = '{text}'; END IF"
            ),
            None => format!("DROP TRIGGER IF EXISTS {name}"),
        };
        match self.run(&script) {
            Err(error) if error.code == Some(TRIGGER_EXISTS) => Ok(()),
            // Servers have many ways to say that they take no trigger from this user.
            Err(error) if error.code.is_some_and(|code| code != LOCK_WAIT_TIMEOUT) => {
                Err(Fault::refused(error.fault))
            }
            result => Ok(result.map(drop)?),
        }
    }

    fn wake_marks(&mut self) -> Result<WakeMarks> {
        let query = format!(
            "SELECT id, MICROSECOND(expiry) FROM cronlock_leases
             WHERE namespace = {} AND expiry > NOW(6) AND MICROSECOND(expiry) % 2 = 1",
            literal(&self.namespace)
        );
        let rows =
            self.run(&query)?.pop_rows().into_iter().map(parse).collect::<Result<Vec<(String, u32)>>>()?;
        Ok(rows.into_iter().filter_map(|(id, mark)| Some((id.parse().ok()?, mark))).collect())
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        let rows = self.run(include_str!("inspect.sql"))?.results.into_iter().flatten();
        rows.map(|row| parse(row).map(|(problem, remedy)| Finding { problem, remedy })).collect()
    }
}
