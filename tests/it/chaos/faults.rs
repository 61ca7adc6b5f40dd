//! Faults, from several threads at once so that they overlap. Each thread has a seed of its own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::net::IpAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Scope, sleep};
use std::time::Duration;

use cronlock::procfs::{Stat, descendants};
use fastrand::Rng;
use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::backends::Servers;
use super::fleet::TTL_MS;
use super::millis;
use super::network::Cut;

/// What is sent to a holder's cronlock, and then to its guard.
const BLOWS: [(&str, Option<Signal>, Option<Signal>); 9] = [
    ("KILL cronlock", Some(SIGKILL), None),
    ("KILL guard", None, Some(SIGKILL)),
    ("KILL both", Some(SIGKILL), Some(SIGKILL)),
    ("STOP cronlock", Some(SIGSTOP), None),
    ("STOP cronlock", Some(SIGSTOP), None),
    ("STOP guard", None, Some(SIGSTOP)),
    ("STOP both", Some(SIGSTOP), Some(SIGSTOP)),
    ("STOP both", Some(SIGSTOP), Some(SIGSTOP)),
    ("STOP cronlock, KILL guard", Some(SIGSTOP), Some(SIGKILL)),
];

pub struct Storm {
    hosts: Vec<IpAddr>,
    servers: Vec<IpAddr>,
    is_over: AtomicBool,
    faults: Mutex<BTreeMap<&'static str, usize>>,
    messages: File,
}

/// Once it is dropped, each thread mends what it has broken and ends.
pub struct Raging<'a>(&'a Storm);

impl Drop for Raging<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::Relaxed);
    }
}

impl Storm {
    pub fn new(hosts: Vec<IpAddr>, servers: &mut impl Servers, messages: File) -> Self {
        let servers = servers.all().iter().map(|(address, _)| *address).collect();
        Self { hosts, servers, is_over: false.into(), faults: Mutex::default(), messages }
    }

