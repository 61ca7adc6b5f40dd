//! What ZooKeeper and etcd must both do, as stores that replicate by consensus.

use std::time::Duration;

use cronlock::store::open::opener;
use cronlock::store::{Access, Change, Commit, Fault, Lease, LeaseChange, Notifier, Renewal, Store, Version};
use cronlock::timing::Timing;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

use super::{assert_unreachable, state};
use crate::servers::{Backend, Member};
use crate::support::process::free_port;
use crate::support::relay::{Condition, Mishap};
use crate::support::store::{access, open, patiently, read, scan, write};
use crate::support::{DEADLINE, block_on, unique};

pub const LONG_TTL: Duration = Duration::from_secs(30);

/// A store that holds a lease on the key `k`.
pub struct Holder {
    pub store: Box<dyn Store>,
    pub lease: Lease,
    pub namespace: String,
    pub version: Version,
    pub granted: Duration,
}

impl Holder {
    pub async fn new(url: &str, ttl: Duration) -> Self {
        let (namespace, lease) = (unique(), Lease { id: Uuid::new_v4(), ttl });
        let mut store =
            opener(url, &Access { timing: Timing::new(DEADLINE, ttl), ..access(&namespace) }).unwrap()();
        let version = read(&mut *store, "k", &[]).await.version;
        let start = Change { lease: Some(LeaseChange::Start(lease)), ..state("{}") };
        match store.commit("k", version, &start).await.unwrap() {
            Commit::Done { version, granted: Some(granted) } => {
                Self { store, lease, namespace, version, granted }
            }
            other => panic!("no lease was granted: {other:?}"),
        }
    }

    pub async fn renew(&mut self) -> Renewal {
        patiently(async || self.store.renew("k", self.lease).await).await.unwrap()
    }

    pub async fn keep(&mut self) {
        assert!(matches!(self.renew().await, Renewal::Kept(_)));
    }

    /// Starts the lease again after it was lost.
    pub async fn start_again(&mut self) {
        let start = Change { lease: Some(LeaseChange::Start(self.lease)), ..state("{}") };
        write(&mut *self.store, "k", start).await;
    }
}

pub fn a_server_that_is_down_is_passed_over(backend: &Backend) {
    let (scheme, up) = backend.urls[0].split_once("://").unwrap();
    let down = format!("{scheme}://127.0.0.1:{}", free_port());
    block_on(async {
        assert!(matches!(open(&down, "n").read("k", &[]).await, Err(Fault::Unreachable(_))));
        open(&format!("{down},{up}"), &unique()).read("k", &[]).await.unwrap();
    });
}

/// The outage begins just before a renewal, and the holder gives up at 0.75 TTL.
pub fn an_outage_under_half_the_ttl_is_survived(backend: &Backend) {
    // A tenth of it is all that a busy machine has for reconnecting.
    const TTL: Duration = Duration::from_secs(48);
    let survive = async |outage| {
        let (relay, urls) = backend.relayed();
        let mut holder = Holder::new(&urls[0], TTL).await;
        let sent = Instant::now();
        holder.keep().await;
        sleep(TTL / 6).await;
        relay.set(outage);
        let heal = async {
            sleep(TTL * 48 / 100).await;
            relay.set(Condition::Clear);
        };
        let (renewal, ()) = tokio::join!(timeout_at(sent + TTL * 3 / 4, holder.renew()), heal);
        assert_eq!(renewal, Ok(Renewal::Kept(TTL)), "{outage:?}");
    };
    block_on(async { tokio::join!(survive(Condition::Silent), survive(Condition::Refusing)) });
}

pub fn a_slow_link_is_not_taken_for_a_dead_one(backend: &Backend) {
    block_on(async {
        let (relay, urls) = backend.relayed();
        let mut holder = Holder::new(&urls[0], Duration::from_secs(6)).await;
        relay.set(Condition::Slow(Duration::from_millis(200)));
        for _ in 0..3 {
            holder.keep().await;
        }
    });
}

