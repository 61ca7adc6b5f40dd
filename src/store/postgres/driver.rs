//! The calls of a store in PostgreSQL's SQL. Each is one transaction and one round trip.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use postgres::error::SqlState;
use postgres::types::{ToSql, Type};
use postgres::{Client, Row, SimpleQueryMessage};

use super::settings::PostgresSettings;
use super::{fault, fitness};
use crate::store::blocking::Driver;
use crate::store::neighbours::lookout::WakeMarks;
use crate::store::{
    Change, Commit, Fault, Finding, KEYS_PER_PAGE, KeyPage, Lease, LeaseChange, Renewal, Result, Seal,
    Snapshot, Version,
};

/// Overrides, for one transaction, the defaults that would make a race an error or a commit weak.
const BEGIN_WRITE: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') IN ('off', 'local');";

/// Starts every query. Without it, Pgpool-II sends a SELECT to a standby.
pub const ON_PRIMARY: &str = "/*NO LOAD BALANCE*/";

/// A lease's wake mark, if it is odd.
const MARK: &str = "date_part('microseconds', expiry)::int";

pub struct Postgres {
    client: Client,
    namespace: String,
    /// The URL's schema in quotes, if it names one.
    schema: Option<String>,
    single_writer: bool,
}

impl Postgres {
    pub fn new(client: Client, namespace: &str, settings: &PostgresSettings) -> Self {
        let schema = settings.schema.as_ref().map(|name| format!("\"{name}\""));
        Self { client, namespace: namespace.into(), schema, single_writer: settings.single_writer }
    }

    /// What stands before a table's name in a query.
    fn qualifier(&self) -> String {
        self.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default()
    }

    /// What does the same for a script. A pooler passes on no setting that outlasts a transaction.
    fn set_schema(&self) -> String {
        self.schema.as_ref().map(|schema| format!("SET LOCAL search_path = {schema};")).unwrap_or_default()
    }

    /// Makes a call, and makes it again after creating the tables if it found them missing.
    fn with_tables<T>(
        &mut self,
        call: impl Fn(&mut Client) -> std::result::Result<T, postgres::Error>,
    ) -> Result<T> {
        // The last is for two that revoke the same grant.
        const CREATED_BY_ANOTHER: [SqlState; 4] = [
            SqlState::UNIQUE_VIOLATION,
            SqlState::DUPLICATE_TABLE,
            SqlState::DUPLICATE_OBJECT,
            SqlState::INTERNAL_ERROR,
        ];
        match call(&mut self.client) {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {}
            result => return Ok(result?),
        }
        let script = self.set_schema() + include_str!("schema.sql");
        match self.client.batch_execute(&script) {
            Err(error) if error.code().is_some_and(|code| CREATED_BY_ANOTHER.contains(code)) => {}
            result => result?,
        }
        Ok(call(&mut self.client)?)
    }

    /// Selects what [`snapshot`] reads from `cronlock_keys k`, and then `rest`, whose first parameter
    /// is the namespace.
    ///
    /// `now()` is no later than the rows are, so no lease is taken for expired too soon.
    /// `clock_timestamp()` is no earlier, so none seems to have more time left than it was given.
    fn query(&mut self, rest: &str, others: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        let (namespace, schema) = (self.namespace.clone(), self.qualifier());
        let sql = format!(
            "{ON_PRIMARY}SELECT current_setting('transaction_read_only') = 'on', now(), k.lock_key, k.version, k.state,
                ARRAY(SELECT concat(id, ' ', date_part('epoch', expiry) - date_part('epoch', clock_timestamp()))
                      FROM {schema}cronlock_leases l
                      WHERE l.namespace = k.namespace AND l.lock_key = k.lock_key AND expiry > now()),
                CASE WHEN row_number() OVER () = 1 THEN {} END
             {rest}",
            fitness::facts(&schema)
        );
        let parameters = [&[(&namespace as _, Type::TEXT)], others].concat();
        let rows = self.with_tables(|client| client.query_typed(&sql, &parameters))?;
        let first = rows.first().ok_or_else(|| Fault::unreachable("the server sent no row"))?;
        if first.try_get(0)? {
            return Err(fault::read_only());
        }
        fitness::check(&first.try_get::<_, Vec<&str>>(6)?, self.single_writer)?;
        Ok(rows)
    }

    /// Runs one statement, and tells whether it found a row. It goes as a single message: with
    /// parameters, a client cut off between Execute and Sync would leave its rows locked.
    fn write(&mut self, sql: &str) -> Result<bool> {
        let sql = format!("{BEGIN_WRITE}{}{sql}", self.set_schema());
        let answers = self.with_tables(|client| client.simple_query(&sql))?;
        Ok(matches!(answers.last(), Some(SimpleQueryMessage::CommandComplete(1))))
    }

    /// The first two columns of every table.
    fn owner(&self, key: &str) -> String {
        format!("{}, {}", text(&self.namespace), bytes(key))
    }
}

