//! Stores, opened without the binary.

use std::rc::Rc;
use std::time::Duration;

use cronlock::store::open::opener;
use cronlock::store::quorum::Quorum;
use cronlock::store::{Access, Change, Commit, Fault, Member, Opener, Scan, Snapshot, Store, Version};
use cronlock::timing::Timing;

use super::{DEADLINE, block_on};

/// ZooKeeper makes the TTL that of its session, so only a test of expiry should have a short one.
pub fn timing() -> Timing {
    Timing::new(DEADLINE, DEADLINE)
}

pub fn access(namespace: &str) -> Access {
    Access { namespace: namespace.into(), password: None, timing: timing() }
}

pub fn open(url: &str, namespace: &str) -> Box<dyn Store> {
    opener(url, &access(namespace)).unwrap()()
}

/// One store, or a quorum.
pub fn opener_of(urls: &[String], access: &Access) -> Opener {
    let openers: Vec<_> = urls.iter().map(|url| opener(url, access).unwrap()).collect();
    let member = |open: &Opener| Member { name: "member".into(), store: open() };
    match &openers[..] {
        [only] => only.clone(),
        _ => Rc::new(move || {
            Box::new(Quorum::new(openers.iter().map(member).collect(), Timing::new(DEADLINE / 2, DEADLINE)))
        }),
    }
}

/// Tries again while the store is unreachable, as the lock rules do.
pub async fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T, Fault>) -> Result<T, Fault> {
    let start = tokio::time::Instant::now();
    loop {
        match call().await {
            Err(Fault::Unreachable(_)) if start.elapsed() < DEADLINE / 2 => {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            result => return result,
        }
    }
}

pub async fn read(store: &mut dyn Store, key: &str, names: &[&str]) -> Snapshot {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    patiently(async || store.read(key, &names).await).await.unwrap()
}

pub async fn scan(store: &mut dyn Store) -> Vec<(String, Snapshot)> {
    let (mut scan, mut found) = (Scan::begin(store, DEADLINE / 2).await.unwrap(), Vec::new());
    while let Some(key) = scan.next(store).await.unwrap() {
        found.push(key);
    }
    found
}

/// Commits on top of whatever is there.
pub async fn write(store: &mut dyn Store, key: &str, change: Change) -> Version {
    let version = read(store, key, &[]).await.version;
    match store.commit(key, version, &change).await.unwrap() {
        Commit::Done { version, .. } => version,
        Commit::Conflict => panic!("nobody else writes {key}"),
    }
}

/// Whether a read and a commit work through this URL.
pub fn try_url(url: &str) -> Result<(), Fault> {
    block_on(async {
        let mut store = open(url, &super::unique());
        let version = patiently(async || store.read("key", &[]).await).await?.version;
        let change = Change { state: "{}".into(), ..Change::default() };
        assert_ne!(store.commit("key", version, &change).await?, Commit::Conflict);
        store.close().await;
        Ok(())
    })
}

/// Asserts that the server's refusal is final, and that it names the cause.
#[track_caller]
pub fn assert_refused(url: &str, cause: &str) {
    match try_url(url) {
        Err(Fault::Refused(text)) => assert!(text.contains(cause), "{text:?} lacks {cause:?}"),
        other => panic!("expected a refusal, got {other:?}"),
    }
}
