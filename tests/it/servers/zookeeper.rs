//! ZooKeeper, alone or as an ensemble.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use tempfile::TempDir;

use super::{Backend, LOOPBACK, Member, turn_to_start};
use crate::support::process::{command_at, folder, free_port};
use crate::support::wait_for;

/// Sessions of 1 s to 60 s are granted as asked, and expire at most 0.1 s late.
const SETTINGS: &str = "tickTime=100
minSessionTimeout=1000
maxSessionTimeout=600000
initLimit=200
syncLimit=30
maxClientCnxns=0
admin.enableServer=false
forceSync=no
preAllocSize=1024
";

/// Debian's jar does not name all of Netty that TLS needs.
const CLASS_PATH: &str =
    "/usr/share/java/zookeeper.jar:/usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar";

const JVM: &[&str] = &["-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"];

pub fn single() -> Backend {
    let server = Ensemble::start(1);
    Backend::new(server.url(), server.ports(), server)
}

pub struct Ensemble {
    pub members: Vec<Member>,
    folder: TempDir,
}

impl Ensemble {
    /// One member is a standalone server.
    pub fn start(members: usize) -> Self {
        Self::start_on(&vec![LOOPBACK; members], "")
    }

    /// A member on each address. `settings` are lines of zoo.cfg, which override ours.
    pub fn start_on(addresses: &[IpAddr], settings: &str) -> Self {
        let (_turn, folder) = (turn_to_start(), folder());
        let peer = |(index, ip)| format!("server.{}={ip}:{}:{}\n", index + 1, free_port(), free_port());
        let (peers, main) = match addresses {
            [_] => (String::new(), "org.apache.zookeeper.server.ZooKeeperServerMain"),
            _ => (
                addresses.iter().enumerate().map(peer).collect(),
                "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            ),
        };
        let start = |(index, ip): (usize, &IpAddr)| {
            let (home, port) = (folder.path().join(index.to_string()), free_port());
            fs::create_dir(&home).unwrap();
            fs::write(home.join("myid"), (index + 1).to_string()).unwrap();
            let own = format!("dataDir={}\nclientPortAddress={ip}\nclientPort={port}\n", home.display());
            fs::write(home.join("zoo.cfg"), format!("{SETTINGS}{own}{peers}{settings}")).unwrap();
            let mut command = command_at(*ip, "java");
            command
                .args(JVM)
                .args(["-Dzookeeper.jmx.log4j.disable=true", "-Dzookeeper.nio.numWorkerThreads=2"]);
            command.args(["-cp", CLASS_PATH, main]).arg(home.join("zoo.cfg"));
            Member::start(SocketAddr::new(*ip, port), command, home.join("log"))
        };
        let ensemble = Self { members: addresses.iter().enumerate().map(start).collect(), folder };
        ensemble.wait_until_ready();
        ensemble
    }

    pub fn url(&self) -> String {
        let addresses: Vec<_> = self.members.iter().map(|member| member.address.to_string()).collect();
        format!("zk://{}", addresses.join(","))
    }

    pub fn ports(&self) -> Vec<u16> {
        self.members.iter().map(|member| member.address.port()).collect()
    }

    /// Waits until every member that has not been killed serves clients.
    pub fn wait_until_ready(&self) {
        for member in self.members.iter().filter(|member| member.is_running()) {
            wait_for("ZooKeeper to serve", || status(member, "Mode"));
        }
    }

    /// The index of the leader, once there is one.
    pub fn leader(&self) -> usize {
        let leads = |member| status(member, "Mode").is_some_and(|mode| mode != "follower");
        wait_for("a leader", || self.members.iter().position(leads))
    }

    /// How many nodes the first member holds.
    pub fn nodes(&self) -> usize {
        wait_for("a node count", || status(&self.members[0], "Node count")).parse().unwrap()
    }

    /// Kills a standalone server and removes its data.
    pub fn wipe(&mut self) {
        self.members[0].kill();
        fs::remove_dir_all(self.folder.path().join("0/version-2")).unwrap();
    }
}

/// One line of the `srvr` command's answer.
fn status(member: &Member, name: &str) -> Option<String> {
    let mut socket = TcpStream::connect(member.address).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    socket.write_all(b"srvr").ok()?;
    let mut text = String::new();
    socket.read_to_string(&mut text).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(": ")?.to_owned()))
}
