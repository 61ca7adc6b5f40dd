//! Whether the tables and the server still let only one host win. Every read asks, in its script.

use mysql::Row;

use super::fault::RESTORE;
use super::session::parse;
use crate::store::sql_options::several_writers;
use crate::store::{Fault, Result};

/// Unlike `information_schema`, these cost next to nothing.
pub const SHOW_TABLES: &str =
    "SHOW CREATE TABLE cronlock_keys; SHOW CREATE TABLE cronlock_entries; SHOW CREATE TABLE cronlock_leases;";

pub const SHOW_WRITERS: &str = "SHOW VARIABLES
    WHERE Variable_name IN ('wsrep_on', 'wsrep_provider', 'group_replication_single_primary_mode');";

/// A column's name and type.
type TypedColumn = (&'static str, &'static str);

/// Each table of `schema.sql`, the rest of its primary key, and its own columns.
const TABLES: [(&str, &str, [TypedColumn; 2]); 3] = [
    ("cronlock_keys", "", [("version", "bigint"), ("state", "longblob")]),
    ("cronlock_entries", ",`name`", [("name", "varbinary(100)"), ("value", "longblob")]),
    ("cronlock_leases", ",`id`", [("id", "varbinary(36)"), ("expiry", "datetime(6)")]),
];
const OWNER_COLUMNS: [TypedColumn; 2] = [("namespace", "varbinary(64)"), ("lock_key", "varbinary(200)")];

/// `shown` is what [`SHOW_TABLES`] gave. More columns and plain indexes do no harm.
pub fn check_tables(shown: Vec<Vec<Row>>) -> Result<()> {
    let mut shown = shown.into_iter().flatten();
    for (table, rest_of_key, columns) in TABLES {
        let text = shown.next().and_then(|row| row.get_opt::<Vec<u8>, _>(1)?.ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let line = |start: &str| text.lines().find_map(|line| line.trim_start().strip_prefix(start));
        let altered = |how: &str| Err(Fault::refused(format!("{table} {how}; {RESTORE}")));

        if line(") ENGINE=InnoDB").is_none() {
            return altered("is not an InnoDB table");
        }
        if line(&format!("PRIMARY KEY (`namespace`,`lock_key`{rest_of_key})")).is_none() {
            return altered("has lost its primary key");
        }
        // REPLACE would delete the row of another key that has the same value in such a column.
        if line("UNIQUE KEY").is_some() {
            return altered("has another unique key");
        }
        for (column, kind) in OWNER_COLUMNS.into_iter().chain(columns) {
            if !line(&format!("`{column}` ")).is_some_and(|found| is_as_good(found, kind)) {
                return altered(&format!("has no column {column} of type {kind}"));
            }
        }
    }
    Ok(())
}

/// `found` is a column's definition after its name.
fn is_as_good(found: &str, kind: &str) -> bool {
    let width = |text: &str| text.strip_prefix("varbinary(")?.split(')').next()?.parse::<u32>().ok();
    let has_type = found.starts_with(kind) || width(kind).is_some_and(|least| width(found) >= Some(least));
    has_type && !found.contains(" unsigned") && !found.contains(" GENERATED ")
}

/// `shown` is what [`SHOW_WRITERS`] gave. A node of such a cluster may read stale rows, and does
/// not see another node's locks.
pub fn check_writers(shown: Vec<Row>) -> Result<()> {
    let variables = shown.into_iter().map(parse).collect::<Result<Vec<(String, Option<String>)>>>()?;
    let value = |name: &str| variables.iter().find(|(found, _)| found == name)?.1.as_deref();
    if value("wsrep_on") == Some("ON") && !matches!(value("wsrep_provider"), None | Some("" | "none")) {
        return Err(Fault::refused(several_writers("Galera")));
    }
    if value("group_replication_single_primary_mode") == Some("OFF") {
        return Err(Fault::refused(several_writers("multi-primary Group Replication")));
    }
    Ok(())
}