    pub fn begin<'a, S: Servers>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        servers: &'a mut S,
        scale: usize,
        rng: &mut Rng,
    ) -> Raging<'a> {
        self.repeat(scope, rng.fork(), 6000, move |rng| self.harm_servers(servers, rng));
        for _ in 0..scale {
            self.repeat(scope, rng.fork(), 1000, |rng| self.cut_off_a_host(!S::IS_ASYNCHRONOUS, rng));
            self.repeat(scope, rng.fork(), 500, |rng| self.strike_a_contender(rng));
            self.repeat(scope, rng.fork(), 500, |rng| self.strike_a_holder(rng));
            self.repeat(scope, rng.fork(), 500, |rng| self.strike_a_holder(rng));
        }
        Raging(self)
    }

    pub fn faults(&self) -> BTreeMap<&'static str, usize> {
        self.faults.lock().unwrap().clone()
    }

    fn repeat<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        mut rng: Rng,
        pause_ms: u64,
        mut fault: impl FnMut(&mut Rng) + Send + 'a,
    ) {
        scope.spawn(move || {
            loop {
                sleep(millis(&mut rng, pause_ms / 2..pause_ms * 3 / 2));
                if self.is_over.load(Ordering::Relaxed) {
                    return;
                }
                // A fork, so that what one fault finds does not change the choice of the next.
                fault(&mut rng.fork());
            }
        });
    }

    fn note(&self, fault: &'static str, victim: impl std::fmt::Debug, span: Duration) {
        *self.faults.lock().unwrap().entry(fault).or_default() += 1;
        let line = format!("{} {fault}: {victim:?} for {span:?}\n", jiff::Timestamp::now());
        (&self.messages).write_all(line.as_bytes()).unwrap();
    }

    /// Counts a fault that has begun, and lets it last: well under the TTL, about that, or well over.
    fn endure(&self, fault: &'static str, victim: impl std::fmt::Debug, rng: &mut Rng) {
        let span = millis(rng, 100..2 * TTL_MS);
        self.note(fault, victim, span);
        sleep(span);
    }

    fn strike_a_holder(&self, rng: &mut Rng) {
        let (fault, to_cronlock, to_guard) = rng.choice(BLOWS).unwrap();
        let Some(guard) = any_process("cronlock-guard", rng) else { return };
        let blows = [(guard.parent, to_cronlock), (guard.pid, to_guard)];
        let landed = blows.map(|(pid, signal)| signal.is_none_or(|signal| send(pid, signal)));
        match (landed, to_cronlock) {
            ([true, true], Some(SIGSTOP)) => self.endure(fault, guard.parent, rng),
            // cronlock itself must wake a guard that is frozen alone.
            ([true, true], _) => return self.note(fault, guard.parent, Duration::ZERO),
            _ => {}
        }
        send(guard.parent, SIGCONT);
    }

    /// Any call, at any step of acquiring, waiting or releasing.
    fn strike_a_contender(&self, rng: &mut Rng) {
        let signal = if rng.bool() { SIGKILL } else { SIGSTOP };
        let Some(call) = any_process("cronlock", rng).filter(|call| send(call.pid, signal)) else { return };
        if signal == SIGKILL {
            return self.note("KILL any call", call.pid, Duration::ZERO);
        }
        self.endure("STOP any call", call.pid, rng);
        send(call.pid, SIGCONT);
    }

    fn cut_off_a_host(&self, may_be_partial: bool, rng: &mut Rng) {
        let host = [*rng.choice(&self.hosts).unwrap()];
        let count = if may_be_partial { rng.usize(1..=self.servers.len()) } else { self.servers.len() };
        let servers = rng.choose_multiple(self.servers.clone(), count);
        let (fault, _cut) = match rng.u8(..4) {
            0 => ("lose requests", Cut::one_way(&host, &servers)),
            1 => ("lose replies", Cut::one_way(&servers, &host)),
            _ => ("cut off a host", Cut::between(&host, &servers)),
        };
        self.endure(fault, (host, servers), rng);
    }

    fn harm_servers<S: Servers>(&self, servers: &mut S, rng: &mut Rng) {
        let (kind, any) = (rng.u8(..7), rng.usize(..self.servers.len()));
        let victim = if rng.u8(..4) == 0 { any } else { servers.leader(rng).unwrap_or(any) };
        let address = self.servers[victim];
        match kind {
            0 if servers.hand_over(rng) => self.endure("planned failover", (), rng),
            0 | 1 if !S::IS_ASYNCHRONOUS => {
                servers.all().into_iter().for_each(|(_, server)| server.kill());
                self.note("restart every server", (), Duration::ZERO);
                servers.all().into_iter().for_each(|(_, server)| server.restart());
            }
            2 | 3 if self.servers.len() > 1 => {
                let minority = [address, *rng.choice(&self.hosts).unwrap()];
                let all = self.servers.iter().chain(&self.hosts).copied();
                let _cut =
                    Cut::between(&minority, &all.filter(|one| !minority.contains(one)).collect::<Vec<_>>());
                self.endure("split off a server and a host", minority, rng);
            }
            3 | 4 => {
                servers.all()[victim].1.freeze();
                self.endure("freeze a server", address, rng);
                servers.all()[victim].1.thaw();
            }
            _ => {
                servers.all()[victim].1.kill();
                self.endure("kill a server", address, rng);
                servers.all()[victim].1.restart();
            }
        }
        servers.recover();
    }
}

/// One of this test's own descendants.
fn any_process(name: &str, rng: &mut Rng) -> Option<Stat> {
    let mut all = descendants(|child| child.name == "cronlock");
    all.retain(|process| process.name == name && !process.is_zombie);
    rng.choice(all)
}

fn send(pid: i32, signal: Signal) -> bool {
    kill(Pid::from_raw(pid), signal).is_ok()
}