pub fn a_holder_cut_off_for_too_long_has_lost(backend: &Backend) {
    block_on(async {
        let (relay, urls) = backend.relayed();
        let mut holder = Holder::new(&urls[0], Duration::from_secs(2)).await;
        let other = &mut *open(&backend.urls[0], &holder.namespace);
        holder.keep().await;
        relay.set(Condition::Silent);
        while !read(other, "k", &[]).await.leases.is_empty() {
            // Calls are dropped at any point.
            assert!(timeout(Duration::from_millis(150), holder.renew()).await.is_err());
        }
        relay.set(Condition::Clear);
        assert_eq!(holder.renew().await, Renewal::Gone);
        assert!(read(other, "k", &[]).await.leases.is_empty());
        holder.start_again().await;
        holder.keep().await;
    });
}

pub fn a_commit_whose_answer_is_lost_is_no_conflict(backend: &Backend) {
    block_on(async {
        let (relay, urls) = backend.relayed();
        let mut holder = Holder::new(&urls[0], LONG_TTL).await;
        // etcd gets this state in base64.
        let text = if urls[0].starts_with("etcd") { "bG9zdCE=" } else { "lost!" };
        relay.trap(text, Mishap::Reset);
        assert_unreachable(holder.store.commit("k", holder.version, &state("lost!")).await, "");
        assert_eq!(read(&mut *holder.store, "k", &[]).await.state.as_deref(), Some("lost!"));
    });
}

pub fn an_erased_lease_is_gone(backend: &Backend) {
    block_on(async {
        let mut holder = Holder::new(&backend.urls[0], LONG_TTL).await;
        assert!(open(&backend.urls[0], &holder.namespace).erase("k", holder.version).await.unwrap());
        assert_eq!(holder.renew().await, Renewal::Gone);
    });
}

pub fn a_watch_rings_when_the_link_breaks_and_works_after(backend: &Backend) {
    block_on(async {
        let (relay, urls) = backend.relayed();
        let (mut holder, notifier) = (Holder::new(&urls[0], LONG_TTL).await, Notifier::default());
        assert!(holder.store.watch("k", holder.lease.id, notifier.clone()));
        notifier.notified().await;
        relay.set(Condition::Refusing);
        timeout(LONG_TTL / 2, notifier.notified()).await.unwrap();
        relay.set(Condition::Clear);
        holder.keep().await;
        while timeout(Duration::from_millis(700), notifier.notified()).await.is_ok() {}

        let crowd = (0..500).map(|_| Uuid::new_v4());
        let wake = [holder.lease.id, holder.lease.id].into_iter().chain(crowd).collect();
        write(&mut *open(&backend.urls[0], &holder.namespace), "k", Change { wake, ..state("{}") }).await;
        timeout(LONG_TTL / 2, notifier.notified()).await.unwrap();
        holder.keep().await;
    });
}

pub fn a_scan_of_many_keys_takes_few_round_trips(backend: &Backend) {
    block_on(async {
        let namespace = unique();
        let mut store = open(&backend.urls[0], &namespace);
        for key in 0..600 {
            store.commit(&key.to_string(), Version::ABSENT, &state("{}")).await.unwrap();
        }
        let (relay, urls) = backend.relayed();
        assert_eq!(scan(&mut *open(&urls[0], &namespace)).await.len(), 600);
        assert!(relay.round_trips() < 20, "{}", relay.round_trips());
    });
}

pub fn too_large_a_write_is_refused(backend: &Backend) {
    let large = state(&"x".repeat(1_800_000));
    let result =
        block_on(async { open(&backend.urls[0], &unique()).commit("k", Version::ABSENT, &large).await });
    assert!(matches!(&result, Err(Fault::Refused(text)) if text.contains("store less")), "{result:?}");
}

