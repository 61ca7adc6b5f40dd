//! Redis: alone, under Sentinel and as a cluster.

use std::fs;
use std::net::{IpAddr, TcpStream};

use nix::sys::signal::Signal;
use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{Backend, LOOPBACK};
use crate::support::process::{Daemon, command_at, folder, free_port};
use crate::support::{DEADLINE, wait_until};

pub fn single() -> Backend {
    let redis = Redis::start(&[]);
    redis.wait_until_settled();
    Backend::new(redis.url(), vec![redis.port], redis)
}

pub fn sentinel() -> Backend {
    // No pause of a loaded machine may set off a failover under the tests that share it.
    let group = Sentinel::start_with(1, 1, &[], &["sentinel down-after-milliseconds main 60000"]);
    group.servers.iter().for_each(Redis::wait_until_settled);
    Backend::new(group.url(), group.ports(), group)
}

pub fn cluster() -> Backend {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(Redis::wait_until_settled);
    Backend::new(cluster.url(), cluster.nodes.iter().map(|node| node.port).collect(), cluster)
}

/// One server without persistence, on a port that stays its own.
pub struct Redis {
    pub address: IpAddr,
    pub port: u16,
    daemon: Option<Daemon>,
    folder: TempDir,
    config: String,
}

impl Redis {
    /// Each of `settings` is a line of redis.conf. `run` logs in with a `requirepass` among them.
    pub fn start(settings: &[&str]) -> Self {
        Self::start_on(LOOPBACK, settings)
    }

    pub fn start_on(address: IpAddr, settings: &[&str]) -> Self {
        let (port, folder) = (free_port(), folder());
        let config = format!("bind {address}\nport {port}\n{}\n", settings.join("\n"));
        let mut redis = Self { address, port, daemon: None, folder, config };
        redis.restart_empty();
        redis
    }

    pub fn url(&self) -> String {
        format!("redis://{}:{}", self.address, self.port)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn freeze(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGCONT);
    }

    /// Kills it if it runs, and returns once it accepts connections again.
    pub fn restart_empty(&mut self) {
        self.kill();
        let path = self.folder.path();
        let _ = fs::remove_file(path.join("dump.rdb"));
        let mut config = self.config.clone();
        if !self.is_sentinel() {
            config.insert_str(0, "save \"\"\nrepl-diskless-sync no\n");
        }
        fs::write(path.join("redis.conf"), config).unwrap();
        self.restart();
    }

    /// The same, but with whatever it has saved of its data and its settings.
    pub fn restart(&mut self) {
        self.kill();
        let (path, mut command) = (self.folder.path(), command_at(self.address, "redis-server"));
        command
            .current_dir(path)
            .arg(path.join("redis.conf"))
            .args(self.is_sentinel().then_some("--sentinel"));
        let ready = || TcpStream::connect((self.address, self.port)).is_ok();
        self.daemon = Some(Daemon::start(&mut command, &path.join("log"), ready));
    }

    fn is_sentinel(&self) -> bool {
        self.config.contains("sentinel monitor")
    }

    /// Returns once it has surely been up for so long that newcomers do not wait.
    pub fn wait_until_settled(&self) {
        wait_until("Redis to settle", || self.info("uptime_in_seconds").parse::<u64>().unwrap() >= 3);
    }

    pub fn connect(&self) -> RedisResult<Connection> {
        let password = self.config.lines().find_map(|line| line.strip_prefix("requirepass "));
        let url = format!("redis://:{}@{}:{}", password.unwrap_or_default(), self.address, self.port);
        let connection = redis::Client::open(url)?.get_connection_with_timeout(DEADLINE)?;
        connection.set_read_timeout(Some(DEADLINE))?;
        Ok(connection)
    }

    pub fn try_run<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).unwrap()
    }

    /// One field of INFO, or nothing.
    pub fn info(&self, field: &str) -> String {
        let info: String = self.run(&["INFO"]);
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    /// Starts a replica of this server, and returns once it acknowledges writes.
    pub fn replica(&self, settings: &[&str]) -> Self {
        let count = self.info("connected_slaves").parse::<usize>().unwrap() + 1;
        let replica = Self::start(&[settings, &[&format!("replicaof 127.0.0.1 {}", self.port)]].concat());
        self.wait_for_replicas(count);
        replica
    }

    pub fn wait_for_replicas(&self, count: usize) {
        let mut connection = self.connect().unwrap();
        wait_until("replicas to follow", || {
            let mut probe = redis::pipe();
            probe.cmd("PUBLISH").arg("probe").arg(1).ignore().cmd("WAIT").arg(count).arg(50);
            probe.query::<(usize,)>(&mut connection).unwrap().0 >= count
        });
    }
}

