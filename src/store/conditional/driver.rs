//! Runs the adapter on a thread of [`blocking`], for servers whose client blocks.

use futures_util::FutureExt;
use jiff::Timestamp;

use super::adapter::Conditional;
use super::objects::Objects;
use super::pager::SizeLimits;
use crate::clock::within_second;
use crate::store::blocking::{self, Driver, Server};
use crate::store::{
    Access, Change, Commit, Fault, Finding, KeyPage, Lease, Opener, Renewal, Result, Snapshot, Store, Version,
};

/// `connect` gives objects whose calls block, and so never wait as futures do.
pub fn opener<O: Objects>(connect: impl Fn() -> O + Send + Sync + 'static, access: &Access) -> Opener {
    blocking::opener(ObjectServer(connect), access)
}

/// The result of a future that blocks instead of waiting.
pub fn finish<T>(call: impl Future<Output = T>) -> Result<T> {
    call.now_or_never().ok_or_else(|| Fault::unreachable("a call to the server did not finish"))
}

struct ObjectServer<F>(F);

impl<O: Objects, F: Fn() -> O + Send + Sync + 'static> Server for ObjectServer<F> {
    type Driver = ObjectDriver<O>;

    fn connect(&self, _attempt: usize) -> Result<Self::Driver> {
        Ok(ObjectDriver(Conditional::new(self.0(), SizeLimits::default())))
    }
}

struct ObjectDriver<O>(Conditional<O>);

impl<O: Objects> Driver for ObjectDriver<O> {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        finish(self.0.read(key, names))?.map(with_fraction)
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        finish(self.0.commit(key, version, change))?
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        finish(self.0.renew(key, lease))?
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        finish(self.0.erase(key, version))?
    }

    fn list(&mut self, from: &str) -> Result<KeyPage> {
        let mut page = finish(self.0.list(from))??;
        for snapshot in page.keys.iter_mut().filter_map(|(_, snapshot)| snapshot.as_deref_mut()) {
            *snapshot = with_fraction(std::mem::take(snapshot));
        }
        Ok(page)
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        Ok(finish(self.0.peek(keys))??.into_iter().map(|(key, found)| (key, with_fraction(found))).collect())
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        finish(self.0.inspect())?
    }
}

/// For the times in the history. Leases have been judged by then.
fn with_fraction(snapshot: Snapshot) -> Snapshot {
    Snapshot { now: within_second(Timestamp::now(), snapshot.now), ..snapshot }
}
