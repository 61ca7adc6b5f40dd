//! Where watchers meet their lookout, and what they say to it.
//!
//! A *post* is the name of an abstract Unix socket, and whoever binds it is the lookout. Such a name
//! is gone with its process, and belongs to one network namespace, as a server's address does.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::Duration;

use nix::unistd::geteuid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use uuid::Uuid;

use crate::digest::digest;
use crate::store::interface::LeaseId;

/// What a wake leaves on a lease until its next renewal. Each wake leaves another, and none is even.
pub type WakeMark = u32;

pub const NO_MARK: WakeMark = 0;
/// In place of a mark: the lookout has all the watchers that it can take.
pub const FULL: WakeMark = 2;

pub struct Post(String);

impl Post {
    /// Every user of the host can read the name, so `leases` must hold no secret.
    pub fn new(leases: &str, number: usize) -> Self {
        Self(format!("cronlock-lookout-{}-{}-{number}", geteuid(), digest(leases.as_bytes())))
    }

    pub fn take(&self) -> io::Result<UnixListener> {
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&self.0)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    }

    pub async fn visit(&self) -> Option<UnixStream> {
        UnixStream::connect(format!("\0{}", self.0)).await.ok().filter(is_ours)
    }
}

/// Any user can bind such a name, or connect to it.
pub fn is_ours(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

/// Asks for a lease's mark, and replaces any earlier question. The answer is the mark.
#[derive(Clone, Copy)]
pub struct MarkQuestion {
    pub lease: LeaseId,
    /// Any other is worth an answer at once.
    pub known: WakeMark,
    /// How soon the server must be asked.
    pub within: Duration,
    /// More will follow so soon that a connection is worth keeping.
    pub is_eager: bool,
}

impl MarkQuestion {
    pub async fn send(self, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let micros = u32::try_from(self.within.as_micros()).unwrap_or(u32::MAX);
        let parts: [&[u8]; 4] = [
            self.lease.as_bytes(),
            &self.known.to_be_bytes(),
            &micros.to_be_bytes(),
            &[self.is_eager.into()],
        ];
        to.write_all(&parts.concat()).await
    }

    /// It may be dropped while it waits, as so short a message arrives whole.
    pub async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let mut bytes = [0; 25];
        from.read_exact(&mut bytes).await?;
        let mut rest = &bytes[..];
        Ok(Self {
            lease: Uuid::from_u128(rest.read_u128().await?),
            known: rest.read_u32().await?,
            within: Duration::from_micros(rest.read_u32().await?.into()),
            is_eager: rest.read_u8().await? != 0,
        })
    }
}
