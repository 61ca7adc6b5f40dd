//! Which of PostgreSQL's errors are worth another try, and what to do about the others.

use std::error::Error;
use std::{io, iter};

use postgres::error::{DbError, SqlState};

use crate::store::{Fault, tls};

const PASSWORD: &str = "check the user and the password (a .pgpass file counts only with mode 0600)";
const USE_TLS: &str = "use sslmode=require or stronger";
const DATABASE: &str = "create the database, or name another in the URL";
const OTHER_SERVER: &str = "cronlock needs PostgreSQL itself; CockroachDB and others lack some of its SQL";
pub const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";

/// pgbouncer gives every error the code 08P01, and Supavisor, Neon and Pgpool-II give most XX000.
/// These are the final ones, in lower case and with their remedies. The others pass.
const POOLER_REFUSALS: [(&str, &str); 14] = [
    ("authentication failed", PASSWORD),
    ("failed to authenticate", PASSWORD),
    ("wrong password", PASSWORD),
    (
        "tenant or user not found",
        "write the user as the provider's console does, with the project after a dot",
    ),
    ("endpoint id is not specified", "use the host name that the provider's console gives"),
    ("exceeded the compute time quota", "raise the project's quota"),
    ("connection is insecure", USE_TLS),
    ("ssl connection is required", USE_TLS),
    ("no such user", PASSWORD),
    ("login rejected", PASSWORD),
    ("not allowed", PASSWORD),
    ("no such database", DATABASE),
    ("ssl required", USE_TLS),
    ("unsupported startup parameter", "remove `options` from the URL, and PGOPTIONS from the environment"),
];

/// An outage, since after a failover a name may lead to the demoted primary for a while.
pub fn read_only() -> Fault {
    Fault::unreachable(
        "the server is read-only, as a replica is; if that lasts, name the primary in the URL, or list all the hosts",
    )
}

pub fn is_wrong_password(error: &postgres::Error) -> bool {
    let Some(error) = error.as_db_error() else { return false };
    let message = error.message().to_lowercase();
    error.code() == &SqlState::INVALID_PASSWORD
        || message.contains("password authentication failed")
        || message.contains("wrong password")
}

impl From<postgres::Error> for Fault {
    fn from(error: postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return from_server(error);
        }
        if let Some(refusal) = tls::refusal(&error) {
            return refusal;
        }
        let chain = iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        // The driver keeps its kinds of error private, so only their text tells them apart.
        let remedy = match &cause {
            text if text.contains("password missing") => PASSWORD,
            text if text.contains("TLS handshake") && !is_io(&error) => {
                "turn ssl on in the server, or lower sslmode"
            }
            // Supavisor ends a SCRAM exchange with this text.
            text if text.contains("Wrong password") => PASSWORD,
            text if text.starts_with("authentication") => {
                "check channel_binding, require_auth and the method in pg_hba.conf"
            }
            text if text.contains("column") => RESTORE,
            text if text.contains("encoding message") => "check the URL for a NUL byte",
            _ => return Self::Unreachable(cause),
        };
        Self::refused(format!("{cause}; {remedy}"))
    }
}

fn is_io(error: &postgres::Error) -> bool {
    error.source().is_some_and(<dyn Error>::is::<io::Error>)
}

fn from_server(error: &DbError) -> Fault {
    let (code, cause) = (error.code().code(), error.message().replace(char::is_control, " "));
    let remedy = match (code, code.get(..2).unwrap_or_default()) {
        ("08P01" | "XX000", _) => {
            match POOLER_REFUSALS.iter().find(|(text, _)| cause.to_lowercase().contains(text)) {
                Some((_, remedy)) => remedy,
                None => return Fault::Unreachable(cause),
            }
        }
        // Connection, rollback, resources, a state such as recovery, operator, system; a
        // transaction that timed out; a statement that a pooler lost with its connection.
        (_, "08" | "40" | "53" | "55" | "57" | "58") | ("25P03" | "25P04" | "26000", _) => {
            return Fault::Unreachable(cause);
        }
        ("25006", _) => return read_only(),
        ("28P01", _) => PASSWORD,
        (_, "28") => "check the user, sslmode and sslcert against the server's pg_hba.conf",
        ("3D000", _) => DATABASE,
        ("3F000", _) => "create the schema, and grant this role USAGE and CREATE on it",
        // An operator is missing when a column has another type. Anything else, when the server is another.
        ("42883", _) if cause.starts_with("operator") => RESTORE,
        ("0A000" | "42601" | "42704" | "42883", _) if error.severity() != "FATAL" => OTHER_SERVER,
        ("42501", _) => {
            "grant this role SELECT, INSERT, UPDATE and DELETE on the cronlock_ tables, \
             and CREATE on their schema until they exist"
        }
        _ if error.severity() == "FATAL" => "check the URL's options and the server's log",
        _ => RESTORE,
    };
    Fault::refused(format!("{cause}; {remedy}"))
}
