//! Stores as released versions left them. The samples in the numbered folders never change.

mod fuzz;

use std::future::pending;
use std::time::Duration;

use cronlock::lock::{Acquired, ClaimId, ClaimRequest, Lock, Outcome, Request, Skip, Who};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::servers::mysql::Mysql;
use crate::servers::postgres::Postgres;
use crate::servers::redis::Redis;
use crate::servers::{etcd, zookeeper};
use crate::support::block_on;
use crate::support::cli::Site;

fn rows(sample: &str) -> impl Iterator<Item = Vec<String>> {
    sample.lines().map(|line| serde_json::from_str(line).unwrap())
}

/// For the firing that the samples have run.
fn request() -> Request {
    let who = Who::new("new", "job");
    let claim_id = ClaimId::Firing("2027-01-01T00:00:00Z".parse().unwrap());
    let claim = ClaimRequest::new(claim_id, Duration::from_hours(25));
    Request { claim: Some(claim), ..Request::new(who, Duration::from_secs(20)) }
}

fn opens_whole(mut site: Site) {
    use Outcome::{Died, Failed, Succeeded};
    site.namespace = "sample".into();
    let mut runs = site.runs();
    runs.sort_by_key(|run| run.number);
    let seen: Vec<_> = runs.iter().map(|run| (&*run.node, run.attempt, run.outcome)).collect();
    assert_eq!(
        seen,
        [
            ("web1", 1, Succeeded),
            ("web2", 1, Failed),
            ("web2", 2, Failed),
            ("web1", 1, Succeeded),
            ("web3", 1, Died)
        ]
    );
    assert_eq!(site.call(&format!("logs k {}", runs[0].run_id)).ok(), "café\n");
    assert_eq!(site.call("history shards/é --json").ok().matches("\"succeeded\"").count(), 2);
    assert_eq!(
        serde_json::from_str::<Vec<serde_json::Value>>(&site.call("status --json").ok()).unwrap().len(),
        3
    );
    site.call("run --key paused -- true").says(75, "maintenance");

    let lock = Lock::new(request());
    let is_claimed = site.look(async |link| {
        matches!(
            lock.acquire(link, uuid::Uuid::new_v4(), pending()).await,
            Ok(Acquired::Skipped(Skip::Claimed { .. }))
        )
    });
    assert!(is_claimed);
    assert!(site.call("run --key k -- printenv CRONLOCK_TOKEN").ok().trim().parse().ok() > runs[4].token);
}

#[test]
fn sqlite_opens_format_1() {
    let site = Site::local();
    rusqlite::Connection::open(site.path("locks.db"))
        .unwrap()
        .execute_batch(include_str!("1/sqlite.sql"))
        .unwrap();
    opens_whole(site);
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn redis_opens_format_1() {
    let server = Redis::start(&[]);
    rows(include_str!("1/redis.jsonl"))
        .for_each(|row| server.run(&row.iter().map(String::as_str).collect::<Vec<_>>()));
    opens_whole(Site::at(&[server.url()]));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn postgres_opens_format_1() {
    let server = Postgres::new();
    server.sql(&format!("SET ROLE app; {}", include_str!("1/postgres.sql")));
    opens_whole(Site::at(&[server.url()]));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn mysql_opens_format_1() {
    let server = Mysql::new();
    server.sql(&format!("SET NAMES utf8mb4; {}", include_str!("1/mysql.sql")));
    opens_whole(Site::at(&[server.url()]));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn etcd_opens_format_1() {
    let server = etcd::Cluster::start(1);
    rows(include_str!("1/etcd.jsonl"))
        .for_each(|row| drop(server.etcdctl(&format!("put -- {} {}", row[0], row[1]))));
    opens_whole(Site::at(&[server.url()]));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn zookeeper_opens_format_1() {
    let server = zookeeper::Ensemble::start(1);
    block_on(async {
        let client = Client::connect(&server.members[0].address.to_string()).await.unwrap();
        for row in rows(include_str!("1/zookeeper.jsonl")) {
            client
                .create(&row[0], row[1].as_bytes(), &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                .await
                .unwrap();
        }
    });
    opens_whole(Site::at(&[server.url()]));
}
