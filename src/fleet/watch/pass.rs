//! One pass of one watcher.
//!
//! An event is noted as told and put in the outbox by one commit, so only one of the watchers that
//! race for it has it. That commit also starts a lease, under which the winner delivers the outbox.
//! An event leaves the outbox only once it is delivered. So a watcher that dies loses nothing, though
//! the next may repeat what it had just sent, under the same id.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::changes::Comparison;
use super::incidents;
use super::journal::{JOURNAL_KEY, Journal, Pending};
use super::message::{Bulletin, last_lines};
use super::notice::Notice;
use super::outage::{Downtime, DowntimeFile};
use super::outlet::{Outlet, TIME_TO_DELIVER};
use crate::backend::Backend;
use crate::clock::{between, millis};
use crate::crontab::host::own_name;
use crate::fleet::hidden::Hidden;
use crate::fleet::overview::Fleet;
use crate::fleet::problem::{Problem, ProblemKind};
use crate::fleet::sighting::{forget_host, report};
use crate::fleet::summary::Summary;
use crate::lock::rules::Edit;
use crate::lock::{Key, Link};
use crate::store::retry::{contended, retry_until};
use crate::store::{Fault, Lease, LeaseChange, Result};

/// A watcher that others have beaten this often leaves the rest to the next pass.
const MOST_LOOKS: usize = 4;
/// The output of so many runs is more than one message has room for.
const MOST_OUTPUTS: usize = 10;
/// A missed firing can go on record long after its own time.
const RECENT: Duration = Duration::from_hours(24);
/// The commits that one pass spends on lapsed claims, and the time.
const MOST_SWEEPS: usize = 1000;
const TIME_TO_SWEEP: Duration = Duration::from_secs(20);

pub struct Watcher<'a> {
    pub backend: &'a Backend,
    pub namespace: &'a str,
    pub outlets: Vec<Outlet>,
    pub remind: Option<Duration>,
    /// How old news must be, so that what happens together is told together.
    pub settle: Duration,
    /// `None` on a host that is not one of the fleet.
    pub own_host: Option<OwnHost>,
}

/// Its times are by this host's clock.
pub struct OwnHost {
    pub next_pass: Option<Timestamp>,
    /// How late it may come. It is stored, so that every host judges it alike.
    pub grace: Option<Duration>,
    /// The keys in its crontabs, each with its next firing.
    pub lines: BTreeMap<Key, Timestamp>,
}

#[derive(Default)]
pub struct PassReport {
    /// Some message was sent, or tried.
    pub has_news: bool,
    pub is_store_down: bool,
    /// Why something has not been delivered.
    pub errors: Vec<String>,
    /// The keys in this host's crontabs that have no record.
    pub never_run: Vec<Key>,
}

/// A look at the fleet, and the journal as it should be after it.
struct Look {
    stored: Hidden<Journal>,
    journal: Journal,
    fleet: Fleet,
    incidents: Vec<Problem>,
}

