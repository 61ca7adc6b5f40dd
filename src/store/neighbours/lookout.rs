//! Polls a server for wakes, once for all the watchers on this host.
//!
//! An SQL server cannot notify through a pooler, nor without a connection for each watcher. So a
//! commit wakes a lease by marking its row: it moves the expiry on to the next odd microsecond.
//! Starting or renewing a lease makes it even, which loses no news, since a read follows a renewal.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::post::{is_ours, most_visitors};
use super::question::{FULL, MarkQuestion, WakeMark};
use crate::store::interface::{Fault, LeaseId, Result};

/// When the server is this late, watchers are told that there is no news. They then know that
/// their lookout is awake, and do not each try the server themselves.
pub const ANSWER_ANYWAY_AFTER: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// The live leases of a namespace that have a mark.
pub type WakeMarks = HashMap<LeaseId, WakeMark>;

pub trait MarkSource {
    /// Hangs up afterwards, unless the next call will come `soon`.
    fn marks(&mut self, soon: bool) -> impl Future<Output = Result<WakeMarks>>;
}

#[derive(Default)]
struct Lookout {
    /// When the next poll is due, and whether any watcher that waits for it is eager.
    due: Cell<Option<(Instant, bool)>>,
    due_changed: Notify,
    marks: watch::Sender<WakeMarks>,
}

/// Serves our `own` watcher and those that come to the post. It returns if the server refuses us,
/// since another process may have a newer password.
pub async fn serve(post: Option<UnixListener>, own: DuplexStream, source: &mut impl MarkSource) {
    let lookout = Lookout::default();
    tokio::select! {
        () = lookout.poll(source) => {}
        _ = lookout.answer(own) => {}
        () = lookout.receive(post) => {}
    }
}

impl Lookout {
    async fn poll(&self, source: &mut impl MarkSource) {
        loop {
            let Some((due, is_eager)) = self.due.get() else {
                self.due_changed.notified().await;
                continue;
            };
            if timeout_at(due, self.due_changed.notified()).await.is_ok() && Instant::now() < due {
                continue;
            }
            let found = source.marks(is_eager).await;
            // Whoever is not answered now says again when the next poll is due.
            self.due.set(None);
            match found {
                Ok(marks) => drop(self.marks.send_replace(marks)),
                Err(Fault::Unreachable(_)) => sleep(PAUSE_AFTER_FAILURE).await,
                Err(Fault::Refused(_)) => return,
            }
        }
    }

    async fn receive(&self, post: Option<UnixListener>) {
        let Some(post) = post else { return pending().await };
        let mut watchers = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(_) = watchers.next() => {}
                arrival = post.accept() => match arrival {
                    Ok((stream, _)) if !is_ours(&stream) => {}
                    Ok((stream, _)) if watchers.len() < most_visitors() => {
                        watchers.push(self.answer(stream));
                    }
                    Ok((mut stream, _)) => drop(stream.write_u32(FULL).await),
                    Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
                },
            }
        }
    }

    /// Until the watcher leaves.
    async fn answer(&self, mut watcher: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut question = MarkQuestion::receive(&mut watcher).await?;
        loop {
            question = tokio::select! {
                newer = MarkQuestion::receive(&mut watcher) => newer?,
                mark = self.mark_for(question) => {
                    watcher.write_u32(mark).await?;
                    MarkQuestion::receive(&mut watcher).await?
                }
            };
        }
    }

    /// A poll that comes early for this watcher will do, so that all fall into step.
    async fn mark_for(&self, question: MarkQuestion) -> WakeMark {
        let (asked, mut marks) = (Instant::now(), self.marks.subscribe());
        let due = asked + question.within;
        loop {
            let (earliest, is_eager) = self.due.get().unwrap_or((due, false));
            self.due.set(Some((earliest.min(due), is_eager || question.is_eager)));
            self.due_changed.notify_one();
            tokio::select! {
                _ = marks.changed() => {}
                () = sleep_until(due + ANSWER_ANYWAY_AFTER) => return question.known,
            }
            let mark = marks.borrow().get(&question.lease).copied().unwrap_or(question.known);
            if mark != question.known || asked.elapsed() >= question.within / 4 {
                return mark;
            }
        }
    }
}
