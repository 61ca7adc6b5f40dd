//! A job, as cronlock sees it from above its guard.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, getpid};
use tokio::io::Interest;

use super::capture::{Capture, Pipes};
use super::channel::{self, Channel, Event};
use super::launch::Launch;
use super::program::Program;
use super::spec::{Cause, Ending, Order, Spec, Streams};
use super::supervisor::{Guarded, Supervisor};
use super::terminal::{Remedy, Terminal};
use super::{guard, sys};
use crate::clock::Moment;
use crate::exit::Status;
use crate::procfs;

/// After a guard's death, how often the rest of its job is looked for and killed.
const SWEEPS_FOR_ORPHANS: u32 = 100;
/// Start times in /proc are rounded down to this, or finer.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Job<'a> {
    supervisor: &'a Supervisor,
    guard: Rc<Guarded>,
    capture: Cell<Option<Capture>>,
    started: Moment,
}

impl<'a> Job<'a> {
    /// An error means that the command was not started.
    pub fn start(supervisor: &'a Supervisor, program: &Program, spec: &Spec) -> io::Result<Self> {
        let pipes = (spec.streams == Streams::Captured).then(Pipes::new).transpose()?;
        let (readers, writers) = pipes.map(|pipes| (pipes.readers, pipes.writers)).unzip();
        let capture = readers.map(|readers| Capture::start(readers, supervisor.inherited)).transpose()?;
        let (ours, guards) = channel::pair()?;
        let channel = sys::awaitable(ours)?;

        let (cronlock, started) = (getpid(), Moment::now());
        let launch = Launch {
            program,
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

    pub fn order(&self, order: &Order) {
        self.guard.order(order);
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