impl Driver for Postgres {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let schema = self.qualifier();
        let sql = format!(
            ", e.names, e.texts
             FROM (SELECT array_agg(name) AS names, array_agg(value) AS texts FROM {schema}cronlock_entries
                   WHERE namespace = $1 AND lock_key = $2 AND name = ANY($3)) e
             LEFT JOIN {schema}cronlock_keys k ON k.namespace = $1 AND k.lock_key = $2"
        );
        let rows = self.query(&sql, &[(&key.as_bytes(), Type::BYTEA), (&names, Type::TEXT_ARRAY)])?;
        let row = rows.first().ok_or_else(|| Fault::unreachable("the server sent no row"))?;
        let names = row.try_get::<_, Option<Vec<String>>>(7)?.unwrap_or_default();
        let values = row.try_get::<_, Option<Vec<&[u8]>>>(8)?.unwrap_or_default();
        Ok(Snapshot {
            entries: names.into_iter().zip(values.into_iter().map(decode)).collect(),
            ..snapshot(row)?
        })
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (owner, new, state) = (self.owner(key), Version::random(), bytes(&change.state));
        let compare_and_set = match version {
            Version::ABSENT => format!(
                "INSERT INTO cronlock_keys (namespace, lock_key, version, state)
                 VALUES ({owner}, {}, {state}) ON CONFLICT (namespace, lock_key) DO NOTHING",
                new.0
            ),
            Version(old) => format!(
                "UPDATE cronlock_keys SET version = {}, state = {state}
                 WHERE (namespace, lock_key, version) = ({owner}, {old})",
                new.0
            ),
        };
        let ours = format!("EXISTS (TABLE won) AND (namespace, lock_key) = ({owner})");
        let mut steps = vec![format!("won AS ({compare_and_set} RETURNING namespace, lock_key)")];
        if !change.put.is_empty() {
            let rows =
                list(change.put.iter().map(|(name, value)| format!("({}, {})", text(name), bytes(value))));
            steps.push(format!(
                "put AS (INSERT INTO cronlock_entries (namespace, lock_key, name, value)
                 SELECT * FROM won, (VALUES {rows}) given
                 ON CONFLICT (namespace, lock_key, name) DO UPDATE SET value = excluded.value)"
            ));
        }
        if !change.delete.is_empty() {
            let names = list(change.delete.iter().map(|name| text(name)));
            steps.push(format!(
                "deleted AS (DELETE FROM cronlock_entries WHERE {ours} AND name IN ({names}))"
            ));
        }
        // One statement must not both delete a row and write it.
        let exception = match change.lease {
            Some(LeaseChange::Start(lease)) => format!("AND id <> '{}'", lease.id),
            Some(LeaseChange::End(id)) => format!("OR id = '{id}'"),
            None => String::new(),
        };
        steps.push(format!(
            "ended AS (DELETE FROM cronlock_leases WHERE {ours} AND (expiry <= now() {exception}))"
        ));
        if let Some(lease) = change.started() {
            steps.push(format!(
                "started AS (INSERT INTO cronlock_leases (namespace, lock_key, id, expiry)
                 SELECT *, uuid '{}', {} FROM won
                 ON CONFLICT (namespace, lock_key, id) DO UPDATE SET expiry = excluded.expiry)",
                lease.id,
                expiry(lease)
            ));
        }
        if let Some(ids) = change.leases_to_mark() {
            steps.push(format!(
                "woken AS (UPDATE cronlock_leases SET expiry = expiry + (1 + {MARK} % 2) * interval '1 microsecond'
                 WHERE {ours} AND id IN ({ids}) AND expiry > now())"
            ));
        }
        let won = self.write(&format!("WITH {} SELECT 1 FROM won", steps.join(", ")))?;
        Ok(if won { change.done(new) } else { Commit::Conflict })
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let found = self.write(&format!(
            "UPDATE cronlock_leases SET expiry = {}
             WHERE (namespace, lock_key, id) = ({}, '{}') AND expiry > clock_timestamp()",
            expiry(lease),
            self.owner(key),
            lease.id
        ))?;
        Ok(if found { Renewal::Kept(lease.ttl) } else { Renewal::Gone })
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let ours = format!("(namespace, lock_key) = ({})", self.owner(key));
        self.write(&format!(
            "WITH won AS (DELETE FROM cronlock_keys WHERE {ours} AND version = {0} RETURNING 1),
                  entries AS (DELETE FROM cronlock_entries WHERE {ours} AND EXISTS (TABLE won)),
                  leases AS (DELETE FROM cronlock_leases WHERE {ours} AND EXISTS (TABLE won))
             SELECT 1 WHERE {0} = coalesce((SELECT version FROM cronlock_keys WHERE {ours}), 0)
                        AND ({0} = 0 OR EXISTS (TABLE won))",
            version.0
        ))
    }

    fn list(&mut self, from: &str) -> Result<KeyPage> {
        let sql = format!(
            "{ON_PRIMARY}SELECT lock_key FROM {}cronlock_keys WHERE namespace = $1 AND lock_key >= $2
             ORDER BY lock_key LIMIT {KEYS_PER_PAGE} + 1",
            self.qualifier()
        );
        let (namespace, from) = (self.namespace.clone(), from.as_bytes());
        let rows = self.with_tables(|client| {
            client.query_typed(&sql, &[(&namespace, Type::TEXT), (&from, Type::BYTEA)])
        })?;
        if rows.is_empty() {
            // No peek may follow, and a replica must still be noticed.
            self.read("", &[])?;
        }
        Ok(KeyPage::of_sorted(rows.iter().map(|row| Ok(decode(row.try_get(0)?))).collect::<Result<_>>()?))
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        // The join gives a row even where there is no key.
        let sql = format!(
            "FROM (SELECT) one LEFT JOIN {}cronlock_keys k ON k.namespace = $1 AND k.lock_key = ANY($2)",
            self.qualifier()
        );
        let keys: Vec<_> = keys.iter().map(String::as_bytes).collect();
        let mut found = Vec::new();
        for row in self.query(&sql, &[(&keys, Type::BYTEA_ARRAY)])? {
            if let Some(key) = row.try_get(2)? {
                found.push((decode(key), snapshot(&row)?));
            }
        }
        Ok(found)
    }

    fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        let (name, namespace) = (Seal::trigger_of(&self.namespace), &self.namespace);
        // While this waits for the table, as during a backup, every other call waits behind it.
        let mut sql = format!("SET LOCAL lock_timeout = '1s'; DROP FUNCTION IF EXISTS {name}() CASCADE;");
        if let Some(text) = seal.map(Seal::text) {
            sql += &format!(
                "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{text}'; END $$;
                 CREATE TRIGGER {name} BEFORE INSERT ON cronlock_keys
                 FOR EACH ROW WHEN (NEW.namespace = '{namespace}') EXECUTE FUNCTION {name}()"
            );
        }
        self.write(&sql).map(drop)
    }

    fn wake_marks(&mut self) -> Result<WakeMarks> {
        let (namespace, schema) = (self.namespace.clone(), self.qualifier());
        let sql = format!(
            "{ON_PRIMARY}SELECT id::text, {MARK} FROM {schema}cronlock_leases
             WHERE namespace = $1 AND expiry > now() AND {MARK} % 2 = 1"
        );
        let rows = self.with_tables(|client| client.query_typed(&sql, &[(&namespace, Type::TEXT)]))?;
        let mark = |row: &Row| {
            Some((
                row.try_get::<_, &str>(0).ok()?.parse().ok()?,
                row.try_get::<_, i32>(1).ok()?.cast_unsigned(),
            ))
        };
        Ok(rows.iter().filter_map(mark).collect())
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        let sql = format!("{ON_PRIMARY}{}", include_str!("inspect.sql"));
        let schema = self.qualifier();
        let rows = self.client.query_typed(&sql, &[(&schema, Type::TEXT)])?;
        rows.iter().map(|row| Ok(Finding { problem: row.try_get(0)?, remedy: row.try_get(1)? })).collect()
    }
}

