//! One server of a ZooKeeper ensemble or an etcd cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::process::Daemon;

pub struct Member {
    /// Where it serves clients.
    pub address: SocketAddr,
    command: Command,
    log: PathBuf,
    daemon: Option<Daemon>,
}

impl Member {
    pub fn start(address: SocketAddr, command: Command, log: PathBuf) -> Self {
        let mut member = Self { address, command, log, daemon: None };
        member.restart();
        member
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts it again on the same data. It does not wait: a member alone may never be ready.
    pub fn restart(&mut self) {
        self.kill();
        self.daemon = Some(Daemon::start(&mut self.command, &self.log, || true));
    }

    pub fn freeze(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.daemon.as_ref().unwrap().signal(Signal::SIGCONT);
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_some()
    }
}
