//! The dashboard's one link to the store. Requests take turns at it, and share what they can.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::fleet::{ActionRecord, Fleet, Outline, Piece, Record, Search, Summary, View};
use crate::lock::{Key, Link, Outcome, Run};
use crate::store::{Fault, Result};

pub const RUNS_SHOWN: usize = 200;
/// A page that is about many jobs reads their runs until it has reached one of these limits.
const MOST_JOBS_READ: usize = 200;
const MOST_RUNS_READ: usize = 5000;
const LONGEST_READING: Duration = Duration::from_secs(5);
const MOST_RUNS_OF_ONE_JOB: usize = 1000;
/// Times as long as it took, from when it began.
const LARGE_SCAN_LASTS: u32 = 4;

/// One job's runs, latest start first.
pub struct JobRuns {
    pub summary: Summary,
    pub view: View,
    pub records: Vec<Record>,
}

impl JobRuns {
    /// Whether the job had runs before these.
    pub fn is_partial(&self) -> bool {
        let numbers = &self.view.state.tally.numbers;
        numbers.start > 0 || numbers.end > self.records.len() as u64
    }

    /// The run that a reader most likely came for: a failure that stands, or else the latest.
    pub fn foremost(&self) -> Option<&Record> {
        let failure = self.summary.last.as_ref().filter(|_| self.summary.is_failing());
        let latest = self.records.iter().find(|record| record.run.outcome != Outcome::Paused);
        failure.or(self.summary.holders.last()).or(latest)
    }
}

/// Names an attempt in a URL. Its number would not do, as a long run may get a new one.
pub fn run_name(run: &Run) -> String {
    format!("{:08x}-{}", run.run_id.as_fields().0, run.started.as_millisecond())
}

pub struct Reader {
    link: Mutex<Link>,
    probe: Key,
    /// The last outage, and when it was seen.
    outage: RefCell<Option<(Instant, Fault)>>,
    /// The last scan, for the requests that were made before this instant.
    scan: RefCell<Option<(Instant, Rc<Fleet>)>>,
    /// By that scan.
    is_small: Cell<bool>,
}

impl Reader {
    pub fn new(link: Link) -> Self {
        Self {
            probe: link.key.clone(),
            link: Mutex::new(link),
            outage: RefCell::default(),
            scan: RefCell::default(),
            is_small: Cell::new(true),
        }
    }

