//! How `rerun` tells the call in a crontab line what to do.
//!
//! A variable would be dropped by sudo, and would reach the job. So the call asks: `rerun` takes a
//! name that shows in `/proc`, and listens on an abstract socket that is named after its process id.
//! A call believes only a listener that the kernel says is its own ancestor.

use std::ffi::CStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{env, thread};

use jiff::Timestamp;
use nix::sys::prctl;
use nix::sys::socket::{getsockopt, sockopt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::exit::{Exit, Result, Status};
use crate::lock::{Calendar, Key};
use crate::procfs;

const RERUN_NAME: &CStr = c"cronlock-rerun";
const LONGEST_MESSAGE: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub key: String,
    /// Who asked.
    pub user: String,
    pub asked_at: Timestamp,
    pub tick: Option<Timestamp>,
    /// When the line fires.
    pub calendar: Option<Calendar>,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Asking { key: String },
    Ended(Status),
}

/// What `rerun` has heard from the calls for its key.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    pub begun: usize,
    pub ended: Vec<Status>,
}

/// The side of `rerun`.
pub struct Dispatcher {
    listener: UnixListener,
    errand: Errand,
}

impl Dispatcher {
    /// From now on this process is an ancestor of all that it starts, also after a trailing `&`.
    pub fn new(errand: Errand) -> io::Result<Self> {
        prctl::set_name(RERUN_NAME)?;
        prctl::set_child_subreaper(true)?;
        Ok(Self { listener: UnixListener::bind_addr(&address(std::process::id().cast_signed())?)?, errand })
    }

    /// Answers on a thread of its own. Gives a way to see what it has heard.
    pub fn serve(self) -> impl Fn() -> Calls {
        let calls = Arc::new(Mutex::new(Calls::default()));
        let heard = calls.clone();
        thread::spawn(move || {
            for stream in self.listener.incoming().flatten() {
                let _ = self.answer(&stream, &heard);
            }
        });
        move || calls.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn answer(&self, stream: &UnixStream, calls: &Mutex<Calls>) -> io::Result<()> {
        let message = receive(stream)?;
        let mut calls = calls.lock().unwrap_or_else(PoisonError::into_inner);
        let mut errand = None;
        match message {
            Message::Asking { key } if key == self.errand.key => {
                calls.begun += 1;
                errand = Some(&self.errand);
            }
            Message::Asking { .. } => {}
            Message::Ended(status) => calls.ended.push(status),
        }
        send(stream, &errand)
    }
}

/// The side of a call that is below a `rerun`.
pub struct Rerun {
    pid: i32,
    /// `None` if the call is for another key, or is made by the job itself.
    pub errand: Option<Errand>,
}

impl Rerun {
    /// The nearest one among our ancestors.
    pub fn above(key: &Key) -> Result<Option<Self>> {
        let lineage = procfs::lineage();
        let named = lineage.iter().find(|process| process.name.as_bytes() == RERUN_NAME.to_bytes());
        // With `hidepid` we see no process of another user, but its child still has its number.
        let hidden = lineage.last().map(|oldest| oldest.parent).filter(|pid| *pid > 1);
        let Some(pid) = named.map(|process| process.pid).or(hidden) else { return Ok(None) };

        let is_in_the_job = env::var_os("CRONLOCK_KEY").is_some_and(|held| held == key.as_str());
        let key = if is_in_the_job { String::new() } else { key.to_string() };
        let answer = match connect(pid) {
            Err(_) if named.is_none() => return Ok(None),
            stream => stream.and_then(|stream| exchange(&stream, &Message::Asking { key })),
        };
        answer.map(|errand| Some(Self { pid, errand })).map_err(|error| {
            Exit::System.because(format!(
                "cannot ask the `cronlock rerun` that started this call: {error}; use `cronlock run --force`"
            ))
        })
    }

    /// The line may hide our status from `rerun`, as with `|| true`.
    pub fn tell(&self, status: Status) {
        if self.errand.is_some() {
            let _ = connect(self.pid).and_then(|stream| exchange(&stream, &Message::Ended(status)));
        }
    }
}

/// Containers can share their abstract sockets and not their process ids.
fn address(pid: i32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("cronlock-rerun-{pid}-{}", procfs::machine()))
}

fn connect(pid: i32) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&address(pid)?)?;
    if getsockopt(&stream, sockopt::PeerCredentials)?.pid() != pid {
        return Err(io::Error::other("another process has its socket"));
    }
    Ok(stream)
}

fn exchange(stream: &UnixStream, message: &Message) -> io::Result<Option<Errand>> {
    send(stream, message)?;
    receive(stream)
}

fn send(mut stream: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut line = String::new();
    BufReader::new(stream.take(LONGEST_MESSAGE)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
