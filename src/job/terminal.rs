//! Lends the controlling terminal to the job, only when the job asks and only if it is ours.

use std::fs::File;

use libc::{SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::sys;

pub struct Terminal(File);

impl Terminal {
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

    /// Gives the job the terminal that it wants, or is suspended with it. Returns whether the job
    /// should now go on. The guard sees to it that it does not go on past its deadline.
    pub fn follow(&self, group: Pid, signal: i32) -> bool {
        match signal {
            SIGTTIN | SIGTTOU if self.is_with(getpgrp()) => tcsetpgrp(&self.0, group).is_ok(),
            SIGTTIN | SIGTTOU | SIGTSTP => {
                // A calling script did not get the Ctrl-Z, and its shell waits for it too.
                if self.take_back(group) {
                    sys::kill(0, signal);
                }
                sys::suffer(signal);
                // The CONT that woke us is forwarded. In an orphaned group there was none, and a
                // job that wants a terminal we do not have would only stop again.
                signal == SIGTSTP || self.is_with(getpgrp())
            }
            _ => false,
        }
    }

    /// A neighbour in our pipeline, such as a pager, was suspended for want of the terminal.
    pub fn return_to_neighbour(&self, group: Pid) {
        if self.take_back(group) {
            sys::kill(0, SIGCONT);
        }
    }
}
