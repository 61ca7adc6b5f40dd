//! Finding runs, in one key or in all of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::view::{Survey, View, unset_time_of_death, views_of};
use crate::clock::between;
use crate::lock::rules::misses::overdue_firings;
use crate::lock::{ClaimId, Key, Link, MAX_KEPT_RUNS, Outcome, Run, State, run_entry};
use crate::store::{Fault, MAX_ENTRIES_PER_CALL, MAX_KEYS_PER_PEEK, Result};
use crate::text::parse_span;

/// How many runs a search of all keys gives, unless it is told otherwise.
pub const MOST_OF_ALL_KEYS: usize = 100;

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

    /// When it ended or was missed. `None` while it runs, and for a death that is not on record yet.
    pub fn ended(&self) -> Option<Timestamp> {
        self.run.ended().or(self.run.outcome.is_miss().then_some(self.run.started))
    }

    /// Whether this run does the work that a `failed` one left undone, as a retry or a standby does.
    pub(super) fn takes_over_from(&self, failed: &Self) -> bool {
        let (ours, theirs) = (&self.run, &failed.run);
        // With no claim, only a death leaves work to take up. After a failure the next run is new work.
        let has_work_left = theirs.claim_id.is_some() || theirs.lost_its_holder();
        let is_same_work = has_work_left && ours.claim_id == theirs.claim_id && ours.shard == theirs.shard;
        let is_unstarted_firing = theirs.outcome.is_miss() && ours.claim_id == theirs.claim_id;
        ours.run_id == theirs.run_id || is_same_work || is_unstarted_firing
    }

    /// The firing or id, as `cronlock forget` takes it.
    pub fn claim_id(&self) -> Option<String> {
        self.run.claim_id.as_ref().map(|claim_id| match claim_id {
            ClaimId::Firing(time) => time.to_string(),
            ClaimId::Id(text) => text.clone(),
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
        let tick = run.claim_id.as_ref().and_then(ClaimId::firing);
        let mut object = serializer.serialize_struct("Record", 24)?;
        object.serialize_field("key", &self.key)?;
        object.serialize_field("run_id", &run.run_id)?;
        object.serialize_field("node", &run.node)?;
        object.serialize_field("program", &run.program)?;
        object.serialize_field("token", &run.token)?;
        object.serialize_field("outcome", &run.outcome)?;
        object.serialize_field("exit_code", &run.exit_code)?;
        object.serialize_field("tick", &tick)?;
        object.serialize_field("id", &self.claim_id().filter(|_| tick.is_none()))?;
        object.serialize_field("shard", &run.shard)?;
        object.serialize_field("shard_name", &run.shard_name)?;
        object.serialize_field("attempt", &run.attempt)?;
        object.serialize_field("started", &run.started)?;
        object.serialize_field("waited_ms", &run.waited_ms)?;
        object.serialize_field("duration_ms", &run.duration_ms)?;
        object.serialize_field("cpu_ms", &run.cpu_ms)?;
        object.serialize_field("peak_memory_bytes", &run.peak_memory_bytes)?;
        object.serialize_field("captured", &run.captured)?;
        object.serialize_field("degraded", &run.degraded)?;
        object.serialize_field("evidence", &run.evidence)?;
        object.serialize_field("reason", &run.reason)?;
        object.serialize_field("asked_by", &run.asked_by)?;
        object.serialize_field("count", &run.count())?;
        object.serialize_field("first_tick", &run.series.map(|series| series.first).or(tick))?;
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
#[derive(Clone, Debug)]
pub struct Search {
    pub most: usize,
    pub only_failures: bool,
    pub since: Option<Since>,
    pub node: Option<String>,
    /// Leaves out the firings that are overdue but not on record yet, which take long to count.
    pub only_recorded: bool,
}

impl Search {
    pub fn latest(most: usize) -> Self {
        Self { most, only_failures: false, since: None, node: None, only_recorded: false }
    }

    /// An absent firing has no host.
    fn wants_overdue(&self) -> bool {
        !self.only_recorded && self.node.is_none()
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
    /// Up to `most` of the runs that are `wanted`, those still running included, latest start first.
    pub async fn history(&mut self, most: usize, wanted: impl Fn(&Run) -> bool) -> Result<Vec<Run>> {
        let state = self.look(&[]).await?.state;
        self.history_of(&state, most, wanted).await
    }

    /// The same, for a state that has just been read.
    pub async fn history_of(
        &mut self,
        state: &State,
        most: usize,
        wanted: impl Fn(&Run) -> bool,
    ) -> Result<Vec<Run>> {
        let running: Vec<_> = state.running().map(|holder| holder.run.clone()).collect();
        let is_running = |number: &u64| running.iter().any(|run| run.number == *number);
        let kept = state.tally.numbers.clone();
        // The record of a shard that failed outlives the others.
        let older = state.tally.failed_shards.iter().map(|run| run.number).filter(|it| !kept.contains(it));
        let newest = kept.clone().rev().take(MAX_KEPT_RUNS as usize);
        let mut numbers = newest.chain(older).filter(|number| !is_running(number));
        let mut runs = Vec::new();
        while runs.len() < most {
            let names: Vec<_> = numbers.by_ref().take(MAX_ENTRIES_PER_CALL).map(run_entry).collect();
            if names.is_empty() {
                break;
            }
            let txn = self.look(&names).await?;
            for name in &names {
                let mut run = txn.entry(name)?.filter(&wanted);
                run.iter_mut().for_each(|run| unset_time_of_death(run, txn.now));
                runs.extend(run);
            }
        }
        runs.extend(running.into_iter().filter(&wanted));
        runs.sort_by_key(|run| std::cmp::Reverse((run.started, run.number)));
        runs.truncate(most);
        Ok(runs)
    }

    /// The runs of this key, latest start first. An unused key has none.
    pub async fn find_runs(&mut self, search: &Search) -> Result<Vec<Record>> {
        match self.view().await? {
            Some(view) => self.search(&view, search).await,
            None => Ok(Vec::new()),
        }
    }

    /// The same, for a view that has just been read.
    pub async fn search(&mut self, view: &View, search: &Search) -> Result<Vec<Record>> {
        let (state, earliest) = (&view.state, search.earliest(view.now));
        let wanted = |run: &Run| {
            run.started >= earliest
                && (!search.only_failures || run.outcome.is_failure())
                && search.node.as_ref().is_none_or(|node| run.node == *node)
        };
        let mut runs = match search.only_failures && !view.has_failures() {
            true => Vec::new(),
            false => self.history_of(state, search.most, wanted).await?,
        };
        // Absent firings go on record only when a host comes again.
        if search.wants_overdue()
            && let Some(absent) = overdue_firings(state, view.now).filter(wanted)
        {
            runs.insert(runs.partition_point(|run| run.started > absent.started), absent);
            runs.truncate(search.most);
        }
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
    let (mut listing, mut ranked, mut views) = (Listing::default(), Vec::new(), BTreeMap::new());
    let mut survey = Survey::begin(link).await?;
    while let Some((key, view)) = survey.next(link).await? {
        match view {
            Ok(view) => {
                let Some(latest) = view.latest_start(search) else { continue };
                ranked.push((latest, key.clone()));
                if views.len() < MAX_KEYS_PER_PEEK {
                    views.insert(key, Ok(view));
                }
            }
            Err(fault) => listing.unreadable.push((key, fault)),
        }
    }
    ranked.sort_by_key(|(latest, _)| Reverse(*latest));

    'pages: for page in ranked.chunks(MAX_KEYS_PER_PEEK) {
        let unkept: Vec<_> = page.iter().map(|(_, key)| key).filter(|key| !views.contains_key(key)).collect();
        views.extend(views_of(link, unkept.into_iter()).await?);
        for (latest, key) in page {
            let last_wanted = listing.records.get(search.most.saturating_sub(1));
            if last_wanted.is_some_and(|last| *latest <= last.run.started) {
                break 'pages;
            }
            link.key = key.clone();
            let Some(view) = views.remove(key) else { continue };
            match async { link.search(&view?, search).await }.await {
                Ok(records) => listing.records.extend(records),
                Err(fault @ Fault::Refused(_)) => listing.unreadable.push((key.clone(), fault)),
                Err(fault) => return Err(fault),
            }
            if listing.records.len() >= search.most {
                listing.keep_latest(search.most);
            }
        }
    }
    listing.keep_latest(search.most);
    Ok(listing)
}

impl View {
    /// No run of the key started later. A token is at least its run's start in microseconds, but a
    /// retry gets no new token, and a missed firing none at all. `None` if `search` can find nothing here.
    fn latest_start(&self, search: &Search) -> Option<Timestamp> {
        let State { token, holders, tally, calendar, overdue_at, .. } = &self.state;
        let admitted = Timestamp::from_microsecond(token.cast_signed()).unwrap_or(self.now);
        let has_miss = tally.open_miss.is_some() || tally.recent.contains(&Outcome::Missed);
        // A firing counts as absent once its grace is over.
        let calendar =
            calendar.as_ref().zip(overdue_at.filter(|time| *time < self.now && search.wants_overdue()));
        let absent = calendar.and_then(|(calendar, overdue_at)| {
            let grace = between(calendar.next?, overdue_at);
            calendar.timetable().at_or_before(self.now.checked_sub(grace).ok()?)
        });
        let retries = holders.iter().map(|holder| &holder.run).chain(&tally.last).map(|run| run.started);
        let latest = retries.chain(has_miss.then_some(self.now)).chain(absent).fold(admitted, Timestamp::max);
        let may_match = !search.only_failures || absent.is_some() || self.has_failures();
        (may_match && latest >= search.earliest(self.now)).then_some(latest)
    }

    fn has_failures(&self) -> bool {
        self.state.tally.totals().keys().any(|outcome| outcome.is_failure())
    }
}

impl Listing {
    fn keep_latest(&mut self, most: usize) {
        self.records.sort_by_key(|record| Reverse(record.run.started));
        self.records.truncate(most);
    }
}
