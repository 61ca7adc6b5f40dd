//! The command to run, and finding it before anything is locked.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

pub const SHELL: &str = "/bin/sh";

/// A command that exists and that we may execute.
#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    /// As typed.
    pub name: OsString,
    pub arguments: Vec<OsString>,
}

impl Program {
    pub fn shell(text: &OsStr) -> Self {
        Self { path: SHELL.into(), name: "sh".into(), arguments: vec!["-c".into(), "--".into(), text.into()] }
    }

    /// Searches as execvp(3) does.
    pub fn find(name: &OsStr, arguments: &[OsString]) -> io::Result<Self> {
        let found = |path| Self { path, name: name.into(), arguments: arguments.into() };
        if name.is_empty() || name.as_bytes().contains(&b'/') {
            return check(name.as_ref()).map(|()| found(name.into()));
        }
        let mut failure = io::Error::from_raw_os_error(libc::ENOENT);
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into())) {
            let path = Path::new(".").join(folder).join(name);
            match check(&path) {
                Ok(()) => return Ok(found(path)),
                Err(error) if path.is_file() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// As a shell tells a script from a binary for another machine.
    pub(super) fn is_text(&self) -> bool {
        let mut start = Vec::new();
        fs::File::open(&self.path).and_then(|file| file.take(80).read_to_end(&mut start)).is_ok()
            && !start.contains(&0)
    }

    /// For a script that has no `#!` line.
    pub(super) fn through_shell(&self) -> Self {
        let arguments = [self.path.clone().into()].into_iter().chain(self.arguments.clone()).collect();
        Self { path: SHELL.into(), name: SHELL.into(), arguments }
    }
}

fn check(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_dir() {
        return Err(io::Error::from_raw_os_error(libc::EISDIR));
    }
    Ok(faccessat(AT_FDCWD, path, AccessFlags::X_OK, AtFlags::AT_EACCESS)?)
}
