//! For `--capture`: passes the job's output on, and keeps the end of it.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{Pid, setpgid};
use tokio::sync::oneshot;

use super::sys::{Exec, Inherited};
use super::tail::{KEPT_BYTES, Tail};
use crate::lock::Excerpt;

/// A slow reader of our output does not keep the lock for longer than this.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(500);

/// Ends when its stream has been passed on.
pub type Copier = oneshot::Receiver<()>;

/// The pipes that stand in for standard output and standard error.
pub struct Pipes {
    pub readers: [PipeReader; 2],
    pub writers: [PipeWriter; 2],
}

impl Pipes {
    pub fn new() -> io::Result<Self> {
        let (out, err) = (io::pipe()?, io::pipe()?);
        Ok(Self { readers: [out.0, err.0], writers: [out.1, err.1] })
    }
}

pub struct Capture {
    tail: Arc<Mutex<Tail>>,
    /// Readable once the job has ended.
    job_ended: PipeWriter,
    copiers: Vec<Copier>,
}

impl Capture {
    /// A thread for each stream, so that one whose reader is slow holds up nothing else.
    pub fn start(readers: [PipeReader; 2], inherited: Inherited) -> io::Result<Self> {
        let (ended, job_ended) = io::pipe()?;
        let mut capture = Self { tail: Arc::default(), job_ended, copiers: Vec::new() };
        let sinks = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        for (source, sink) in readers.into_iter().zip(sinks) {
            let (done, copier) = oneshot::channel();
            let (tail, ended) = (capture.tail.clone(), ended.try_clone()?);
            // On an error the source is closed, so the job meets a broken pipe as it would have.
            thread::Builder::new().spawn(move || {
                let sink = File::from(sink);
                let _ =
                    copy(&source, &sink, &ended, &tail).and_then(|()| hand_over(source, &sink, inherited));
                done.send(())
            })?;
            capture.copiers.push(copier);
        }
        Ok(capture)
    }

    pub fn so_far(&self) -> Excerpt {
        lock(&self.tail).so_far()
    }

    /// The end of what the job wrote without our secrets, and the copiers that are still passing it on.
    pub async fn finish(mut self) -> (Excerpt, Vec<Copier>) {
        let _ = self.job_ended.write_all(b".");
        let _ =
            tokio::time::timeout(TIME_TO_CATCH_UP, futures_util::future::join_all(&mut self.copiers)).await;
        self.copiers.retain(|copier| !copier.is_terminated());
        (lock(&self.tail).finish(), self.copiers)
    }
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

fn copy(mut source: &PipeReader, mut sink: &File, ended: &PipeReader, tail: &Mutex<Tail>) -> io::Result<()> {
    let mut buffer = vec![0; KEPT_BYTES];
    loop {
        let [has_data, has_ended] = ready([source.as_fd(), ended.as_fd()], PollFlags::POLLIN)?;
        if has_ended {
            // One read of the pipe's capacity takes all that the job left in it.
            buffer.resize(fcntl(source, FcntlArg::F_GETPIPE_SZ)?.try_into().unwrap_or(KEPT_BYTES), 0);
        }
        let length = if has_data || !status(source)?.is_empty() { source.read(&mut buffer)? } else { 0 };
        let mut bytes = buffer.get(..length).unwrap_or_default();
        lock(tail).push(bytes);
        while !bytes.is_empty() {
            match sink.write(bytes) {
                Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
                // The caller's stream may be non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = ready([sink.as_fd()], PollFlags::POLLOUT)?
                }
                Err(error) => return Err(error),
            }
        }
        if has_ended || length == 0 {
            return Ok(());
        }
    }
}

fn ready<const N: usize>(fds: [BorrowedFd; N], wanted: PollFlags) -> io::Result<[bool; N]> {
    let mut polled = fds.map(|fd| PollFd::new(fd, wanted));
    poll(&mut polled, PollTimeout::NONE)?;
    Ok(polled.map(|fd| fd.any().unwrap_or(true)))
}

fn status(source: &PipeReader) -> io::Result<PollFlags> {
    let mut polled = [PollFd::new(source.as_fd(), PollFlags::POLLIN)];
    poll(&mut polled, PollTimeout::ZERO)?;
    Ok(polled[0].revents().unwrap_or(PollFlags::empty()))
}

/// A daemon that the job left would die at its next write to a closed pipe, so `cat` takes our
/// place. It does not keep a pipe of the caller's open, as the caller may be waiting for its end.
fn hand_over(source: PipeReader, sink: &File, inherited: Inherited) -> io::Result<()> {
    if status(&source)? == PollFlags::POLLHUP {
        return Ok(());
    }
    let null = File::options().write(true).open("/dev/null")?;
    let sink = if sink.metadata()?.file_type().is_fifo() { &null } else { sink };
    let streams = [source.as_fd(), sink.as_fd(), null.as_fd()].map(Some);
    let arguments = &[c"cat".into()];
    let first = &|| setpgid(Pid::from_raw(0), Pid::from_raw(0));
    Exec { path: c"/bin/cat", arguments, environment: &[], inherited, streams, first }.spawn().map(drop)
}
