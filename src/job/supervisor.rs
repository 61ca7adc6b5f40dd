//! cronlock's own signals. They are all blocked and read in one place, so there are no handlers.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::rc::Rc;

use libc::{
    SIGCHLD, SIGCONT, SIGINT, SIGPIPE, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, signalfd_siginfo,
};
use nix::sys::prctl;
use nix::sys::signal::{SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpid, getppid};
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use super::capture::Copier;
use super::channel::{Channel, Event};
use super::spec::{Order, is_request_to_stop};
use super::sys::{self, Inherited};
use super::terminal::Terminal;
use crate::exit::Status;

/// A guard, as cronlock sees it.
pub(super) struct Guarded {
    pub pid: Pid,
    pub channel: AsyncFd<Channel<Order, Event>>,
    /// `None` until it has been started.
    pub command: Cell<Option<Pid>>,
    /// False before it is given its job, and after that is over.
    pub has_job: Cell<bool>,
}

impl Guarded {
    /// The job's process groups: the first, which has the guard's id, and one that the command may make.
    pub fn groups(&self) -> impl Iterator<Item = Pid> {
        [self.pid].into_iter().chain(self.command.get())
    }

    pub fn order(&self, order: &Order) {
        self.channel.get_ref().send(order);
    }
}

pub struct Supervisor {
    pub(super) inherited: Inherited,
    /// The guards that have not been reaped.
    pub(super) guards: RefCell<Vec<Rc<Guarded>>>,
    pub(super) has_started_a_job: Cell<bool>,
    /// Captured output that is still on its way to a slow reader.
    pub(super) copiers: RefCell<Vec<Copier>>,
    signals: AsyncFd<SignalFd>,
    interrupt: watch::Sender<Option<i32>>,
    /// A parent whose death counts as TERM.
    parent: Cell<Option<Pid>>,
    /// Whether KILL follows a TERM or an INT.
    insists: Cell<bool>,
}

impl Supervisor {
    /// Call it before any thread is started, so that they all inherit the mask.
    pub fn new() -> io::Result<Self> {
        sys::use_one_heap();
        let all = sys::all_signals();
        let inherited = Inherited {
            mask: all.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            child_ignored: sys::is_ignored(SIGCHLD),
        };
        // While it is ignored, the kernel throws away the job's status.
        sys::set_default(SIGCHLD);
        prctl::set_child_subreaper(true)?;
        Ok(Self {
            inherited,
            guards: RefCell::default(),
            has_started_a_job: Cell::new(false),
            copiers: RefCell::default(),
            signals: sys::awaitable(SignalFd::with_flags(
                &all,
                SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
            )?)?,
            interrupt: watch::Sender::new(None),
            parent: Cell::new(None),
            insists: Cell::new(false),
        })
    }

    /// For CI, where TERM or INT is a cancel, and the runner will soon kill us with the lock unreleased.
    /// A cancel may also kill the step's shell and signal nobody else. A shell that started us with
    /// `&` has ignored INT, and may well end first.
    pub fn heed_cancels(&self) -> io::Result<()> {
        self.insists.set(true);
        if !sys::is_ignored(SIGINT) {
            self.parent.set(Some(getppid()));
            // It also comes when a mere thread of the parent ends, so it is only a cue to look.
            prctl::set_pdeathsig(Signal::SIGCHLD)?;
        }
        Ok(())
    }

    /// Handles signals for as long as it is polled.
    pub async fn serve(&self) -> Infallible {
        while let Ok(mut ready) = self.signals.readable().await {
            ready.clear_ready();
            self.handle_pending();
        }
        std::future::pending().await
    }

    /// The signal that asked cronlock to stop, if one has come.
    pub fn interruption(&self) -> Option<i32> {
        self.handle_pending();
        *self.interrupt.borrow()
    }

    pub async fn interrupted(&self) {
        let _ = self.interrupt.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until all captured output has been passed on, or we are asked to stop.
    pub async fn drain_output(&self) {
        tokio::select! {
            _ = futures_util::future::join_all(self.copiers.take()) => {}
            () = self.interrupted() => {}
        }
    }

    fn handle_pending(&self) {
        while let Ok(Some(info)) = self.signals.get_ref().read_signal() {
            self.handle(&info);
        }
    }

    fn handle(&self, info: &signalfd_siginfo) {
        let (signal, sender) = (info.ssi_signo.cast_signed(), Pid::from_raw(info.ssi_pid.cast_signed()));
        match signal {
            SIGCHLD => self.reap(),
            SIGPIPE => {}
            // Our own files raise XFSZ, and we signal our own group at times.
            _ if sender == getpid() || sys::is_ignored(signal) => {}
            SIGTTIN | SIGTTOU => {
                if let Some(terminal) = Terminal::open() {
                    self.running()
                        .iter()
                        .flat_map(|job| job.groups())
                        .for_each(|group| terminal.return_to_neighbour(group));
                }
            }
            _ => self.forward(signal, Some(sender).filter(|pid| pid.as_raw() > 0)),
        }
    }

    pub(super) fn forward(&self, signal: i32, sender: Option<Pid>) {
        let (jobs, senders_group) = (self.running(), sender.and_then(|pid| getpgid(Some(pid)).ok()));
        for job in jobs.iter().filter(|job| job.groups().all(|group| Some(group) != senders_group)) {
            job.order(&Order::Forward(signal));
            if self.insists.get() && matches!(signal, SIGTERM | SIGINT) {
                job.order(&Order::Insist);
            }
        }
        let is_fatal = !matches!(signal, SIGCONT | SIGTSTP | SIGURG | SIGWINCH);
        if is_request_to_stop(signal) || (is_fatal && !self.has_started_a_job.get()) {
            self.interrupt.send_modify(|first| *first = first.or(Some(signal)));
        } else if signal == SIGTSTP && jobs.is_empty() && Terminal::open().is_some() {
            sys::raise_default(getpid().as_raw(), SIGTSTP);
        }
    }

    fn running(&self) -> Vec<Rc<Guarded>> {
        self.guards.borrow().iter().filter(|guard| guard.has_job.get()).cloned().collect()
    }

    /// Reaps any child, since as PID 1 we get orphans that we never started.
    fn reap(&self) {
        while let Ok(Some((pid, status))) = sys::reap() {
            let mut guards = self.guards.borrow_mut();
            if status.stopped_signal().is_none() {
                guards.retain(|guard| guard.pid != pid);
            } else if guards.iter().any(|guard| guard.pid == pid) {
                sys::kill(pid.as_raw(), SIGCONT);
            }
        }
        if self.parent.get().is_some_and(|parent| parent != getppid()) {
            self.parent.set(None);
            self.forward(SIGTERM, None);
        }
    }
}

impl Drop for Supervisor {
    /// A container's PID 1 may never reap what we leave.
    fn drop(&mut self) {
        for guard in self.guards.take().iter().filter(|guard| !guard.has_job.get()) {
            while let Ok(WaitStatus::Stopped(..)) = waitpid(guard.pid, Some(WaitPidFlag::WUNTRACED)) {
                sys::kill(guard.pid.as_raw(), SIGCONT);
            }
        }
    }
}

/// Ends this process as the job ended. A shell stops its loop on Ctrl-C only if we die of it.
pub fn exit_like(status: Status) -> ! {
    if let Status::Signal(signal) = status {
        // The job's core file is the one that matters. PID 1 survives this.
        let _ = prctl::set_dumpable(false);
        sys::raise_default(getpid().as_raw(), signal);
    }
    std::process::exit(status.code().into())
}
