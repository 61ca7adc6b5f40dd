//! A pretended job under the real watchdog. Its task lives on when cronlock is frozen or killed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::exit::{Result, Status};
use cronlock::job::watchdog::{Action, Observation, Watchdog};
use cronlock::job::{Ending, Order, Spec, Streams, Survivor};
use cronlock::lock::Excerpt;
use cronlock::run::RunningJob;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use crate::scenario::World;
use crate::{between, chance, now};

pub struct Guarded {
    orders: UnboundedSender<Order>,
    /// `None` if the watchdog would not start the job.
    guard: RefCell<Option<JoinHandle<Ending>>>,
    /// Since then it has written a line each second.
    captured_since: Option<Moment>,
}

struct Command {
    ends: Moment,
    status: Status,
    ignores_term: bool,
}

impl Guarded {
    /// `note_start` tells the checker, and gives its number for the job.
    pub fn start(
        world: &Rc<World>,
        spec: &Spec,
        may_fail: bool,
        signal_at: Option<Moment>,
        note_start: impl FnOnce() -> usize,
    ) -> Self {
        let (orders, inbox) = unbounded_channel();
        let guard = Watchdog::start(spec, now()).map(|watchdog| {
            let command = Command {
                ends: now() + between(0.0..if may_fail && chance(0.4) { 14.0 } else { 0.3 }),
                status: Status::Code((may_fail && chance(0.2)).into()),
                ignores_term: chance(0.7),
            };
            let (job, world) = (note_start(), world.clone());
            spawn_local(async move {
                let ending = watch(watchdog, command, inbox, signal_at).await;
                world.checker.job_ended(job);
                ending
            })
        });
        Self {
            orders,
            guard: RefCell::new(guard),
            captured_since: (spec.streams == Streams::Captured).then(now),
        }
    }
}

async fn watch(
    mut watchdog: Watchdog,
    mut command: Command,
    mut inbox: UnboundedReceiver<Order>,
    mut signal_at: Option<Moment>,
) -> Ending {
    loop {
        let next = watchdog.wake_at().into_iter().chain(signal_at).fold(command.ends, Moment::min);
        // The runtime's timers count milliseconds.
        let first = match timeout(next.since(now()).max(Duration::from_millis(1)), inbox.recv()).await {
            Ok(Some(order)) => Some(Observation::Order(order)),
            Ok(None) => Some(Observation::Abandoned),
            Err(_) => signal_at
                .take_if(|at| *at <= now())
                .map(|_| Observation::Order(Order::Forward(libc::SIGTERM))),
        };
        for observation in first.into_iter().chain([Observation::Woken]) {
            for action in watchdog.observe(observation, now()) {
                let signal = match action {
                    Action::KillAll => libc::SIGKILL,
                    Action::SignalCommand(_) | Action::SignalTree(_) if !command.ignores_term => {
                        libc::SIGTERM
                    }
                    _ => continue,
                };
                if now() < command.ends {
                    (command.ends, command.status) = (now(), Status::Signal(signal));
                }
            }
        }
        if command.ends <= now() {
            watchdog.observe(Observation::CommandEnded(command.status), now());
            return watchdog.ending(false, || true).unwrap();
        }
    }
}

impl RunningJob for Guarded {
    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    async fn wait(&self) -> Result<Ending> {
        Ok(match self.guard.take() {
            Some(guard) => guard.await.unwrap(),
            None => Ending::TOO_LATE,
        })
    }

    async fn survivor(&self) -> Survivor {
        std::future::pending().await
    }

    fn output_so_far(&self) -> Excerpt {
        let lines = self.captured_since.map_or(0, |since| now().since(since).as_secs());
        Excerpt { text: "line\n".repeat(lines as usize), skipped: 0 }
    }

    async fn output(&self) -> Option<Excerpt> {
        self.captured_since.map(|_| self.output_so_far())
    }
}
