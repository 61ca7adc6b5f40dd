//! The guard: a process between cronlock and the job, which ends the job on time whatever becomes
//! of cronlock. It is the job's parent and adopts its orphans, so no descendant slips away.
//! It does no network call and writes no log.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use libc::{SIGCONT, SIGKILL, SIGTERM};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeSpec;
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::timerfd::{self, TimerFd, TimerFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, getpgid, getppid, pipe2, setpgid};

use super::channel::{Channel, Event, Order};
use super::{Cause, Ending, Launch, Spec, Status, is_request_to_stop, sys};
use crate::clock::Moment;
use crate::lock::Deadline;
use crate::procfs;

/// A process may fork between the walk of the tree and its KILL, so KILL is sent until none is left.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(10);

/// The whole life of a guard. It starts with every signal blocked, and keeps them so.
pub fn run(launch: &Launch, cronlock: Pid, channel: &Channel<Event, Order>) {
    match Guard::start(launch, cronlock, channel) {
        Ok(Some(guard)) => channel.send(&Event::Ended(guard.watch())),
        Ok(None) => channel.send(&Event::Ended(Ending { status: None, cause: Some(Cause::Lost) })),
        Err(error) => channel.send(&Event::CannotStart(error.raw_os_error().unwrap_or(libc::EINVAL))),
    }
}

struct Guard<'a> {
    spec: &'a Spec<'a>,
    channel: &'a Channel<Event, Order>,
    /// `None` once it is gone.
    cronlock: Option<Pid>,
    alarms: Alarms,
    /// If the guard dies, the kernel closes these and kills the job's group.
    tripwire: (OwnedFd, OwnedFd),
    /// The command, and its group.
    pid: i32,
    /// `None` until the command has been reaped.
    status: Option<Status>,
    deadline: Option<Deadline>,
    timeout_at: Option<Moment>,
    kill_at: Option<Moment>,
    cause: Option<Cause>,
    was_asked_to_stop: bool,
}

impl<'a> Guard<'a> {
    /// `None` if the lease is too far gone to start on.
    fn start(
        launch: &'a Launch,
        cronlock: Pid,
        channel: &'a Channel<Event, Order>,
    ) -> io::Result<Option<Self>> {
        let spec = launch.spec;
        // A group of its own escapes signals to cronlock's. A session of its own would orphan the
        // job's group, which could then neither read the terminal nor be suspended.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        prctl::set_name(c"cronlock-guard")?;
        prctl::set_child_subreaper(true)?;
        // It wakes even a guard that has been frozen.
        prctl::set_pdeathsig(Signal::SIGCONT)?;
        sys::close_our_own_except(
            launch.writers.iter().flatten().map(AsFd::as_fd).chain([channel.as_fd()]),
            channel.as_raw_fd(),
        );
        let mut alarms = Alarms::new()?;
        let tripwire = pipe2(OFlag::O_CLOEXEC)?;
        if getppid() != cronlock || spec.deadline.is_some_and(|deadline| deadline.term() <= Moment::now()) {
            return Ok(None);
        }
        alarms.die_by(spec.deadline)?;
        let pid = launch.spawn([tripwire.0.as_fd(), tripwire.1.as_fd()])?;
        channel.send(&Event::Started(pid));
        Ok(Some(Self {
            spec,
            channel,
            cronlock: Some(cronlock),
            alarms,
            tripwire,
            pid,
            status: None,
            deadline: spec.deadline,
            timeout_at: spec.timeout.map(|timeout| Moment::now() + timeout),
            kill_at: None,
            cause: None,
            was_asked_to_stop: false,
        }))
    }

    fn watch(mut self) -> Ending {
        loop {
            let lease_ends = self.deadline.map(Deadline::term);
            let next = [lease_ends, self.timeout_at, self.kill_at].into_iter().flatten().min();
            if self.alarms.wait(next, self.cronlock.map(|_| self.channel)).is_err() {
                self.end(Cause::Lost, Moment::now());
            }
            self.take_orders();
            let any_killed = self.keep_time();
            let any_left = self.reap();
            // What cannot be killed is waited for only if it is the command itself.
            if self.status.is_some() && (self.kill_at.is_none() || !any_left || any_killed == Some(false)) {
                for end in [&self.tripwire.0, &self.tripwire.1] {
                    let _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
                }
                return Ending { status: self.status, cause: self.cause };
            }
        }
    }

