//! Where one process is found that does something for all.
//!
//! A *post* is the name of an abstract Unix socket, and whoever binds it has the task. Such a name
//! is gone with its process, and belongs to one network namespace, as a server's address does.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use tokio::net::UnixStream;

use crate::digest::digest;

pub struct Post(String);

impl Post {
    /// Every user of the host can read the name, so `subject` must hold no secret.
    pub fn new(task: &str, subject: &str) -> Self {
        Self(format!("cronlock-{task}-{}-{}", geteuid(), digest(subject.as_bytes())))
    }

    /// The listener does not block.
    pub fn take(&self) -> io::Result<UnixListener> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.0)?)?;
        listener.set_nonblocking(true)?;
        Ok(listener)
    }

    pub async fn visit(&self) -> Option<UnixStream> {
        UnixStream::connect(format!("\0{}", self.0)).await.ok().filter(is_ours)
    }
}

/// Any user can bind such a name, or connect to it.
pub fn is_ours(stream: &impl AsFd) -> bool {
    getsockopt(stream, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

/// How many visitors a process takes at once. Its own run must never lack a descriptor.
pub fn most_visitors() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| (soft / 4).try_into().unwrap_or(usize::MAX))
}
