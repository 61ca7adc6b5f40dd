//! The driver's client, with a bound on the numbers that it has given to requests.
//!
//! A server matches a committed write to a waiting request by session and number alone, and the
//! driver numbers each connection's requests from 1. A server that has yet to apply a write from an
//! earlier connection takes it for the new one of that number, and gives the wrong answer. Nor does
//! the driver say what it has seen, so a server that lags does not turn it away. A session that is
//! resumed after a failure must therefore pass over the numbers that it has used.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// No request of a connection has had a higher number.
#[derive(Clone, Default)]
pub struct Numbers(Arc<AtomicUsize>);

impl Numbers {
    pub fn used(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self, requests: usize) {
        self.0.fetch_add(requests, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub struct CountingClient {
    driver: zookeeper_client::Client,
    pub numbers: Numbers,
}

impl CountingClient {
    pub fn new(driver: zookeeper_client::Client) -> Self {
        Self { driver, numbers: Numbers::default() }
    }

    /// Uses up numbers on reads. They go out ahead of the next request, and nobody waits for them.
    pub fn pass_over(&self, numbers: usize) {
        (0..numbers).for_each(|_| drop(self.check_stat("/")));
    }
}

/// Each use counts as a request, so that none can be overlooked.
impl Deref for CountingClient {
    type Target = zookeeper_client::Client;

    fn deref(&self) -> &Self::Target {
        self.numbers.add(1);
        &self.driver
    }
}
