//! Lets a crowd that wants the same first read make do with one login.
//!
//! When no seat is free, one process opens a *desk* and queues, and those with the same question
//! wait at the desk. Once logged in it gathers them, and only then reads. So the read began after
//! each of their calls did, and sees all that one of their own would have had to see.

use std::fs;
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, PoisonError};

use nix::sys::socket;
use tokio::io::AsyncReadExt;
use tokio::time::timeout_at;

use super::post::{Post, is_ours, most_visitors};
use super::seats::{SeatPass, SeatTurn};
use crate::store::interface::Snapshot;

/// One who comes too late for a reader, or finds that it has failed, tries the next.
const ROUNDS: usize = 16;

pub enum ReadRole {
    Served(Snapshot),
    Reader(ReadDesk),
    Alone,
}

pub async fn meet(server: &str, tables: &str, key: &str, names: &[String], turn: SeatTurn) -> ReadRole {
    // With other files, a socket's path or a host's name may lead to another server.
    let Ok(files) = fs::read_link("/proc/self/ns/mnt") else { return ReadRole::Alone };
    let post = Post::new("read", &format!("{:?}", (env!("CARGO_PKG_VERSION"), files, tables, key, names)));
    for _ in 0..ROUNDS {
        if let Some(mut reader) = post.visit().await {
            let mut answer = Vec::new();
            if timeout_at(turn.until.into(), reader.read_to_end(&mut answer)).await.is_err() {
                break;
            }
            if let Ok(snapshot) = serde_json::from_slice(&answer) {
                return ReadRole::Served(snapshot);
            }
        } else if !SeatPass::new(server).would_queue(turn) {
            break;
        } else if let Ok(listener) = post.take() {
            return ReadRole::Reader(ReadDesk { listener, gathered: Mutex::default() });
        }
    }
    ReadRole::Alone
}

pub struct ReadDesk {
    listener: UnixListener,
    gathered: Mutex<Vec<UnixStream>>,
}

impl ReadDesk {
    /// Gives how many may be told the answer to a read that is sent after this.
    pub fn gather(&self) -> usize {
        let mut gathered = self.gathered.lock().unwrap_or_else(PoisonError::into_inner);
        let room = most_visitors().saturating_sub(gathered.len());
        gathered.extend(self.listener.incoming().take(room).map_while(Result::ok).filter(is_ours));
        gathered.len()
    }

    /// It waits for nobody. One who gets only a part of the answer cannot parse it, and asks again.
    pub fn tell(&self, count: usize, snapshot: &Snapshot) {
        let Ok(answer) = serde_json::to_vec(snapshot) else { return };
        for mut stream in self.gathered.lock().unwrap_or_else(PoisonError::into_inner).iter().take(count) {
            let _ = stream.set_nonblocking(true).and_then(|()| stream.write_all(&answer));
        }
    }
}

impl Drop for ReadDesk {
    /// Closing would not do, as a guard that was forked meanwhile may have the sockets open too.
    fn drop(&mut self) {
        let _ = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both);
        let gathered = self.gathered.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..);
        for stream in gathered.chain(self.listener.incoming().map_while(Result::ok)) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