    /// Those who queued behind a call that got no answer do not each wait out the timeout again.
    pub async fn take_turn<T>(
        &self,
        key: Option<&Key>,
        work: impl AsyncFnOnce(&mut Link) -> Result<T>,
    ) -> Result<T> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        if let Some((_, fault)) = self.outage.borrow().as_ref().filter(|(seen, _)| *seen > asked) {
            return Err(fault.clone());
        }
        link.key = key.unwrap_or(&self.probe).clone();
        let result = work(&mut link).await;
        if let Err(fault @ Fault::Unreachable(_)) = &result {
            self.outage.replace(Some((Instant::now(), fault.clone())));
        }
        result
    }

    /// Never older than the request: it shares only a scan that began after it was made. But a large
    /// fleet's is shared for a while longer, so that scans do not take up every turn.
    pub async fn fleet(&self) -> Result<Rc<Fleet>> {
        let asked = Instant::now();
        self.take_turn(None, async |link| {
            let last = self.scan.take().filter(|(until, _)| *until > asked);
            let (until, fleet) = match last {
                Some(scan) => scan,
                None => {
                    let began = Instant::now();
                    let fleet = Rc::new(Fleet::read(link).await?);
                    (if fleet.is_large() { began + began.elapsed() * LARGE_SCAN_LASTS } else { began }, fleet)
                }
            };
            self.is_small.set(!fleet.is_large());
            self.scan.replace(Some((until, fleet.clone())));
            Ok(fleet)
        })
        .await
    }

    /// One that has the summaries of `key` and the `others`. Of a large fleet, little else is read.
    pub async fn fleet_about(&self, key: &Key, others: &[String]) -> Result<Rc<Fleet>> {
        if self.is_small.get() {
            let fleet = self.fleet().await?;
            if !fleet.is_large() {
                return Ok(fleet);
            }
        }
        self.take_turn(None, async |link| Ok(Fleet::read_about(link, key, others).await?.into())).await
    }

    pub async fn summaries(&self, fleet: &Fleet, jobs: &[&Outline]) -> Result<Vec<Summary>> {
        self.take_turn(None, async |link| fleet.summaries(link, jobs).await).await
    }

    pub async fn ping(&self) -> Result<()> {
        self.take_turn(None, async |link| link.snapshot().await.map(drop)).await
    }

    pub async fn actions(&self) -> Result<Vec<ActionRecord>> {
        self.take_turn(None, async |link| link.actions().await).await
    }

    /// The latest `most` runs, and any older failure that still stands. `None` for an unused key.
    pub async fn job(&self, key: &Key, most: usize) -> Result<Option<JobRuns>> {
        self.take_turn(Some(key), async |link| match read_job(link, most).await {
            // If the store still answers, it is this key's records that are at fault.
            Err(fault @ Fault::Refused(_)) => {
                let view = View { state: Default::default(), now: link.snapshot().await?.now };
                Ok(Some(JobRuns {
                    summary: Summary::new(key.clone(), Err(fault)),
                    view,
                    records: Vec::new(),
                }))
            }
            result => result,
        })
        .await
    }

    /// The runs of the first of these jobs, for as many as one page can afford.
    pub async fn some_jobs(&self, jobs: &[&Outline]) -> Result<(Vec<JobRuns>, usize)> {
        let (mut found, mut jobs_read, mut runs_read) = (Vec::new(), 0, 0);
        let began = Instant::now();
        for job in jobs.iter().take(MOST_JOBS_READ) {
            if runs_read >= MOST_RUNS_READ || began.elapsed() > LONGEST_READING {
                break;
            }
            let runs = self.job(&job.key, MOST_RUNS_OF_ONE_JOB).await?;
            jobs_read += 1;
            runs_read += runs.as_ref().map_or(0, |runs| runs.records.len());
            found.extend(runs);
        }
        Ok((found, jobs_read))
    }

    /// The run that has this [`run_name`], if it is still on record.
    pub async fn named_run(&self, job: &JobRuns, name: &str) -> Result<Option<Record>> {
        if let Some(record) = job.records.iter().find(|record| run_name(&record.run) == name) {
            return Ok(Some(record.clone()));
        }
        let key = &job.summary.key;
        let find =
            async |link: &mut Link| link.history_of(&job.view.state, 1, |run| run_name(run) == name).await;
        let run = self.take_turn(Some(key), find).await?.pop();
        Ok(run.map(|run| Record { key: key.clone(), run, now: job.view.now }))
    }

    pub async fn output(&self, record: &Record) -> Result<Option<Piece>> {
        if !record.run.captured {
            return Ok(None);
        }
        self.take_turn(Some(&record.key), async |link| link.output_from(&record.run, 0).await).await
    }
}

async fn read_job(link: &mut Link, most: usize) -> Result<Option<JobRuns>> {
    let Some(view) = link.view().await? else { return Ok(None) };
    let mut records = link.search(&view, &Search::latest(most)).await?;
    let running = view.state.running().map(|holder| &holder.run);
    for run in running.chain(view.state.tally.failed_shards.iter().rev()) {
        if !records.iter().any(|record| (record.run.run_id, record.run.attempt) == (run.run_id, run.attempt))
        {
            records.push(Record { key: link.key.clone(), run: run.clone(), now: view.now });
        }
    }
    Ok(Some(JobRuns { summary: Summary::new(link.key.clone(), Ok(view.clone())), view, records }))
}