    fn take_orders(&mut self) {
        while let Some(cronlock) = self.cronlock {
            match self.channel.receive() {
                Ok(Order::Forward(signal)) => self.forward(signal),
                Ok(Order::End(cause, grace)) => self.end(cause, Moment::now() + grace),
                Ok(Order::Extend(deadline)) => {
                    if self.deadline.is_some() && self.cause != Some(Cause::Lost) {
                        self.deadline = Some(deadline);
                        let _ = self.alarms.die_by(self.deadline);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock && getppid() == cronlock => return,
                Err(_) => {
                    self.cronlock = None;
                    self.end(Cause::Lost, Moment::now());
                }
            }
        }
    }

    /// Once the time for KILL has come, says whether there was anything to kill.
    fn keep_time(&mut self) -> Option<bool> {
        let now = Moment::now();
        if let Some(deadline) = self.deadline.take_if(|deadline| deadline.term() <= now) {
            self.end(Cause::Lost, deadline.kill().min(now + self.spec.kill_after));
        }
        if self.timeout_at.take_if(|at| *at <= now).is_some() && self.status.is_none() {
            self.end(Cause::TimedOut, now + self.spec.kill_after);
        }
        self.kill_at.filter(|at| *at <= now)?;
        self.kill_at = Some(now + KILL_AGAIN_AFTER);
        Some(self.signal_tree(&[SIGKILL]))
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Ok(Some((pid, status))) if pid.as_raw() == self.pid && self.status.is_none() => {
                    self.note(status)
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn note(&mut self, status: ExitStatus) {
        if let Some(signal) = status.stopped_signal() {
            return self.channel.send(&Event::Suspended(signal));
        }
        self.status = Some(status.into());
        // A command that did not end by itself may leave children that are still at its work.
        if self.was_asked_to_stop || status.signal().is_some() {
            self.kill_by(Moment::now() + self.spec.kill_after);
        }
    }

    fn forward(&mut self, signal: i32) {
        // A suspended process cannot act on a request to stop.
        let signals = if is_request_to_stop(signal) { &[signal, SIGCONT][..] } else { &[signal] };
        self.was_asked_to_stop |= is_request_to_stop(signal);
        if self.status.is_some() {
            self.signal_tree(signals);
            return;
        }
        let has_left_its_group =
            getpgid(Some(Pid::from_raw(self.pid))).is_ok_and(|group| group.as_raw() != self.pid);
        for &signal in signals {
            sys::kill(-self.pid, signal);
            if has_left_its_group {
                sys::kill(self.pid, signal);
            }
        }
    }

    /// A loss outranks any other cause, and TERM is sent only once.
    fn end(&mut self, cause: Cause, kill_at: Moment) {
        if self.cause.is_none() && Moment::now() < kill_at {
            self.signal_tree(&[SIGTERM, SIGCONT]);
        }
        self.cause = self.cause.max(Some(cause));
        self.kill_by(kill_at);
    }

    fn kill_by(&mut self, at: Moment) {
        self.kill_at = Some(self.kill_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Signals each descendant once. Returns whether any that is alive could be signalled.
    fn signal_tree(&self, signals: &[i32]) -> bool {
        let send = |target: i32| signals.iter().all(|signal| sys::kill(target, *signal));
        // Until the command is reaped its group is surely ours, and need not wait for the walk.
        let group_is_done = self.status.is_none() && send(-self.pid);
        let tree = procfs::descendants(|_| true);
        let rest = tree.iter().filter(|process| !(group_is_done && process.group == self.pid));
        let living = rest.filter(|process| send(process.pid) && !process.is_zombie).count();
        // Without /proc, the group is all that we know.
        let is_blind = self.status.is_some() && procfs::Stat::own().is_none();
        group_is_done || living > 0 || (is_blind && send(-self.pid))
    }
}

/// All that wakes a guard. Both timers count the time that the machine is suspended.
struct Alarms {
    signals: SignalFd,
    timer: TimerFd,
    /// KILLs the guard itself, and so sets off the tripwire, should it be frozen past the deadline.
    last_resort: Timer,
}

impl Alarms {
    fn new() -> nix::Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGCONT]);
        let kill = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 });
        Ok(Self {
            signals: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            timer: TimerFd::new(timerfd::ClockId::CLOCK_BOOTTIME, TimerFlags::TFD_CLOEXEC)?,
            last_resort: Timer::new(ClockId::CLOCK_BOOTTIME, kill)?,
        })
    }

    fn die_by(&mut self, deadline: Option<Deadline>) -> nix::Result<()> {
        deadline.map_or(Ok(()), |deadline| {
            self.last_resort.set(at(deadline.last_resort()), TimerSetTimeFlags::empty())
        })
    }

    fn wait(&self, until: Option<Moment>, channel: Option<&Channel<Event, Order>>) -> nix::Result<()> {
        match until {
            Some(moment) => self.timer.set(at(moment), TimerSetTimeFlags::empty())?,
            None => self.timer.unset()?,
        }
        let sources = [self.signals.as_fd(), self.timer.as_fd()].into_iter().chain(channel.map(AsFd::as_fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut sources, PollTimeout::NONE) {
            Ok(_) | Err(nix::Error::EINTR) => while self.signals.read_signal()?.is_some() {},
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// A timer set to zero would never fire.
fn at(moment: Moment) -> Expiration {
    Expiration::OneShot(TimeSpec::from_duration(moment.since(Moment::now()).max(Duration::from_nanos(1))))
}
