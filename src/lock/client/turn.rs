//! On a key with hundreds of holders, the runs of one host try again one at a time.
//!
//! Of the tries that overlap only one commits, and each reads and writes the whole state. Together they
//! would use up the host's processors, and then every try would overlap every other. A turn only saves
//! work: a run that cannot get one goes on without.

use std::fs::File;
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::digest::digest;
use crate::files::private_folder;
use crate::lock::model::Key;

pub struct HostTurn(File);

impl HostTurn {
    /// `None` after `longest`, as the process whose turn it is may be frozen.
    pub async fn take(key: &Key, longest: Duration) -> Option<Self> {
        // Keys share sixteen files, so that none has to be removed.
        let path = private_folder().ok()?.join(format!("turn-{:.1}", digest(key.as_str().as_bytes())));
        let file = File::options().append(true).create(true).open(path).ok()?;
        let (grant, granted) = oneshot::channel();
        // If nobody wants the turn any more, this ends it.
        let wait = move || drop(grant.send(file.lock().map(|()| Self(file))));
        thread::Builder::new().spawn(wait).ok()?;
        timeout(longest, granted).await.ok()?.ok()?.ok()
    }
}

impl Drop for HostTurn {
    /// Closing would not do, as a guard that was forked meanwhile may have the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_has_the_turn_at_a_time_and_one_that_was_given_up_is_not_kept() {
        let (key, long) = ("k".parse().unwrap(), Duration::from_mins(1));
        let first = HostTurn::take(&key, long).await.unwrap();
        assert!(HostTurn::take(&key, Duration::from_millis(50)).await.is_none());
        drop(first);
        assert!(HostTurn::take(&key, long).await.is_some());
    }
}
