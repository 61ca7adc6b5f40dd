//! Starting the command, which its guard does.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{Pid, setpgid, tcsetpgrp};

use super::program::Program;
use super::spec::{Spec, Streams};
use super::sys::{Exec, Inherited};
use super::tripwire::Tripwire;

pub struct JobStart<'a> {
    pub program: &'a Program,
    pub spec: &'a Spec,
    pub inherited: Inherited,
    /// For captured output.
    pub writers: Option<[PipeWriter; 2]>,
    /// The command's group takes the terminal on standard input.
    pub foreground: bool,
}

impl JobStart<'_> {
    /// Starts the command in `group`, and gives its id.
    pub fn spawn(self, group: Pid, tripwire: &Tripwire) -> io::Result<i32> {
        let program = self.program;
        let pid = match self.spawn_as(program, group, tripwire) {
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && program.is_text() => {
                self.spawn_as(&program.through_shell(), group, tripwire)
            }
            result => result,
        };
        pid.map(Pid::as_raw)
    }

    fn spawn_as(&self, program: &Program, group: Pid, tripwire: &Tripwire) -> io::Result<Pid> {
        let null = (self.spec.streams == Streams::Aside).then(|| File::open("/dev/null")).transpose()?;
        let (stdin, stderr) = (io::stdin(), io::stderr());
        let streams = match (&self.writers, &null) {
            (Some([out, err]), _) => [None, Some(out.as_fd()), Some(err.as_fd())],
            (None, Some(null)) => [Some(null.as_fd()), Some(stderr.as_fd()), None],
            (None, None) => [None; 3],
        };
        Exec {
            path: &CString::new(program.path.as_os_str().as_bytes())?,
            arguments: &c_strings([&program.name].into_iter().chain(&program.arguments))?,
            environment: &c_strings(self.environment())?,
            inherited: self.inherited,
            streams,
            first: &|| {
                setpgid(Pid::from_raw(0), group)?;
                if self.foreground {
                    let _ = tcsetpgrp(&stdin, group);
                }
                tripwire.arm()
            },
        }
        .spawn()
    }

    fn environment(&self) -> impl Iterator<Item = OsString> {
        let ours = &self.spec.variables;
        let theirs = std::env::vars_os().filter(|(name, _)| ours.iter().all(|(our, _)| name != our));
        let set = ours.iter().filter_map(|(name, value)| Some((name.into(), value.as_ref()?.into())));
        theirs.chain(set).map(|(name, value)| [name, value].join(OsStr::new("=")))
    }
}

fn c_strings(texts: impl Iterator<Item: AsRef<OsStr>>) -> io::Result<Vec<CString>> {
    texts.map(|text| Ok(CString::new(text.as_ref().as_bytes())?)).collect()
}
