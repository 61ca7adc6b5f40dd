//! Makes a [`Store`] of a driver that blocks, and that may block for ever.
//!
//! Each connection lives on a thread of its own. A call that gets no answer in time is repeated
//! on a new connection while the old one goes on waiting, and the first answer wins. So a dead
//! connection costs little time, and a slow server is not mistaken for a dead one.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;

use super::access::{Access, Opener};
use super::panics;
use super::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Seal, Snapshot,
    Store, Version,
};
use crate::timing::LeaseTiming;

const MAX_TRIES_AT_ONCE: usize = 16;
const LISTEN_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// One connection. The methods are those of [`Store`]. After an error it is dropped.
pub trait Driver {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot>;
    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit>;
    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal>;
    fn erase(&mut self, key: &str, version: Version) -> Result<bool>;
    fn list(&mut self, from: &str) -> Result<KeyPage>;
    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>>;
    fn inspect(&mut self) -> Result<Vec<Finding>>;

    fn set_seal(&mut self, _seal: Option<&Seal>) -> Result<()> {
        Ok(())
    }

    /// Asked each time that [`Server::IDLE_LIMIT`] passes without a call.
    fn may_hang_up(&mut self) -> bool {
        true
    }

    /// Calls `notify` once it is listening, and again whenever a commit wakes the lease, until
    /// `notify` returns false. A commit that wakes a lease and also ends it still notifies.
    fn listen(&mut self, _key: &str, _lease: LeaseId, _notify: &dyn Fn() -> bool) -> Result<()> {
        Ok(())
    }
}

/// A server, and how to reach it.
pub trait Server: Send + Sync + 'static {
    type Driver: Driver;

    /// Whether [`Driver::listen`] works.
    const LISTENS: bool = false;

    /// Hang up after this long without a call, where connections are scarce.
    const IDLE_LIMIT: Option<Duration> = None;

    /// `attempt` counts the connections made so far. A server with several addresses starts at
    /// a different one each time, since the last may be hanging.
    fn connect(&self, attempt: usize) -> Result<Self::Driver>;
}

pub fn opener<S: Server>(server: S, access: &Access) -> Opener {
    let (server, hedge_after) = (Arc::new(server), access.timing.hedge_after);
    Rc::new(move || {
        Box::new(Threaded {
            server: server.clone(),
            hedge_after,
            hedge_reads_after: hedge_after,
            attempts: 0,
            idle: None,
            watch: None,
        })
    })
}

struct Threaded<S: Server> {
    server: Arc<S>,
    hedge_after: Duration,
    /// The same for reads and renewals, which a short lease makes shorter.
    hedge_reads_after: Duration,
    attempts: usize,
    /// The connection that answered last.
    idle: Option<DriverThread<S::Driver>>,
    /// The listening thread ends when it finds this gone.
    watch: Option<Arc<()>>,
}

/// Given the driver, or the reason why there is none. Returns whether the driver is still good.
type DriverCall<D> = Box<dyn FnOnce(Result<&mut D>) -> bool + Send>;

type DriverThread<D> = mpsc::Sender<DriverCall<D>>;

impl<S: Server> Threaded<S> {
    async fn call<T: Send + 'static>(
        &mut self,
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
            let _ = connection.send(Box::new(move |driver| {
                let result = driver.and_then(|driver| panics::contain(|| work(driver)));
                let good = result.is_ok();
                reply.send(result).is_ok() && good
            }));
            tries.push(async { (answer.await, connection) });
            while let Ok(Some((answer, connection))) = tokio::time::timeout(hedge_after, tries.next()).await {
                match answer.unwrap_or_else(|_| Err(Fault::unreachable("the driver stopped"))) {
                    Ok(value) => {
                        self.idle = Some(connection);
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

    fn connect(&mut self) -> Result<DriverThread<S::Driver>> {
        let (connection, calls) = mpsc::channel();
        let (server, attempt) = (self.server.clone(), self.attempts);
        self.attempts += 1;
        thread::Builder::new()
            .spawn(move || serve(&*server, attempt, &calls))
            .map_err(|error| Fault::unreachable(format!("cannot start a thread: {error}")))?;
        Ok(connection)
    }
}

fn serve<S: Server>(server: &S, attempt: usize, calls: &mpsc::Receiver<DriverCall<S::Driver>>) {
    // Dropping a connection runs the driver's code too.
    panics::mark_driver_thread();
    while let Ok(first) = calls.recv() {
        let mut driver = panics::contain(|| server.connect(attempt));
        let mut next = Some(first);
        while let Some(call) = next {
            if !call(driver.as_mut().map_err(|fault| fault.clone())) {
                return;
            }
            next = driver.as_mut().ok().and_then(|driver| next_call::<S>(driver, calls));
        }
    }
}

/// `None` once it is time to hang up.
fn next_call<S: Server>(
    driver: &mut S::Driver,
    calls: &mpsc::Receiver<DriverCall<S::Driver>>,
) -> Option<DriverCall<S::Driver>> {
    let Some(limit) = S::IDLE_LIMIT else { return calls.recv().ok() };
    loop {
        match calls.recv_timeout(limit) {
            Err(mpsc::RecvTimeoutError::Timeout) if !driver.may_hang_up() => {}
            call => return call.ok(),
        }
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
        self.call(self.hedge_reads_after, move |driver| driver.read(&key, &names)).await
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (key, change) = (key.to_owned(), change.clone());
        let tries = AtomicUsize::new(0);
        let commit = move |driver: &mut S::Driver| {
            Ok((tries.fetch_add(1, Ordering::Relaxed), driver.commit(&key, version, &change)?))
        };
        match self.call(self.hedge_after, commit).await? {
            // A repeat has probably met its own first try. A store that is always so slow must time out.
            (1.., Commit::Conflict) => Err(Fault::unreachable("a write was not acknowledged")),
            (_, commit) => Ok(commit),
        }
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.hedge_reads_after = self.hedge_after.min(LeaseTiming::of(lease.ttl).hedge_after);
        let key = key.to_owned();
        self.call(self.hedge_reads_after, move |driver| driver.renew(&key, lease)).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let key = key.to_owned();
        self.call(self.hedge_after, move |driver| driver.erase(&key, version)).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        let from = from.to_owned();
        self.call(self.hedge_after, move |driver| driver.list(&from)).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let keys = keys.to_vec();
        self.call(self.hedge_after, move |driver| driver.peek(&keys)).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        self.call(self.hedge_after, Driver::inspect).await
    }

    async fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        let seal = seal.cloned();
        self.call(self.hedge_after, move |driver| driver.set_seal(seal.as_ref())).await
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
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