impl Watcher<'_> {
    pub async fn pass(&self, link: &mut Link) -> PassReport {
        let file = DowntimeFile::of(&[&self.backend.name(), self.namespace, &self.backend.node].join("\n"));
        let (downtime, mut report) = (file.read(), PassReport::default());
        let (down_since, mut unswept) = (downtime.as_ref().map(|downtime| downtime.since), Vec::new());
        match self.watch(link, down_since, &mut report, &mut unswept).await {
            Ok(()) => {
                file.remove();
                // It comes last, so that no message waits for it. What it leaves, a later pass does.
                let _ = timeout(TIME_TO_SWEEP, sweep(link, unswept)).await;
            }
            Err(fault) => file.write(&self.tell_outage(&fault, downtime, &mut report).await),
        }
        report
    }

    async fn watch(
        &self,
        link: &mut Link,
        down_since: Option<Timestamp>,
        report: &mut PassReport,
        unswept: &mut Vec<Key>,
    ) -> Result<()> {
        let (mut was_away, mut has_settled) = (down_since.is_some(), false);
        for round in 0..MOST_LOOKS {
            let (stored, fleet) = self.read(link).await?;
            if round == 0 {
                was_away |= fleet.host(&self.backend.node).is_some_and(|host| host.silent);
                report.never_run = self.report_own_host(link, &fleet).await?;
                self.keep_house(link, &fleet).await?;
                // At random, so that watchers share the work, and no key holds up the others for good.
                let lapsed =
                    fleet.outlines.iter().filter(|job| job.has_lapsed_claims).map(|job| job.key.clone());
                *unswept = fastrand::choose_multiple(lapsed, MOST_SWEEPS);
                fastrand::shuffle(unswept);
            }
            let sender = stored.value.as_ref().and_then(|journal| journal.sender);
            if sender.is_some_and(|sender| stored.leases.contains(&sender)) {
                return Ok(());
            }
            let mut look = self.compare(link, stored, fleet, was_away).await?;
            self.note_end_of_outage(&mut look, down_since);
            let wait = self.time_to_settle(&look);
            if !has_settled && !wait.is_zero() {
                sleep(wait).await;
                has_settled = true;
            } else if self.conclude(link, look, report).await? {
                return Ok(());
            }
        }
        Ok(())
    }

    /// The journal comes first. So if our commit succeeds, no pass that saw a later fleet came between.
    async fn read(&self, link: &mut Link) -> Result<(Hidden<Journal>, Fleet)> {
        let stored = read_journal(link).await?;
        let is_open = |key: &str| stored.value.as_ref().is_some_and(|journal| journal.jobs.contains_key(key));
        let as_of = stored.value.as_ref().map_or(stored.now, |journal| journal.as_of);
        let keep = |job: &Summary| is_open(job.key.as_str()) || may_hide_a_failure(job, as_of);
        let fleet = Fleet::read_keeping(link, keep).await?;
        Ok((stored, fleet))
    }

    async fn report_own_host(&self, link: &mut Link, fleet: &Fleet) -> Result<Vec<Key>> {
        let Some(OwnHost { next_pass, grace, lines }) = &self.own_host else { return Ok(Vec::new()) };
        let unrun = || lines.iter().filter(|(key, _)| fleet.outline(key.as_str()).is_none());
        let user = own_name();
        report(&mut *link.store, link.timing.give_up_after, &self.backend.node, |host| {
            host.watch_due = next_pass.map(|time| host.by_store_clock(time)).or(host.watch_due);
            host.grace_ms = grace.map(millis);
            let before = host.unrun.remove(&user).unwrap_or_default();
            let first_firing = |(key, next): (&Key, &Timestamp)| {
                let passed = before.get(key.as_str()).filter(|first| **first <= host.seen);
                (key.to_string(), passed.copied().unwrap_or(host.by_store_clock(*next)))
            };
            let lines = unrun().map(first_firing).collect();
            host.unrun.insert(user.clone(), lines);
        })
        .await?;
        Ok(unrun().map(|(key, _)| key.clone()).collect())
    }

    /// Puts on record the deaths that no run has found yet, which gives each its time, and drops
    /// the hosts that have lapsed.
    async fn keep_house(&self, link: &mut Link, fleet: &Fleet) -> Result<()> {
        let is_unrecorded = |problem: &&Problem| problem.kind == ProblemKind::Died && problem.since.is_none();
        for key in fleet.problems.iter().filter(is_unrecorded).filter_map(|problem| problem.key.clone()) {
            let reap = async |link: &mut Link| {
                link.update(&[], |txn| {
                    let running = txn.state.running().count();
                    txn.reap_expired(None)?;
                    Ok(if txn.state.running().count() < running { Edit::Commit(()) } else { Edit::Leave(()) })
                })
                .await
            };
            link.at(key, reap).await?;
        }
        for node in fleet.lapsed.iter().filter(|node| **node != self.backend.node) {
            forget_host(&mut *link.store, link.timing.give_up_after, node).await?;
        }
        Ok(())
    }

    async fn compare(
        &self,
        link: &mut Link,
        stored: Hidden<Journal>,
        fleet: Fleet,
        was_away: bool,
    ) -> Result<Look> {
        let is_first_pass = stored.value.is_none();
        let mut journal = stored.value.clone().unwrap_or_default();
        let incidents = incidents::find(link, &fleet, &mut journal, is_first_pass).await?;
        let comparison =
            Comparison { fleet: &fleet, remind: self.remind, settle: self.settle, is_first_pass, was_away };
        comparison.apply(&mut journal, &incidents);
        Ok(Look { stored, journal, fleet, incidents })
    }

    /// Only the first host that is back says so.
    fn note_end_of_outage(&self, look: &mut Look, down_since: Option<Timestamp>) {
        if let Some(since) = down_since.filter(|since| look.journal.store_back < Some(*since)) {
            let (node, now) = (&self.backend.node, Timestamp::now());
            let text = format!("{node} reaches the store again, which it could not from {since:.0}");
            look.journal.store_back = Some(now);
            look.journal.post(Notice { node: Some(node.clone()), ..Notice::new("store_back", text, now) });
        }
    }

    /// Cron starts the watcher in the same second as the jobs, so what is very new may be half of
    /// the story: more jobs are about to fail, or another host is about to take a firing.
    fn time_to_settle(&self, look: &Look) -> Duration {
        let is_told = |problem: &Problem| {
            let open = problem.key.as_ref().zip(look.stored.value.as_ref());
            open.and_then(|(key, journal)| journal.jobs.get(key.as_str()))
                .is_some_and(|open| open.iter().any(|told| told.kind == problem.kind))
        };
        let untold = look.fleet.problems.iter().filter(|problem| !is_told(problem));
        let problems = untold.map(|problem| problem.since.unwrap_or_default());
        let notices = look.journal.outbox.iter().map(|pending| pending.notice.time);
        let newest = problems.chain(notices).max();
        newest.map_or(Duration::ZERO, |newest| self.settle.saturating_sub(between(newest, look.fleet.now)))
    }

    /// Commits the journal and delivers its outbox. Returns false if another watcher came first.
    async fn conclude(&self, link: &mut Link, mut look: Look, report: &mut PassReport) -> Result<bool> {
        if look.stored.value.as_ref() == Some(&look.journal) && look.journal.outbox.is_empty() {
            return Ok(true);
        }
        add_output(link, &mut look).await;
        let Look { stored, mut journal, .. } = look;
        let lease = (!journal.outbox.is_empty()).then(|| Lease { id: Uuid::new_v4(), ttl: TIME_TO_DELIVER });
        (journal.as_of, journal.sender) = (stored.now, lease.map(|lease| lease.id));
        let limit = link.timing.give_up_after;
        let commit = async || stored.commit(&mut *link.store, &journal, lease.map(LeaseChange::Start)).await;
        let is_done = retry_until(limit, commit).await?;
        let Some(lease) = lease else { return Ok(is_done) };
        // A commit whose answer was lost comes back as a conflict.
        if !is_done && read_journal(link).await?.value.is_none_or(|found| found.sender != Some(lease.id)) {
            return Ok(false);
        }

        self.deliver(&mut journal.outbox, report).await;
        retry_until(limit, async || {
            let mut stored = Hidden::<Journal>::read(&mut *link.store, JOURNAL_KEY).await?;
            let mut current = stored.value.take().unwrap_or_default();
            for pending in &mut current.outbox {
                if let Some(tried) = journal.outbox.iter().find(|tried| tried.notice.id == pending.notice.id)
                {
                    pending.sent.clone_from(&tried.sent);
                }
            }
            current.outbox.retain(|pending| !self.outlets.iter().all(|outlet| pending.is_sent_to(outlet)));
            current.sender = current.sender.filter(|sender| *sender != lease.id);
            let is_done = stored.commit(&mut *link.store, &current, Some(LeaseChange::End(lease.id))).await?;
            if is_done { Ok(true) } else { Err(contended()) }
        })
        .await
    }

    /// Gives each outlet, as one message, the events that it has not had.
    async fn deliver(&self, outbox: &mut [Pending], report: &mut PassReport) {
        for outlet in &self.outlets {
            let mut unsent: Vec<_> = outbox.iter_mut().filter(|it| !it.is_sent_to(outlet)).collect();
            let notices: Vec<_> = unsent.iter().map(|pending| &pending.notice).collect();
            if notices.is_empty() {
                continue;
            }
            report.has_news = true;
            match outlet.send(&Bulletin { namespace: self.namespace, notices: &notices }).await {
                Ok(()) => unsent.iter_mut().for_each(|pending| pending.sent.push(outlet.name().into())),
                Err(error) => report
                    .errors
                    .push(format!("{} failed: {error:#}; the next pass tries again", outlet.name())),
            }
        }
    }

    /// Without the store, no host knows what the others have told. So each tells an outage once.
    async fn tell_outage(&self, fault: &Fault, known: Option<Downtime>, report: &mut PassReport) -> Downtime {
        let (node, now) = (&self.backend.node, Timestamp::now());
        let mut downtime = known.unwrap_or(Downtime { since: now, told: now, sent: Vec::new() });
        if self.remind.is_some_and(|remind| between(downtime.told, now) >= remind) {
            (downtime.told, downtime.sent) = (now, Vec::new());
        }
        let text = format!("{node} cannot start jobs: {}", self.backend.error(fault).message);
        let notice = Notice {
            reminder: downtime.told > downtime.since,
            time: downtime.since,
            node: Some(node.clone()),
            command: Some("cronlock doctor".into()),
            text,
            // The cause may be worded differently at the next try, so the id is not made from it.
            ..Notice::new("store_down", node.clone(), downtime.told)
        };
        let mut outbox = [Pending { notice, sent: downtime.sent }];
        report.is_store_down = true;
        self.deliver(&mut outbox, report).await;
        let [Pending { sent, .. }] = outbox;
        Downtime { sent, ..downtime }
    }
}

