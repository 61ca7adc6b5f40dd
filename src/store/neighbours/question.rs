//! What a watcher and its lookout say to each other.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use uuid::Uuid;

use crate::store::interface::LeaseId;

/// What a wake leaves on a lease until its next renewal. Each wake leaves another, and none is even.
pub type WakeMark = u32;

pub const NO_MARK: WakeMark = 0;
/// In place of a mark: the lookout has all the watchers that it can take.
pub const FULL: WakeMark = 2;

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
