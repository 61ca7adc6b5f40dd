//! What is particular to Redis.

mod access;
mod cluster;
mod forgetting;
mod hosted;
mod sentinel;
mod single;

use std::time::Duration;

use cronlock::store::{Change, Lease, LeaseChange, Renewal, Store};
use uuid::Uuid;

use super::{assert_unreachable, state};
use crate::servers;
use crate::support::block_on;
use crate::support::relay::Condition;
use crate::support::store::{open, patiently, write};

fn new_lease() -> Lease {
    Lease { id: Uuid::new_v4(), ttl: Duration::from_secs(300) }
}

fn starting(lease: Lease) -> Change {
    Change { lease: Some(LeaseChange::Start(lease)), ..state("{}") }
}

/// Starts a lease, however many tries the replicas take to acknowledge it.
async fn hold(store: &mut dyn Store, key: &str) -> Lease {
    let lease = new_lease();
    let start = async || {
        let version = store.read(key, &[]).await?.version;
        store.commit(key, version, &starting(lease)).await
    };
    patiently(start).await.unwrap();
    lease
}

async fn assert_renews(store: &mut dyn Store, key: &str, lease: Lease) {
    assert_eq!(patiently(async || store.renew(key, lease).await).await, Ok(Renewal::Kept(lease.ttl)));
}

async fn wake(store: &mut dyn Store, key: &str, lease: Lease) {
    write(store, key, Change { wake: vec![lease.id], ..state("{}") }).await;
}

/// The shared fault tests count on this.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn announced_servers_are_no_way_round_a_broken_link() {
    for backend in [servers::redis::sentinel(), servers::redis::cluster()] {
        let (relay, urls) = backend.relayed();
        block_on(async {
            for key in ["a", "b", "c", "d"] {
                let store = &mut *open(&urls[0], "n");
                let lease = hold(store, key).await;
                relay.set(Condition::Refusing);
                assert_unreachable(store.renew(key, lease).await, "");
                relay.set(Condition::Clear);
                assert_renews(store, key, lease).await;
            }
        });
    }
}
