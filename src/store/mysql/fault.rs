//! Which of MySQL's errors are worth another try, and what to do about the others.

use mysql::{DriverError, Error, MySqlError};

use crate::store::{Fault, tls};

const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";

pub fn read_only() -> Fault {
    Fault::refused("the server is read-only, as a replica is; name the primary in the URL")
}

/// Whether the server may have turned a login down only for being in plaintext.
pub fn may_want_tls(error: &Error) -> bool {
    matches!(error, Error::MySqlError(MySqlError { code: 1045 | 3159, .. }))
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::MySqlError(error) => from_server(&error),
            Error::IoError(error) => tls::refusal(&error).unwrap_or_else(|| Self::unreachable(error)),
            Error::CodecError(error) => tls::refusal(&error).unwrap_or_else(|| Self::unreachable(error)),
            Error::TlsError(error) => tls::refusal(&error).unwrap_or_else(|| {
                Self::refused(format!("TLS failed: {error}; check the host name and sslrootcert"))
            }),
            Error::DriverError(DriverError::TlsNotSupported) => {
                Self::refused("the server does not support TLS; give it a certificate, or lower sslmode")
            }
            Error::DriverError(
                error @ (DriverError::UnknownAuthPlugin(_)
                | DriverError::OldMysqlPasswordDisabled
                | DriverError::CleartextPluginDisabled),
            ) => Self::refused(format!(
                "{error}; give the user caching_sha2_password or mysql_native_password"
            )),
            Error::DriverError(error) => Self::unreachable(error),
            Error::UrlError(error) => Self::refused(format!("{error}; check the URL")),
            Error::FromRowError(_) | Error::FromValueError(_) => {
                Self::refused(format!("a row is not of the expected types; {RESTORE}"))
            }
        }
    }
}

fn from_server(error: &MySqlError) -> Fault {
    let cause = error.message.replace(char::is_control, " ");
    let remedy = match error.code {
        1045 | 1698 | 1862 | 1820 | 3118 | 4151 => {
            "check the user and the password, and any TLS that the user requires"
        }
        1130 => "create the user for this host",
        1129 => "run FLUSH HOSTS on the server",
        3159 => "use sslmode=require or stronger",
        1049 => "create the database, or name another in the URL",
        1044 | 1142 | 1143 => {
            "grant this user SELECT, INSERT, UPDATE and DELETE on the cronlock_ tables, and CREATE until they exist"
        }
        1036 | 1290 | 1792 | 1836 => return read_only(),
        1665 => "set binlog_format to ROW or MIXED",
        1153 => "raise max_allowed_packet",
        // An unknown column, a value that does not fit, a constraint or a column that we did not make.
        1054 | 1146 | 1264 | 1292 | 1364 | 1366 | 1406 | 3819 | 4025 => RESTORE,
        _ if error.state == "23000" => RESTORE,
        // Too many connections for one user; a limit on its use.
        1203 | 1226 => return Fault::Unreachable(cause),
        _ if error.state.starts_with("42") => {
            "cronlock needs MySQL 8 or MariaDB 10, and its own tables unaltered"
        }
        // Too many connections, a shutdown, a deadlock, a timeout, a killed query, a full disk.
        _ => return Fault::Unreachable(cause),
    };
    Fault::refused(format!("{cause}; {remedy}"))
}
