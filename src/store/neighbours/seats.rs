//! Limits the connections that one host has to a server, however many jobs start at once.
//!
//! A connection needs a *seat*, which is a lock on one byte of a file. It gets one before it logs
//! in, and has it for a few calls. To stay idle after those it must find another, or hang up.

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use crate::digest::digest;
use crate::files::private_folder;

const SEATS_IN_ROW: libc::off_t = 8;
/// A run makes fewer before its job starts. A connection that is always busy must not keep a seat.
const CALLS_IN_SEAT: usize = 8;
/// A connection's first call is a read or a renewal, which another nearly always follows.
const LINGER_AFTER_FIRST_CALL: Duration = Duration::from_millis(100);
const LINGER: Duration = Duration::from_millis(20);
/// The seat that we queue for may be a frozen process's, so we try the others this often.
const LOOK_AROUND_AFTER: Duration = Duration::from_secs(1);
/// A thread that waits for a lock cannot be called back, so a frozen process makes them pile up.
const MAX_QUEUING_THREADS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum SeatRow {
    /// For the first login of a store.
    Newcomers,
    /// For its later ones, so that no renewal or release queues behind a crowd that is starting.
    Regulars,
    /// For connections that wait for their next call. Nobody queues for these.
    Idlers,
}

/// Where a call queues if it needs a login, and for how long.
#[derive(Clone, Copy)]
pub struct SeatTurn {
    row: SeatRow,
    /// It then logs in without a seat. The time is random, so that a crowd does not do so all at once.
    pub until: Instant,
    /// No call queues past this, and one that has had no answer by then is overdue.
    pub limit: Instant,
}

impl SeatTurn {
    pub fn within(row: SeatRow, longest: Duration) -> Self {
        let now = Instant::now();
        Self { row, until: now + longest.mul_f64(0.6 + 0.35 * fastrand::f64()), limit: now + longest }
    }

    pub fn at_once(self) -> Self {
        Self { until: Instant::now(), ..self }
    }
}

/// One connection's dealings with the seats of its server.
pub struct SeatPass {
    first_byte: libc::off_t,
    state: Mutex<PassState>,
}

#[derive(Default)]
struct PassState {
    seat: Option<(SeatRow, Seat)>,
    /// When the latest wait for a seat ended, or at worst will.
    queued_until: Option<Instant>,
    is_revoked: bool,
}

impl SeatPass {
    pub fn new(server: &str) -> Self {
        // Two servers that get the same number only share their seats.
        let number = digest(server.as_bytes()).get(..6).and_then(|hex| i32::from_str_radix(hex, 16).ok());
        Self {
            first_byte: libc::off_t::from(number.unwrap_or(0)) * 3 * SEATS_IN_ROW,
            state: Mutex::default(),
        }
    }

    pub fn would_queue(&self, turn: SeatTurn) -> bool {
        matches!(self.free_seat(turn.row), Ok(None))
    }

    /// Waits for a seat. Returns whether the connection is still wanted.
    pub fn enter(&self, SeatTurn { row, until, .. }: SeatTurn) -> bool {
        let seat = match self.free_seat(row) {
            Ok(None) => self.queue(row, until),
            found => found.ok().flatten(),
        };
        let mut state = self.state();
        state.seat = seat.filter(|_| !state.is_revoked).map(|seat| (row, seat));
        !state.is_revoked
    }

    /// How long a connection that has made so many calls waits for the next before it counts as idle.
    pub fn linger_after(&self, calls: usize) -> Duration {
        if calls >= CALLS_IN_SEAT {
            self.state().seat.take_if(|(row, _)| *row != SeatRow::Idlers);
        }
        if calls == 1 { LINGER_AFTER_FIRST_CALL } else { LINGER }
    }

    /// Moves to the idlers' row. Returns false if that is full, and the connection must hang up.
    pub fn may_idle(&self) -> bool {
        let mut state = self.state();
        if !matches!(state.seat, Some((SeatRow::Idlers, _))) {
            match self.free_seat(SeatRow::Idlers) {
                Ok(None) => return false,
                found => state.seat = found.ok().flatten().map(|seat| (SeatRow::Idlers, seat)),
            }
        }
        true
    }

    pub fn leave(&self) {
        self.state().seat = None;
    }

    /// Frees the seat of a connection that has been given up, whose thread may hang for ever.
    pub fn revoke(&self) {
        *self.state() = PassState { is_revoked: true, ..PassState::default() };
    }

    pub fn has_queued_within(&self, span: Duration) -> bool {
        self.state().queued_until.is_some_and(|until| until.elapsed() < span)
    }

    fn queue(&self, row: SeatRow, until: Instant) -> Option<Seat> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        let (grant, granted) = mpsc::channel();
        if Instant::now() < until && THREADS.load(Ordering::Relaxed) < MAX_QUEUING_THREADS {
            let (grant, byte) = (grant.clone(), fastrand::choice(self.bytes(row).collect::<Vec<_>>())?);
            let seat = Seat::open().ok()?;
            let wait = move || {
                THREADS.fetch_add(1, Ordering::Relaxed);
                let _ = fcntl(&seat.0, FcntlArg::F_OFD_SETLKW(&range(libc::F_WRLCK, byte, 1)));
                THREADS.fetch_sub(1, Ordering::Relaxed);
                // If nobody wants the seat any more, this frees it.
                let _ = grant.send(seat);
            };
            thread::Builder::new().spawn(wait).ok()?;
        }
        self.state().queued_until = Some(until);
        let mut seat = None;
        while seat.is_none() && Instant::now() < until && !self.state().is_revoked {
            let span = until.saturating_duration_since(Instant::now()).min(LOOK_AROUND_AFTER);
            seat = granted.recv_timeout(span).ok().or_else(|| self.free_seat(row).ok()?);
        }
        self.state().queued_until = Some(Instant::now());
        seat
    }

    /// An error means that this host can keep no seats.
    fn free_seat(&self, row: SeatRow) -> io::Result<Option<Seat>> {
        let seat = Seat::open()?;
        for byte in self.bytes(row) {
            match fcntl(&seat.0, FcntlArg::F_OFD_SETLK(&range(libc::F_WRLCK, byte, 1))) {
                Ok(_) => return Ok(Some(seat)),
                Err(Errno::EAGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }

    fn bytes(&self, row: SeatRow) -> impl Iterator<Item = libc::off_t> {
        let first = self.first_byte + row as libc::off_t * SEATS_IN_ROW;
        first..first + SEATS_IN_ROW
    }

    fn state(&self) -> MutexGuard<'_, PassState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Seat(File);

impl Seat {
    /// It has no byte yet.
    fn open() -> io::Result<Self> {
        File::options().append(true).create(true).open(private_folder()?.join("seats")).map(Self)
    }
}

impl Drop for Seat {
    /// Closing would not do, as a guard that was forked meanwhile may have the file open too.
    fn drop(&mut self) {
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, 0, 0)));
    }
}

/// A length of 0 means all that follows.
fn range(kind: libc::c_int, start: libc::off_t, length: libc::off_t) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}
