//! Cluster: redirects, slots that move, and failovers.

use cronlock::store::{Notifier, Renewal, Store, Version};

use super::{assert_renews, assert_unreachable, hold, state, wake};
use crate::servers::redis::{Cluster, Redis};
use crate::support::process::free_port;
use crate::support::store::{open, read, scan, write};
use crate::support::{block_on, wait_until};

const HASH: &str = "cronlock:n:{key:k}";

fn owner(cluster: &Cluster) -> usize {
    cluster.nodes.iter().position(|node| node.try_run::<()>(&["EXISTS", HASH]).is_ok()).unwrap()
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn keys_spread_over_all_nodes_from_one_living_seed() {
    let cluster = Cluster::start();
    let url = format!("redis+cluster://127.0.0.1:{},127.0.0.1:{}", free_port(), cluster.nodes[0].port);
    block_on(async {
        let store = &mut *open(&url, "n");
        for key in (0..1000).map(|key| key.to_string()) {
            store.commit(&key, Version::ABSENT, &state(&key)).await.unwrap();
        }
        let found = scan(&mut *open(&url, "n")).await;
        assert_eq!(found.iter().filter(|(key, found)| found.state.as_ref() == Some(key)).count(), 1000);
        assert_eq!(store.inspect().await.unwrap().len(), 3);
    });
    assert!(cluster.nodes.iter().all(|node| node.run::<usize>(&["DBSIZE"]) > 200));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_is_kept_at_each_step_of_a_slot_move() {
    let cluster = Cluster::start();
    let (from, to) = (&cluster.nodes[owner(&cluster)], &cluster.nodes[(owner(&cluster) + 1) % 3]);
    let slot = from.run::<u16>(&["CLUSTER", "KEYSLOT", HASH]).to_string();
    let set_slot = |node: &Redis, how, other: &Redis| {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, how, &other.run::<String>(&["CLUSTER", "MYID"])]);
    };
    block_on(async {
        let (store, notifier) = (&mut *open(&cluster.url(), "n"), Notifier::default());
        let lease = hold(store, "k").await;
        store.watch("k", lease.id, notifier.clone());
        notifier.notified().await;
        wait_until("the listener", || from.info("blocked_clients") == "1");
        let works = async |store: &mut dyn Store| {
            assert_eq!(store.renew("k", lease).await, Ok(Renewal::Kept(lease.ttl)));
            wake(store, "k", lease).await;
            assert_eq!(scan(store).await[0].1.leases, [lease.id].into());
        };
        set_slot(to, "IMPORTING", from);
        set_slot(from, "MIGRATING", to);
        works(store).await;
        from.run::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), HASH, "0", "60000"]);
        works(store).await;
        set_slot(to, "NODE", to);
        set_slot(from, "NODE", to);
        wait_until("the listener to follow", || to.info("blocked_clients") == "1");
        works(store).await;
        notifier.notified().await;
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_holder_follows_a_failover_and_then_needs_most_masters() {
    let mut cluster = Cluster::start();
    let old = owner(&cluster);
    cluster.add_replica(old);
    block_on(async {
        let store = &mut *open(&cluster.url(), "n");
        let lease = hold(store, "k").await;
        cluster.nodes[3].run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
        wait_until("the old master to step down", || cluster.nodes[old].info("role") == "slave");
        cluster.nodes[3].wait_for_replicas(1);
        assert_renews(store, "k", lease).await;
        let version = write(store, "k", state("moved")).await;
        assert_eq!(read(store, "k", &[]).await.version, version);

        cluster.nodes[old].kill();
        wait_until("the replica to be missed", || cluster.nodes[3].info("connected_slaves") == "0");
        assert_renews(store, "k", lease).await;
        cluster.nodes[..3].iter_mut().for_each(Redis::kill);
        for _on_a_new_connection in [false, true] {
            assert_unreachable(store.renew("k", lease).await, "only 1 of 3");
        }
    });
}
