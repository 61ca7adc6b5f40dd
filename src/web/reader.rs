//! The dashboard's one link to the store. Requests take turns at it, and share what they can.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::Mutex;

use crate::fleet::{Fleet, Record, Search, Summary};
use crate::lock::{Key, Link};
use crate::store::{Fault, Result};

const RUNS_SHOWN: usize = 200;

pub struct JobDetail {
    pub summary: Summary,
    /// Latest start first.
    pub records: Vec<Record>,
    pub output: Option<(Record, String)>,
}

pub struct Reader {
    link: Mutex<Link>,
    probe: Key,
    /// The last outage, and when it was seen.
    outage: RefCell<Option<(Instant, Fault)>>,
    /// The last scan, and when it began.
    scan: RefCell<Option<(Instant, Rc<Fleet>)>>,
}

impl Reader {
    pub fn new(link: Link) -> Self {
        Self {
            probe: link.key.clone(),
            link: Mutex::new(link),
            outage: RefCell::default(),
            scan: RefCell::default(),
        }
    }

    /// Those who queued behind a call that got no answer do not each wait out the timeout again.
    async fn take_turn<T>(&self, work: impl AsyncFnOnce(&mut Link) -> Result<T>) -> Result<T> {
        let asked = Instant::now();
        let mut link = self.link.lock().await;
        if let Some((_, fault)) = self.outage.borrow().as_ref().filter(|(seen, _)| *seen > asked) {
            return Err(fault.clone());
        }
        let result = work(&mut link).await;
        if let Err(fault @ Fault::Unreachable(_)) = &result {
            self.outage.replace(Some((Instant::now(), fault.clone())));
        }
        result
    }

    /// Never older than the request: it shares only a scan that began after it was made.
    pub async fn fleet(&self) -> Result<Rc<Fleet>> {
        let asked = Instant::now();
        self.take_turn(async |link| {
            let (began, fleet) = match self.scan.take().filter(|(began, _)| *began > asked) {
                Some(scan) => scan,
                None => {
                    (Instant::now(), Fleet::read(&mut *link.store, link.timing.give_up_after).await?.into())
                }
            };
            self.scan.replace(Some((began, fleet.clone())));
            Ok(fleet)
        })
        .await
    }

    pub async fn ping(&self) -> Result<()> {
        self.take_turn(async |link| {
            link.key = self.probe.clone();
            link.snapshot().await.map(drop)
        })
        .await
    }

    /// With the output of the run of this `number`, or else of the latest that kept any.
    pub async fn job(&self, key: Key, number: Option<u64>) -> Result<Option<JobDetail>> {
        self.take_turn(async |link| {
            link.key = key.clone();
            match read_job(link, number).await {
                // If the store still answers, it is this key's records that are at fault.
                Err(fault @ Fault::Refused(_)) => {
                    link.snapshot().await?;
                    Ok(Some(JobDetail {
                        summary: Summary::new(key, Err(fault)),
                        records: Vec::new(),
                        output: None,
                    }))
                }
                result => result,
            }
        })
        .await
    }
}

async fn read_job(link: &mut Link, number: Option<u64>) -> Result<Option<JobDetail>> {
    let Some(view) = link.view().await? else { return Ok(None) };
    let records = link.search(&view, &Search::latest(RUNS_SHOWN)).await?;
    let is_chosen =
        |Record { run, .. }: &&Record| run.captured && number.is_none_or(|number| number == run.number);
    let output = match records.iter().find(is_chosen) {
        Some(record) => link.output(&record.run).await?.map(|text| (record.clone(), text)),
        None => None,
    };
    Ok(Some(JobDetail { summary: Summary::new(link.key.clone(), Ok(view)), records, output }))
}
