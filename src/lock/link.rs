//! One key of one store, and the patience that it takes to talk to it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::draft::Draft;
use super::request::Key;
use crate::clock::Moment;
use crate::store::{Commit, Fault, Result, Store};

const TIME_TO_CLOSE: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Link {
    pub store: Box<dyn Store>,
    pub key: Key,
    /// How long the store may go without answering.
    pub timeout: Duration,
    pub clock: fn() -> Moment,
}

/// What a rule did with a draft.
pub(super) enum Edit<T> {
    Commit(T),
    Leave(T),
}

impl Link {
    pub fn new(store: Box<dyn Store>, key: Key, timeout: Duration) -> Self {
        Self { store, key, timeout, clock: Moment::now }
    }

    pub async fn close(&mut self) {
        let _ = timeout(TIME_TO_CLOSE, self.store.close()).await;
    }

    pub(super) async fn read(&mut self, entries: &[String]) -> Result<Draft> {
        Draft::new(self.store.read(self.key.as_str(), entries).await?)
    }

    /// After a commit that is done, the draft is the key as it now stands.
    pub(super) async fn commit(&mut self, draft: &mut Draft) -> Result<Commit> {
        let change = draft.seal()?;
        let commit = self.store.commit(self.key.as_str(), draft.version, &change).await?;
        if let Commit::Done { version, .. } = commit {
            draft.version = version;
        }
        Ok(commit)
    }

    /// Applies `rule` until it commits or has nothing to change, for at most `limit`.
    /// A `guess` at how the key stands saves the first read.
    pub(super) async fn update<T>(
        &mut self,
        limit: Duration,
        mut guess: Option<Draft>,
        entries: &[String],
        mut rule: impl FnMut(&mut Draft) -> Result<Edit<T>>,
    ) -> Result<T> {
        persist(limit, async || {
            let mut draft = match guess.take() {
                Some(draft) => draft,
                None => self.read(entries).await?,
            };
            match rule(&mut draft)? {
                Edit::Leave(value) => Ok(value),
                Edit::Commit(value) => match self.commit(&mut draft).await? {
                    Commit::Done { .. } => Ok(value),
                    Commit::Conflict => Err(contended()),
                },
            }
        })
        .await
    }
}

/// A conflict, as something to try again within a time limit.
pub(super) fn contended() -> Fault {
    Fault::unreachable("other hosts keep changing the key")
}

/// Tries `call` until the store answers it or refuses it, for at most `limit`.
pub async fn persist<T>(limit: Duration, mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut cause = None;
    let tries = async {
        let mut backoff = Backoff::up_to(limit / 16);
        loop {
            match call().await {
                Err(Fault::Unreachable(text)) => cause = Some(text),
                result => return result,
            }
            backoff.pause().await;
        }
    };
    let result = timeout(limit, tries).await;
    result.unwrap_or_else(|_| {
        let cause = cause.map(|text| format!(" ({text})")).unwrap_or_default();
        Err(Fault::Unreachable(format!("no answer in {}{cause}", crate::text::span(limit))))
    })
}

/// Random pauses that double, so that contenders spread out. The first try again is at once.
pub(super) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: Duration::ZERO, longest: longest.clamp(FIRST_PAUSE, LONGEST_PAUSE) }
    }

    pub async fn pause(&mut self) {
        if !self.next.is_zero() {
            sleep(self.next.mul_f64(fastrand::f64())).await;
        }
        self.next = (self.next * 2).clamp(FIRST_PAUSE, self.longest);
    }
}
