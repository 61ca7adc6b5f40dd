//! The promises, checked against what the jobs wrote. It never looks into a store.
//!
//! All jobs append to one file, so its order is the order of events. A job was at work from its
//! first line to its last, and no clock is needed to tell that two were at work at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use super::fleet::{Fleet, Key, last_lines};

/// A key and a shard.
type Lane = (String, u32);

struct Job {
    first_line: String,
    tick: Option<String>,
    token: u64,
    /// The jobs before this place in its lane started before its latest line.
    outlived: usize,
    /// The first lines of the jobs that are known to have been at work when it started.
    joined: Vec<String>,
}

#[derive(Default)]
struct Ledger {
    slots: BTreeMap<Lane, usize>,
    jobs: BTreeMap<Lane, Vec<Job>>,
    by_run_id: BTreeMap<String, (Lane, usize)>,
    idle: BTreeSet<Lane>,
}

impl Ledger {
    /// An error has the key and the broken promise.
    fn note(&mut self, line: &str) -> Result<(), (String, String)> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, run_id, key, shard, tick, token] => {
                let lane = (key.to_owned(), shard.parse().unwrap());
                let jobs = self.jobs.entry(lane.clone()).or_default();
                let (tick, token) = ((tick != "-").then(|| tick.into()), token.parse().unwrap());
                let broken = |promise, old: &Job| {
                    Err((key.into(), format!("{promise}: {line} after {}", old.first_line)))
                };
                if let Some(old) = jobs.iter().find(|old| tick.is_some() && old.tick == tick) {
                    return broken("a double run", old);
                }
                // Jobs that may run side by side may also start in either order.
                let is_mutex = self.slots[&lane] == 1;
                if let Some(old) =
                    jobs.iter().find(|old| old.token == token || (is_mutex && old.token > token))
                {
                    return broken("a token fell", old);
                }
                self.idle.remove(&lane);
                self.by_run_id.insert(run_id.into(), (lane, jobs.len()));
                jobs.push(Job {
                    first_line: line.into(),
                    tick,
                    token,
                    outlived: jobs.len() + 1,
                    joined: Vec::new(),
                });
            }
            [time, run_id] => {
                let (lane, place) = &self.by_run_id[run_id];
                let jobs = self.jobs.get_mut(lane).unwrap();
                let (count, job) = (jobs.len(), &mut jobs[*place]);
                let (first_line, since) =
                    (job.first_line.clone(), std::mem::replace(&mut job.outlived, count));
                for new in &mut jobs[since..] {
                    new.joined.push(first_line.clone());
                    if new.joined.len() >= self.slots[lane] {
                        let broken =
                            format!("overlap: {} beside {:?}, seen at {time}", new.first_line, new.joined);
                        return Err((lane.0.clone(), broken));
                    }
                }
            }
            _ => panic!("no job writes {line:?}"),
        }
        Ok(())
    }
}

pub struct Checker {
    ledger: Ledger,
    work: BufReader<File>,
    unfinished_line: String,
    messages: PathBuf,
}

impl Checker {
    pub fn new(fleet: &Fleet) -> Self {
        let lanes = |key: Key| (0..key.shards).map(move |shard| ((key.name.clone(), shard), key.slots));
        Self {
            ledger: Ledger {
                slots: fleet.keys.iter().cloned().flat_map(lanes).collect(),
                ..Ledger::default()
            },
            work: BufReader::new(File::open(fleet.path("work")).unwrap()),
            unfinished_line: String::new(),
            messages: fleet.path("messages"),
        }
    }

    /// Reads on, and panics at a broken promise. Gives the keys that have yet to run again.
    pub fn check(&mut self) -> BTreeSet<String> {
        while self.work.read_line(&mut self.unfinished_line).unwrap() > 0
            && self.unfinished_line.ends_with('\n')
        {
            if let Err((key, broken)) = self.ledger.note(std::mem::take(&mut self.unfinished_line).trim_end())
            {
                let key = format!("\"{key}\"");
                let matters = |line: &str| {
                    !line.starts_with('{')
                        || (line.contains(&key)
                            && !line.contains("skipped")
                            && !line.contains("cannot reach"))
                };
                panic!("{}\n{broken}", last_lines(&self.messages, matters));
            }
        }
        self.ledger.idle.iter().map(|(key, _)| key.clone()).collect()
    }

    pub fn expect_all_to_run_again(&mut self) {
        self.ledger.idle = self.ledger.slots.keys().cloned().collect();
    }

    pub fn runs(&self) -> usize {
        self.ledger.by_run_id.len()
    }

    /// How many distinct pairs of key and tick have run.
    pub fn firings(&self) -> usize {
        let runs =
            self.ledger.jobs.iter().flat_map(|((key, _), jobs)| jobs.iter().map(move |job| (key, job)));
        runs.filter_map(|(key, job)| Some((key, job.tick.as_ref()?))).collect::<BTreeSet<_>>().len()
    }
}

#[test]
fn each_broken_promise_is_seen() {
    let verdict = |slots, lines: &str| {
        let slots = [0, 1].map(|shard| (("k".into(), shard), slots)).into();
        let mut ledger = Ledger { slots, ..Ledger::default() };
        let broken = lines.split(", ").try_for_each(|line| ledger.note(&format!("0.0 {line}"))).err();
        broken.map_or("fine".into(), |(_, text)| text.split(':').next().unwrap().to_owned())
    };
    assert_eq!(verdict(1, "a k 0 t1 1, a, b k 0 t2 3, c k 1 t2 2, b, c"), "fine");
    assert_eq!(verdict(1, "a k 0 t1 1, b k 0 t2 2, a"), "overlap");
    assert_eq!(verdict(1, "a k 0 t1 1, b k 0 t2 2, c k 0 t1 3"), "a double run");
    assert_eq!(verdict(1, "a k 0 t1 2, b k 0 t2 1"), "a token fell");
    assert_eq!(verdict(2, "a k 0 - 2, b k 0 - 1, b, a, c k 0 - 3, a, a, c"), "fine");
    assert_eq!(verdict(2, "a k 0 - 1, b k 0 - 2, c k 0 - 3, b, a"), "overlap");
}
