//! A nested run has no lease of its own, so the job that it is in is not over until it has ended.
//!
//! The two meet at the guard's folder in `/proc`, which both can open whatever their users and
//! variables are. A nested run holds a shared flock(2) on it for life. The guard needs an exclusive
//! one to end the job, and then gives up its name. So a run that gets its lock and afterwards finds
//! the name still there is sure to be waited for.

use std::ffi::CStr;
use std::fs::{File, TryLockError};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

use nix::sys::prctl;

use crate::procfs::{self, Stat};

pub(super) const GUARD_NAME: &CStr = c"cronlock-guard";
pub(super) const NAME_WHILE_IDLE: &CStr = c"cronlock-idle";
const NAME_ONCE_CLOSED: &CStr = c"cronlock-done";

/// The folder of the guard that waits for this process. A call has one key, and so one such guard.
static JOINED: OnceLock<File> = OnceLock::new();

/// Makes this process a part of the job of the ancestor that `is_holder` picks. Returns false if
/// there is no such ancestor, or if the job that we came from is over.
pub fn join(is_holder: impl Fn(&Stat) -> bool) -> bool {
    let ancestors = procfs::lineage().iter().skip(1);
    let Some((guard, _)) = ancestors.clone().zip(ancestors.skip(1)).find(|(_, parent)| is_holder(parent))
    else {
        return false;
    };
    let Ok(folder) = File::open(format!("/proc/{}", guard.pid)) else { return false };
    let is_at_work = |now: Stat| now.start_ticks == guard.start_ticks && !now.is_zombie && is_guard(&now);
    let has_joined = folder.try_lock_shared().is_ok() && Stat::of(guard.pid).is_some_and(is_at_work);
    if has_joined {
        JOINED.get_or_init(|| folder);
    }
    has_joined
}

/// A nested run's own guard keeps this open, as it may outlive the run.
pub(super) fn joined() -> Option<BorrowedFd<'static>> {
    JOINED.get().map(AsFd::as_fd)
}

/// For a guard: lets no further run join its job. Returns false, and does nothing, while one is in it.
pub(super) fn close() -> bool {
    let folder = File::open("/proc/self");
    if folder.as_ref().is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock))) {
        return false;
    }
    let _ = prctl::set_name(NAME_ONCE_CLOSED);
    true
}

pub fn is_guard(process: &Stat) -> bool {
    process.name.as_bytes() == GUARD_NAME.to_bytes()
}