fn snapshot(row: &Row) -> Result<Snapshot> {
    let lease = |text: &str| {
        let (id, seconds) = text.split_once(' ')?;
        let left = Duration::try_from_secs_f64(seconds.parse::<f64>().unwrap_or(0.0).max(0.0));
        Some((id.parse().ok()?, left.unwrap_or(Duration::MAX)))
    };
    let time_left: BTreeMap<_, _> = row.try_get::<_, Vec<&str>>(5)?.into_iter().filter_map(lease).collect();
    Ok(Snapshot {
        now: Timestamp::try_from(row.try_get::<_, SystemTime>(1)?).map_err(Fault::refused)?,
        version: row.try_get::<_, Option<i64>>(3)?.map_or(Version::ABSENT, Version),
        state: row.try_get::<_, Option<&[u8]>>(4)?.map(decode),
        leases: time_left.keys().copied().collect(),
        time_left,
        ..Snapshot::default()
    })
}

/// An interval that has no days in it is the same in every time zone. The time is rounded up to ten
/// microseconds, since an odd one marks a wake.
fn expiry(lease: Lease) -> String {
    format!(
        "(clock_timestamp() + make_interval(secs => {} + 0.00001))::timestamptz(5)",
        lease.ttl.as_secs_f64()
    )
}

/// A literal of type `text`, for a namespace or an entry's name, which are ASCII.
fn text(value: &str) -> String {
    format!("encode({}, 'escape')", bytes(value))
}

/// A literal of type `bytea`. It is ASCII, and means the same under every setting and encoding.
fn bytes(value: &str) -> String {
    let mut literal = String::from("bytea E'");
    for byte in value.bytes() {
        match byte {
            b' '..=b'~' if byte != b'\'' && byte != b'\\' => literal.push(byte.into()),
            _ => literal += &format!("\\\\{byte:03o}"),
        }
    }
    literal + "'"
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
