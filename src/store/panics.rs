//! A driver may panic on what a server sends it. That fails one call, and leaves the other
//! members of a quorum and a running job alone.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::interface::{Fault, Result};

#[cfg(panic = "abort")]
compile_error!("a driver's panic would end a running job; build with panic = \"unwind\"");

thread_local! {
    static IS_IN_DRIVER: Cell<bool> = const { Cell::new(false) };
}

/// Runs a driver's code. After an error its connection is dropped, so no broken state is used.
///
/// A panic is a refusal and no outage: it would come again, and nothing may run unlocked over it.
pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let was_in_driver = IS_IN_DRIVER.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_IN_DRIVER.set(was_in_driver);
    outcome.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
        Err(Fault::refused(format!("the driver failed ({text}); check the URL, and report this as a bug")))
    })
}

/// The same for a driver whose code runs when its future is polled.
#[cfg(feature = "zookeeper")]
pub async fn contain_future<T>(work: impl Future<Output = T>) -> Result<T> {
    use std::task::Poll;
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|context| match contain(|| Ok(work.as_mut().poll(context))) {
        Ok(poll) => poll.map(Ok),
        Err(fault) => Poll::Ready(Err(fault)),
    })
    .await
}

/// From now on a driver's panic prints nothing, as its fault is reported. Any other aborts the
/// process, since no other thread may die unnoticed.
pub fn install_hook() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !IS_IN_DRIVER.get() {
            report(info);
            std::process::abort();
        }
    }));
}

/// For a thread that runs nothing but a driver, and whose end is noticed.
pub fn mark_driver_thread() {
    IS_IN_DRIVER.set(true);
}
