//! Watches one lease through this host's lookout, and becomes the lookout if there is none.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, duplex};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::lookout::{self, ANSWER_ANYWAY_AFTER, MarkSource};
use super::post::Post;
use super::question::{FULL, MarkQuestion, NO_MARK, WakeMark};
use crate::store::interface::{LeaseId, Notifier};

/// Polls this far apart cost a login each and keep no connection. A stop still takes under 2 s.
const LAZY_POLL: Duration = Duration::from_millis(1500);
const SLOWEST_EAGER_POLL: Duration = Duration::from_millis(500);
/// So many waiters of one key, on as many hosts, may keep a connection each.
const EAGER_PLACES: u32 = 16;
/// A lookout that is this late is frozen.
const SILENCE: Duration = ANSWER_ANYWAY_AFTER.saturating_mul(4);
const POSTS: usize = 16;
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

/// The watch ends when this is dropped.
pub struct LeaseWatch {
    ahead: watch::Sender<Option<usize>>,
    task: JoinHandle<()>,
}

impl LeaseWatch {
    /// All who name the same `tables` get the same marks from their `source`.
    /// Needs a [`tokio::task::LocalSet`].
    pub fn start(
        tables: String,
        lease: LeaseId,
        notifier: Notifier,
        mut source: impl MarkSource + 'static,
    ) -> Self {
        let (ahead, now) = (watch::Sender::new(None), Instant::now());
        let mut watcher =
            MarkWatcher { lease, notifier, ahead: ahead.subscribe(), known: NO_MARK, heard: now, moved: now };
        Self { ahead, task: spawn_local(async move { watcher.run(&tables, &mut source).await }) }
    }

    pub fn set_place(&self, ahead: Option<usize>) {
        self.ahead.send_if_modified(|old| std::mem::replace(old, ahead) != ahead);
    }
}

impl Drop for LeaseWatch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct MarkWatcher {
    lease: LeaseId,
    notifier: Notifier,
    ahead: watch::Receiver<Option<usize>>,
    known: WakeMark,
    /// When a lookout last answered. The next poll counts from then, however often lookouts change.
    heard: Instant,
    /// When we were last woken, or got another place.
    moved: Instant,
}

impl MarkWatcher {
    /// Moves on from a post that is frozen, full or another user's. After the last it polls alone.
    async fn run(&mut self, tables: &str, source: &mut impl MarkSource) {
        // Two tries for each post, since a lookout may be just coming or going.
        let mut tries = 0;
        loop {
            let post = Post::new("lookout", &format!("{} {tables}", tries / 2));
            let listener = post.take().and_then(UnixListener::from_std).ok();
            if listener.is_some() || tries / 2 >= POSTS {
                let (ours, theirs) = duplex(1024);
                tokio::select! {
                    () = lookout::serve(listener, theirs, source) => {}
                    _ = self.ask(ours) => continue,
                }
                sleep(PAUSE_AFTER_REFUSAL).await;
                continue;
            }
            tries = match post.visit().await {
                None => tries + 1,
                Some(lookout) => match self.ask(lookout).await {
                    Ok(()) => tries / 2 * 2 + 2,
                    Err(_) => tries / 2 * 2,
                },
            };
            // Otherwise the oldest would follow a lookout that has left, and be the next to leave.
            sleep(Duration::from_micros(fastrand::u64(..3000))).await;
        }
    }

    /// Returns if the lookout is frozen or full, and fails if it has left.
    async fn ask(&mut self, mut lookout: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            let interval = poll_interval(*self.ahead.borrow_and_update(), self.moved.elapsed());
            let within = interval.saturating_sub(self.heard.elapsed());
            let question =
                MarkQuestion { lease: self.lease, known: self.known, within, is_eager: interval < LAZY_POLL };
            // A lookout that is full answers and hangs up, maybe before this. The read tells.
            let _ = question.send(&mut lookout).await;
            tokio::select! {
                Ok(()) = self.ahead.changed() => self.moved = Instant::now(),
                answer = timeout(within + SILENCE, lookout.read_u32()) => {
                    let mark = match answer {
                        Ok(Ok(FULL)) | Err(_) => return Ok(()),
                        Ok(mark) => mark?,
                    };
                    self.heard = Instant::now();
                    if mark != self.known {
                        (self.known, self.moved) = (mark, self.heard);
                        self.notifier.notify_one();
                    }
                }
            }
        }
    }
}

/// A waiter near the front loses a quarter of a short wait to polling, at most 20 ms of a longer
/// one, and a 256th of a long one. A holder has nobody `ahead`, not even none.
fn poll_interval(ahead: Option<usize>, stood_still: Duration) -> Duration {
    let brief = (stood_still / 4).clamp(Duration::from_millis(2), Duration::from_millis(20));
    let at_front = brief.max(stood_still / 256);
    match ahead.and_then(|ahead| u32::try_from(ahead).ok()) {
        Some(0) => at_front.min(SLOWEST_EAGER_POLL),
        Some(ahead @ ..EAGER_PLACES) if at_front * (1 + ahead / 4) <= SLOWEST_EAGER_POLL => {
            at_front * (1 + ahead / 4)
        }
        _ => LAZY_POLL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_long_wait_only_the_first_waiter_keeps_a_connection() {
        let long = Duration::from_mins(3);
        assert_eq!(poll_interval(Some(0), long), SLOWEST_EAGER_POLL);
        assert_eq!(poll_interval(Some(1), long), LAZY_POLL);
        assert_eq!(poll_interval(Some(16), Duration::ZERO), LAZY_POLL);
        assert_eq!(poll_interval(None, Duration::ZERO), LAZY_POLL);
    }
}
