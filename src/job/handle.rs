//! A job, as cronlock sees it from above its guard.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::{Pid, getpgid};
use tokio::io::Interest;
use tokio::sync::watch;
use tokio::time::sleep;

use super::capture::Capture;
use super::channel::{Assignment, Channel, Event};
use super::idle::IdleGuard;
use super::program::Program;
use super::spec::{Cause, Ending, Order, Spec, Survivor};
use super::supervisor::{Guarded, Supervisor};
use super::sys;
use super::terminal::{Remedy, Terminal};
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
        let mut idle = IdleGuard::new(supervisor, program, spec.streams)?;
        let job = Self::of(&mut idle)?;
        match job.assign(spec) {
            // The guard could not get ready, and `wait` will hear why.
            Err(error) if has_hung_up(&error) => Ok(job),
            result => result.map(|()| job),
        }
    }

    /// The same under a guard that was made ahead. `None` if that will not do, as when it has been
    /// killed meanwhile. The command was then not started.
    pub fn start_under(mut idle: IdleGuard<'a>, spec: &Spec) -> Option<Self> {
        let job = idle.suits(spec.streams).then(|| Self::of(&mut idle).ok())??;
        job.assign(spec).ok().map(|()| job)
    }

    fn of(idle: &mut IdleGuard<'a>) -> io::Result<Self> {
        let supervisor = idle.supervisor;
        let capture = idle.readers.take().map(|readers| Capture::start(readers, supervisor.inherited));
        Ok(Self {
            supervisor,
            guard: idle.guard.clone(),
            capture: RefCell::new(capture.transpose()?),
            started: Moment::now(),
            group: Cell::new(idle.guard.pid),
            may_have_terminal: Cell::new(false),
            survivor: watch::Sender::new(None),
        })
    }

    fn assign(&self, spec: &Spec) -> io::Result<()> {
        let foreground = spec.is_last && Terminal::is_ours_alone();
        self.guard.channel.get_ref().assign(&Assignment { spec: spec.clone(), foreground })?;
        self.guard.has_job.set(true);
        self.supervisor.has_started_a_job.set(true);
        self.may_have_terminal.set(foreground);
        Ok(())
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
        self.guard.has_job.set(false);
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
        // The guard may be older than the job, and may not have passed its children on to us yet.
        let is_ours = |child: &procfs::Stat| {
            child.pid == self.guard.pid.as_raw()
                || (child.started() + CLOCK_TICK > self.started && !is_other_guard(child.pid))
        };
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

fn has_hung_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}
