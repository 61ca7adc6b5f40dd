//! Running a command so that it cannot outlive its lease. Nothing here touches the network.
//!
//! ```text
//! cronlock ── guard ── command ── its children
//! ```

mod capture;
mod channel;
mod guard;
mod program;
mod supervisor;
mod sys;
mod terminal;

use std::cell::Cell;
use std::io::{self, PipeWriter};
use std::os::fd::BorrowedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::capture::{Capture, Pipes};
use self::channel::{Channel, Event, Order};
pub use self::program::Program;
pub use self::supervisor::Supervisor;
use self::terminal::Terminal;
use crate::clock::Moment;
use crate::lock::Deadline;
use crate::procfs;

/// After a guard's death, how often the rest of its job is looked for and killed.
const SWEEPS_FOR_ORPHANS: u32 = 100;
/// Start times in /proc are rounded down to this, or finer.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Spec<'a> {
    pub program: &'a Program,
    /// `None` removes the variable.
    pub environment: Vec<(&'static str, Option<String>)>,
    pub streams: Streams,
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
            sys::suffer(signal);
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
        let capture = readers.map(Capture::start).transpose()?;
        let (ours, guards) = channel::pair()?;
        let channel = sys::awaitable(ours)?;

        let (cronlock, started) = (getpid(), Moment::now());
        let launch = Launch { spec, inherited: supervisor.inherited, writers };
        let pid = sys::fork(|| guard::run(&launch, cronlock, &guards))?;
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
        let mut terminal = None;
        let ending = loop {
            match self.guard.channel.async_io(Interest::READABLE, Channel::receive).await {
                Ok(Event::Started(group)) => self.guard.group.set(Some(Pid::from_raw(group))),
                Ok(Event::Suspended(signal)) => {
                    terminal = terminal.or_else(Terminal::open);
                    if terminal
                        .as_ref()
                        .zip(self.guard.group.get())
                        .is_some_and(|(tty, group)| tty.follow(group, signal))
                    {
                        self.guard.order(&Order::Forward(libc::SIGCONT));
                    }
                }
                Ok(Event::CannotStart(errno)) => break Err(io::Error::from_raw_os_error(errno)),
                Ok(Event::Ended(ending)) => break Ok(ending),
                Err(_) => break Ok(self.kill_orphans().await),
            }
        };
        self.guard.has_ended.set(true);
        // A job may also take the terminal by itself, as a shell does.
        if let Some((terminal, group)) = terminal.or_else(Terminal::open).zip(self.guard.group.get()) {
            terminal.take_back(group);
        }
        ending
    }

    /// The end of the job's output, if it was captured.
    pub async fn output(&self) -> Option<String> {
        Some(self.capture.take()?.finish().await)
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
            let orphans = procfs::descendants(is_ours);
            if orphans
                .iter()
                .filter(|orphan| sys::kill(orphan.pid, libc::SIGKILL) && !orphan.is_zombie)
                .count()
                == 0
            {
                break;
            }
            tokio::time::sleep(CLOCK_TICK).await;
        }
        Ending { status: None, cause: Some(Cause::GuardDied) }
    }
}

/// All that a guard needs to start the command.
struct Launch<'a> {
    spec: &'a Spec<'a>,
    inherited: sys::Inherited,
    writers: Option<[PipeWriter; 2]>,
}

impl Launch<'_> {
    fn spawn(&self, tripwire: [BorrowedFd; 2]) -> io::Result<i32> {
        match self.spawn_as(self.spec.program, tripwire) {
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
                self.spawn_as(&self.spec.program.through_shell(), tripwire)
            }
            result => result,
        }
    }

    fn spawn_as(&self, program: &Program, tripwire: [BorrowedFd; 2]) -> io::Result<i32> {
        let mut command = Command::new(&program.path);
        command.arg0(&program.name).args(&program.arguments);
        for (name, value) in &self.spec.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some([out, err]) = &self.writers {
            command.stdout(out.try_clone()?).stderr(err.try_clone()?);
        } else if self.spec.streams == Streams::Aside {
            command.stdin(Stdio::null()).stdout(io::stderr());
        }
        sys::prepare(&mut command, self.inherited, tripwire);
        Ok(command.spawn()?.id().cast_signed())
    }
}
