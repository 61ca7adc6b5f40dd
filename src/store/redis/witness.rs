//! Asks those who decide on failovers whether a master still is one.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::address::NodeAddress;
use super::connection::{Dialer, RedisConnection, SILENCE_LIMIT};
use crate::store::{Fault, Result, panics};

/// At first only the leader of a failover knows of it, so a majority does not end the poll at once.
const TIME_TO_OBJECT: Duration = Duration::from_millis(100);

pub enum Opinion {
    StillMaster,
    Unsure,
    Deposed,
}

/// Succeeds if a majority of `witnesses` vouch for the master and none objects. They are asked in
/// parallel, since some may hang.
pub fn poll(
    dialer: &Dialer,
    witnesses: &[NodeAddress],
    ask: impl Fn(&mut RedisConnection) -> Result<Opinion> + Clone + Send + 'static,
) -> Result<()> {
    let (sender, opinions) = mpsc::channel();
    for address in witnesses {
        let (dialer, address, ask, sender) = (dialer.clone(), address.clone(), ask.clone(), sender.clone());
        thread::Builder::new()
            .spawn(move || drop(sender.send(panics::contain(|| ask(&mut dialer.dial(&address)?)))))
            .map_err(|error| Fault::unreachable(format!("cannot start a thread: {error}")))?;
    }
    drop(sender);
    let (start, majority, mut vouched) = (Instant::now(), witnesses.len() / 2 + 1, 0);
    loop {
        let limit = if vouched < majority { SILENCE_LIMIT } else { TIME_TO_OBJECT };
        match opinions.recv_timeout(limit.saturating_sub(start.elapsed())) {
            Ok(Ok(Opinion::StillMaster)) => vouched += 1,
            Ok(Ok(Opinion::Deposed)) => return Err(Fault::unreachable("the master is being replaced")),
            Ok(Ok(Opinion::Unsure) | Err(_)) => {}
            Err(_) if vouched >= majority => return Ok(()),
            Err(_) => {
                return Err(Fault::unreachable(format!(
                    "a replica is missing, and only {vouched} of {} servers confirm the master",
                    witnesses.len()
                )));
            }
        }
    }
}
