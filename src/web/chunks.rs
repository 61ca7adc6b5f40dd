//! Answers that may be too long to hold in memory.

use futures_util::stream::{self, StreamExt};
use hyper::StatusCode;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::http::HttpResponse;
use crate::store::{Fault, Result};

/// An answer up to this long is sent whole, with its length.
const CHUNK_BYTES: usize = 1 << 20;

/// Where an answer is written. It is sent a chunk at a time, and no faster than the visitor reads.
pub struct Chunks {
    unsent: String,
    sender: mpsc::Sender<Result<String>>,
}

impl Chunks {
    /// Fails once the visitor has gone.
    pub async fn write(&mut self, text: &str) -> Result<()> {
        self.unsent += text;
        if self.unsent.len() >= CHUNK_BYTES {
            self.sender.send(Ok(std::mem::take(&mut self.unsent))).await.map_err(Fault::unreachable)?;
        }
        Ok(())
    }
}

/// A fault within the first chunk is returned. A later one cuts the answer off, so that it cannot pass for whole.
pub async fn respond(
    kind: &str,
    write: impl AsyncFnOnce(&mut Chunks) -> Result<()> + 'static,
) -> Result<HttpResponse> {
    let (sender, mut receiver) = mpsc::channel(1);
    spawn_local(async move {
        let mut chunks = Chunks { unsent: String::new(), sender };
        let last = write(&mut chunks).await.map(|()| chunks.unsent);
        let _ = chunks.sender.send(last).await;
    });
    let first = receiver.recv().await.ok_or_else(|| Fault::unreachable("the answer was dropped"))??;
    if first.len() < CHUNK_BYTES {
        return Ok(HttpResponse::new(StatusCode::OK, kind, first));
    }
    let rest = stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(HttpResponse::in_parts(kind, stream::iter([Ok(first)]).chain(rest).boxed_local()))
}
