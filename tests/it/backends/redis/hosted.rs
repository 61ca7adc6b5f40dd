//! Hosted servers and other implementations. But for twemproxy, each is a real Redis behind a
//! stand-in that changes the answers in which the provider is reported to differ.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use redis::{Cmd, FromRedisValue, Parser, Value};

use super::{assert_renews, assert_unreachable, hold};
use crate::servers::redis::{Cluster, Redis};
use crate::support::block_on;
use crate::support::cli::Site;
use crate::support::process::{Daemon, folder, free_port};
use crate::support::store::{assert_refused, open, scan, try_url};

/// Passes each command to `redis`, unless `answer` has a reply to it. Gives its own URL.
fn stand_in(redis: &Redis, answer: fn(&[&str]) -> Option<String>) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), redis.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let serve = move |mut client: TcpStream| -> Option<()> {
        let mut server = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let (mut requests, mut replies) = (Parser::new(), Parser::new());
        client.set_nodelay(true).ok()?;
        loop {
            let words = Vec::<String>::from_redis_value(requests.parse_value(&client).ok()?).ok()?;
            let reply = match answer(&words.iter().map(String::as_str).collect::<Vec<_>>()) {
                Some(reply) => reply,
                None if words[0] == "HELLO" => error("ERR unknown command 'HELLO'"),
                None => {
                    server.write_all(&Cmd::new().arg(words).get_packed_command()).ok()?;
                    encode(&replies.parse_value(&server).ok()?)
                }
            };
            client.write_all(reply.as_bytes()).ok()?;
        }
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(thread::spawn(move || serve(client))))
    });
    url
}

fn encode(value: &Value) -> String {
    match value {
        Value::Nil => "$-1\r\n".into(),
        Value::Okay => "+OK\r\n".into(),
        Value::Int(number) => format!(":{number}\r\n"),
        Value::SimpleString(line) => format!("+{line}\r\n"),
        Value::BulkString(bytes) => text(str::from_utf8(bytes).unwrap()),
        Value::Array(items) => {
            format!("*{}\r\n{}", items.len(), items.iter().map(encode).collect::<String>())
        }
        Value::ServerError(fault) => {
            error(&format!("{} {}", fault.code(), fault.details().unwrap_or_default()))
        }
        other => panic!("{other:?} is not in version 2 of the protocol"),
    }
}

fn text(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

fn error(line: &str) -> String {
    format!("-{line}\r\n")
}

/// Takes each key through its life, and gives the problems that `inspect` finds.
fn exercise(url: &str) -> String {
    block_on(async {
        for key in ["a", "b", "c"] {
            let lease = hold(&mut *open(url, "n"), key).await;
            assert_renews(&mut *open(url, "n"), key, lease).await;
        }
        let keys = scan(&mut *open(url, "n")).await;
        assert_eq!(keys.len(), 3);
        for (key, found) in keys {
            assert!(open(url, "n").erase(&key, found.version).await.unwrap());
        }
        format!("{:?}", open(url, "n").inspect().await.unwrap())
    })
}

/// ElastiCache Serverless, Dragonfly before 1.40 and some plans of Redis Cloud.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_replica_without_wait_works_and_is_reported() {
    let redis = Redis::start(&["rename-command WAIT \"\""]);
    let _replica = Redis::start(&[&format!("replicaof 127.0.0.1 {}", redis.port)]);
    crate::support::wait_until("the replica to follow", || redis.info("slave0").contains("state=online"));
    assert!(exercise(&redis.url()).contains("no WAIT"));
}

/// Azure Managed Redis.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_placeholder_replica_is_not_waited_for() {
    let redis = Redis::start(&[]);
    let url = stand_in(&redis, |command| {
        let replication =
            "role:master\r\nconnected_slaves:1\r\nslave0:ip=0.0.0.0,port=0,state=online,offset=0,lag=0\r\n";
        (command == ["INFO", "replication"]).then(|| text(replication))
    });
    exercise(&url);
    let address = url.trim_start_matches("redis://");
    redis.run::<()>(&["ACL", "SETUSER", "default", ">a/b+c="]);
    try_url(&format!("{address},password=a/b+c=,ssl=False,abortConnect=False")).unwrap();
}

/// Redis Enterprise and Redis Cloud.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn a_proxy_that_hides_its_shards_works_under_either_scheme() {
    let redis = Redis::start(&[]);
    let url = stand_in(&redis, |command| match command {
        ["CLUSTER", ..] => Some(error("ERR command is not allowed")),
        ["EVAL", _, count, _, second, ..] if *count != "1" && !second.contains('{') => {
            Some(error("CROSSSLOT Keys in request don't hash to the same slot"))
        }
        _ => None,
    });
    exercise(&url);
    exercise(&url.replace("redis:", "redis+cluster:"));
}

/// Providers give a cluster's address without saying that it is one.
#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn the_plain_url_of_a_clusters_node_reaches_the_whole_cluster() {
    let cluster = Cluster::start();
    exercise(&cluster.nodes[0].url());
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn upstash_is_retried_when_full_and_is_reported() {
    static READS: AtomicUsize = AtomicUsize::new(0);
    let redis = Redis::start(&[]);
    let url = stand_in(&redis, |command| match command {
        ["HMGET", ..] if READS.fetch_add(1, Ordering::Relaxed) == 0 => {
            Some(error("ERR max concurrent connections exceeded"))
        }
        ["INFO", ..] => Some(text("# Server\r\nupstash_version:1.13.3\r\nredis_version:6.2.6\r\n")),
        _ => None,
    });
    block_on(async { assert_unreachable(open(&url, "n").read("k", &[]).await, "max concurrent") });
    assert!(exercise(&url).contains("Upstash"));
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn several_writers_are_refused() {
    let redis = Redis::start(&[]);
    let keydb = stand_in(&redis, |command| {
        (command == ["INFO", "replication"]).then(|| text("role:active-replica\r\n"))
    });
    let active_active =
        stand_in(&redis, |command| (command == ["INFO", "crdt"]).then(|| text("crdt_config_version:1\r\n")));
    for url in [keydb, active_active] {
        assert_refused(&url, "one master");
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
fn twemproxy_is_named_and_is_no_outage() {
    let (redis, folder, port) = (Redis::start(&[]), folder(), free_port());
    let config = folder.path().join("nutcracker.yml");
    let pool = format!(
        "pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n   - 127.0.0.1:{}:1\n",
        redis.port
    );
    fs::write(&config, pool).unwrap();
    let mut command = Command::new("/usr/sbin/nutcracker");
    command.arg("-c").arg(config).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
    let ready = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    let _proxy = Daemon::start(&mut command, &folder.path().join("log"), ready);
    let site = Site::at(&[format!("redis://127.0.0.1:{port}")]);
    assert_eq!(site.call("run --on-unavailable run -- echo ran").says(69, "twemproxy").stdout, "");
}