impl Pending {
    fn is_sent_to(&self, outlet: &Outlet) -> bool {
        self.sent.iter().any(|name| name == outlet.name())
    }
}

/// Whether a run may have gone wrong since `as_of`, for [`incidents::find`] to look for.
fn may_hide_a_failure(job: &Summary, as_of: Timestamp) -> bool {
    let is_recent = |time| between(time, as_of) < RECENT;
    // The latest result may be that of a failed shard, which later ones do not replace.
    let has_run = !job.holders.is_empty()
        || job
            .last
            .as_ref()
            .is_some_and(|last| last.run.shard.is_some() || last.ended().is_none_or(is_recent));
    has_run && job.recent.iter().any(|outcome| outcome.is_failure())
}

/// Prunes the lapsed claims of keys that no run comes to sweep.
async fn sweep(link: &mut Link, mut keys: Vec<Key>) {
    for _ in 0..MOST_SWEEPS {
        let Some(key) = keys.last() else { return };
        match link.at(key.clone(), async |link| link.sweep_claims().await).await {
            Ok(true) => {}
            Ok(false) | Err(Fault::Refused(_)) => drop(keys.pop()),
            Err(Fault::Unreachable(_)) => return,
        }
    }
}

async fn read_journal(link: &mut Link) -> Result<Hidden<Journal>> {
    retry_until(link.timing.give_up_after, async || Hidden::read(&mut *link.store, JOURNAL_KEY).await).await
}

/// An event is worth telling also if its output cannot be read.
async fn add_output(link: &mut Link, look: &mut Look) {
    let records =
        look.incidents.iter().chain(&look.fleet.problems).filter_map(|problem| problem.run.as_ref());
    let captured: BTreeMap<_, _> =
        records.filter(|record| record.run.captured).map(|record| (record.run.run_id, record)).collect();
    let has_output = |notice: &&mut Notice| notice.run_id.is_some_and(|id| captured.contains_key(&id));
    let notices = look.journal.outbox.iter_mut().map(|pending| &mut pending.notice);
    for notice in notices.filter(has_output).take(MOST_OUTPUTS).filter(|notice| notice.output.is_none()) {
        let Some(record) = notice.run_id.and_then(|id| captured.get(&id)) else { continue };
        let output = link.at(record.key.clone(), async |link| link.output(&record.run).await).await;
        notice.output = output.ok().flatten().and_then(|output| last_lines(&output));
    }
}