/// Each member in turn hangs, comes back and dies, so the leader and the holder's own are among them.
pub async fn a_lease_survives_the_loss_of_any_one<C>(
    url: &str,
    cluster: &mut C,
    members: fn(&mut C) -> &mut [Member],
    wait_until_ready: fn(&C),
) {
    let mut holder = Holder::new(url, LONG_TTL).await;
    for index in 0..3 {
        members(cluster)[index].freeze();
        holder.keep().await;
        let access = Access {
            timing: Timing::new(Duration::from_millis(2000), DEADLINE),
            ..access(&holder.namespace)
        };
        let newcomer = &mut *opener(url, &access).unwrap()();
        assert_eq!(read(newcomer, "k", &[]).await.leases, [holder.lease.id].into());
        members(cluster)[index].thaw();
        holder.keep().await;
        members(cluster)[index].kill();
        holder.keep().await;
        members(cluster)[index].restart();
        wait_until_ready(cluster);
    }
    holder.keep().await;
}

pub async fn a_member_without_a_quorum_answers_nothing(url: &str, members: &mut [Member], survivor: usize) {
    let url = format!("{}://{}", url.split_once(':').unwrap().0, members[survivor].address);
    let mut holder = Holder::new(&url, LONG_TTL).await;
    assert!(holder.store.inspect().await.unwrap().iter().any(|found| found.problem.contains("names one")));
    (0..3).filter(|index| *index != survivor).for_each(|index| members[index].kill());
    let wait = Duration::from_secs(2);
    let renewal = timeout(wait, holder.store.renew("k", holder.lease)).await;
    assert!(matches!(renewal, Err(_) | Ok(Err(Fault::Unreachable(_)))), "{renewal:?}");
    let snapshot = timeout(wait, holder.store.read("k", &[])).await;
    assert!(matches!(snapshot, Err(_) | Ok(Err(Fault::Unreachable(_)))), "{snapshot:?}");
}

pub async fn no_member_reads_stale(url: &str, members: &[Member]) {
    let (namespace, scheme) = (unique(), url.split_once(':').unwrap().0);
    let open = |member: &Member| open(&format!("{scheme}://{}", member.address), &namespace);
    let mut stores: Vec<_> = members.iter().map(open).collect();
    for round in 0..60 {
        let version = write(&mut *stores[round % 3], "k", state("{}")).await;
        assert_eq!(read(&mut *stores[(round + 1) % 3], "k", &[]).await.version, version);
    }
}

/// `wipe` restarts the server empty.
pub async fn no_version_repeats_after_data_is_lost(url: &str, wipe: impl FnOnce()) {
    let mut holder = Holder::new(url, LONG_TTL).await;
    wipe();
    write(&mut *open(url, &holder.namespace), "k", state("theirs")).await;
    assert_eq!(holder.renew().await, Renewal::Gone);
    assert_eq!(holder.store.commit("k", holder.version, &state("ours")).await, Ok(Commit::Conflict));
}

/// Makes the tests that need only one shared server.
macro_rules! on_one_server {
    ($start:path) => {
        $crate::backends::consensus::on_one_server!($start:
            a_server_that_is_down_is_passed_over
            an_outage_under_half_the_ttl_is_survived
            a_slow_link_is_not_taken_for_a_dead_one
            a_holder_cut_off_for_too_long_has_lost
            a_commit_whose_answer_is_lost_is_no_conflict
            an_erased_lease_is_gone
            a_watch_rings_when_the_link_breaks_and_works_after
            a_scan_of_many_keys_takes_few_round_trips
            too_large_a_write_is_refused
        );
    };
    ($start:path: $($test:ident)*) => {
        static POOL: $crate::servers::Pool = $crate::servers::Pool::new();
        $(
            #[test]
            #[ignore = "needs a server: see tests/run.sh"]
            fn $test() {
                $crate::backends::consensus::$test(&POOL.get($start));
            }
        )*
    };
}
pub(crate) use on_one_server;
