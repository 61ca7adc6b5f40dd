//! Has the kernel KILL the job's process groups when the guard dies, however it dies.
//!
//! When one end of a pipe is closed, the kernel sends a signal of our choice to the group that owns
//! the other. Only the guard has these pipes, and either end may be closed first, so both are armed.

use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{getpgrp, getpid, pipe2};

use super::sys;

/// Dropping it sets it off, if it is armed.
pub struct Tripwire {
    /// For the group that the command starts in.
    first_group: [OwnedFd; 2],
    /// For the group that it makes if it calls setsid(2) or setpgid(2), which has its own id.
    own_group: [OwnedFd; 2],
}

impl Tripwire {
    pub fn new() -> nix::Result<Self> {
        Ok(Self { first_group: pipe2(OFlag::O_CLOEXEC)?.into(), own_group: pipe2(OFlag::O_CLOEXEC)?.into() })
    }

    /// The command calls this before it is executed. It makes only system calls.
    pub fn arm(&self) -> nix::Result<()> {
        for (pipe, group) in [(&self.first_group, getpgrp()), (&self.own_group, getpid())] {
            pipe.iter().try_for_each(|end| sys::kill_on_event(end, group))?;
        }
        Ok(())
    }

    pub fn disarm(&self) {
        for end in self.first_group.iter().chain(&self.own_group) {
            let _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
        }
    }
}
