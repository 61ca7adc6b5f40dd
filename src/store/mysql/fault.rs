//! Which of MySQL's errors are worth another try, and what to do about the others.

use mysql::{DriverError, Error, MySqlError};

use crate::store::{Fault, tls};

pub const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";
const OTHER_LOGIN: &str = "give the user caching_sha2_password, mysql_native_password, ed25519 or parsec";
const OTHER_SERVER: &str = "cronlock needs MySQL 8 or MariaDB 10; TiDB and others lack some of their SQL";

/// An outage, since after a failover a name may lead to the demoted primary for a while.
pub fn read_only() -> Fault {
    Fault::unreachable("the server is read-only, as a replica is; if that lasts, name the primary in the URL")
}

/// Whether the server may have turned a login down only for being in plaintext. An account with
/// REQUIRE SSL is told just what a wrong password is told, 1045.
pub fn may_want_tls(error: &Error) -> bool {
    matches!(error, Error::MySqlError(error) if error.code == 1045 || wants_tls(error))
}

/// Vitess gives most errors the code 1105, so only its text tells.
fn wants_tls(error: &MySqlError) -> bool {
    error.code == 3159 || error.message.contains("client must use SSL/TLS")
}

/// Whether the server's certificate did not pass. No password has been sent by then.
pub fn is_bad_certificate(error: &Error) -> bool {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = match error {
        Error::IoError(error) => Some(error),
        Error::CodecError(error) => Some(error),
        _ => None,
    };
    while let Some(error) = cause {
        if let Some(rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
            return true;
        }
        // The `source` of an I/O error skips the error that it wraps.
        cause = match error.downcast_ref::<std::io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        };
    }
    false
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
            ) => Self::refused(format!("{error}; {OTHER_LOGIN}")),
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
        1045 | 1698 | 1862 | 1820 => "check the user and the password, and any TLS that the user requires",
        3118 | 3955 | 4150 | 4151 => "check the password, and have the account unlocked",
        1251 | 1275 | 1524 => OTHER_LOGIN,
        1130 => "create the user for this host",
        1129 => "run FLUSH HOSTS on the server",
        _ if wants_tls(error) => "use sslmode=require or stronger",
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
        1205 => return Fault::Unreachable(format!("{cause} (a backup may have locked the tables)")),
        // An unknown variable; TiDB's unsupported isolation level; SQL that is not understood.
        1193 | 8048 => OTHER_SERVER,
        1105 if cause.contains("unsupported") || cause.contains("syntax error") => OTHER_SERVER,
        _ if error.state.starts_with("42") => OTHER_SERVER,
        // Too many connections, a shutdown, a deadlock, a timeout, a killed query, a full disk.
        _ => return Fault::Unreachable(cause),
    };
    Fault::refused(format!("{cause}; {remedy}"))
}
