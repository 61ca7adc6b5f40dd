//! etcd, alone or as a cluster.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use super::{Backend, LOOPBACK, Member};
use crate::support::process::{command_at, folder, free_port, output_of};
use crate::support::{wait_for, wait_until};

pub fn single() -> Backend {
    let server = Cluster::start(1);
    Backend::new(server.url(), server.ports(), server)
}

pub struct Cluster {
    pub members: Vec<Member>,
    folder: TempDir,
}

impl Cluster {
    pub fn start(members: usize) -> Self {
        Self::start_on(&vec![LOOPBACK; members], &[])
    }

    /// A member on each address, with more flags. `--cert-file` makes it serve TLS.
    pub fn start_on(addresses: &[IpAddr], flags: &[&str]) -> Self {
        let folder = folder();
        let encrypted = flags.iter().any(|flag| flag.starts_with("--cert-file"));
        let scheme = if encrypted { "https" } else { "http" };
        let peers: Vec<_> = addresses.iter().map(|ip| format!("http://{ip}:{}", free_port())).collect();
        let named: Vec<_> =
            peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        // The least TTL is one and a half election timeouts, in whole seconds: here 1 s.
        let (heartbeat, election) = if addresses.len() == 1 { (10, 100) } else { (50, 600) };
        let start = |(index, (ip, peer)): (usize, (&IpAddr, &String))| {
            let address = SocketAddr::new(*ip, free_port());
            let mut command = command_at(*ip, "etcd");
            command.current_dir(folder.path()).args(flags).args([
                format!("--name=m{index}"),
                format!("--listen-client-urls={scheme}://{address}"),
                format!("--advertise-client-urls={scheme}://{address}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster={}", named.join(",")),
                format!("--heartbeat-interval={heartbeat}"),
                format!("--election-timeout={election}"),
                "--pre-vote".into(),
                "--bcrypt-cost=4".into(),
            ]);
            Member::start(address, command, folder.path().join(format!("m{index}.log")))
        };
        let cluster = Self { members: addresses.iter().zip(&peers).enumerate().map(start).collect(), folder };
        if encrypted {
            // The handshake of whoever connects next waits for the member to be ready.
            wait_until("etcd to listen", || TcpStream::connect(cluster.members[0].address).is_ok());
        } else {
            cluster.wait_until_ready();
        }
        cluster
    }

    fn addresses(&self) -> String {
        self.members.iter().map(|member| member.address.to_string()).collect::<Vec<_>>().join(",")
    }

    pub fn url(&self) -> String {
        format!("etcd://{}", self.addresses())
    }

    pub fn ports(&self) -> Vec<u16> {
        self.members.iter().map(|member| member.address.port()).collect()
    }

    /// Waits until every member that has not been killed knows a leader.
    pub fn wait_until_ready(&self) {
        for member in self.members.iter().filter(|member| member.is_running()) {
            wait_until("etcd to serve", || is_set(member, "etcd_server_has_leader"));
        }
    }

    /// The index of the leader, once there is one.
    pub fn leader(&self) -> usize {
        wait_for("a leader", || {
            self.members.iter().position(|member| is_set(member, "etcd_server_is_leader"))
        })
    }

    /// Runs etcdctl with these space-separated arguments, and gives its output.
    #[track_caller]
    pub fn etcdctl(&self, arguments: &str) -> String {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--endpoints", &self.addresses(), "--dial-timeout=30s"]);
        output_of(command.arg("--command-timeout=30s").args(arguments.split(' ')))
    }

    /// Revokes every lease that a key hangs on, and says how many there were.
    pub fn revoke_leases(&self) -> usize {
        let keys: serde_json::Value = serde_json::from_str(&self.etcdctl("get --prefix / -w json")).unwrap();
        let leases = keys["kvs"].as_array().into_iter().flatten().filter_map(|pair| pair["lease"].as_i64());
        leases.map(|id| self.etcdctl(&format!("lease revoke {id:x}"))).collect::<Vec<_>>().len()
    }

    /// Kills the only member and removes its data.
    pub fn wipe(&mut self) {
        self.members[0].kill();
        std::fs::remove_dir_all(self.folder.path().join("m0.etcd")).unwrap();
    }
}

fn is_set(member: &Member, metric: &str) -> bool {
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(std::time::Duration::from_secs(1)));
    let response = config.build().new_agent().get(format!("http://{}/metrics", member.address)).call();
    let text = response.and_then(|mut response| response.body_mut().read_to_string());
    text.is_ok_and(|text| text.lines().any(|line| line == format!("{metric} 1")))
}
