//! The guard: a process between cronlock and the job, which ends the job on time whatever becomes
//! of cronlock. It is the job's parent and adopts its orphans, so no descendant slips away.
//! It does no network call and writes no log.
//!
//! The command starts in a process group that has the guard's id, and that the guard has left.
//! A command that led its group could not call setsid(2), and setsid(1) would fork and exit at once.
//! While the guard lives, no stranger's group can get that id.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::{TimeSpec, TimeValLike};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::timerfd::{self, TimerFd, TimerFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, getpgid, getpid, getppid, setpgid};

use super::channel::{Assignment, Channel, Event};
use super::launch::{JobStart, own_environment};
use super::nesting;
use super::spec::{Ending, Order, Survivor, Usage};
use super::sys::{self, Zombie};
use super::tripwire::Tripwire;
use super::watchdog::{Action, Observation, Watchdog};
use crate::clock::Moment;
use crate::procfs;

/// How long an idle guard keeps the job's group ready. That takes a zombie, which monitors count.
const KEEP_GROUP_FOR: Duration = Duration::from_secs(10);

/// The whole life of a guard. It starts with every signal blocked, and keeps them so.
pub fn run(launch: JobStart, cronlock: Pid, channel: &Channel<Event, Order>) {
    match Guard::start(launch, cronlock, channel) {
        // cronlock is told before anything is cleared away, as the next holder may be waiting.
        Ok(Some(mut guard)) => channel.send(&Event::Ended(guard.watch())),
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
    /// `None` once it has been set off.
    tripwire: Option<Tripwire>,
    command: i32,
    /// The group that the command started in.
    group: i32,
}

impl<'a> Guard<'a> {
    /// Gets ready, and waits to be given the job. `None` if the lease is too far gone to start on,
    /// or cronlock is gone.
    fn start(
        launch: JobStart<'a>,
        cronlock: Pid,
        channel: &'a Channel<Event, Order>,
    ) -> io::Result<Option<Self>> {
        // A group of its own escapes signals to cronlock's. A session of its own would orphan the
        // job's group, which could then neither read the terminal nor be suspended.
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        prctl::set_name(nesting::NAME_WHILE_IDLE)?;
        prctl::set_child_subreaper(true)?;
        // It wakes even a guard that has been frozen.
        prctl::set_pdeathsig(Signal::SIGCONT)?;
        let joined: Option<BorrowedFd> = nesting::joined();
        sys::close_our_own_except(
            launch.writers.iter().flatten().map(AsFd::as_fd).chain([channel.as_fd()]).chain(joined),
            channel.as_raw_fd(),
        );
        let mut alarms = Alarms::new()?;
        let tripwire = Tripwire::new()?;
        let environment = own_environment()?;
        let Some((assignment, placeholder)) = await_assignment(&alarms, cronlock, channel)? else {
            return Ok(None);
        };
        // The name comes before the look at our parent. So whoever sees that cronlock is dead, and
        // then finds no guard by that name, knows that no job will start.
        prctl::set_name(nesting::GUARD_NAME)?;
        let watchdog = Watchdog::start(&assignment.spec, Moment::now());
        let Some(watchdog) = watchdog.filter(|_| getppid() == cronlock) else { return Ok(None) };
        if let Some(moment) = watchdog.die_by() {
            alarms.die_by(moment)?;
        }
        let group = getpid();
        let command = launch.spawn(&assignment, &environment, group, &tripwire)?;
        drop(placeholder);
        channel.send(&Event::Started(command));
        Ok(Some(Self {
            watchdog,
            channel,
            cronlock: Some(cronlock),
            alarms,
            tripwire: Some(tripwire),
            command,
            group: group.as_raw(),
        }))
    }

    fn watch(&mut self) -> Ending {
        loop {
            if self.alarms.wait(self.watchdog.wake_at(), self.cronlock.map(|_| self.channel)).is_err() {
                self.observe(Observation::Abandoned);
            }
            self.take_orders();
            self.observe(Observation::Woken);
            let has_descendants = self.reap();
            if let Some(ending) = self.watchdog.ending(has_descendants, nesting::close) {
                if let Some(tripwire) = &self.tripwire {
                    tripwire.disarm();
                }
                return Ending { usage: usage(), ..ending };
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
                Action::Outwait => {
                    let _ = self.alarms.live_on();
                    let survivor =
                        procfs::descendants(|_| true).into_iter().find(|process| !process.is_zombie);
                    self.channel
                        .send(&Event::Survived(Survivor { pid: survivor.map(|process| process.pid) }));
                }
                Action::KillAll => {
                    // This reaches whole groups at once, also members that a walk would miss.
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
                Ok(Some((pid, status)))
                    if pid.as_raw() == self.command && !self.watchdog.has_command_ended() =>
                {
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

    /// The job's process groups: the first, and the one that the command may have made since. The
    /// command's id is surely its own only until it is reaped.
    fn groups(&self) -> Vec<i32> {
        if self.watchdog.has_command_ended() { vec![self.group] } else { vec![self.group, self.command] }
    }

    fn signal_command(&self, signals: &[i32]) {
        let groups = self.groups();
        let is_in_another =
            getpgid(Some(Pid::from_raw(self.command))).is_ok_and(|group| !groups.contains(&group.as_raw()));
        for &signal in signals {
            for group in &groups {
                sys::kill(-group, signal);
            }
            if is_in_another {
                sys::kill(self.command, signal);
            }
        }
    }

    /// Signals each descendant once. A nested cronlock passes the signal on to its own job.
    fn signal_tree(&self, signals: &[i32]) {
        let send = |target: i32| signals.iter().all(|signal| sys::kill(target, *signal));
        // The groups need not wait for the walk.
        let done: Vec<_> = self.groups().into_iter().filter(|group| send(-group)).collect();
        let mut nested = BTreeSet::new();
        for process in procfs::descendants(|_| true) {
            if nesting::is_guard(&process) || nested.contains(&process.parent) {
                nested.insert(process.pid);
            } else if !done.contains(&process.group) {
                send(process.pid);
            }
        }
    }
}

/// Also gives the placeholder of the job's group. `None` if cronlock is gone, or has no job for us.
fn await_assignment(
    alarms: &Alarms,
    cronlock: Pid,
    channel: &Channel<Event, Order>,
) -> nix::Result<Option<(Assignment<String>, Zombie)>> {
    let (mut placeholder, keep_until) = (None, Moment::now() + KEEP_GROUP_FOR);
    loop {
        match channel.receive_assignment() {
            Ok(assignment) => return Ok(Some((assignment, placeholder.map_or_else(vacate_group, Ok)?))),
            Err(error) if error.kind() == ErrorKind::WouldBlock && getppid() == cronlock => {}
            Err(_) => return Ok(None),
        }
        if Moment::now() >= keep_until {
            placeholder = None;
        } else if placeholder.is_none() {
            placeholder = Some(vacate_group()?);
        }
        alarms.wait(placeholder.as_ref().map(|_| keep_until), Some(channel))?;
    }
}

/// Leaves our process group, so that a job that KILLs its own group does not kill us. A group lasts
/// only while it has a member, so one child stays behind until the command has joined. A new group
/// takes the id of its first member, and ours is taken, so another child founds the one we move to.
fn vacate_group() -> nix::Result<Zombie> {
    // We may have left it before.
    setpgid(getpid(), getpid())?;
    let (placeholder, founder) = (Zombie::new()?, Zombie::new()?);
    setpgid(founder.0, founder.0)?;
    setpgid(getpid(), founder.0)?;
    Ok(placeholder)
}

/// Of all the children that we have reaped, and those that they had.
fn usage() -> Option<Usage> {
    let used = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    let microseconds = (used.user_time() + used.system_time()).num_microseconds();
    Some(Usage {
        cpu_time: Duration::from_micros(microseconds.try_into().ok()?),
        peak_memory_bytes: u64::try_from(used.max_rss()).ok()?.saturating_mul(1024),
    })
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

    fn live_on(&mut self) -> nix::Result<()> {
        self.last_resort.set(Expiration::OneShot(TimeSpec::zero()), TimerSetTimeFlags::empty())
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
