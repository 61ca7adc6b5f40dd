//! Which of SQLite's errors are worth another try, and what to do about the others.

use rusqlite::ErrorCode;

use crate::store::Fault;

pub const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";
pub const MOVE_IT: &str = "while no job runs, move the file and its -wal and -shm files aside";

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        let remedy = match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed) => {
                return Self::unreachable(error);
            }
            Some(NotADatabase | DatabaseCorrupt) => MOVE_IT,
            Some(CannotOpen | ReadOnly | PermissionDenied) => {
                "this user must be able to write the file and its folder"
            }
            Some(DiskFull | SystemIoFailure) => "check the disk's free space and health",
            _ => RESTORE,
        };
        // A failed statement would be quoted in full.
        match error {
            rusqlite::Error::SqlInputError { msg, .. } => Self::refused(format!("{msg}; {remedy}")),
            _ => Self::refused(format!("{error}; {remedy}")),
        }
    }
}
