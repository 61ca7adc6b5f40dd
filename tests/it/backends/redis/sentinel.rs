//! Sentinel, and failovers.

use std::fs;

use cronlock::store::Version;

use super::{assert_renews, assert_unreachable, hold, new_lease, starting};
use crate::servers::redis::Sentinel;
use crate::support::process::{folder, free_port};
use crate::support::store::{assert_refused, open, try_url};
use crate::support::{block_on, wait_until};

const NO_FAILOVER_UNASKED: &str = "sentinel down-after-milliseconds main 60000";

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn sentinels_have_their_own_login_and_the_first_may_be_down() {
    let for_sentinel = ["sentinel auth-pass main data", "requirepass watch"];
    let group = Sentinel::start_with(0, 1, &["requirepass data"], &for_sentinel);
    group.sentinels[0].run::<()>(&["ACL", "SETUSER", "me", "on", ">mine", "+sentinel"]);
    let base =
        format!("redis+sentinel://:data@127.0.0.1:{},127.0.0.1:{}", free_port(), group.sentinels[0].port);
    try_url(&format!("{base}/main/2?sentinel_password=watch")).unwrap();
    assert!(group.servers[0].info("db2").starts_with("keys=2"));
    let folder = folder();
    let file = folder.path().join("password");
    fs::write(&file, "mine\n").unwrap();
    try_url(&format!("{base}/main?sentinel_user=me&sentinel_password_file={}", file.display())).unwrap();
    assert_refused(&format!("{base}/main"), "sentinel_password");
    assert_refused(&format!("{base}/main?sentinel_password=data"), "WRONGPASS");
    assert_refused(&format!("{base}/other?sentinel_password=watch"), "no master is named");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_holder_leaves_a_deposed_master_that_still_takes_writes() {
    let group = Sentinel::start_with(1, 1, &[], &[NO_FAILOVER_UNASKED]);
    // So that the sentinel cannot make the old master a replica, as if it were out of reach.
    group.servers[0].run::<()>(&["ACL", "SETUSER", "default", "-slaveof", "-replicaof"]);
    block_on(async {
        let (holder, late) = (&mut *open(&group.url(), "n"), &mut *open(&group.url(), "n"));
        let lease = hold(holder, "k").await;
        late.read("k", &[]).await.unwrap();
        group.fail_over();
        wait_until("the replica to leave", || group.servers[0].info("connected_slaves") == "0");
        assert_eq!(group.servers[0].info("role"), "master");
        assert_unreachable(holder.renew("k", lease).await, "being replaced");
        assert_unreachable(
            late.commit("new", Version::ABSENT, &starting(new_lease())).await,
            "being replaced",
        );

        let expiry = || group.servers[1].run::<String>(&["HGET", "cronlock:n:{key:k}", "leases"]);
        let before = expiry();
        assert_renews(holder, "k", lease).await;
        assert!(expiry() > before);
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_lease_outlives_its_master() {
    let mut group = Sentinel::start();
    block_on(async {
        let store = &mut *open(&group.url(), "n");
        let lease = hold(store, "k").await;
        group.servers[0].kill();
        assert_renews(store, "k", lease).await;
        assert_eq!(group.master(), 1);
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_master_that_misses_a_replica_needs_most_sentinels() {
    let mut group = Sentinel::start_with(2, 3, &[], &[NO_FAILOVER_UNASKED]);
    block_on(async {
        let store = &mut *open(&group.url(), "n");
        let lease = hold(store, "k").await;
        group.servers[2].kill();
        group.sentinels[2].freeze();
        assert_renews(store, "k", lease).await;
        group.sentinels[1..].iter_mut().for_each(|sentinel| sentinel.kill());
        assert_unreachable(store.renew("k", lease).await, "only 1 of 3");
    });
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_replica_that_a_sentinel_names_is_worth_another_try() {
    let group = Sentinel::start_with(0, 1, &[], &[NO_FAILOVER_UNASKED]);
    group.servers[0].run::<()>(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    block_on(async { assert_unreachable(open(&group.url(), "n").read("k", &[]).await, "a replica now") });
}
