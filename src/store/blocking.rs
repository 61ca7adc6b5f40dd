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
use tokio::time::sleep;

use super::access::{Access, Opener};
use super::neighbours::lookout::{MarkSource, WakeMarks};
use super::neighbours::seats::{SeatPass, SeatRow};
use super::neighbours::watcher::LeaseWatch;
use super::panics;
use super::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Seal, Snapshot,
    Store, Version,
};
use crate::timing::{LeaseTiming, Timing};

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

    /// What a server with [`Server::sharing`] has in place of `listen`.
    fn wake_marks(&mut self) -> Result<WakeMarks> {
        Ok(WakeMarks::new())
    }
}

/// A server, and how to reach it.
pub trait Server: Send + Sync + 'static {
    type Driver: Driver;

    /// Whether [`Driver::listen`] works.
    const LISTENS: bool = false;

    /// Hang up after this long without a call, where connections are scarce.
    const IDLE_LIMIT: Option<Duration> = None;

    /// Given by a server whose connections are so scarce that the processes of a host take turns.
    fn sharing(&self) -> Option<Sharing> {
        None
    }

    /// `attempt` counts the connections made so far. A server with several addresses starts at
    /// a different one each time, since the last may be hanging.
    fn connect(&self, attempt: usize) -> Result<Self::Driver>;
}

/// Names by which the processes of one host find each other. Neither holds a secret.
#[derive(Clone)]
pub struct Sharing {
    /// Those that name the same one share a few connections to it.
    pub server: String,
    /// Those that name the same ones have one process poll them for wakes.
    pub leases: String,
}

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

/// Given the driver, or the reason why there is none. Returns whether the driver is still good.
type DriverCall<D> = Box<dyn FnOnce(Result<&mut D>) -> bool + Send>;

/// A call, and where and how long to queue if it needs a login.
type SeatedCall<D> = (DriverCall<D>, SeatRow, Duration);

struct DriverThread<D> {
    calls: mpsc::Sender<SeatedCall<D>>,
    pass: Option<Arc<SeatPass>>,
}

impl<D> Drop for DriverThread<D> {
    fn drop(&mut self) {
        self.pass.iter().for_each(|pass| pass.revoke());
    }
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
            let (row, patience) = self.place_to_queue();
            let _ =
                connection.calls.send((call, row, if tries.is_empty() { patience } else { Duration::ZERO }));
            let pass = connection.pass.clone();
            tries.push(async { (answer.await, connection) });
            while let Some((answer, connection)) = tokio::select! {
                biased;
                next = tries.next() => next,
                () = time_to_hedge(hedge_after, pass.as_deref()) => None,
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

    /// The patience is random, so that a crowd that runs out of it does not log in all at once.
    fn place_to_queue(&self) -> (SeatRow, Duration) {
        let queue_for_login = self.timing.give_up_after / 20 * 17;
        let (row, longest) = match self.has_answered {
            false => (SeatRow::Newcomers, queue_for_login),
            true => (SeatRow::Regulars, queue_for_login.min(self.timing.lease.renew_at)),
        };
        (row, longest.mul_f64(0.6 + 0.4 * fastrand::f64()))
    }

    fn connect(&mut self) -> Result<DriverThread<S::Driver>> {
        let (sender, calls) = mpsc::channel();
        let pass = self.sharing.as_ref().map(|sharing| Arc::new(SeatPass::new(&sharing.server)));
        let connection = DriverThread { calls: sender, pass: pass.clone() };
        let (server, attempt) = (self.server.clone(), self.attempts);
        self.attempts += 1;
        thread::Builder::new()
            .spawn(move || serve(&*server, attempt, &calls, pass.as_deref()))
            .map_err(|error| Fault::unreachable(format!("cannot start a thread: {error}")))?;
        Ok(connection)
    }
}

/// Time spent in a queue on this host is no sign of a dead connection.
async fn time_to_hedge(hedge_after: Duration, pass: Option<&SeatPass>) {
    sleep(hedge_after).await;
    while pass.is_some_and(|pass| pass.has_queued_within(hedge_after)) {
        sleep(hedge_after / 8).await;
    }
}

fn serve<S: Server>(
    server: &S,
    attempt: usize,
    calls: &mpsc::Receiver<SeatedCall<S::Driver>>,
    pass: Option<&SeatPass>,
) {
    // Dropping a connection runs the driver's code too.
    panics::mark_driver_thread();
    while let Ok((first, row, patience)) = calls.recv() {
        if pass.is_some_and(|pass| !pass.enter(row, patience)) {
            return;
        }
        let mut driver = panics::contain(|| server.connect(attempt));
        let (mut next, mut made) = (Some(first), 0);
        while let Some(call) = next {
            if !call(driver.as_mut().map_err(|fault| fault.clone())) {
                return;
            }
            made += 1;
            next = driver.as_mut().ok().and_then(|driver| next_call::<S>(driver, calls, pass, made));
        }
        pass.iter().for_each(|pass| pass.leave());
    }
}

/// `None` once it is time to hang up.
fn next_call<S: Server>(
    driver: &mut S::Driver,
    calls: &mpsc::Receiver<SeatedCall<S::Driver>>,
    pass: Option<&SeatPass>,
    made: usize,
) -> Option<DriverCall<S::Driver>> {
    if let Some(pass) = pass {
        match calls.recv_timeout(pass.linger_after(made)) {
            Err(mpsc::RecvTimeoutError::Timeout) if pass.may_idle() => {}
            call => return Some(call.ok()?.0),
        }
    }
    let Some(limit) = S::IDLE_LIMIT else { return Some(calls.recv().ok()?.0) };
    loop {
        match calls.recv_timeout(limit) {
            Err(mpsc::RecvTimeoutError::Timeout) if !driver.may_hang_up() => {}
            call => return Some(call.ok()?.0),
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
        if let Some(Sharing { leases, .. }) = &self.sharing {
            // A host has only one lookout, which needs no seat.
            let source = Self::new(self.server.clone(), self.timing, None);
            self.shared_watch = Some(LeaseWatch::start(leases.clone(), lease, notifier, source));
            return false;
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