/// A master named `main`, its replicas and its sentinels.
pub struct Sentinel {
    /// The first starts as the master.
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinel {
    /// One replica and one sentinel, which replaces a master that is silent for a second.
    pub fn start() -> Self {
        Self::start_with(1, 1, &[], &[])
    }

    pub fn start_with(
        replicas: usize,
        sentinels: usize,
        for_servers: &[&str],
        for_sentinels: &[&str],
    ) -> Self {
        let master = Redis::start(for_servers);
        let monitor = format!("sentinel monitor main 127.0.0.1 {} {}", master.port, sentinels / 2 + 1);
        let mut servers: Vec<_> = (0..replicas).map(|_| master.replica(for_servers)).collect();
        servers.insert(0, master);
        let timing = ["sentinel down-after-milliseconds main 1000", "sentinel failover-timeout main 5000"];
        let settings = [&[&*monitor], &timing[..], for_sentinels].concat();
        let group = Self { servers, sentinels: (0..sentinels).map(|_| Redis::start(&settings)).collect() };
        for sentinel in &group.sentinels {
            let count = |what| sentinel.run::<Vec<redis::Value>>(&["SENTINEL", what, "main"]).len();
            wait_until("the sentinel to find the others", || {
                count("REPLICAS") == replicas && count("SENTINELS") == sentinels - 1
            });
        }
        group
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/main", hosts(&self.sentinels))
    }

    pub fn ports(&self) -> Vec<u16> {
        self.servers.iter().chain(&self.sentinels).map(|server| server.port).collect()
    }

    /// The index in `servers` of the master, as the first sentinel has it.
    pub fn master(&self) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].run(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]);
        self.servers.iter().position(|server| server.port == port).unwrap()
    }

    /// Promotes a replica. The old master goes on taking writes for some seconds more.
    pub fn fail_over(&self) {
        let old = self.master();
        wait_until("a failover to start", || {
            self.master() != old || self.sentinels[0].try_run::<()>(&["SENTINEL", "FAILOVER", "main"]).is_ok()
        });
        wait_until("a new master", || self.master() != old);
    }
}

/// Three masters.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (epoch, first, last) in [("1", "0", "5460"), ("2", "5461", "10922"), ("3", "10923", "16383")] {
            let node = Self::lone_node();
            node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", epoch]);
            node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            cluster.join(node);
        }
        cluster.nodes.iter().for_each(wait_for_cluster);
        cluster
    }

    fn lone_node() -> Redis {
        let bus = format!("cluster-port {}", free_port());
        Redis::start(&["cluster-enabled yes", "cluster-node-timeout 60000", &bus])
    }

    fn join(&mut self, node: Redis) {
        let (_, bus): (String, String) = node.run(&["CONFIG", "GET", "cluster-port"]);
        for other in &self.nodes {
            other.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus]);
        }
        self.nodes.push(node);
    }

    /// Adds a replica of `nodes[master]` to the end of `nodes`.
    pub fn add_replica(&mut self, master: usize) {
        self.join(Self::lone_node());
        let (master, replica) = (&self.nodes[master], self.nodes.last().unwrap());
        let count = master.info("connected_slaves").parse::<usize>().unwrap() + 1;
        let id: String = master.run(&["CLUSTER", "MYID"]);
        wait_until("the replica to join", || replica.try_run::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok());
        master.wait_for_replicas(count);
        wait_for_cluster(replica);
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", hosts(&self.nodes))
    }
}

fn wait_for_cluster(node: &Redis) {
    wait_until("the cluster to form", || {
        node.run::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
    });
}

pub fn hosts(servers: &[Redis]) -> String {
    servers.iter().map(|server| format!("{}:{}", server.address, server.port)).collect::<Vec<_>>().join(",")
}
