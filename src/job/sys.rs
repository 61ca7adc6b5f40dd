//! The only unsafe code: calls that have no safe wrapper, or none that takes real-time signals.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use libc::c_int;
use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::procfs::Stat;

/// The libc crate lacks it on most targets.
const F_SETSIG: c_int = 10;

// With the unwinder linked in, there is one shared library less to load at each start.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "+whole-archive,-bundle")]
unsafe extern "C" {}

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

/// glibc gives each thread a heap of its own. Ours take turns, and can reuse each other's pages.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes plain numbers, and is called before any thread is started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Has the command lead a session of its own, with no terminal.
pub fn in_new_session(command: &mut Command) {
    // SAFETY: setsid(2) is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
}

/// Every signal that a caller can send. musl leaves out 34, which is RTMIN to the host's programs.
/// It keeps that for changing the ids of a process with threads, which a supervisor never does.
pub fn all_signals() -> SigSet {
    // musl also unblocks it at the first attempt to start a thread, so that must be over before it is
    // blocked. An attempt that fails for want of a stack is much quicker.
    if cfg!(target_env = "musl") {
        let _ = std::thread::Builder::new()
            .stack_size(usize::MAX / 8)
            .spawn(|| ())
            .map(std::thread::JoinHandle::join);
    }
    with_signal(SigSet::all(), 34)
}

/// As sigaddset(3), which in musl refuses 34.
fn with_signal(set: SigSet, signal: c_int) -> SigSet {
    const WIDTH: usize = libc::c_ulong::BITS as usize;
    let bit = signal.clamp(1, libc::SIGRTMAX()) as usize - 1;
    let mut set = *set.as_ref();
    // SAFETY: on Linux a set is an array of words with a bit for each signal, and any bits are valid.
    unsafe {
        *(&raw mut set).cast::<libc::c_ulong>().add(bit / WIDTH) |= 1 << (bit % WIDTH);
        SigSet::from_sigset_t_unchecked(set)
    }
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

/// Returns whether any of them was alive and could be killed.
pub fn kill_all(processes: &[Stat]) -> bool {
    processes.iter().filter(|process| kill(process.pid, libc::SIGKILL) && !process.is_zombie).count() > 0
}

/// Sends a blocked signal to `target`, which is this process or its group, and lets it take its
/// default action here. It is sent once, so a CONT that comes before we have stopped cancels it.
/// Returns whether we were suspended and continued, which never happens in an orphaned group.
pub fn raise_default(target: i32, signal: c_int) -> bool {
    set_default(signal);
    kill(target, signal);
    // SAFETY: the set is initialised before it is used.
    unsafe {
        let mut set: libc::sigset_t = *with_signal(SigSet::empty(), signal).as_ref();
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, std::ptr::null_mut());
        libc::sigpending(&raw mut set) == 0 && libc::sigismember(&raw const set, libc::SIGCONT) == 1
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
    // SAFETY: under the allocator's lock, it registers handlers for fork, and only the first time.
    #[cfg(target_env = "musl")]
    unsafe {
        dlmalloc::enable_alloc_after_fork();
    }
    // SAFETY: glibc, musl since 1.2.2 and now dlmalloc hold the allocator's lock over a fork and free it
    // in the child. The guard uses only the allocator and system calls.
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

/// Has the kernel KILL `group` when the far end of a pipe is closed. The group need not exist yet,
/// so long as a process has its id.
pub fn kill_on_event(end: &OwnedFd, group: Pid) -> Result<(), Errno> {
    // SAFETY: these calls take plain numbers.
    unsafe {
        Errno::result(libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, -group.as_raw()))?;
        Errno::result(libc::fcntl(end.as_raw_fd(), F_SETSIG, libc::SIGKILL))?;
        Errno::result(libc::fcntl(end.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC)).map(drop)
    }
}

/// A child that has ended at once. Until it is dropped it counts as a member of its process group.
pub struct Zombie(pub Pid);

impl Zombie {
    /// It copies no memory, so it costs far less than a fork. The calling thread must have all signals blocked.
    pub fn new() -> Result<Self, Errno> {
        let mut stack = [0; 16 << 10];
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread is suspended until the child has ended, which is all that the child does.
        unsafe { clone(Box::new(|| 0), &mut stack, flags, Some(libc::SIGCHLD)) }.map(Self)
    }
}

impl Drop for Zombie {
    fn drop(&mut self) {
        let _ = waitpid(self.0, None);
    }
}

/// How a program is to be started.
pub struct Exec<'a> {
    pub path: &'a CStr,
    pub arguments: &'a [CString],
    pub environment: &'a [&'a CStr],
    pub inherited: Inherited,
    /// Replacements for standard input, output and error.
    pub streams: [Option<BorrowedFd<'a>>; 3],
    /// What the child does first. It may make system calls, and nothing else.
    pub first: &'a dyn Fn() -> Result<(), Errno>,
}

impl Exec<'_> {
    /// As posix_spawn(3) does it, which cannot set a tripwire: the child borrows our memory until
    /// it has called execve, so no page is copied. The calling thread must have all signals blocked.
    pub fn spawn(&self) -> io::Result<Pid> {
        let end = [std::ptr::null()];
        let arguments: Vec<_> = self.arguments.iter().map(|text| text.as_ptr()).chain(end).collect();
        let environment: Vec<_> = self.environment.iter().map(|text| text.as_ptr()).chain(end).collect();
        let failure = AtomicI32::new(0);
        let in_child = Box::new(|| {
            let error = self.prepare().err().unwrap_or_else(|| {
                // SAFETY: both lists end in a null, and point at strings that outlive the call.
                unsafe { libc::execve(self.path.as_ptr(), arguments.as_ptr(), environment.as_ptr()) };
                Errno::last()
            });
            failure.store(error as i32, Ordering::Relaxed);
            127
        });
        let mut stack = [0; 16 << 10];
        // SAFETY: this thread is suspended until the child has gone on or ended. The child makes only
        // system calls, within its stack, and has no signal handler that could run.
        let child = unsafe {
            clone(in_child, &mut stack, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD))
        }?;
        match failure.into_inner() {
            0 => Ok(child),
            errno => {
                let _ = waitpid(child, None);
                Err(io::Error::from_raw_os_error(errno))
            }
        }
    }

    fn prepare(&self) -> Result<(), Errno> {
        let ignored = [
            (libc::SIGCHLD, self.inherited.child_ignored),
            (libc::SIGPIPE, PIPE_WAS_IGNORED.load(Ordering::Relaxed)),
        ];
        (self.first)()?;
        // SAFETY: these calls take plain numbers, install no handler, and change only the child.
        unsafe {
            for (stream, replacement) in (0..).zip(self.streams) {
                replacement.map(|fd| Errno::result(libc::dup2(fd.as_raw_fd(), stream))).transpose()?;
            }
            for (signal, was_ignored) in ignored {
                libc::signal(signal, if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
        }
        self.inherited.mask.thread_set_mask()
    }
}
