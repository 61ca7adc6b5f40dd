//! How processes end, cronlock's own exit codes, and errors that carry one.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::store::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(u8),
    Signal(i32),
}

impl Status {
    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => u8::try_from(128 + signal).unwrap_or(u8::MAX),
        }
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        let code = || Self::Code(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        status.signal().map_or_else(code, Self::Signal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// A check found something, or there is no such key or run.
    No = 1,
    Usage = 64,
    Unavailable = 69,
    Skipped = 75,
    Lost = 76,
    Config = 78,
    TimedOut = 124,
    /// The system refused cronlock a process, a descriptor or the like.
    System = 125,
    CannotExecute = 126,
    NotFound = 127,
}

impl From<Exit> for Status {
    fn from(exit: Exit) -> Self {
        Self::Code(exit as u8)
    }
}

/// One line with the cause and the remedy, and the code to exit with.
#[derive(Debug)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Exit {
    pub fn because(self, message: impl fmt::Display) -> Error {
        Error { exit: self, message: format!("{message:#}") }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Exit::Unavailable.because(fault)
    }
}

pub trait OrExit<T> {
    fn or_exit(self, exit: Exit) -> Result<T>;
}

impl<T, E: fmt::Display> OrExit<T> for std::result::Result<T, E> {
    fn or_exit(self, exit: Exit) -> Result<T> {
        self.map_err(|error| exit.because(error))
    }
}
