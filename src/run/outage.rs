//! One message for one outage, however many firings it swallows.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::{between, later};
use crate::digest::digest;
use crate::files::private_folder;
use crate::lock::Request;

/// An outage that goes on is told again after this long.
const REMIND_AFTER: Duration = Duration::from_hours(1);

/// What the last firing that could not reach the store left on this host.
#[derive(Serialize, Deserialize)]
struct OutageNote {
    /// The firing after it.
    next: Timestamp,
    /// The firing whose failure was reported.
    told: Timestamp,
}

/// Notes that this firing of `job` could not reach the store. Returns false if the firing before it
/// could not either, and that has been said. When in doubt, it is news.
pub fn is_news(job: &str, request: &Request) -> bool {
    let (firing, period) = match &request.claim {
        Some(claim) => (claim.id.firing(), claim.period().unwrap_or(Duration::from_mins(1))),
        // A worker's line calls every minute, and each call gives up at a second of its own.
        None => (request.keep_running.then(Timestamp::now), Duration::from_mins(2)),
    };
    let (Some(firing), Ok(folder)) = (firing, private_folder()) else { return true };
    let path = folder.join(format!("outage-{}", digest(job.as_bytes())));
    let last = fs::read(&path).ok().and_then(|text| serde_json::from_slice::<OutageNote>(&text).ok());
    let told = last
        .filter(|last| firing <= last.next && between(last.told, firing) < REMIND_AFTER)
        .map(|last| last.told);
    let next = later(firing, period);
    let note = serde_json::to_vec(&OutageNote { next, told: told.unwrap_or(firing) });
    let _ = note.map(|text| fs::write(&path, text));
    told.is_none()
}
