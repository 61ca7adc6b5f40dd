//! The thread of one connection. It logs in for a call, and hangs up when it is idle.

use std::sync::{Arc, mpsc};
use std::thread;

use super::driver::{Driver, Server, Sharing};
use crate::store::neighbours::seats::{SeatPass, SeatTurn};
use crate::store::{Fault, Result, panics};

/// Given the driver, or the reason why there is none. Returns whether the driver is still good.
pub type DriverCall<D> = Box<dyn FnOnce(Result<&mut D>) -> bool + Send>;

/// Once this is dropped, the thread ends as soon as its call does.
pub struct DriverThread<D> {
    calls: mpsc::Sender<(DriverCall<D>, SeatTurn)>,
    pub pass: Option<Arc<SeatPass>>,
}

impl<D: 'static> DriverThread<D> {
    pub fn start(
        server: Arc<impl Server<Driver = D>>,
        attempt: usize,
        sharing: Option<&Sharing>,
    ) -> Result<Self> {
        let (sender, calls) = mpsc::channel();
        let pass = sharing.map(|sharing| Arc::new(SeatPass::new(&sharing.server)));
        let connection = Self { calls: sender, pass: pass.clone() };
        thread::Builder::new()
            .spawn(move || serve(&*server, attempt, &calls, pass.as_deref()))
            .map_err(|error| Fault::unreachable(format!("cannot start a thread: {error}")))?;
        Ok(connection)
    }

    /// The `turn` counts only if the call needs a login. If the thread is gone, the call is dropped.
    pub fn send(&self, call: DriverCall<D>, turn: SeatTurn) {
        let _ = self.calls.send((call, turn));
    }
}

impl<D> Drop for DriverThread<D> {
    fn drop(&mut self) {
        self.pass.iter().for_each(|pass| pass.revoke());
    }
}

fn serve<S: Server>(
    server: &S,
    attempt: usize,
    calls: &mpsc::Receiver<(DriverCall<S::Driver>, SeatTurn)>,
    pass: Option<&SeatPass>,
) {
    // Dropping a connection runs the driver's code too.
    panics::mark_driver_thread();
    while let Ok((first, turn)) = calls.recv() {
        if pass.is_some_and(|pass| !pass.enter(turn)) {
            return;
        }
        let mut driver = panics::contain(|| server.connect(attempt));
        let (mut next, mut made) = (Some(first), 0);
        while let Some(call) = next {
            if !call(driver.as_mut().map_err(|fault| fault.clone())) {
                return;
            }
            made += 1;
            next = driver.as_mut().ok().and_then(|driver| next_call::<S>(driver, calls, pass, made));
        }
        pass.iter().for_each(|pass| pass.leave());
    }
}

/// `None` once it is time to hang up.
fn next_call<S: Server>(
    driver: &mut S::Driver,
    calls: &mpsc::Receiver<(DriverCall<S::Driver>, SeatTurn)>,
    pass: Option<&SeatPass>,
    made: usize,
) -> Option<DriverCall<S::Driver>> {
    if let Some(pass) = pass {
        match calls.recv_timeout(pass.linger_after(made)) {
            Err(mpsc::RecvTimeoutError::Timeout) if pass.may_idle() => {}
            call => return Some(call.ok()?.0),
        }
    }
    let Some(limit) = S::IDLE_LIMIT else { return Some(calls.recv().ok()?.0) };
    loop {
        match calls.recv_timeout(limit) {
            Err(mpsc::RecvTimeoutError::Timeout) if !driver.may_hang_up() => {}
            call => return Some(call.ok()?.0),
        }
    }
}
