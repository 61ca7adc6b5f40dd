//! Which of SQLite's errors are worth another try, and what to do about the others.

use rusqlite::ErrorCode;

use crate::store::Fault;

pub const RESTORE: &str = "if cronlock's tables were altered, restore them, or drop them while no job runs";
pub const MOVE_IT: &str = "while no job runs, move the file and its -wal and -shm files aside";
const CHECK_DISK: &str = "check the disk's free space and health";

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
            // SQLite also says this if a file is removed or put back just as it is opened.
            Some(SystemIoFailure) => return Self::unreachable(format!("{error}; {CHECK_DISK}")),
            Some(DiskFull) => CHECK_DISK,
            _ => RESTORE,
        };
        // A failed statement would be quoted in full.
        match error {
            rusqlite::Error::SqlInputError { msg, .. } => Self::refused(format!("{msg}; {remedy}")),
            _ => Self::refused(format!("{error}; {remedy}")),
        }
    }
}
