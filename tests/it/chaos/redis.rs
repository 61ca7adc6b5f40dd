//! Redis, set up as its doc asks: alone, under Sentinel and as a cluster.

use std::process::Command;

use fastrand::Rng;

use super::backends::{Placed, Separate, Servers};
use super::network::machine;
use crate::servers::redis::{Redis, hosts};
use crate::support::process::output_of;
use crate::support::wait_until;

const DURABLE: &str = "protected-mode no\nappendonly yes\nappendfsync always";
const REPLICATED: &str = "min-replicas-to-write 1\nrepl-ping-replica-period 1";
const REPLICAS: usize = 2;

pub fn single() -> Separate {
    let server = Redis::start_on(machine(), &[DURABLE]);
    server.wait_until_settled();
    Separate::one(server.url(), server.address, server)
}

/// Masters with two replicas each. Where there are sentinels, each shares a server's machine.
pub struct Replicated {
    servers: Vec<Redis>,
    sentinels: Vec<Redis>,
}

pub fn sentinel() -> Replicated {
    let mut servers = vec![Redis::start_on(machine(), &[DURABLE, REPLICATED])];
    let master = format!("{} {}", servers[0].address, servers[0].port);
    let follow = format!("replicaof {master}");
    servers.extend((0..REPLICAS).map(|_| Redis::start_on(machine(), &[DURABLE, REPLICATED, &follow])));
    servers[0].wait_for_replicas(REPLICAS);
    let settings = [
        "protected-mode no",
        &format!("sentinel monitor main {master} 2"),
        "sentinel down-after-milliseconds main 1500",
        "sentinel failover-timeout main 3000",
    ];
    let sentinels: Vec<_> = servers.iter().map(|server| Redis::start_on(server.address, &settings)).collect();
    for sentinel in &sentinels {
        // By default it takes them over ten seconds to make a replica of an old master.
        sentinel.run::<()>(&["SENTINEL", "DEBUG", "INFO-PERIOD", "1000", "PUBLISH-PERIOD", "500"]);
    }
    Replicated::once_whole(servers, sentinels)
}

pub fn cluster() -> Replicated {
    let clustered = "cluster-enabled yes\ncluster-node-timeout 1500\ncluster-allow-replica-migration no";
    let start = |_| Redis::start_on(machine(), &[DURABLE, REPLICATED, clustered]);
    let servers: Vec<_> = (0..3 * (1 + REPLICAS)).map(start).collect();
    let mut create = Command::new("redis-cli");
    create.args(["--cluster", "create"]).args(hosts(&servers).split(','));
    output_of(create.args(["--cluster-replicas", &REPLICAS.to_string(), "--cluster-yes"]));
    Replicated::once_whole(servers, Vec::new())
}

impl Replicated {
    fn once_whole(servers: Vec<Redis>, sentinels: Vec<Redis>) -> Self {
        let group = Self { servers, sentinels };
        group.recover();
        group.servers.iter().for_each(Redis::wait_until_settled);
        group
    }

    fn any_with_role(&self, role: &str, rng: &mut Rng) -> Option<usize> {
        let places = (0..self.servers.len()).filter(|place| self.servers[*place].info("role") == role);
        rng.choice(places.collect::<Vec<_>>())
    }

    fn is_in_step(&self, server: &Redis) -> bool {
        let says = |command: &[&str], text| {
            server.try_run::<String>(command).unwrap_or_default().matches(text).count()
        };
        let is_linked = says(&["INFO", "replication"], "state=online") == REPLICAS
            || says(&["INFO", "replication"], "master_link_status:up") == 1;
        let is_trusting =
            || says(&["CLUSTER", "INFO"], "state:ok") == 1 && says(&["CLUSTER", "NODES"], "fail") == 0;
        is_linked && (!self.sentinels.is_empty() || is_trusting())
    }

    fn is_at_rest(&self, sentinel: &Redis) -> bool {
        type Fields = std::collections::HashMap<String, String>;
        let master: Fields = sentinel.run(&["SENTINEL", "MASTER", "main"]);
        let is_it =
            |server: &Redis| server.address.to_string() == master["ip"] && server.info("role") == "master";
        let are_up = |what, flags| {
            let all: Vec<Fields> = sentinel.run(&["SENTINEL", what, "main"]);
            all.iter().filter(|one| one["flags"] == flags).count() == REPLICAS
        };
        master["flags"] == "master"
            && self.servers.iter().any(is_it)
            && are_up("REPLICAS", "slave")
            && are_up("SENTINELS", "sentinel")
    }
}

impl Servers for Replicated {
    const IS_ASYNCHRONOUS: bool = true;

    fn urls(&self) -> Vec<String> {
        vec![match &self.sentinels[..] {
            [] => format!("redis+cluster://{}", hosts(&self.servers)),
            sentinels => format!("redis+sentinel://{}/main", hosts(sentinels)),
        }]
    }

    fn all(&mut self) -> Vec<Placed<'_>> {
        self.servers.iter_mut().map(|server| (server.address, server as _)).collect()
    }

    fn leader(&self, rng: &mut Rng) -> Option<usize> {
        self.any_with_role("master", rng)
    }

    fn hand_over(&self, rng: &mut Rng) -> bool {
        match rng.choice(&self.sentinels) {
            Some(sentinel) => sentinel.try_run::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok(),
            None => self
                .any_with_role("slave", rng)
                .is_some_and(|replica| self.servers[replica].try_run::<()>(&["CLUSTER", "FAILOVER"]).is_ok()),
        }
    }

    fn recover(&self) {
        wait_until("every replica to follow", || {
            self.servers.iter().all(|server| self.is_in_step(server))
                && self.sentinels.iter().all(|sentinel| self.is_at_rest(sentinel))
        });
    }
}
