//! Trying again. Whatever repeats a call that failed pauses with a [`Backoff`] from here.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::interface::{Fault, Result};
use crate::timing::longest_pause_within;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Tries `call` until the store answers it or refuses it, for at most `limit`.
pub async fn retry_until<T>(limit: Duration, mut call: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut cause = None;
    let tries = async {
        let mut backoff = Backoff::within(limit);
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

/// A conflict, as something to try again within a time limit.
pub fn contended() -> Fault {
    Fault::unreachable("other hosts keep changing the key")
}

/// Random pauses, so that contenders spread out.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// For tries that are given up after `limit`. The first pause is none, and then they double.
    pub fn within(limit: Duration) -> Self {
        Self { next: Duration::ZERO, longest: longest_pause_within(limit).clamp(FIRST_PAUSE, LONGEST_PAUSE) }
    }

    /// Pauses of up to `longest` that do not grow.
    pub fn steady(longest: Duration) -> Self {
        Self { next: longest, longest: longest.max(FIRST_PAUSE) }
    }

    /// Of the tries that overlap only one commits, and a crowd makes each try slow. So the pauses
    /// grow from the time that the try `took`, up to `longest`, until the crowd has spread out.
    pub async fn pause_after_conflict(&mut self, took: Duration, longest: Duration) {
        self.longest = longest.max(FIRST_PAUSE);
        self.pause().await;
        self.next = self.next.max(took * 2).min(self.longest);
    }

    pub async fn pause(&mut self) {
        if !self.next.is_zero() {
            sleep(self.next.mul_f64(fastrand::f64())).await;
        }
        self.next = (self.next * 2).clamp(FIRST_PAUSE, self.longest);
    }
}
