//! Running a command so that it cannot outlive its lease. Nothing here touches the network.
//!
//! ```text
//! cronlock ── guard ── command ── its children
//! ```

mod capture;
mod channel;
mod guard;
mod launch;
mod program;
mod supervisor;
mod sys;
mod terminal;

use std::cell::Cell;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::capture::{Capture, Pipes};
use self::channel::{Channel, Event, Order};
use self::launch::Launch;
pub use self::program::Program;
pub use self::supervisor::Supervisor;
use self::terminal::{Remedy, Terminal};
use crate::clock::Moment;
use crate::lock::Deadline;
use crate::procfs;

/// After a guard's death, how often the rest of its job is looked for and killed.
const SWEEPS_FOR_ORPHANS: u32 = 100;
/// Start times in /proc are rounded down to this, or finer.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Changes to our own environment. `None` removes the variable.
pub type Environment = Vec<(&'static str, Option<String>)>;

pub struct Spec<'a> {
    pub program: &'a Program,
    pub environment: Environment,
    pub streams: Streams,
    /// Nothing is to follow this job, so cronlock need not see a Ctrl-C itself.
    pub is_last: bool,
    /// `None` lets the job outlive its lease.
    pub deadline: Option<Deadline>,
    pub timeout: Option<Duration>,
    /// From TERM to KILL.
    pub kill_after: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    Inherited,
    Captured,
    /// No input, and all output on standard error.
    Aside,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Code(u8),
    Signal(i32),
}

/// Why cronlock ended a job. A later one outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    TimedOut,
    Stopped,
    Lost,
    GuardDied,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// It is missing only where there is a `cause`.
    pub status: Option<Status>,
    pub cause: Option<Cause>,
}

impl Status {
    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => u8::try_from(128 + signal).unwrap_or(u8::MAX),
        }
    }

    /// Ends this process in the same way. A shell stops its loop on Ctrl-C only if we die of it.
    pub fn imitate(self) -> ! {
        if let Self::Signal(signal) = self {
            // The job's core file is the one that matters. PID 1 survives this.
            let _ = nix::sys::prctl::set_dumpable(false);
            sys::suffer(getpid().as_raw(), signal);
        }
        std::process::exit(self.code().into())
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        let code = || Self::Code(status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        status.signal().map_or_else(code, Self::Signal)
    }
}

fn is_request_to_stop(signal: i32) -> bool {
    matches!(signal, libc::SIGTERM | libc::SIGINT | libc::SIGHUP | libc::SIGQUIT)
}

/// A guard, as cronlock sees it.
struct Guarded {
    pid: Pid,
    channel: AsyncFd<Channel<Order, Event>>,
    /// The job's group, once it is known.
    group: Cell<Option<Pid>>,
    has_ended: Cell<bool>,
}

impl Guarded {
    fn order(&self, order: &Order) {
        self.channel.get_ref().send(order);
    }
}

pub struct Job<'a> {
    supervisor: &'a Supervisor,
    guard: Rc<Guarded>,
    capture: Cell<Option<Capture>>,
    started: Moment,
}

impl<'a> Job<'a> {
    /// An error means that the command was not started.
    pub fn start(supervisor: &'a Supervisor, spec: &Spec) -> io::Result<Self> {
        let pipes = (spec.streams == Streams::Captured).then(Pipes::new).transpose()?;
        let (readers, writers) = pipes.map(|pipes| (pipes.readers, pipes.writers)).unzip();
        let capture = readers.map(|readers| Capture::start(readers, supervisor.inherited)).transpose()?;
        let (ours, guards) = channel::pair()?;
        let channel = sys::awaitable(ours)?;

        let (cronlock, started) = (getpid(), Moment::now());
        let launch = Launch {
            spec,
            inherited: supervisor.inherited,
            writers,
            foreground: spec.is_last && Terminal::is_ours_alone(),
        };
        let pid = sys::fork(|| guard::run(launch, cronlock, &guards))?;
        let guard = Rc::new(Guarded { pid, channel, group: Cell::new(None), has_ended: Cell::new(false) });
        supervisor.guards.borrow_mut().push(guard.clone());
        supervisor.has_started_a_job.set(true);
        Ok(Self { supervisor, guard, capture: Cell::new(capture), started })
    }

    pub fn extend(&self, deadline: Deadline) {
        self.guard.order(&Order::Extend(deadline));
    }

    /// TERM to the whole tree now, and KILL after `grace`.
    pub fn end(&self, cause: Cause, grace: Duration) {
        self.guard.order(&Order::End(cause, grace));
    }

    pub fn age(&self) -> Duration {
        Moment::now().since(self.started)
    }

    /// Returns once the job is over. An error means that the command could not be executed.
    pub async fn wait(&self) -> io::Result<Ending> {
        let mut hang_ups = [libc::SIGHUP].into_iter();
        let ending = loop {
            match self.guard.channel.async_io(Interest::READABLE, Channel::receive).await {
                Ok(Event::Started(group)) => self.guard.group.set(Some(Pid::from_raw(group))),
                Ok(Event::Suspended(signal)) => {
                    match self.terminal().and_then(|(terminal, group)| terminal.follow(group, signal)) {
                        Some(Remedy::Continue) => self.guard.order(&Order::Forward(libc::SIGCONT)),
                        Some(Remedy::HangUp) => {
                            self.guard.order(&Order::Forward(hang_ups.next().unwrap_or(libc::SIGKILL)))
                        }
                        None => {}
                    }
                }
                Ok(Event::CannotStart(errno)) => break Err(io::Error::from_raw_os_error(errno)),
                Ok(Event::Ended(ending)) => break Ok(ending),
                Err(_) => break Ok(self.kill_orphans().await),
            }
        };
        self.guard.has_ended.set(true);
        if self.terminal().is_some_and(|(terminal, group)| terminal.take_back(group))
            && let Ok(Ending {
                status: Some(Status::Signal(signal @ (libc::SIGINT | libc::SIGQUIT))), ..
            }) = ending
        {
            // The keys were meant for us and for a calling script too.
            sys::kill(0, signal);
            self.supervisor.forward(signal, None);
        }
        ending
    }

    fn terminal(&self) -> Option<(Terminal, Pid)> {
        Terminal::open().zip(self.guard.group.get())
    }

    /// The end of the job's output, if it was captured.
    pub async fn output(&self) -> Option<String> {
        let (text, copiers) = self.capture.take()?.finish().await;
        self.supervisor.copiers.borrow_mut().extend(copiers);
        Some(text)
    }

    /// The guard's death has killed the job's group. What had left the group is now our child.
    async fn kill_orphans(&self) -> Ending {
        let is_other_guard = |pid| {
            self.supervisor
                .guards
                .borrow()
                .iter()
                .any(|guard| guard.pid.as_raw() == pid && guard.pid != self.guard.pid)
        };
        let is_ours =
            |child: &procfs::Stat| child.started() + CLOCK_TICK > self.started && !is_other_guard(child.pid);
        for _ in 0..SWEEPS_FOR_ORPHANS {
            if !sys::kill_all(&procfs::descendants(is_ours)) {
                break;
            }
            tokio::time::sleep(CLOCK_TICK).await;
        }
        Ending { status: None, cause: Some(Cause::GuardDied) }
    }
}
