//! Runs scripts. Each is sent whole, and so takes one round trip.

use std::time::Duration;

use jiff::Timestamp;
use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, Row};

use super::fault;
use crate::store::{Fault, Result};

/// Starts every script, so that no default of the server's matters, and gives one row: whether
/// the server is read-only, and its clock.
///
/// READ COMMITTED takes no gap locks, which would deadlock neighbouring keys. A write gives up on
/// a locked table after a second, or the calls made during a backup would use up the connections.
const PREAMBLE: &str = "
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',
        completion_type = 0, sql_safe_updates = 0, sql_select_limit = 18446744073709551615,
        sql_quote_show_create = 1, character_set_results = NULL, lock_wait_timeout = 1, {more};
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT @@global.read_only, @@global.innodb_read_only, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6));";

pub const NO_SUCH_TABLE: u16 = 1146;
pub const LOCK_WAIT_TIMEOUT: u16 = 1205;

pub struct MysqlSession {
    conn: Conn,
    preamble: String,
}

pub struct ScriptOutput {
    pub now: Timestamp,
    /// The rows of each statement that gives rows.
    pub results: Vec<Vec<Row>>,
    /// How many rows the last statement changed.
    pub changed: u64,
}

pub struct ScriptError {
    /// The server's number for the error.
    pub code: Option<u16>,
    pub fault: Fault,
}

impl MysqlSession {
    /// For scripts that leave nothing held. An error can still end one with its transaction open,
    /// and `wait_timeout` frees the rows if the client is frozen then.
    pub fn brief(conn: Conn) -> Self {
        Self { conn, preamble: PREAMBLE.replace("{more}", "autocommit = 1, wait_timeout = 3") }
    }

    /// Its locks stay until a script commits, or for at least `span` after the last script.
    pub fn lasting(conn: Conn, span: Duration) -> Self {
        let more =
            format!("autocommit = 0, innodb_lock_wait_timeout = 1, wait_timeout = {}", span.as_secs() + 1);
        Self { conn, preamble: PREAMBLE.replace("{more}", &more) }
    }

    pub fn run(&mut self, script: &str) -> std::result::Result<ScriptOutput, ScriptError> {
        let (mut results, mut changed, mut failure) = (Vec::new(), 0, None);
        // The driver's shortcuts drop the errors of all statements but the first.
        let mut answers = self.conn.query_iter(format!("{}{script}", self.preamble))?;
        while failure.is_none()
            && let Some(answer) = answers.iter()
        {
            changed = answer.affected_rows();
            let has_rows = !answer.columns().as_ref().is_empty();
            match answer.collect::<mysql::Result<Vec<Row>>>() {
                Ok(rows) => results.extend(has_rows.then_some(rows)),
                Err(error) => failure = Some(error),
            }
        }
        let mut results = results.into_iter();
        let Some(first) = results.next().and_then(|mut rows| rows.pop()) else {
            return Err(
                failure.map_or_else(|| Fault::unreachable("the server sent no row").into(), From::from)
            );
        };
        let (read_only, engine_read_only, now): (String, String, i64) = parse(first)?;
        if [read_only, engine_read_only].iter().any(|flag| flag != "0" && flag != "OFF") {
            return Err(fault::read_only().into());
        }
        let now = Timestamp::from_microsecond(now).map_err(Fault::refused)?;
        match failure {
            Some(error) => Err(error.into()),
            None => Ok(ScriptOutput { now, results: results.collect(), changed }),
        }
    }
}

impl ScriptOutput {
    /// Takes out the rows of the last statement that gives rows.
    pub fn pop_rows(&mut self) -> Vec<Row> {
        self.results.pop().unwrap_or_default()
    }
}

pub fn parse<T: FromRow>(row: Row) -> Result<T> {
    Ok(mysql::from_row_opt(row).map_err(|error| mysql::Error::FromRowError(error.0))?)
}

impl From<mysql::Error> for ScriptError {
    fn from(error: mysql::Error) -> Self {
        let code = match &error {
            mysql::Error::MySqlError(error) => Some(error.code),
            _ => None,
        };
        Self { code, fault: error.into() }
    }
}

impl From<Fault> for ScriptError {
    fn from(fault: Fault) -> Self {
        Self { code: None, fault }
    }
}

impl From<ScriptError> for Fault {
    fn from(error: ScriptError) -> Self {
        error.fault
    }
}
