//! Whether the tables and the server still let only one host win. Every read asks, in its query.

use super::fault::RESTORE;
use crate::store::sql_options::several_writers;
use crate::store::{Fault, Result};

/// Each table of `schema.sql`, the rest of its primary key, and its own columns.
const TABLES: [(&str, &str, [&str; 2]); 3] = [
    ("cronlock_keys", "", ["version bigint", "state bytea"]),
    ("cronlock_entries", ", name", ["name text", "value bytea"]),
    ("cronlock_leases", ", id", ["id uuid", "expiry timestamp with time zone"]),
];
const OWNER_COLUMNS: [&str; 2] = ["namespace text", "lock_key bytea"];

/// The schemas of extensions that replicate between writers: EDB's PGD, pgEdge and Amazon's.
const MULTI_WRITER_SCHEMAS: [&str; 3] = ["bdr", "spock", "pgactive"];

/// An expression that gives the facts for [`check`] as an array of texts. Those about a table start
/// with its place in [`TABLES`]. The collations 0, 100 and 950 are none, the default and "C", which
/// all tell any two texts apart.
pub fn facts(schema: &str) -> String {
    let tables = TABLES.map(|(table, ..)| format!("'{schema}{table}'::regclass::oid")).join(", ");
    let tables = format!("ARRAY[{tables}]");
    let extensions = MULTI_WRITER_SCHEMAS.map(|name| format!("to_regnamespace('{name}')::text")).join(", ");
    let hidden = TABLES.map(|(table, ..)| format!("row_security_active('{schema}{table}')")).join(" OR ");
    format!(
        "ARRAY(SELECT concat_ws(' ', array_position({tables}, attrelid), attname, format_type(atttypid, atttypmod))
               FROM pg_attribute WHERE attrelid = ANY({tables}) AND attnum > 0 AND attcollation IN (0, 100, 950)
               UNION ALL
               SELECT concat_ws(' ', array_position({tables}, conrelid), pg_get_constraintdef(oid))
               FROM pg_constraint WHERE conrelid = ANY({tables}))
         || array_remove(ARRAY[{extensions}, CASE WHEN {hidden} THEN 'row security' END], NULL)"
    )
}

/// More columns and indexes do no harm: a write that they hinder fails whole.
pub fn check(facts: &[&str], single_writer: bool) -> Result<()> {
    // `quote_all_identifiers` puts names in quotes.
    let has = |wanted: &str| facts.iter().any(|fact| fact.replace('"', "") == wanted);
    if let Some(extension) = MULTI_WRITER_SCHEMAS.into_iter().find(|name| !single_writer && has(name)) {
        return Err(Fault::refused(several_writers(&format!("it has the schema {extension}"))));
    }
    if has("row security") {
        return Err(Fault::refused(
            "row-level security on the cronlock_ tables could hide a lock from this role; \
             turn it off, or log in as the tables' owner",
        ));
    }
    for (place, (table, rest_of_key, columns)) in (1..).zip(TABLES) {
        if let Some(column) =
            OWNER_COLUMNS.into_iter().chain(columns).find(|it| !has(&format!("{place} {it}")))
        {
            return Err(Fault::refused(format!("{table} has no plain column `{column}`; {RESTORE}")));
        }
        if !has(&format!("{place} PRIMARY KEY (namespace, lock_key{rest_of_key})")) {
            return Err(Fault::refused(format!("{table} has lost its primary key; {RESTORE}")));
        }
    }
    Ok(())
}
