//! Lends the controlling terminal to the job, if it is ours to lend.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use libc::{SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::stat::fstat;
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::sys;

pub struct Terminal(File);

/// What to do for a suspended job.
pub enum Remedy {
    Continue,
    /// It wants a terminal that no shell is left to give us.
    HangUp,
}

impl Terminal {
    /// Whether we were typed at a prompt, outside a pipeline, so that the job may have the terminal
    /// from the start. Otherwise others may need it, and the job gets it only when it asks.
    pub fn is_ours_alone() -> bool {
        let is_pipe = |fd| fstat(fd).is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFIFO);
        tcgetpgrp(io::stdin()) == Ok(getpid())
            && ![io::stdout().as_fd(), io::stderr().as_fd()].into_iter().any(is_pipe)
    }

    /// Standard input may be redirected, so it is not asked. Under cron there is no terminal.
    pub fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.0) == Ok(group)
    }

    /// Returns whether `group` had it. TTOU is blocked, so this works from the background.
    pub fn take_back(&self, group: Pid) -> bool {
        self.is_with(group) && tcsetpgrp(&self.0, getpgrp()).is_ok()
    }

    /// If `from` has it, gives it to `to`, and returns true. It cannot be given to another session,
    /// so then we take it, and forward the signals of its keys.
    pub fn pass_on(&self, from: Pid, to: Pid) -> bool {
        let is_passed = self.is_with(from) && tcsetpgrp(&self.0, to).is_ok();
        self.take_back(from);
        is_passed
    }

    /// Gives a suspended job the terminal that it wants, or is suspended with it. The guard sees
    /// to it that the job does not go on past its deadline.
    pub fn follow(&self, group: Pid, signal: i32) -> Option<Remedy> {
        let wants_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        // It may have asked twice before we first answered.
        if wants_terminal && (self.is_with(getpgrp()) || self.is_with(group)) {
            return tcsetpgrp(&self.0, group).ok().map(|()| Remedy::Continue);
        }
        let had_terminal = self.take_back(group);
        let signal = if had_terminal && signal == SIGSTOP { SIGTSTP } else { signal };
        if signal == SIGSTOP {
            return None;
        }
        // Unwrapped, a calling script would have been suspended too, and its shell waits for that.
        let target = if wants_terminal || had_terminal { 0 } else { getpid().as_raw() };
        Some(if sys::raise_default(target, signal) || !wants_terminal {
            Remedy::Continue
        } else {
            Remedy::HangUp
        })
    }

    /// A neighbour in our pipeline, such as a pager, was suspended for want of the terminal.
    pub fn return_to_neighbour(&self, group: Pid) {
        if self.take_back(group) {
            sys::kill(0, SIGCONT);
        }
    }
}
