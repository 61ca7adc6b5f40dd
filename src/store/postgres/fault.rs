//! Which of PostgreSQL's errors are worth another try, and what to do about the others.

use std::error::Error;
use std::{io, iter};

use postgres::error::DbError;

use crate::store::{Fault, tls};

const PASSWORD: &str = "check the user and the password (a .pgpass file counts only with mode 0600)";
const DATABASE: &str = "create the database, or name another in the URL";
const PRIMARY: &str = "name the primary in the URL, or list all the hosts";
const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";

/// pgbouncer gives every error the code 08P01. These are the final ones, with their remedies.
const POOLER_REFUSALS: [(&str, &str); 7] = [
    ("authentication failed", PASSWORD),
    ("no such user", PASSWORD),
    ("login rejected", PASSWORD),
    ("not allowed", PASSWORD),
    ("no such database", DATABASE),
    ("SSL required", "use sslmode=require or stronger"),
    ("unsupported startup parameter", "remove `options` from the URL, and PGOPTIONS from the environment"),
];

pub fn read_only() -> Fault {
    Fault::refused(format!("the server is read-only, as a replica is; {PRIMARY}"))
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
            text if text.starts_with("authentication") => {
                "check channel_binding and the method in pg_hba.conf"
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
        ("08P01", _) => match POOLER_REFUSALS.iter().find(|(text, _)| cause.contains(text)) {
            Some((_, remedy)) => remedy,
            None => return Fault::Unreachable(cause),
        },
        // Connection, rollback, resources, operator, system; a lock that was not had in time.
        (_, "08" | "40" | "53" | "57" | "58") | ("55P03", _) => return Fault::Unreachable(cause),
        ("25006", _) => return read_only(),
        ("28P01", _) => PASSWORD,
        (_, "28") => "check the user, sslmode and sslcert against the server's pg_hba.conf",
        ("3D000", _) => DATABASE,
        ("42501" | "3F000", _) => {
            "grant this role SELECT, INSERT, UPDATE and DELETE on the cronlock_ tables, \
             and CREATE on their schema until they exist"
        }
        _ if error.severity() == "FATAL" => "check the URL's options and the server's log",
        _ => RESTORE,
    };
    Fault::refused(format!("{cause}; {remedy}"))
}
