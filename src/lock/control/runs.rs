//! Finding runs, in one key or in all of them.

use std::cmp::Reverse;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{View, used_keys};
use crate::clock::between;
use crate::lock::combine::state_revision;
use crate::lock::{Key, Link, Occasion, Outcome, Run};
use crate::store::{Fault, Result};
use crate::text::parse_span;

/// A run as it is shown. Scripts depend on its JSON, which unlike the stored form has every field.
#[derive(Clone, Debug)]
pub struct Record {
    pub key: Key,
    pub run: Run,
    /// The store's clock when it was read.
    pub now: Timestamp,
}

impl Record {
    /// Its duration, or its age while it runs. Nobody knows how long a dead run took.
    pub fn elapsed(&self) -> Option<Duration> {
        let age = (self.run.outcome == Outcome::Running).then(|| between(self.run.started, self.now));
        self.run.duration().or(age)
    }

    /// The time since it ended, or failing that since it started.
    pub fn ago(&self) -> Duration {
        between(self.run.ended().unwrap_or(self.run.started), self.now)
    }

    /// The firing or id, as `cronlock forget` takes it.
    pub fn occasion(&self) -> Option<String> {
        self.run.occasion.as_ref().map(|occasion| match occasion {
            Occasion::Firing(time) => time.to_string(),
            Occasion::Id(text) => text.clone(),
        })
    }

    /// Enough of the run id to name the run within its key.
    pub fn short_id(&self) -> String {
        format!("{:08x}", self.run.run_id.as_fields().0)
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let run = &self.run;
        let tick = run.occasion.as_ref().and_then(Occasion::firing);
        let mut object = serializer.serialize_struct("Record", 16)?;
        object.serialize_field("key", &self.key)?;
        object.serialize_field("run_id", &run.run_id)?;
        object.serialize_field("node", &run.node)?;
        object.serialize_field("program", &run.program)?;
        object.serialize_field("token", &run.token)?;
        object.serialize_field("outcome", &run.outcome)?;
        object.serialize_field("exit_code", &run.exit_code)?;
        object.serialize_field("tick", &tick)?;
        object.serialize_field("id", &self.occasion().filter(|_| tick.is_none()))?;
        object.serialize_field("shard", &run.shard)?;
        object.serialize_field("attempt", &run.attempt)?;
        object.serialize_field("started", &run.started)?;
        object.serialize_field("waited_ms", &run.waited_ms)?;
        object.serialize_field("duration_ms", &run.duration_ms)?;
        object.serialize_field("captured", &run.captured)?;
        object.serialize_field("degraded", &run.degraded)?;
        object.end()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Since {
    /// By the store's clock.
    Ago(Duration),
    Time(Timestamp),
}

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()).map(Self::Time);
        time.or_else(|_| parse_span(text).map(Self::Ago))
            .map_err(|_| "write a duration such as 12h, a date such as 2027-01-31, or a time such as 2027-01-31T02:00:00Z")
    }
}

/// Which runs are wanted.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub most: usize,
    pub only_failures: bool,
    pub since: Option<Since>,
}

impl Search {
    pub fn latest(most: usize) -> Self {
        Self { most, only_failures: false, since: None }
    }

    fn earliest(&self, now: Timestamp) -> Timestamp {
        match self.since {
            Some(Since::Ago(span)) => now.checked_sub(span).unwrap_or(Timestamp::MIN),
            Some(Since::Time(time)) => time,
            None => Timestamp::MIN,
        }
    }
}

impl Link {
    /// The runs of this key, latest start first, for a view that has just been read.
    pub async fn search(&mut self, view: &View, search: &Search) -> Result<Vec<Record>> {
        if search.only_failures && !view.state.tally.totals.keys().any(|outcome| outcome.is_failure()) {
            return Ok(Vec::new());
        }
        let earliest = search.earliest(view.now);
        let wanted =
            |run: &Run| run.started >= earliest && (!search.only_failures || run.outcome.is_failure());
        let runs = self.history_of(&view.state, search.most, wanted).await?;
        Ok(runs.into_iter().map(|run| Record { key: self.key.clone(), run, now: view.now }).collect())
    }
}

#[derive(Debug, Default)]
pub struct Listing {
    /// Latest start first.
    pub records: Vec<Record>,
    pub unreadable: Vec<(Key, Fault)>,
}

/// The runs of every key. It points the link at each key that it has to read.
pub async fn search_all(link: &mut Link, search: &Search) -> Result<Listing> {
    // A revision is at least the clock in microseconds, so no run of a key started after it.
    let keys = used_keys(&mut *link.store, link.timeout).await?.into_iter();
    let mut keys: Vec<_> = keys.map(|(key, snapshot)| (state_revision(&snapshot), key, snapshot)).collect();
    keys.sort_unstable_by_key(|(revision, ..)| Reverse(*revision));

    let mut listing = Listing::default();
    for (revision, key, snapshot) in keys {
        let last_wanted = listing.records.get(search.most.saturating_sub(1)).map(|record| record.run.started);
        let floor = last_wanted.unwrap_or_else(|| search.earliest(snapshot.now));
        if i128::from(revision) < floor.as_microsecond().into() {
            break;
        }
        link.key = key;
        match async { link.search(&View::of(snapshot)?, search).await }.await {
            Ok(records) => listing.records.extend(records),
            Err(fault @ Fault::Refused(_)) => listing.unreadable.push((link.key.clone(), fault)),
            Err(fault) => return Err(fault),
        }
        if listing.records.len() >= search.most {
            listing.keep_latest(search.most);
        }
    }
    listing.keep_latest(search.most);
    Ok(listing)
}

impl Listing {
    fn keep_latest(&mut self, most: usize) {
        self.records.sort_by_key(|record| Reverse(record.run.started));
        self.records.truncate(most);
    }
}
