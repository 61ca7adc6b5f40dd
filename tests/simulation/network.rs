//! The stores, and links to them that lose, delay and repeat messages.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use cronlock::backend::Backend;
use cronlock::clock::Moment;
use cronlock::lock::Link;
use cronlock::store::conditional::{EXPIRY_MARGIN, MAX_SERVER_SKEW};
use cronlock::store::memory::Memory;
use cronlock::store::{
    Change, Commit, Fault, Finding, KeyPage, Lease, LeaseId, Notifier, Opener, Renewal, Result, Snapshot,
    Store, Version,
};
use cronlock::timing::Timing;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::buckets::{Bucket, SMALL_LIMITS, Witnessed};
use crate::scenario::{EPOCH, FIRINGS, PERIOD, TTL};
use crate::witness::Witness;
use crate::{between, chance, now};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_DELAY: f64 = 9.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Single,
    Quorum,
    /// It needs a store that every host reaches, so all its troubles befall one other store.
    Fallback,
    /// A fallback whose troubles move from store to store, one at a time. None loses its data.
    InTurn,
}

#[derive(Default)]
struct Weather {
    /// The chance that a call goes wrong.
    mishaps: Cell<f64>,
    /// If set, the other stores are spared.
    unlucky: Cell<Option<usize>>,
    /// Pairs of host and store.
    cut: RefCell<BTreeSet<(usize, usize)>>,
}

impl Weather {
    fn reaches(&self, store: usize) -> bool {
        self.unlucky.get().is_none_or(|unlucky| unlucky == store)
    }
}

pub struct Network {
    shape: Shape,
    hosts: usize,
    is_calm: bool,
    stores: Vec<Memory>,
    /// They take the places of the first stores.
    buckets: Vec<Bucket>,
    weather: Rc<Weather>,
    pub witness: Rc<Witness>,
    /// How far the stores' clocks may differ.
    pub skew: Duration,
}

impl Network {
    pub fn random(hosts: usize, is_calm: bool) -> Self {
        let mut shapes = [
            [(Shape::Single, 1); 10].as_slice(),
            &[(Shape::Quorum, 3); 4],
            &[(Shape::Quorum, 5), (Shape::Fallback, 2), (Shape::Fallback, 2), (Shape::Fallback, 3)],
            &[(Shape::InTurn, 2); 5],
            &[(Shape::InTurn, 3)],
        ]
        .concat();
        if let Ok(only) = std::env::var("SHAPE") {
            shapes.retain(|(shape, _)| format!("{shape:?}") == only);
        }
        let (shape, count) = fastrand::choice(shapes).expect("SHAPE is Single, Quorum, Fallback or InTurn");
        let leads: Vec<_> = (0..count).map(|_| between(0.0..2.0)).collect();
        Self::new(shape, hosts, is_calm, &leads)
    }

    /// Two stores, with no trouble but what [`Self::cut`] makes.
    pub fn fallback() -> Self {
        Self::new(Shape::Fallback, 2, true, &[Duration::ZERO; 2])
    }

    /// `leads` says how far each store's clock is ahead.
    fn new(shape: Shape, hosts: usize, is_calm: bool, leads: &[Duration]) -> Self {
        Self {
            shape,
            hosts,
            is_calm,
            stores: leads.iter().map(|lead| Memory::starting_at(EPOCH + *lead)).collect(),
            buckets: Vec::new(),
            weather: Rc::default(),
            witness: Rc::default(),
            skew: *leads.iter().max().unwrap() - *leads.iter().min().unwrap(),
        }
    }

    /// Makes buckets of one or more of the stores.
    pub fn use_buckets(&mut self) {
        // The witness does not see what a bucket has applied, which that shape's checks need.
        if self.fails_in_turn() {
            self.shape = Shape::Fallback;
        }
        self.buckets = (0..fastrand::usize(1..=self.stores.len())).map(|_| Bucket::new()).collect();
    }

    /// How much longer than its TTL a lease may last.
    pub fn expiry_delay(&self) -> Duration {
        if self.buckets.is_empty() { Duration::ZERO } else { EXPIRY_MARGIN + MAX_SERVER_SKEW }
    }

    pub fn fails_in_turn(&self) -> bool {
        self.shape == Shape::InTurn
    }

    /// Cuts these pairs of host and store, and mends the others.
    pub fn cut(&self, pairs: impl IntoIterator<Item = (usize, usize)>) {
        self.weather.cut.replace(pairs.into_iter().collect());
    }

    pub fn backend(&self, host: usize) -> Backend {
        let member = |(store, memory): (usize, &Memory)| {
            let route = Route { ends: (host, store), weather: self.weather.clone() };
            let (memory, witness) = (memory.clone(), self.witness.clone());
            let open: Opener = match self.buckets.get(store).cloned() {
                Some(bucket) => Rc::new(move || {
                    let adapter = bucket.open(route.clone(), SMALL_LIMITS);
                    Box::new(Witnessed { store: adapter, place: store, witness: witness.clone() })
                }),
                None => {
                    let wire = Wire { memory, route, witness };
                    Rc::new(move || Box::new(wire.clone()))
                }
            };
            (store.to_string(), open)
        };
        Backend {
            members: self.stores.iter().enumerate().map(member).collect(),
            has_fallback: matches!(self.shape, Shape::Fallback | Shape::InTurn),
            is_unchosen: false,
            node: format!("host{host}"),
            timing: Timing::new(TIMEOUT, TTL),
        }
    }

    pub fn link(&self, host: usize) -> Link {
        Link { clock: now, ..self.backend(host).link(&"k".parse().unwrap()) }
    }

    fn storm_ends() -> Moment {
        Moment(PERIOD * (FIRINGS + 1))
    }

