//! What live output costs the store and the other runs of its key.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use cronlock::clock::Moment;
use cronlock::lock::{Acquired, Excerpt, Link, Lock, Mode, Outcome, Report, Request};
use cronlock::store::memory::Memory;
use cronlock::store::{
    Change, Commit, Finding, KeyPage, Lease, LeaseId, Notifier, Renewal, Result, Snapshot, Store, Version,
};
use cronlock::timing::Timing;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::scenario::{EPOCH, TTL, plain_request};
use crate::{between, now, simulate};

const ROUND_TRIP: Duration = Duration::from_millis(40);

/// A store across a slow network, with a meter on the links that output goes over.
#[derive(Clone)]
struct Distant {
    memory: Memory,
    is_metered: bool,
    reads: Rc<Cell<u32>>,
    /// When each commit landed, and the bytes of its entries.
    writes: Rc<RefCell<Vec<(Moment, usize)>>>,
}

impl Distant {
    fn new() -> Self {
        Self {
            memory: Memory::starting_at(EPOCH),
            is_metered: false,
            reads: Rc::default(),
            writes: Rc::default(),
        }
    }

    fn link(&self, is_metered: bool) -> Link {
        let store = Box::new(Self { is_metered, ..self.clone() });
        Link { clock: now, ..Link::new(store, "k".parse().unwrap(), Timing::new(TTL, TTL)) }
    }

    /// Holds the key for `span` beside any others. Gives how long the release took.
    async fn run(&self, span: Duration, so_far: impl Fn() -> Excerpt) -> Duration {
        let lock = Lock::new(Request { mode: Mode::Shared, ..plain_request(0) });
        let (mut link, mut output_link) = (self.link(false), self.link(true));
        let run_id = crate::scenario::new_run_id();
        let Ok(Acquired::Held(mut held)) = lock.acquire(&mut link, run_id, pending()).await else {
            panic!("not admitted")
        };
        let job = async {
            tokio::select! {
                biased;
                loss = held.keep(drop) => panic!("{loss:?}"),
                never = output_link.stream_output(run_id, 1, &so_far) => match never {},
            }
        };
        let _ = timeout(span, job).await;
        let ended = now();
        let report = Report { output: Some(so_far()), ..Report::new(Outcome::Succeeded, 0, span) };
        held.release(&report).await.unwrap();
        now().since(ended)
    }
}

/// A megabyte a second.
fn loud() -> Excerpt {
    Excerpt { text: "x".repeat(64 << 10), skipped: now().0.as_micros() as u64 }
}

#[async_trait(?Send)]
impl Store for Distant {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        self.reads.set(self.reads.get() + u32::from(self.is_metered));
        sleep(ROUND_TRIP).await;
        self.memory.read(key, names).await
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        sleep(ROUND_TRIP).await;
        let commit = self.memory.commit(key, version, change).await?;
        if self.is_metered && commit != Commit::Conflict {
            self.writes.borrow_mut().push((now(), change.put.iter().map(|(_, text)| text.len()).sum()));
        }
        Ok(commit)
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        self.memory.renew(key, lease).await
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.memory.erase(key, version).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        self.memory.list(from).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.memory.peek(keys).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        self.memory.inspect().await
    }

    fn watch(&mut self, _: &str, _: LeaseId, _: Notifier) -> bool {
        false
    }
}

#[test]
fn a_quiet_job_writes_nothing_and_a_loud_one_a_bounded_amount() {
    simulate(1, async || {
        let store = Distant::new();
        store.run(Duration::from_mins(5), Excerpt::default).await;
        store.run(Duration::from_secs(1), loud).await;
        assert_eq!(store.reads.get(), 0);
        store.run(Duration::from_mins(5), || Excerpt { text: "once".into(), skipped: 0 }).await;
        assert_eq!((store.reads.take(), store.writes.take().len()), (1, 1));

        store.run(Duration::from_hours(1), loud).await;
        let writes = store.writes.take();
        let bytes: usize = writes.iter().map(|(_, bytes)| bytes).sum();
        assert!(bytes < 13 << 20, "{bytes}");
        assert!(writes.windows(2).all(|pair| pair[1].0.since(pair[0].0) < Duration::from_secs(6)));
    });
}

#[test]
fn many_loud_holders_do_not_starve_each_others_releases() {
    simulate(1, async || {
        let store = Distant::new();
        let holder = async |place: u32| {
            sleep(Duration::from_millis(200) * place).await;
            (store.run(between(20.0..60.0), loud).await, now())
        };
        let (releases, ends): (Vec<_>, Vec<_>) = join_all((0..40).map(holder)).await.into_iter().unzip();
        let slowest = releases.into_iter().max().unwrap();
        assert!(slowest < Duration::from_secs(1), "{slowest:?}");
        let writes = store.writes.take();
        assert!(writes.len() > 30 && store.reads.get() < 400, "{} of {}", writes.len(), store.reads.get());
        for &[(earlier, _), (later, _)] in writes.array_windows() {
            // A holder that leaves takes the time of its last write along.
            let one_has_left = ends.iter().any(|end| (earlier..later).contains(end));
            assert!(
                one_has_left || later.since(earlier) >= Duration::from_millis(490),
                "{earlier:?}, {later:?}"
            );
        }
    });
}

#[test]
fn a_run_that_outlasts_the_history_is_followed_and_leaves_nothing_behind() {
    simulate(1, async || {
        let store = Distant::new();
        let short_runs = async |count| {
            for _ in 0..count {
                store.run(Duration::from_millis(100), Excerpt::default).await;
            }
        };
        let lines = || Excerpt { text: "line\n".repeat(now().0.as_secs() as usize), skipped: 0 };
        let follow = async {
            sleep(Duration::from_secs(1)).await;
            let (mut link, mut text) = (store.link(false), String::new());
            let first = link.history(usize::MAX, |_| true).await.unwrap().pop().unwrap();
            let mut follower = cronlock::fleet::Follower::new(first);
            while let Some(piece) = follower.next(&mut link).await.unwrap() {
                text += &piece.output;
            }
            text
        };
        let (_, (), text) =
            tokio::join!(biased; store.run(Duration::from_secs(60), lines), short_runs(150), follow);
        assert_eq!(text, "line\n".repeat(60));
        short_runs(100).await;
        let other = Distant::new();
        for _ in 0..100 {
            other.run(Duration::ZERO, Excerpt::default).await;
        }
        assert_eq!(store.memory.size(), other.memory.size());
    });
}
