//! What is particular to each backend: logins, TLS, replicas and the ways in which it fails.

mod any_sql;
mod conditional;
mod consensus;
mod etcd;
mod kubernetes;
mod mysql;
mod postgres;
mod redis;
mod s3;
mod sql;
mod zookeeper;

use cronlock::store::open::opener;
use cronlock::store::{Change, Fault};

use crate::support::store::access;

fn state(text: &str) -> Change {
    Change { state: text.into(), ..Change::default() }
}

/// Asserts that a URL is refused before any connection is made.
#[track_caller]
fn assert_rejected(url: &str, cause: &str) {
    let error = format!("{:#}", opener(url, &access("n")).err().expect(url));
    assert!(error.contains(cause), "{url} gave {error}");
}

#[track_caller]
fn assert_unreachable<T: std::fmt::Debug>(result: Result<T, Fault>, cause: &str) {
    assert!(matches!(&result, Err(Fault::Unreachable(text)) if text.contains(cause)), "{result:?}");
}