    pub fn quiet_after(&self) -> Moment {
        Self::storm_ends() + Duration::from_secs_f64(LONGEST_DELAY)
    }

    pub async fn make_trouble(&self) {
        if self.is_calm {
            return;
        }
        if self.fails_in_turn() {
            return self.fail_in_turn().await;
        }
        let unlucky = (self.shape == Shape::Fallback).then(|| fastrand::usize(..self.stores.len()));
        self.weather.unlucky.set(unlucky);
        self.weather.mishaps.set(fastrand::choice([0.0, 0.02, 0.1, 0.25]).unwrap());
        while now() < Self::storm_ends() {
            let (host, store) = (fastrand::usize(..self.hosts), fastrand::usize(..self.stores.len()));
            let kind = fastrand::u8(..6);
            let is_cut = |pair: &(usize, usize)| match kind {
                _ if !self.weather.reaches(pair.1) => false,
                0..2 => false,
                2 => pair.0 == host,
                3 => pair.1 == unlucky.unwrap_or(store),
                _ => chance(0.3),
            };
            let pairs =
                (0..self.hosts).flat_map(|host| (0..self.stores.len()).map(move |store| (host, store)));
            self.cut(pairs.filter(is_cut));
            if let Some(unlucky) = unlucky.filter(|_| chance(0.1)) {
                self.stores[unlucky].wipe();
            }
            sleep(between(0.0..8.0).min(Self::storm_ends().since(now()))).await;
        }
        self.weather.cut.take();
        self.weather.mishaps.take();
    }

    async fn fail_in_turn(&self) {
        self.weather.mishaps.set(fastrand::choice([0.0, 0.0, 0.1, 0.25]).unwrap());
        let longest_turn = fastrand::choice([2.0, 8.0]).unwrap();
        while now() < Self::storm_ends() {
            let (store, is_down) = (fastrand::usize(..self.stores.len()), chance(0.6));
            self.weather.unlucky.set(Some(store));
            self.cut((0..self.hosts).filter(|_| is_down).map(|host| (host, store)));
            sleep(between(0.0..longest_turn).min(Self::storm_ends().since(now()))).await;
        }
        self.weather.cut.take();
        self.weather.mishaps.take();
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {}", self.shape, self.stores.len())
    }
}

#[derive(Clone)]
pub struct Route {
    /// The host and the store.
    ends: (usize, usize),
    weather: Rc<Weather>,
}

impl Route {
    /// In no network, with this chance that a call goes wrong.
    pub fn alone(mishaps: f64) -> Self {
        Self { ends: (0, 0), weather: Rc::new(Weather { mishaps: mishaps.into(), ..Weather::default() }) }
    }

    /// What is sent arrives whether or not the caller is still there.
    pub async fn call<S: 'static, T: 'static>(
        &self,
        mut server: S,
        call: impl AsyncFn(&mut S) -> Result<T> + 'static,
    ) -> Result<T> {
        let is_mishap = self.weather.reaches(self.ends.1) && chance(self.weather.mishaps.get());
        let mishap = is_mishap.then(|| fastrand::u8(..6));
        let silence = async || {
            sleep(TTL / 20).await;
            Err(Fault::unreachable("no answer"))
        };
        if mishap == Some(0) || self.weather.cut.borrow().contains(&self.ends) {
            return silence().await;
        }
        let delay = |is_slow: bool| between(0.0..if is_slow { LONGEST_DELAY } else { 0.004 });
        let (there, back) = (delay(matches!(mishap, Some(1 | 2))), delay(mishap == Some(3)));
        let answer = spawn_local(async move {
            sleep(there).await;
            if mishap == Some(4) {
                call(&mut server).await?;
            }
            call(&mut server).await
        });
        if matches!(mishap, Some(2 | 5)) {
            return silence().await;
        }
        let answer = answer.await.unwrap();
        sleep(back).await;
        answer
    }
}

#[derive(Clone)]
struct Wire {
    memory: Memory,
    route: Route,
    witness: Rc<Witness>,
}

impl Wire {
    async fn call<T: 'static>(&self, call: impl AsyncFn(&mut Memory) -> Result<T> + 'static) -> Result<T> {
        self.route.call(self.memory.clone(), call).await
    }
}

#[async_trait(?Send)]
impl Store for Wire {
    async fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let (key, names) = (key.to_owned(), names.to_vec());
        self.call(async move |memory| memory.read(&key, &names).await).await
    }

    async fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        let (key, copy, sent) = (key.to_owned(), change.clone(), now());
        let (store, witness) = (self.route.ends.1, self.witness.clone());
        let commit = self.call(async move |memory| {
            let commit = memory.commit(&key, version, &copy).await?;
            if commit != Commit::Conflict {
                witness.applied(store, &copy);
            }
            Ok(commit)
        });
        let commit = commit.await?;
        if commit != Commit::Conflict {
            self.witness.committed(store, sent, change);
        }
        Ok(commit)
    }

    async fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let (key, sent) = (key.to_owned(), now());
        let renewal = self.call(async move |memory| memory.renew(&key, lease).await).await?;
        if renewal != Renewal::Gone {
            self.witness.renewed(self.route.ends.1, sent, lease);
        }
        Ok(renewal)
    }

    async fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        self.memory.erase(key, version).await
    }

    async fn list(&mut self, from: &str) -> Result<KeyPage> {
        self.memory.list(from).await
    }

    async fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        self.memory.peek(keys).await
    }

    async fn inspect(&mut self) -> Result<Vec<Finding>> {
        self.memory.inspect().await
    }

    fn watch(&mut self, key: &str, lease: LeaseId, notifier: Notifier) -> bool {
        chance(0.8) && self.memory.watch(key, lease, notifier)
    }
}
