//! What a host says about itself, in a hidden record of its own. Times are by the store's clock.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::hidden::Hidden;
use crate::clock::{between, later};
use crate::digest::digest;
use crate::lock::Key;
use crate::schedule::{Timetable, Zone};
use crate::store::record::Unknown;
use crate::store::retry::{contended, retry_until};
use crate::store::{Result, Store};

pub(super) const HOST_PREFIX: &str = "\u{1f}host-";
/// A host reports a job again at its first firing that is at least this much later.
pub const REPORT_EVERY: Duration = Duration::from_hours(1);
/// By default a host may come this late, which leaves time for a reboot.
const DEFAULT_GRACE: Duration = Duration::from_mins(6);
/// A host or a job that has not come is dropped this long after it was due.
pub(super) const KEPT_AFTER_DUE: Duration = Duration::from_hours(7 * 24);
/// For one that did not say when it is due. It outlasts a month.
const KEPT_AFTER_SEEN: Duration = Duration::from_hours(35 * 24);
/// These keep the record far below the megabyte that every store takes.
const MOST_JOBS: usize = 500;
const MOST_PROGRAMS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HostRecord {
    pub node: String,
    pub version: String,
    pub zone: Option<String>,
    /// How far its clock is ahead of the store's.
    pub clock_offset_ms: i64,
    pub seen: Timestamp,
    pub jobs: BTreeMap<String, Sighting>,
    /// When its `watch` line fires next.
    pub watch_due: Option<Timestamp>,
    /// How late it may come, if its `watch` has been told that.
    pub grace_ms: Option<u64>,
    /// By user, the keys in its crontabs that have no record, each with its line's first firing
    /// since `watch` found it.
    pub unrun: BTreeMap<String, BTreeMap<String, Timestamp>>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// One job on one host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sighting {
    pub seen: Timestamp,
    /// The firing at which the host will report it again.
    pub due: Option<Timestamp>,
    /// Empty if they are not known.
    pub schedules: Vec<String>,
    pub zone: Option<String>,
    /// The latest last. Lines may share a key on purpose, to keep out of each other's way.
    pub programs: Vec<String>,
    /// When its times or programs last changed.
    pub changed: Timestamp,
    #[serde(flatten)]
    unknown: Unknown,
}

/// A scheduler's call of one job on this host. Its times are by this host's clock.
pub struct Visit<'a> {
    pub key: &'a Key,
    pub program: &'a str,
    pub firing: Timestamp,
    pub timetable: Option<&'a Timetable>,
    /// How late the call may come on purpose.
    pub leeway: Duration,
}

impl Visit<'_> {
    pub async fn report(&self, store: &mut dyn Store, limit: Duration, node: &str) -> Result<()> {
        report(store, limit, node, |host| {
            let due = self.timetable.and_then(|timetable| {
                let earliest = later(self.firing, REPORT_EVERY - Duration::from_secs(1));
                Some(host.by_store_clock(later(timetable.after(earliest)?, self.leeway)))
            });
            let schedules = self.timetable.map(Timetable::expressions).unwrap_or_default();
            let zone = self.timetable.map(|timetable| timetable.zone.name.clone());
            let job = host.jobs.entry(self.key.to_string()).or_default();
            let is_known_program = job.programs.iter().any(|program| program == self.program);
            if job.schedules != schedules || job.zone != zone || !is_known_program {
                job.changed = host.seen;
            }
            job.programs.retain(|program| program != self.program);
            job.programs.push(self.program.into());
            job.programs.drain(..job.programs.len().saturating_sub(MOST_PROGRAMS));
            (job.seen, job.due, job.schedules, job.zone) = (host.seen, due, schedules, zone);
        })
        .await
    }
}

/// Notes that this host has come, and applies `edit` to its record.
pub(super) async fn report(
    store: &mut dyn Store,
    limit: Duration,
    node: &str,
    mut edit: impl FnMut(&mut HostRecord),
) -> Result<()> {
    let zone = Zone::of_host().ok().map(|zone| zone.name);
    retry_until(limit, async || {
        let mut found = Hidden::<HostRecord>::read(store, &host_key(node)).await?;
        let mut host = found.value.take().unwrap_or_default();
        host.clock_offset_ms = Timestamp::now().as_millisecond() - found.now.as_millisecond();
        (host.node, host.zone, host.seen) = (node.into(), zone.clone(), found.now);
        host.version = env!("CARGO_PKG_VERSION").into();
        edit(&mut host);
        host.prune();
        if found.commit(store, &host, None).await? { Ok(()) } else { Err(contended()) }
    })
    .await
}

/// Removes what a host has said about itself. Returns false if it has said nothing.
pub async fn forget_host(store: &mut dyn Store, limit: Duration, node: &str) -> Result<bool> {
    let mut was_there = false;
    retry_until(limit, async || {
        let found = Hidden::<HostRecord>::read(store, &host_key(node)).await?;
        was_there |= found.value.is_some();
        if found.value.is_none() || found.erase(store).await? { Ok(was_there) } else { Err(contended()) }
    })
    .await
}

fn host_key(node: &str) -> String {
    format!("{HOST_PREFIX}{}", digest(node.as_bytes()))
}

impl HostRecord {
    pub fn grace(&self) -> Duration {
        self.grace_ms.map_or(DEFAULT_GRACE, Duration::from_millis)
    }

    pub fn by_store_clock(&self, time: Timestamp) -> Timestamp {
        time.checked_sub(jiff::SignedDuration::from_millis(self.clock_offset_ms)).unwrap_or(time)
    }

    /// Whether it has been away for so long that it no longer counts as one of the fleet.
    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        between(self.seen, now) > KEPT_AFTER_DUE && self.jobs.values().all(|job| job.has_lapsed(now))
    }

    fn prune(&mut self) {
        self.jobs.retain(|_, job| !job.has_lapsed(self.seen));
        while self.jobs.len() > MOST_JOBS {
            let oldest = self.jobs.iter().min_by_key(|(_, job)| job.seen).map(|(key, _)| key.clone());
            self.jobs.remove(&oldest.unwrap_or_default());
        }
        for lines in self.unrun.values_mut() {
            while lines.len() > MOST_JOBS {
                lines.pop_last();
            }
        }
        self.unrun.retain(|_, lines| !lines.is_empty());
    }
}

impl Sighting {
    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        now > self.due.map_or(later(self.seen, KEPT_AFTER_SEEN), |due| later(due, KEPT_AFTER_DUE))
    }

    /// `None` if its times are not known, or cannot be read here.
    pub fn timetable(&self) -> Option<Timetable> {
        let schedules = self.schedules.iter().map(|text| text.parse().ok()).collect::<Option<_>>()?;
        Some(Timetable { schedules, zone: Zone::named(self.zone.as_deref()?).ok()? })
    }
}
