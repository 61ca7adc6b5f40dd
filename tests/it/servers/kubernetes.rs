//! A Kubernetes API server on etcd, with no nodes. cronlock gets exactly the Role that the docs give.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::etcd::Cluster;
use super::{Backend, LOOPBACK, conda_program, turn_to_start};
use crate::support::pki::Authority;
use crate::support::process::{Daemon, folder, free_port, output_of};
use crate::support::wait_until;

pub const NAMESPACE: &str = "cronlock";
const ROLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kubernetes-role.yml");

pub fn single() -> Backend {
    let server = Kubernetes::start_on(LOOPBACK);
    let (url, port, proxy) = server.proxy();
    Backend {
        in_clear: Some((url, port)),
        ..Backend::new(server.url(), vec![server.address.port()], (proxy, server))
    }
}

pub struct Kubernetes {
    pub address: SocketAddr,
    /// It signed the server's certificate, and the server trusts clients that it signs.
    pub authority: Authority,
    command: Command,
    daemon: Option<Daemon>,
    _etcd: Cluster,
    folder: TempDir,
}

impl Kubernetes {
    pub fn start_on(ip: IpAddr) -> Self {
        let _turn = turn_to_start();
        let (folder, etcd, address) = (folder(), Cluster::start(1), SocketAddr::new(ip, free_port()));
        let authority = Authority::new(folder.path(), "cluster");
        let (serving, signing) = (authority.issue(None, &[&ip.to_string()]), authority.issue(None, &[]));
        fs::write(folder.path().join("users.csv"), "admintoken,admin,1,system:masters\n").unwrap();
        let mut command = conda_program("kube-apiserver");
        command.current_dir(folder.path()).args([
            format!("--etcd-servers=http://{}", etcd.members[0].address),
            format!("--bind-address={ip}"),
            format!("--advertise-address={ip}"),
            format!("--secure-port={}", address.port()),
            format!("--tls-cert-file={}", serving.cert.display()),
            format!("--tls-private-key-file={}", serving.key.display()),
            format!("--client-ca-file={}", authority.cert.display()),
            format!("--service-account-key-file={}", signing.cert.display()),
            format!("--service-account-signing-key-file={}", signing.key.display()),
        ]);
        command.args([
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=users.csv",
            "--authorization-mode=RBAC",
        ]);
        let mut server = Self { address, authority, command, daemon: None, _etcd: etcd, folder };
        server.restart();
        server.kubectl(&format!("create namespace {NAMESPACE}"));
        server.kubectl(&format!("apply --validate=false --namespace {NAMESPACE} -f {ROLE}"));
        fs::write(server.token_file(), server.new_account("jobs")).unwrap();
        server.wait_for_access("system:serviceaccount:default:jobs");
        server
    }

    pub fn url(&self) -> String {
        self.url_for(NAMESPACE, &self.token_file())
    }

    pub fn url_for(&self, namespace: &str, token_file: &std::path::Path) -> String {
        let (token_file, authority) = (token_file.display(), self.authority.cert.display());
        format!(
            "kubernetes://{namespace}?server=https://{}&token_file={token_file}&sslrootcert={authority}",
            self.address
        )
    }

    /// The token of the account that has the Role.
    pub fn token_file(&self) -> PathBuf {
        self.folder.path().join("token")
    }

    /// Makes a service account, and gives a token of it.
    pub fn new_account(&self, name: &str) -> String {
        self.kubectl(&format!("create serviceaccount {name}"));
        self.kubectl(&format!("create token {name} --duration 24h"))
    }

    /// A new binding takes a moment to count.
    pub fn wait_for_access(&self, user: &str) {
        let question = format!("auth can-i update leases --namespace {NAMESPACE} --as {user}");
        wait_until("the Role to count", || {
            self.kubectl_as("admintoken", &question).output().unwrap().status.success()
        });
    }

    /// Runs kubectl as the administrator with these space-separated arguments, and gives its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        output_of(&mut self.kubectl_as("admintoken", arguments))
    }

    fn kubectl_as(&self, token: &str, arguments: &str) -> Command {
        let mut command = conda_program("kubectl");
        command.env("HOME", self.folder.path()).env("NO_PROXY", "*").args([
            "--kubeconfig",
            "/dev/null",
            "--token",
            token,
        ]);
        command.arg(format!("--server=https://{}", self.address));
        command.arg("--certificate-authority").arg(&self.authority.cert).args(arguments.split(' '));
        command
    }

    /// `kubectl proxy` under the Role: a URL that goes through it, and its port.
    pub fn proxy(&self) -> (String, u16, Daemon) {
        let (port, token) = (free_port(), fs::read_to_string(self.token_file()).unwrap());
        let mut command = self.kubectl_as(token.trim(), &format!("proxy --port {port}"));
        let log = self.folder.path().join("proxy.log");
        let daemon = Daemon::start(&mut command, &log, || TcpStream::connect((LOOPBACK, port)).is_ok());
        (format!("kubernetes://{NAMESPACE}?server=http://127.0.0.1:{port}"), port, daemon)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut probe = Command::new("curl");
        probe.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--max-time",
            "5",
            "--oauth2-bearer",
            "admintoken",
        ]);
        probe.arg("--cacert").arg(&self.authority.cert).arg(format!("https://{}/readyz", self.address));
        let (address, log) = (self.address, self.folder.path().join("apiserver.log"));
        let is_ready = || TcpStream::connect(address).is_ok() && probe.output().unwrap().status.success();
        self.daemon = Some(Daemon::start(&mut self.command, &log, is_ready));
    }

    pub fn freeze(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGCONT);
    }
}
