//! The store itself: its calls, their repeats, and its watch.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::driver::{Driver, Server, Sharing};
use super::thread::{DriverCall, DriverThread};
use crate::store::neighbours::lookout::{MarkSource, WakeMarks};
use crate::store::neighbours::seats::{SeatPass, SeatRow, SeatTurn};
use crate::store::neighbours::shared_read::{self, ReadRole};
use crate::store::neighbours::watcher::LeaseWatch;
use crate::store::{
    Access, Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Opener, Renewal, Result, Seal,
    Snapshot, Store, Version, panics,
};
use crate::timing::{LeaseTiming, Timing};

const MAX_TRIES_AT_ONCE: usize = 16;
const LISTEN_AGAIN_AFTER: Duration = Duration::from_millis(200);

pub fn opener<S: Server>(server: S, access: &Access) -> Opener {
    let (server, timing) = (Arc::new(server), access.timing);
    Rc::new(move || Box::new(Threaded::new(server.clone(), timing, server.sharing())))
}

struct Threaded<S: Server> {
    server: Arc<S>,
    timing: Timing,
    sharing: Option<Sharing>,
    /// Takes the place of `hedge_after` in reads and renewals, as a short lease makes it shorter.
    hedge_reads_after: Duration,
    attempts: usize,
    has_answered: bool,
    /// The connection that answered last.
    idle: Option<DriverThread<S::Driver>>,
    /// The listening thread ends when it finds this gone.
    watch: Option<Arc<()>>,
    shared_watch: Option<LeaseWatch>,
}

impl<S: Server> Threaded<S> {
    fn new(server: Arc<S>, timing: Timing, sharing: Option<Sharing>) -> Self {
        Self {
            server,
            timing,
            sharing,
            hedge_reads_after: timing.hedge_after,
            attempts: 0,
            has_answered: false,
            idle: None,
            watch: None,
            shared_watch: None,
        }
    }

    async fn call<T: Send + 'static>(
        &mut self,
        hedge_after: Duration,
        work: impl Fn(&mut S::Driver) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        self.call_in(self.turn(), hedge_after, work).await
    }

    async fn call_in<T: Send + 'static>(
        &mut self,
        turn: SeatTurn,
        hedge_after: Duration,
        work: impl Fn(&mut S::Driver) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        let mut tries = FuturesUnordered::new();
        while tries.len() < MAX_TRIES_AT_ONCE {
            let connection = self.idle.take().map_or_else(|| self.connect(), Ok)?;
            let (reply, answer) = oneshot::channel();
            let work = work.clone();
            // If the thread is gone, `reply` is dropped and `answer` says so.
            let call: DriverCall<S::Driver> = Box::new(move |driver| {
                let result = driver.and_then(|driver| panics::contain(|| work(driver)));
                let good = result.is_ok();
                reply.send(result).is_ok() && good
            });
            connection.send(call, if tries.is_empty() { turn } else { turn.at_once() });
            let pass = connection.pass.clone();
            tries.push(async { (answer.await, connection) });
            while let Some((answer, connection)) = tokio::select! {
                biased;
                next = tries.next() => next,
                () = time_to_hedge(hedge_after, pass.as_deref(), turn) => None,
            } {
                match answer.unwrap_or_else(|_| Err(Fault::unreachable("the driver stopped"))) {
                    Ok(value) => {
                        (self.idle, self.has_answered) = (Some(connection), true);
                        return Ok(value);
                    }
                    // An earlier try may still be about to succeed.
                    Err(Fault::Unreachable(_)) if !tries.is_empty() => {}
                    Err(fault) => return Err(fault),
                }
            }
        }
        Err(Fault::unreachable("no answer"))
    }

    fn turn(&self) -> SeatTurn {
        let Timing { queue_for_first_login, queue_for_login, lease, .. } = self.timing;
        match self.has_answered {
            false => SeatTurn::within(SeatRow::Newcomers, queue_for_first_login),
            true => SeatTurn::within(SeatRow::Regulars, queue_for_login.min(lease.queue_for_login)),
        }
    }

    fn connect(&mut self) -> Result<DriverThread<S::Driver>> {
        self.attempts += 1;
        DriverThread::start(self.server.clone(), self.attempts - 1, self.sharing.as_ref())
    }
}

/// Time spent in a queue on this host is no sign of a dead connection.
async fn time_to_hedge(hedge_after: Duration, pass: Option<&SeatPass>, turn: SeatTurn) {
    sleep(hedge_after).await;
    while pass.is_some_and(|pass| pass.has_queued_within(hedge_after)) && Instant::now() < turn.limit {
        sleep(hedge_after / 32).await;
    }
}

fn keep_listening<S: Server>(
    server: &S,
    first_attempt: usize,
    key: &str,
    lease: LeaseId,
    notify: &dyn Fn() -> bool,
    wanted: &dyn Fn() -> bool,
) {
    panics::mark_driver_thread();
    for attempt in (first_attempt..).take_while(|_| wanted()) {
        if let Ok(mut driver) = panics::contain(|| server.connect(attempt)) {
            // A broken connection is news: the server may be about to come back empty.
            if panics::contain(|| driver.listen(key, lease, notify)).is_ok() || !notify() {
                return;
            }
        }
        thread::sleep(LISTEN_AGAIN_AFTER);
    }
}

