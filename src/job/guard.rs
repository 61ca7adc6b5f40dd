//! The guard: a process between cronlock and the job, which ends the job on time whatever becomes
//! of cronlock. It is the job's parent and adopts its orphans, so no descendant slips away.
//! It does no network call and writes no log.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use libc::{SIGCONT, SIGHUP, SIGTERM};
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
use super::launch::Launch;
use super::{Cause, Ending, Spec, Status, is_request_to_stop, sys};
use crate::clock::Moment;
use crate::lock::Deadline;
use crate::procfs;

/// A process may fork between the walk of the tree and its KILL, so KILL is sent until none is left.
const KILL_AGAIN_AFTER: Duration = Duration::from_millis(10);
/// After so many rounds that found nothing we may kill, what is left is not waited for.
const FRUITLESS_KILLS: u32 = 100;
const NAME: &CStr = c"cronlock-guard";

/// The whole life of a guard. It starts with every signal blocked, and keeps them so.
pub fn run(launch: Launch, cronlock: Pid, channel: &Channel<Event, Order>) {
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
    /// When these are closed, as they are if the guard dies, the kernel kills the job's group.
    tripwire: Option<[OwnedFd; 2]>,
    /// The command, and its group.
    pid: i32,
    /// `None` until the command has been reaped.
    status: Option<Status>,
    deadline: Option<Deadline>,
    timeout_at: Option<Moment>,
    kill_at: Option<Moment>,
    cause: Option<Cause>,
    /// If the command ends before this, it was a signal that ended it.
    signalled_until: Option<Moment>,
    fruitless_kills: u32,
}

impl<'a> Guard<'a> {
    /// `None` if the lease is too far gone to start on.
    fn start(
        launch: Launch<'a>,
        cronlock: Pid,
        channel: &'a Channel<Event, Order>,
    ) -> io::Result<Option<Self>> {
        let spec = launch.spec;
        // A group of its own escapes signals to cronlock's. A session of its own would orphan the
        // job's group, which could then neither read the terminal nor be suspended.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        prctl::set_name(NAME)?;
        prctl::set_child_subreaper(true)?;
        // It wakes even a guard that has been frozen.
        prctl::set_pdeathsig(Signal::SIGCONT)?;
        sys::close_our_own_except(
            launch.writers.iter().flatten().map(AsFd::as_fd).chain([channel.as_fd()]),
            channel.as_raw_fd(),
        );
        let mut alarms = Alarms::new()?;
        let tripwire: [OwnedFd; 2] = pipe2(OFlag::O_CLOEXEC)?.into();
        if getppid() != cronlock || spec.deadline.is_some_and(|deadline| deadline.term() <= Moment::now()) {
            return Ok(None);
        }
        alarms.die_by(spec.deadline)?;
        let pid = launch.spawn(&tripwire)?;
        channel.send(&Event::Started(pid));
        Ok(Some(Self {
            spec,
            channel,
            cronlock: Some(cronlock),
            alarms,
            tripwire: Some(tripwire),
            pid,
            status: None,
            deadline: spec.deadline,
            timeout_at: spec.timeout.map(|timeout| Moment::now() + timeout),
            kill_at: None,
            cause: None,
            signalled_until: None,
            fruitless_kills: 0,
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
            self.keep_time();
            let any_left = self.reap() && self.fruitless_kills < FRUITLESS_KILLS;
            if self.status.is_some() && (self.kill_at.is_none() || !any_left) {
                for end in self.tripwire.iter().flatten() {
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

    fn keep_time(&mut self) {
        let now = Moment::now();
        if let Some(deadline) = self.deadline.take_if(|deadline| deadline.term() <= now) {
            self.end(Cause::Lost, deadline.kill().min(now + self.spec.kill_after));
        }
        if self.timeout_at.take_if(|at| *at <= now).is_some() && self.status.is_none() {
            self.end(Cause::TimedOut, now + self.spec.kill_after);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            // This reaches the whole group at once, also members that a walk would miss.
            self.tripwire = None;
            let any_killed = sys::kill_all(&procfs::descendants(|_| true));
            self.fruitless_kills = if any_killed { 0 } else { self.fruitless_kills.saturating_add(1) };
            let rounds = if self.fruitless_kills < FRUITLESS_KILLS { 1 } else { FRUITLESS_KILLS };
            self.kill_at = Some(now + KILL_AGAIN_AFTER * rounds);
        }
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
        if self.signalled_until.is_some_and(|until| Moment::now() < until) || status.signal().is_some() {
            self.kill_by(Moment::now() + self.spec.kill_after);
        }
    }

    fn forward(&mut self, signal: i32) {
        // A suspended process cannot act on a request to stop.
        let signals = if is_request_to_stop(signal) { &[signal, SIGCONT][..] } else { &[signal] };
        // A job that lives on after HUP has taken it as a request to reload.
        let span = if signal == SIGHUP { self.spec.kill_after } else { Duration::MAX };
        self.signalled_until =
            self.signalled_until.max(is_request_to_stop(signal).then(|| Moment::now() + span));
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

    /// Signals each descendant once. A nested cronlock passes the signal on to its own job.
    fn signal_tree(&self, signals: &[i32]) {
        let send = |target: i32| signals.iter().all(|signal| sys::kill(target, *signal));
        // Until the command is reaped its group is surely ours, and need not wait for the walk.
        let group_is_done = self.status.is_none() && send(-self.pid);
        let mut nested = BTreeSet::new();
        for process in procfs::descendants(|_| true) {
            if process.name.as_bytes() == NAME.to_bytes() || nested.contains(&process.parent) {
                nested.insert(process.pid);
            } else if !(group_is_done && process.group == self.pid) {
                send(process.pid);
            }
        }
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
