//! The only unsafe code: calls that have no safe wrapper, or none that takes real-time signals.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};

use libc::c_int;
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use nix::unistd::{ForkResult, Pid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The libc crate lacks it on most targets.
const F_SETSIG: c_int = 10;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE and fills closed standard streams before `main`. This runs
/// before it, so that the job can be given what the caller really passed.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITANCE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
        for fd in 0..3 {
            // SAFETY: the path is a C string. `open` takes the lowest free descriptor, which is `fd`.
            unsafe {
                if libc::fcntl(fd, libc::F_GETFD) == -1 {
                    libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
                }
            }
        }
    }
    note
};

pub fn pipe_was_ignored() -> bool {
    PIPE_WAS_IGNORED.load(Ordering::Relaxed)
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only queries.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_default(signal: c_int) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// As kill(2): a negative `target` is a group. Returns whether the signal was sent.
pub fn kill(target: i32, signal: c_int) -> bool {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(target, signal) == 0 }
}

/// Lets a blocked signal take its default action on this process, and blocks it again.
pub fn suffer(signal: c_int) {
    set_default(signal);
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set: libc::sigset_t = *SigSet::empty().as_ref();
        libc::sigaddset(&raw mut set, signal);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
    }
}

/// Lets the async runtime wait for a descriptor to be readable.
pub fn awaitable<T: AsRawFd + Into<OwnedFd>>(fd: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: `T` owns its descriptor, which so stays open and the same for as long as it is kept.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// A child that has ended or stopped. `Err` if there are no children at all.
pub fn reap() -> Result<Option<(Pid, ExitStatus)>, Errno> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status))))
}

/// Runs `body` in a copy of this process. It may allocate, but must take no other lock that
/// another thread could have held, such as that of standard error.
pub fn fork(body: impl FnOnce()) -> Result<Pid, Errno> {
    // SAFETY: libc makes its allocator usable in the child, and the guard uses only that and system calls.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            // Nothing may unwind or return into the parent's frames.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            // SAFETY: it ends the process, without the parent's exit handlers.
            unsafe { libc::_exit(0) }
        }
    }
}

/// In a fork, closes the descriptors up to `last` that would not pass to the job, so that the
/// guard does not keep a connection or a pipe open after cronlock has closed it.
pub fn close_our_own_except<'a>(kept: impl Iterator<Item = BorrowedFd<'a>>, last: RawFd) {
    let kept: Vec<_> = kept.map(|fd| fd.as_raw_fd()).collect();
    for fd in (3..=last).filter(|fd| !kept.contains(fd)) {
        // SAFETY: their owners are in the parent's frames and threads, which never run in a fork.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == libc::FD_CLOEXEC {
                libc::close(fd);
            }
        }
    }
}

/// The signal state that cronlock was started with, where cronlock changes it.
#[derive(Clone, Copy)]
pub struct Inherited {
    pub mask: SigSet,
    pub child_ignored: bool,
}

/// Makes the command start in a group of its own with the `inherited` signal state. The kernel
/// will KILL that group if either end of the `tripwire` pipe is closed while the other is open.
pub fn prepare(command: &mut Command, inherited: Inherited, tripwire: [BorrowedFd; 2]) {
    let ends = tripwire.map(|end| end.as_raw_fd());
    let ignored = [(libc::SIGCHLD, inherited.child_ignored), (libc::SIGPIPE, pipe_was_ignored())];
    let in_child = move || -> io::Result<()> {
        // SAFETY: these calls take plain numbers and install no handler.
        unsafe {
            Errno::result(libc::setpgid(0, 0))?;
            for end in ends {
                Errno::result(libc::fcntl(end, libc::F_SETOWN, -libc::getpid()))?;
                Errno::result(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
                Errno::result(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
            }
            for (signal, was_ignored) in ignored {
                libc::signal(signal, if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
        }
        Ok(inherited.mask.thread_set_mask()?)
    };
    // SAFETY: the closure makes only async-signal-safe calls, and does not allocate.
    unsafe { command.pre_exec(in_child) };
}
