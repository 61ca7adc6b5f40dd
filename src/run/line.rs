//! Starting a crontab line as cron would, for `rerun`.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::{Pid, geteuid, setgid, setgroups, setuid};

use super::errand::{Calls, Dispatcher, Errand};
use crate::exit::{Exit, Result, Status};
use crate::firing::OwnLine;
use crate::job::in_new_session;
use crate::log::Log;
use crate::users::User;

/// Gives the status of the first of its calls for the key that failed, and otherwise the line's own.
pub fn run_line(line: &OwnLine, errand: Errand, log: &Log) -> Result<Status> {
    let (place, user) = (&line.place, &line.user.name);
    if line.user.uid != geteuid() {
        become_user(&line.user).map_err(|error| {
            Exit::Config.because(format!("cannot run {place} as {user}: {error}; use sudo"))
        })?;
    }
    let cannot_start = |error: io::Error| {
        Exit::CannotExecute.because(format!(
            "cannot start {place}: {error}; check its SHELL, and the folder {}",
            line.folder.display()
        ))
    };
    let dispatcher = Dispatcher::new(errand).map_err(cannot_start)?;
    log.notice("rerun", format!("running {place} as {user}"));
    let mut shell = shell_for(line).spawn().map_err(cannot_start)?;
    let pid = Pid::from_raw(shell.id().cast_signed());
    forward_signals(pid);
    let calls = dispatcher.serve();
    if let Some(mut pipe) = shell.stdin.take() {
        let input = line.input.clone();
        thread::spawn(move || pipe.write_all(&input));
    }

    let own_status = wait_for_line(pid, &calls);
    let Calls { begun, ended } = calls();
    match ended.into_iter().find(|status| *status != Status::Code(0)) {
        // The line may send the call's own message to a file.
        Some(status) if status == Exit::Skipped.into() => {
            Err(Exit::Skipped.because("the line's call exited 75, as for a skip; see `cronlock status`"))
        }
        Some(status) => Ok(status),
        None if begun == 0 => Err(Exit::No.because(format!(
            "{place} ended with exit {}, and no call for this key reported to rerun; check what the line does first",
            own_status.code()
        ))),
        None => Ok(own_status),
    }
}

fn become_user(user: &User) -> io::Result<()> {
    setgroups(&user.groups().ok_or_else(|| io::Error::other("its groups cannot be read"))?)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}

fn shell_for(line: &OwnLine) -> Command {
    let mut shell = Command::new(OsStr::from_bytes(&line.shell));
    shell.arg("-c").arg(OsStr::from_bytes(&line.text)).current_dir(&line.folder).stdin(Stdio::piped());
    shell.env_clear();
    for (name, value) in &line.variables {
        shell.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
    }
    in_new_session(&mut shell);
    shell
}

/// The line has no terminal, so a Ctrl-C reaches only us. Threads that start later inherit the mask.
fn forward_signals(group: Pid) {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]);
    if signals.thread_block().is_err() {
        return;
    }
    thread::spawn(move || {
        while let Ok(signal) = signals.wait() {
            if killpg(group, signal).is_err() {
                // What we still wait for has left the group.
                std::process::exit(Status::Signal(signal as i32).code().into());
            }
        }
    });
}

/// Until the shell has ended, and so has a call that it left running with `&`.
fn wait_for_line(shell: Pid, calls: &impl Fn() -> Calls) -> Status {
    let mut status = None;
    loop {
        match wait() {
            Ok(WaitStatus::Exited(pid, code)) if pid == shell => status = Some(Status::Code(code as u8)),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == shell => {
                status = Some(Status::Signal(signal as i32));
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return status.unwrap_or(Exit::System.into()),
        }
        let Calls { begun, ended } = calls();
        if let Some(status) = status.filter(|_| begun > 0 && ended.len() >= begun) {
            return status;
        }
    }
}
