//! Quorums, fallbacks, and stores that lose a member or their data.

use cronlock::lock::Outcome;

use crate::servers::redis::{Redis, Sentinel};
use crate::servers::{etcd, postgres, zookeeper};
use crate::support::cli::{Running, Site, is_alive};
use crate::support::relay::Condition;
use crate::support::wait_until;

fn redises<const N: usize>() -> ([Redis; N], Site) {
    let servers = [(); N].map(|()| Redis::start(&[]));
    let site = Site::at(&servers.each_ref().map(Redis::url));
    (servers, site)
}

/// The key stays with `a` for longer than its TTL, and its job then ends undisturbed.
fn survives(site: &Site, holder: Running, ttl: u32) {
    site.call(&format!("run --key k --connect-timeout 30 --wait={} -- true", ttl + 1)).says(75, "held by a");
    site.end_worker("a");
    holder.wait().exits(0);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_quorum_goes_on_without_a_minority_and_stops_without_a_majority() {
    let ([hung, mut second, mut third], site) = redises();
    hung.freeze();
    site.call("run --key k --id x --connect-timeout 1h -- true").ok();
    let holder = site.start_worker("a", "--ttl 8");
    hung.thaw();
    wait_until("the lease to be mended", || site.through(hung.url()).state().running().count() == 1);
    second.kill();
    site.call("run --key k --id x -- true").says(75, "already run");
    site.call("run --key k --wait=9 -- true").says(75, "held by a");
    third.kill();
    holder.wait().says(76, "no majority");
    site.call("run --key other --connect-timeout 4 -- true").says(69, "no majority");
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn contenders_that_split_the_vote_give_exactly_one_run() {
    let (_servers, site) = redises::<3>();
    for round in 0..15 {
        let line = format!("run --key k --id {round} -c 'echo {round} >> log'");
        let mut codes =
            [(); 6].map(|()| site.spawn(&mut site.command(&line))).map(|running| running.wait().code());
        codes.sort();
        assert_eq!(codes, [0, 75, 75, 75, 75, 75]);
    }
    assert_eq!(site.log().len(), 15);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_quorum_yields_to_hosts_that_use_its_members_alone() {
    let (servers, site) = redises::<3>();
    let alone = |name: &str, server: &Redis| {
        site.start(name, site.worker(name, &format!("--backend {}", server.url())).env_remove("EXCLUSIVE"))
    };
    let holders = [alone("a", &servers[0]), alone("b", &servers[1])];
    site.call("run --key k -- true").says(75, "held by");
    site.write("end", "");
    holders.into_iter().for_each(|holder| drop(holder.wait().ok()));
    site.call("run --key k -- true").ok();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_fallback_carries_on_and_each_store_can_veto() {
    let (mut redis, mut database) = (Redis::start(&[]), postgres::Postgres::new());
    let site = Site::at(&[redis.url()]);
    let both = format!("--fallback '{}'", database.url());
    let holder = site.start_worker("alone", &format!("--backend '{}'", database.url()));
    site.call(&format!("run --key k {both} -- true")).says(75, "held by alone");
    site.end_worker("alone");
    holder.wait().ok();
    site.call(&format!("run --key k {both} --id before -- true")).ok();

    let holder = site.start_worker("a", &format!("{both} --ttl 8"));
    redis.kill();
    site.call(&format!("run --key k {both} --wait=9 -- true")).says(75, "held by a");
    site.end_worker("a");
    holder.wait().ok();
    site.call(&format!("run --key k {both} --id before -- true")).says(75, "already run");
    site.call(&format!("run --key k {both} --id during -- true")).ok();

    redis.restart_empty();
    site.call(&format!("run --key k {both} --id during -- true")).says(75, "already run");
    let runs = site.through(database.url()).runs();
    assert_eq!(runs.iter().map(|run| run.degraded).collect::<Vec<_>>(), [false, false, true, true]);

    database.kill();
    site.call(&format!("run --key k {both} -- true")).ok();
    redis.kill();
    site.call(&format!("run --key k {both} --connect-timeout 1 -- true")).exits(69);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_holder_takes_its_lease_and_claim_back_from_a_redis_that_restarts_empty() {
    let ([mut redis], site) = redises();
    // With this TTL, only the closed connection can tell the holder in time.
    let holder = site.start_worker("a", "--ttl 1h --schedule @yearly");
    wait_until("the holder to listen", || redis.info("blocked_clients") == "1");
    redis.restart_empty();
    site.call("run --key k -- true").says(75, "held by a");
    site.end_worker("a");
    assert!(holder.wait().exits(0).stderr.contains("took the lock back"));
    site.call("run --key k --schedule @yearly -- sh").says(75, "already run by a");
    redis.restart_empty();
    let before = site.call("run --key k -c 'echo $CRONLOCK_TOKEN'").ok();
    redis.run::<()>(&["FLUSHALL"]);
    assert!(before < site.call("run --key k -c 'echo $CRONLOCK_TOKEN'").ok());
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_holder_whose_key_was_evicted_and_taken_stops_and_names_the_policy() {
    let redis = Redis::start(&["maxmemory 100mb", "maxmemory-policy allkeys-lru"]);
    let site = Site::at(&[redis.url()]);
    let holder = site.start_worker("a", "--ttl 20");
    holder.signal(nix::sys::signal::Signal::SIGSTOP);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    wait_until("the eviction", || redis.run::<u32>(&["DBSIZE"]) == 0);
    redis.run::<()>(&["CONFIG", "SET", "maxmemory", "100mb"]);
    site.call("run --key k -- true").ok();
    holder.signal(nix::sys::signal::Signal::SIGCONT);
    let message = holder.wait().exits(76).stderr;
    assert!(
        message.contains("another run has taken the key") && message.contains("allkeys-lru"),
        "{message}"
    );
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_sentinel_failover_never_lets_two_run() {
    let deployment = Sentinel::start();
    let site = Site::at(&[deployment.url()]);
    let holder = site.start_worker("a", "--ttl 6");
    deployment.fail_over();
    let rival = site.spawn(site.worker("b", "--wait=8").env("EXCLUSIVE", "yes"));
    site.end_worker("b");
    let rival = rival.wait();
    assert_eq!(rival.code(), if is_alive(site.pid("a")) { 75 } else { 0 }, "{rival:?}");
    site.end_worker("a");
    assert!([0, 76].contains(&holder.wait().code()) && !site.log().contains(&"overlap".into()));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_job_survives_the_loss_of_etcds_leader_and_stops_when_its_lease_is_revoked() {
    let mut cluster = etcd::Cluster::start(3);
    let site = Site::at(&[cluster.url()]);
    let revoked = site.start_worker("b", "--ttl 6");
    assert_eq!(cluster.revoke_leases(), 1);
    // A second line may blame this release of etcd.
    assert!(revoked.wait().exits(76).stderr.contains("no longer has our lease"));
    assert_eq!(site.runs()[0].outcome, Outcome::Lost);

    let holder = site.start_worker("a", "--ttl 10");
    let leader = cluster.leader();
    cluster.members[leader].kill();
    survives(&site, holder, 10);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_job_survives_the_loss_of_zookeepers_leader() {
    let mut ensemble = zookeeper::Ensemble::start(3);
    let site = Site::at(&[ensemble.url()]);
    let holder = site.start_worker("a", "--ttl 15");
    let leader = ensemble.leader();
    ensemble.members[leader].kill();
    survives(&site, holder, 15);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_job_survives_a_restart_of_postgres() {
    let mut database = postgres::Postgres::new();
    let site = Site::at(&[database.url()]);
    let holder = site.start_worker("a", "--ttl 15");
    database.restart();
    survives(&site, holder, 15);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn timing_follows_the_ttl_that_zookeeper_granted() {
    let ensemble = zookeeper::Ensemble::start_on(&[[127, 0, 0, 1].into()], "maxSessionTimeout=3000");
    let site = Site::at(&[ensemble.url()]);
    site.start_worker("a", "--ttl 1h").signal(nix::sys::signal::Signal::SIGSTOP);
    super::lease::take_over(&site);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_password_comes_from_a_file_and_is_never_shown() {
    let redis = Redis::start(&["user app on >hunter2 ~* +@all"]);
    let site = Site::at(&[format!("redis://app@127.0.0.1:{}", redis.port)]);
    site.write("secret", "hunter2\r\n");
    site.write("wrong", "hunter3\n");
    site.write("etc/config.toml", "password_file = '../secret'");
    for flags in ["--password-file secret", "--config etc/config.toml"] {
        let output = site.call(&format!("run -v {flags} -- env")).exits(0);
        assert!(!format!("{output:?}").contains("hunter"));
    }
    let refused = site
        .call("run --password-file wrong --connect-timeout 1h --on-unavailable run -- true")
        .says(69, "password");
    assert!(!refused.stderr.contains("hunter"));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_store_that_missed_a_release_does_not_bring_the_run_back() {
    let backend = crate::servers::redis::single();
    let (relay, urls) = backend.relayed();
    let site = Site::at(&urls);
    let both = format!("--fallback sqlite://{}", site.path("locks.db").display());
    let holder = site.start_worker("a", &format!("{both} --id x"));
    relay.set(Condition::Refusing);
    site.end_worker("a");
    holder.wait().ok();
    site.call(&format!("run --key k {both} -- true")).ok();
    relay.set(Condition::Clear);
    site.call(&format!("run --key k {both} --id x -- sh")).says(75, "already run");
    site.call(&format!("run --key k {both} -- true")).ok();
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_hung_replica_gives_69_with_nothing_left_or_a_degraded_run() {
    let master = Redis::start(&[]);
    let replica = master.replica(&[]);
    master.wait_for_replicas(1);
    master.wait_until_settled();
    let site = Site::at(&[master.url()]);
    replica.freeze();
    site.call("run --key k --id x --connect-timeout 600ms -- true").exits(69);
    site.call(&format!("run --key other --fallback sqlite://{} -- true", site.path("locks.db").display()))
        .ok();
    replica.thaw();
    assert_eq!(site.call("run --key k --id x -- printenv CRONLOCK_ATTEMPT").ok(), "1\n");
}
