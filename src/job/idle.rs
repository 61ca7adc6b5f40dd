//! A guard that has no job yet. Making one is the slow part of a start, so it can be done ahead.

use std::cell::Cell;
use std::io::{self, PipeReader};
use std::rc::Rc;

use nix::unistd::getpid;

use super::capture::Pipes;
use super::launch::JobStart;
use super::program::Program;
use super::spec::Streams;
use super::supervisor::{Guarded, Supervisor};
use super::{channel, guard, nesting, sys};

/// Dropping it ends the guard, unless that has been given its job.
pub struct IdleGuard<'a> {
    pub(super) supervisor: &'a Supervisor,
    pub(super) guard: Rc<Guarded>,
    /// For captured output.
    pub(super) readers: Option<[PipeReader; 2]>,
    streams: Streams,
    is_nested: bool,
}

impl<'a> IdleGuard<'a> {
    pub fn new(supervisor: &'a Supervisor, program: &Program, streams: Streams) -> io::Result<Self> {
        let pipes = (streams == Streams::Captured).then(Pipes::new).transpose()?;
        let (readers, writers) = pipes.map(|pipes| (pipes.readers, pipes.writers)).unzip();
        let (ours, guards) = channel::pair()?;
        let channel = sys::awaitable(ours)?;

        let (cronlock, inherited) = (getpid(), supervisor.inherited);
        let launch = JobStart { program, streams, inherited, writers };
        let pid = sys::fork(|| guard::run(launch, cronlock, &guards))?;
        let guard = Rc::new(Guarded { pid, channel, command: Cell::new(None), has_job: Cell::new(false) });
        supervisor.guards.borrow_mut().push(guard.clone());
        Ok(Self { supervisor, guard, readers, streams, is_nested: nesting::joined().is_some() })
    }

    /// Whether it has the descriptors that such a job needs, which it got when it was made.
    pub(super) fn suits(&self, streams: Streams) -> bool {
        self.streams == streams && self.is_nested == nesting::joined().is_some()
    }
}

impl Drop for IdleGuard<'_> {
    fn drop(&mut self) {
        if !self.guard.has_job.get() {
            self.guard.channel.get_ref().dismiss();
        }
    }
}
