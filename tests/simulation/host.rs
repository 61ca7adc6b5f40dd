//! A host: its cron, its calls of cronlock, and the guards of their jobs.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use cronlock::clock::Moment;
use cronlock::lock::{Acquired, Held, Lock, News, Outcome, Report, Request, Skip};
use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::checker::{Call, End};
use crate::scenario::{FIRINGS, PERIOD, World};
use crate::{between, chance, now};

/// Fires by a wall clock that is off, and that may step back and fire again.
pub async fn live(world: &Rc<World>, host: usize) {
    let skew = between(0.0..if chance(0.2) && !world.is_calm { 12.0 } else { 0.02 });
    let mut firings: Vec<_> = (0..FIRINGS).map(|firing| (firing, PERIOD * firing + skew)).collect();
    if chance(0.2) && !world.is_calm {
        firings.push((fastrand::u32(..FIRINGS), between(0.0..30.0)));
    }
    let fire = async |(firing, at)| {
        sleep(at).await;
        let call = Call { host, firing, began: now() };
        let end = with_bad_luck(world, run(world, call, world.request(host, firing))).await;
        world.checker.call_ended(call, end);
    };
    join_all(firings.into_iter().map(fire)).await;
}

/// Whether a new firing runs.
pub async fn last_call(world: &Rc<World>) -> bool {
    let call = Call { host: 0, firing: FIRINGS, began: now() };
    run(world, call, world.request(0, FIRINGS)).await == End::Ran
}

/// cronlock may be killed, or frozen for a while. Neither touches the guard.
async fn with_bad_luck(world: &World, cronlock: impl Future<Output = End>) -> End {
    let mut cronlock = pin!(cronlock);
    if world.is_calm || chance(0.6) {
        return cronlock.await;
    }
    // Often within the few messages of an acquire.
    let mut lifetime = pin!(sleep(between(0.0..if chance(0.4) { 0.03 } else { 6.0 })));
    let before = poll_fn(|context| {
        if lifetime.as_mut().poll(context).is_ready() {
            None.into()
        } else {
            cronlock.as_mut().poll(context).map(Some)
        }
    });
    match before.await {
        Some(end) => end,
        None if chance(0.5) => End::Crashed,
        None => {
            sleep(between(0.0..14.0)).await;
            cronlock.await
        }
    }
}

async fn run(world: &Rc<World>, call: Call, request: Request) -> End {
    let (lock, mut link) = (Lock::new(request), world.network.link(call.host));
    let mut end = None;
    while !lock.is_spent() {
        let patience = (!world.is_calm && call.firing < FIRINGS && chance(0.05)).then(|| between(0.0..0.02));
        let signal =
            async { if let Some(patience) = patience { sleep(patience).await } else { pending().await } };
        let asked = now();
        match lock.acquire(&mut link, Uuid::from_u128(fastrand::u128(..)), signal).await {
            Ok(Acquired::Held(held)) => match work(world, call, &lock.request, asked, *held).await {
                End::Ran => end = Some(End::Ran),
                trouble => return trouble,
            },
            Ok(Acquired::Skipped(Skip::Claimed { .. })) => return end.unwrap_or(End::FoundClaimed),
            Ok(Acquired::Skipped(_)) => return end.unwrap_or(End::FoundBusy),
            Ok(Acquired::Nested(_)) => unreachable!("no host descends from another"),
            Err(_) => return End::Error,
        }
    }
    End::Ran
}

/// A job that ignores TERM, and a guard that KILLs it on time.
struct Guard {
    kill_at: Cell<Moment>,
    /// After this it takes no extension.
    term_at: Cell<Moment>,
    news: Notify,
}

async fn work(world: &Rc<World>, call: Call, request: &Request, asked: Moment, mut held: Held<'_>) -> End {
    if held.deadline().term() <= now() {
        return End::Error;
    }
    let (deadline, started) = (held.deadline(), now());
    let guard = Rc::new(Guard {
        kill_at: Cell::new(deadline.kill()),
        term_at: Cell::new(deadline.term()),
        news: Notify::new(),
    });
    let ends = started + between(0.0..if !world.is_calm && chance(0.4) { 14.0 } else { 0.3 });
    let job = world.checker.job_started(world, call, request, asked, held.run());
    let (watcher, witness) = (guard.clone(), world.clone());
    let mut finished = spawn_local(async move {
        while timeout(ends.min(watcher.kill_at.get()).since(now()), watcher.news.notified()).await.is_ok() {}
        witness.checker.job_ended(job);
        ends < watcher.term_at.get().min(watcher.kill_at.get())
    });

    let (was_stopped, grace) = (Cell::new(false), Duration::from_millis(500));
    let end_soon = || {
        guard.term_at.set(Moment(Duration::ZERO));
        guard.kill_at.set(guard.kill_at.get().min(now() + grace));
        guard.news.notify_one();
    };
    let keep = async {
        let tell = |news| match news {
            News::Renewed(deadline) if now() < guard.term_at.get() => {
                guard.term_at.set(deadline.term());
                guard.kill_at.set(deadline.kill());
                guard.news.notify_one();
            }
            News::StopAsked(_) => {
                was_stopped.set(true);
                end_soon();
            }
            News::Renewed(_) | News::Trouble(_) | News::Restored => {}
        };
        held.keep(tell).await;
        end_soon();
        pending().await
    };
    let outcome = match tokio::select! { biased; finished = &mut finished => finished.unwrap(), never = keep => never }
    {
        true if world.is_calm || chance(0.8) => Outcome::Succeeded,
        true => Outcome::Failed,
        false if was_stopped.get() => Outcome::Stopped,
        false => Outcome::Lost,
    };
    let released = held.release(&Report::new(outcome, 0, now().since(started))).await;
    world.checker.job_reported(job, outcome, released.is_ok());
    if released.is_ok() && !matches!(outcome, Outcome::Lost | Outcome::Stopped) {
        End::Ran
    } else {
        End::Error
    }
}
