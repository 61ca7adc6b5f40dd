//! MinIO, which checks signatures and policies; moto, which has AWS's error codes; and Garage,
//! which ignores conditions. Each has one bucket, and keys that are good for nothing else.

use std::fs;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{Backend, LOOPBACK, conda_program, turn_to_start};
use crate::support::process::{Daemon, folder, free_port, output_of};
use crate::support::wait_until;

pub const BUCKET: &str = "locks";
pub const ACCESS_KEY: &str = "dummy";
pub const SECRET: &str = "dummysecret";

pub fn single() -> Backend {
    let server = Minio::start_on(LOOPBACK, &[]);
    Backend::new(server.url(), vec![server.address.port()], server)
}

pub fn url_of(address: SocketAddr) -> String {
    format!("s3://{ACCESS_KEY}:{SECRET}@{BUCKET}/cronlock?endpoint=http://{address}&region=us-east-1")
}

/// A signed request, which must succeed. `path` starts with the bucket.
pub fn curl(address: SocketAddr, service: &str, method: &str, path: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--fail-with-body", "--noproxy", "*", "--max-time", "30", "--request", method]);
    command.args([
        "--aws-sigv4",
        &format!("aws:amz:us-east-1:{service}"),
        "--user",
        &format!("{ACCESS_KEY}:{SECRET}"),
    ]);
    if service == "s3" {
        command.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
    }
    command.arg(format!("http://{address}/{path}"));
    command
}

fn succeeds(address: SocketAddr, method: &str, path: &str) -> bool {
    TcpStream::connect(address).is_ok()
        && curl(address, "s3", method, path).output().unwrap().status.success()
}

pub struct Minio {
    pub address: SocketAddr,
    command: Command,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl Minio {
    pub fn start_on(ip: IpAddr, variables: &[(&str, &str)]) -> Self {
        let _turn = turn_to_start();
        let (folder, address) = (folder(), SocketAddr::new(ip, free_port()));
        let mut command = conda_program("minio");
        command.args(["server", "--address", &address.to_string()]).arg(folder.path().join("data"));
        command
            .env("HOME", folder.path())
            .env("MINIO_ROOT_USER", ACCESS_KEY)
            .env("MINIO_ROOT_PASSWORD", SECRET);
        command.env("MINIO_UPDATE", "off").env("MINIO_BROWSER", "off").env("MINIO_CI_CD", "on");
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(variables.iter().copied());
        let mut server = Self { address, command, daemon: None, folder };
        server.restart();
        wait_until("the bucket", || succeeds(address, "PUT", BUCKET));
        server
    }

    pub fn url(&self) -> String {
        url_of(self.address)
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let (address, log) = (self.address, self.folder.path().join("minio.log"));
        self.daemon = Some(Daemon::start(&mut self.command, &log, || succeeds(address, "GET", "")));
    }

    pub fn freeze(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGCONT);
    }
}

pub fn moto() -> Backend {
    let _turn = turn_to_start();
    let (folder, address) = (folder(), SocketAddr::new(LOOPBACK, free_port()));
    let mut command = conda_program("moto_server");
    command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
    command.env("HOME", folder.path()).env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("AWS_ACCESS_KEY_ID", ACCESS_KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
    let daemon =
        Daemon::start(&mut command, &folder.path().join("moto.log"), || succeeds(address, "PUT", BUCKET));
    Backend::new(url_of(address), vec![address.port()], (daemon, folder))
}

pub fn garage() -> Backend {
    let _turn = turn_to_start();
    let (folder, port, rpc_port) = (folder(), free_port(), free_port());
    let (key, secret) = (format!("GK{}", "0".repeat(24)), "0".repeat(64));
    let config = format!(
        "metadata_dir = 'meta'\ndata_dir = 'data'\ndb_engine = 'sqlite'\nreplication_factor = 1\n\
         rpc_bind_addr = '127.0.0.1:{rpc_port}'\nrpc_public_addr = '127.0.0.1:{rpc_port}'\nrpc_secret = '{secret}'\n\
         [s3_api]\ns3_region = 'garage'\napi_bind_addr = '127.0.0.1:{port}'\n"
    );
    fs::write(folder.path().join("garage.toml"), config).unwrap();
    let garage = |arguments: &str| {
        let mut command = conda_program("garage");
        command.current_dir(folder.path()).args(["--config", "garage.toml"]).args(arguments.split(' '));
        command
    };
    let is_ready = || {
        TcpStream::connect((LOOPBACK, port)).is_ok() && garage("status").output().unwrap().status.success()
    };
    let daemon = Daemon::start(&mut garage("server"), &folder.path().join("garage.log"), is_ready);
    let node = output_of(&mut garage("node id --quiet"));
    for arguments in [
        format!("layout assign --zone a --capacity 1G {}", node.split('@').next().unwrap()),
        "layout apply --version 1".into(),
        format!("key import --yes {key} {secret}"),
        format!("bucket create {BUCKET}"),
        format!("bucket allow --read --write {BUCKET} --key {key}"),
    ] {
        output_of(&mut garage(&arguments));
    }
    let url = format!("s3://{key}:{secret}@{BUCKET}?endpoint=http://127.0.0.1:{port}&region=garage");
    Backend::new(url, vec![port], (daemon, folder))
}
