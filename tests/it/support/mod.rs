//! What the tests share.

pub mod browser;
pub mod cli;
pub mod cron;
pub mod http;
pub mod pki;
pub mod process;
pub mod relay;
pub mod root;
pub mod store;

use std::time::{Duration, Instant};

/// Far longer than anything should take, even on a loaded machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Takes the place of faketime(1).
pub const WITH_CLOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faketime.sh");

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "timed out waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A name that no other test uses, fit for a namespace or a key.
pub fn unique() -> String {
    format!("t{}", uuid::Uuid::new_v4().simple())
}

/// Runs a future as the binary does.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        tokio::time::timeout(DEADLINE * 2, future).await.expect("the test took too long")
    })
}
