//! The guard: a process between cronlock and the job, which ends the job on time whatever becomes
//! of cronlock. It is the job's parent and adopts its orphans, so no descendant slips away.
//! It does no network call and writes no log.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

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

use super::channel::{Channel, Event};
use super::launch::Launch;
use super::spec::{Ending, Order};
use super::sys;
use super::watchdog::{Action, Observation, Watchdog};
use crate::clock::Moment;
use crate::procfs;

const NAME: &CStr = c"cronlock-guard";

/// The whole life of a guard. It starts with every signal blocked, and keeps them so.
pub fn run(launch: Launch, cronlock: Pid, channel: &Channel<Event, Order>) {
    match Guard::start(launch, cronlock, channel) {
        Ok(Some(guard)) => channel.send(&Event::Ended(guard.watch())),
        Ok(None) => channel.send(&Event::Ended(Ending::TOO_LATE)),
        Err(error) => channel.send(&Event::CannotStart(error.raw_os_error().unwrap_or(libc::EINVAL))),
    }
}

struct Guard<'a> {
    watchdog: Watchdog,
    channel: &'a Channel<Event, Order>,
    /// `None` once it is gone.
    cronlock: Option<Pid>,
    alarms: Alarms,
    /// When these are closed, as they are if the guard dies, the kernel kills the job's group.
    tripwire: Option<[OwnedFd; 2]>,
    /// The command, and its group.
    pid: i32,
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
        let Some(watchdog) = Watchdog::start(spec, Moment::now()).filter(|_| getppid() == cronlock) else {
            return Ok(None);
        };
        if let Some(deadline) = spec.deadline {
            alarms.die_by(deadline.last_resort())?;
        }
        let pid = launch.spawn(&tripwire)?;
        channel.send(&Event::Started(pid));
        Ok(Some(Self { watchdog, channel, cronlock: Some(cronlock), alarms, tripwire: Some(tripwire), pid }))
    }

    fn watch(mut self) -> Ending {
        loop {
            if self.alarms.wait(self.watchdog.wake_at(), self.cronlock.map(|_| self.channel)).is_err() {
                self.observe(Observation::Abandoned);
            }
            self.take_orders();
            self.observe(Observation::Woken);
            let has_descendants = self.reap();
            if let Some(ending) = self.watchdog.ending(has_descendants) {
                for end in self.tripwire.iter().flatten() {
                    let _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
                }
                return ending;
            }
        }
    }

    /// Tells the watchdog, and does what it decides.
    fn observe(&mut self, observation: Observation) {
        for action in self.watchdog.observe(observation, Moment::now()) {
            match action {
                Action::SignalCommand(signals) => self.signal_command(&signals),
                Action::SignalTree(signals) => self.signal_tree(&signals),
                Action::DieBy(moment) => _ = self.alarms.die_by(moment),
                Action::KillAll => {
                    // This reaches the whole group at once, also members that a walk would miss.
                    self.tripwire = None;
                    self.observe(Observation::Killed(sys::kill_all(&procfs::descendants(|_| true))));
                }
            }
        }
    }

    fn take_orders(&mut self) {
        while let Some(cronlock) = self.cronlock {
            match self.channel.receive() {
                Ok(order) => self.observe(Observation::Order(order)),
                Err(error) if error.kind() == ErrorKind::WouldBlock && getppid() == cronlock => return,
                Err(_) => {
                    self.cronlock = None;
                    self.observe(Observation::Abandoned);
                }
            }
        }
    }

    /// Returns whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match sys::reap() {
                Ok(Some((pid, status))) if pid.as_raw() == self.pid && !self.watchdog.has_command_ended() => {
                    match status.stopped_signal() {
                        Some(signal) => self.channel.send(&Event::Suspended(signal)),
                        None => self.observe(Observation::CommandEnded(status.into())),
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn signal_command(&self, signals: &[i32]) {
        let has_left_its_group =
            getpgid(Some(Pid::from_raw(self.pid))).is_ok_and(|group| group.as_raw() != self.pid);
        for &signal in signals {
            sys::kill(-self.pid, signal);
            if has_left_its_group {
                sys::kill(self.pid, signal);
            }
        }
    }

    /// Signals each descendant once. A nested cronlock passes the signal on to its own job.
    fn signal_tree(&self, signals: &[i32]) {
        let send = |target: i32| signals.iter().all(|signal| sys::kill(target, *signal));
        // Until the command is reaped its group is surely ours, and need not wait for the walk.
        let group_is_done = !self.watchdog.has_command_ended() && send(-self.pid);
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

    fn die_by(&mut self, moment: Moment) -> nix::Result<()> {
        self.last_resort.set(at(moment), TimerSetTimeFlags::empty())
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
