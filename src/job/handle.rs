//! A job, as cronlock sees it from above its guard.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, getpgid, getpid};
use tokio::io::Interest;
use tokio::sync::watch;
use tokio::time::sleep;

use super::capture::{Capture, Pipes};
use super::channel::{self, Channel, Event};
use super::launch::JobStart;
use super::program::Program;
use super::spec::{Cause, Ending, Order, Spec, Streams, Survivor};
use super::supervisor::{Guarded, Supervisor};
use super::terminal::{Remedy, Terminal};
use super::{guard, sys};
use crate::clock::Moment;
use crate::exit::Status;
use crate::lock::Excerpt;
use crate::procfs;

/// After a guard's death, the rest of its job is looked for and killed this often in quick succession.
const QUICK_SWEEPS: u32 = 100;
const SLOW_SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Nothing tells us when a command that has the terminal changes its group, so we look.
const LOOK_AT_GROUP_EVERY: Duration = Duration::from_millis(50);
/// Start times in /proc are rounded down to this, or finer.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Job<'a> {
    supervisor: &'a Supervisor,
    guard: Rc<Guarded>,
    capture: RefCell<Option<Capture>>,
    started: Moment,
    /// The group that the command was last seen in.
    group: Cell<Pid>,
    may_have_terminal: Cell<bool>,
    survivor: watch::Sender<Option<Survivor>>,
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
        let foreground = spec.is_last && Terminal::is_ours_alone();
        let launch = JobStart { program, spec, inherited: supervisor.inherited, writers, foreground };
        let pid = sys::fork(|| guard::run(launch, cronlock, &guards))?;
        let guard = Rc::new(Guarded { pid, channel, command: Cell::new(None), has_ended: Cell::new(false) });
        supervisor.guards.borrow_mut().push(guard.clone());
        supervisor.has_started_a_job.set(true);
        Ok(Self {
            supervisor,
            guard,
            capture: RefCell::new(capture),
            started,
            group: Cell::new(pid),
            may_have_terminal: Cell::new(foreground),
            survivor: watch::Sender::new(None),
        })
    }

    pub fn order(&self, order: &Order) {
        self.guard.order(order);
    }

    /// Returns once the job is over. An error means that the command could not be executed.
    pub async fn wait(&self) -> io::Result<Ending> {
        let mut hang_ups = [libc::SIGHUP].into_iter();
        let ending = loop {
            match self.next_event().await {
                Ok(Event::Started(command)) => self.guard.command.set(Some(Pid::from_raw(command))),
                Ok(Event::Survived(survivor)) => _ = self.survivor.send_replace(Some(survivor)),
                Ok(Event::Suspended(signal)) => {
                    let Some(terminal) = Terminal::open() else { continue };
                    self.may_have_terminal.set(true);
                    self.follow_command();
                    match terminal.follow(self.group.get(), signal) {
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
        if Terminal::open().is_some_and(|terminal| self.guard.groups().any(|group| terminal.take_back(group)))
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

    /// Returns if a part of the job outlives KILL. [`Job::wait`] finds that out, and goes on waiting.
    pub async fn survivor(&self) -> Survivor {
        let seen = self.survivor.subscribe().wait_for(Option::is_some).await.ok().and_then(|seen| *seen);
        seen.unwrap_or(Survivor { pid: None })
    }

    async fn next_event(&self) -> io::Result<Event> {
        loop {
            tokio::select! {
                biased;
                event = self.guard.channel.async_io(Interest::READABLE, Channel::receive) => return event,
                () = sleep(LOOK_AT_GROUP_EVERY), if self.may_have_terminal.get() => self.follow_command(),
            }
        }
    }

    /// The terminal goes with a command that makes a group of its own, as `timeout` does.
    fn follow_command(&self) {
        let Some(command) = self.guard.command.get() else { return };
        if self.group.get() != command && getpgid(Some(command)) == Ok(command) {
            let former = self.group.replace(command);
            if Terminal::open().is_some_and(|terminal| terminal.pass_on(former, command)) {
                // It may have tried to read meanwhile, and been suspended for that.
                self.guard.order(&Order::Forward(libc::SIGCONT));
            }
        }
    }

    /// The end of what the running job has written, if that is captured.
    pub fn output_so_far(&self) -> Excerpt {
        self.capture.borrow().as_ref().map(Capture::so_far).unwrap_or_default()
    }

    /// The end of the job's output, if it was captured.
    pub async fn output(&self) -> Option<Excerpt> {
        let (excerpt, copiers) = self.capture.take()?.finish().await;
        self.supervisor.copiers.borrow_mut().extend(copiers);
        Some(excerpt)
    }

    /// The guard's death has killed the job's groups. What had left them is now our child.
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
        let mut sweeps = 0_u32;
        loop {
            let orphans = procfs::descendants(is_ours);
            sys::kill_all(&orphans);
            let Some(alive) = orphans.iter().find(|orphan| !orphan.is_zombie) else { break };
            sweeps = sweeps.saturating_add(1);
            if sweeps == QUICK_SWEEPS {
                self.survivor.send_replace(Some(Survivor { pid: Some(alive.pid) }));
            }
            sleep(if sweeps < QUICK_SWEEPS { CLOCK_TICK } else { SLOW_SWEEP_EVERY }).await;
        }
        Ending { status: None, cause: Some(Cause::GuardDied), usage: None }
    }
}
