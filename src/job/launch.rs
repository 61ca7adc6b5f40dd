//! Starting the command, which its guard does.

use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{Pid, setpgid, tcsetpgrp};

use super::channel::Assignment;
use super::program::Program;
use super::spec::Streams;
use super::sys::{Exec, Inherited};
use super::tripwire::Tripwire;

/// What is known of a job before its run is admitted.
pub struct JobStart<'a> {
    pub program: &'a Program,
    pub streams: Streams,
    pub inherited: Inherited,
    /// For captured output.
    pub writers: Option<[PipeWriter; 2]>,
}

impl JobStart<'_> {
    /// Starts the command in `group`, and gives its id. `ours` is from [`own_environment`].
    pub fn spawn(
        self,
        assignment: &Assignment<String>,
        ours: &[CString],
        group: Pid,
        tripwire: &Tripwire,
    ) -> io::Result<i32> {
        let changes = &assignment.spec.variables;
        let is_changed = |pair: &CStr| {
            let name = pair.to_bytes().split(|byte| *byte == b'=').next();
            changes.iter().any(|(changed, _)| Some(changed.as_bytes()) == name)
        };
        let set = c_strings(
            changes.iter().filter_map(|(name, value)| Some([name, "=", value.as_ref()?].concat())),
        )?;
        let environment: Vec<_> =
            ours.iter().filter(|pair| !is_changed(pair)).chain(&set).map(CString::as_c_str).collect();
        let stdin = io::stdin();
        let first = || {
            setpgid(Pid::from_raw(0), group)?;
            if assignment.foreground {
                let _ = tcsetpgrp(&stdin, group);
            }
            tripwire.arm()
        };
        let program = self.program;
        let pid = match self.spawn_as(program, &environment, &first) {
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && program.is_text() => {
                self.spawn_as(&program.through_shell(), &environment, &first)
            }
            result => result,
        };
        pid.map(Pid::as_raw)
    }

    fn spawn_as(
        &self,
        program: &Program,
        environment: &[&CStr],
        first: &dyn Fn() -> nix::Result<()>,
    ) -> io::Result<Pid> {
        let null = (self.streams == Streams::Aside).then(|| File::open("/dev/null")).transpose()?;
        let stderr = io::stderr();
        let streams = match (&self.writers, &null) {
            (Some([out, err]), _) => [None, Some(out.as_fd()), Some(err.as_fd())],
            (None, Some(null)) => [Some(null.as_fd()), Some(stderr.as_fd()), None],
            (None, None) => [None; 3],
        };
        Exec {
            path: &CString::new(program.path.as_os_str().as_bytes())?,
            arguments: &c_strings([&program.name].into_iter().chain(&program.arguments))?,
            environment,
            inherited: self.inherited,
            streams,
            first,
        }
        .spawn()
    }
}

/// Each of our variables as `NAME=value`.
pub fn own_environment() -> io::Result<Vec<CString>> {
    c_strings(std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))))
}

fn c_strings(texts: impl Iterator<Item: AsRef<OsStr>>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.as_ref().as_bytes())?)).collect()
}