#[async_trait(?Send)]
impl<S: Server> Store for Threaded<S> {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (key, names) = (key.to_owned(), names.to_vec());
        let turn = self.turn();
        let role = match self.sharing.as_ref().filter(|_| !self.has_answered) {
            Some(Sharing { server, tables }) => shared_read::meet(server, tables, &key, &names, turn).await,
            None => ReadRole::Alone,
        };
        let desk = match role {
            ReadRole::Served(snapshot) => return Ok(snapshot),
            ReadRole::Reader(desk) => Some(Arc::new(desk)),
            ReadRole::Alone => None,
        };
        // A try that hangs must not keep the desk.
        let open_desk = desk.as_ref().map(Arc::downgrade).unwrap_or_default();
        let read = move |driver: &mut S::Driver| {
            let gathered = open_desk.upgrade().map_or(0, |desk| desk.gather());
            Ok((gathered, driver.read(&key, &names)?))
        };
        let (gathered, snapshot) = self.call_in(turn, self.hedge_reads_after, read).await?;
        desk.iter().for_each(|desk| desk.tell(gathered, &snapshot));
        Ok(snapshot)
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (key, change) = (key.to_owned(), change.clone());
        let tries = AtomicUsize::new(0);
        let commit = move |driver: &mut S::Driver| {
            Ok((tries.fetch_add(1, Ordering::Relaxed), driver.commit(&key, version, &change)?))
        };
        match self.call(self.timing.hedge_after, commit).await? {
            // A repeat has probably met its own first try. A store that is always so slow must time out.
            (1.., Commit::Conflict) => Err(Fault::unreachable("a write was not acknowledged")),
            (_, commit) => Ok(commit),
        }
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.hedge_reads_after = self.timing.hedge_after.min(LeaseTiming::of(lease.ttl).hedge_after);
        let key = key.to_owned();
        self.call(self.hedge_reads_after, move |driver| driver.renew(&key, lease)).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let key = key.to_owned();
        self.call(self.timing.hedge_after, move |driver| driver.erase(&key, version)).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let from = from.to_owned();
        self.call(self.timing.hedge_after, move |driver| driver.list(&from)).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let keys = keys.to_vec();
        self.call(self.timing.hedge_after, move |driver| driver.peek(&keys)).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        self.call(self.timing.hedge_after, Driver::inspect).await
    }

    async fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        let seal = seal.cloned();
        self.call(self.timing.hedge_after, move |driver| driver.set_seal(seal.as_ref())).await
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        if let Some(Sharing { tables, .. }) = &self.sharing {
            // A host has only one lookout, which needs no seat.
            let source = Self::new(self.server.clone(), self.timing, None);
            self.shared_watch = Some(LeaseWatch::start(tables.clone(), lease, notifier, source));
            return true;
        }
        if !S::LISTENS {
            return false;
        }
        let watch = Arc::downgrade(self.watch.insert(Arc::new(())));
        let (server, key, attempt) = (self.server.clone(), key.to_owned(), self.attempts.saturating_sub(1));
        let listener = thread::Builder::new().spawn(move || {
            let wanted = || watch.strong_count() > 0;
            let notify = || {
                notifier.notify_one();
                wanted()
            };
            keep_listening(&*server, attempt, &key, lease, &notify, &wanted);
        });
        listener.is_ok()
    }

    fn set_place(&mut self, ahead: Option<usize>) {
        self.shared_watch.iter().for_each(|watch| watch.set_place(ahead));
    }
}

impl<S: Server> MarkSource for Threaded<S> {
    async fn marks(&mut self, soon: bool) -> Result<WakeMarks> {
        let marks = self.call(self.timing.hedge_after, Driver::wake_marks).await?;
        if !soon {
            // The next connection begins where this one did.
            (self.idle, self.attempts) = (None, self.attempts.saturating_sub(1));
        }
        Ok(marks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::Timing;

    /// Its driver panics at the first login, and then in each read.
    struct Fragile;

    impl Server for Fragile {
        type Driver = Self;

        fn connect(&self, attempt: usize) -> Result<Self> {
            assert!(attempt > 0, "unknown login method");
            Ok(Self)
        }
    }

    impl Driver for Fragile {
        fn read(&mut self, _: &str, _: &[String]) -> Result<Snapshot> {
            panic!("short packet")
        }
        fn commit(&mut self, _: &str, _: Version, _: &Change) -> Result<Commit> {
            Ok(Commit::Conflict)
        }
        fn renew(&mut self, _: &str, _: Lease) -> Result<Renewal> {
            Ok(Renewal::Gone)
        }
        fn erase(&mut self, _: &str, _: Version) -> Result<bool> {
            Ok(true)
        }
        fn list(&mut self, _: &str) -> Result<KeyPage> {
            Ok(KeyPage::default())
        }
        fn peek(&mut self, _: &[String]) -> Result<Vec<(String, Snapshot)>> {
            Ok(Vec::new())
        }
        fn inspect(&mut self) -> Result<Vec<Finding>> {
            Ok(Vec::new())
        }
    }

    #[tokio::test]
    async fn a_drivers_panic_fails_one_call() {
        let timing = Timing::new(Duration::from_secs(60), Duration::from_secs(60));
        let mut store = opener(Fragile, &Access { namespace: "n".into(), password: None, timing })();
        for cause in ["unknown login method", "short packet"] {
            let result = store.read("k", &[]).await;
            assert!(matches!(&result, Err(Fault::Refused(text)) if text.contains(cause)), "{result:?}");
        }
        assert_eq!(store.erase("k", Version::ABSENT).await, Ok(true));
    }
}
