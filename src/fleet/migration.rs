//! Moving a namespace to another store.
//!
//! The steps, each of which is safe to repeat:
//!
//! 1. The new store's orders get an *arrival*, and the old store's a *departure*. Each names the
//!    other by its id, so a namespace has one successor and one predecessor.
//! 2. Each key is *reserved* in the new store, and then *closed* in the old one.
//! 3. Once its last holder has gone, the key is *barred* in the old store. Then its entries are copied.
//!    Then one commit gives the new store its state, and opens it there.
//! 4. The old store is *sealed*, so that it refuses to create keys.
//! 5. When every key in a list that was made after the seal has arrived, the arrival is done.
//!
//! No key is ever open in both stores:
//!
//! - A key that the old store has opens in the new one only in step 3. By then the old store has a
//!   state in which nobody runs and nobody can be admitted, and that state is the one that is copied,
//!   with every claim. Until then the new store refuses it: by its reservation, or by the arrival.
//! - Any other key opens in the new store only in step 5. A run in the old store creates its key
//!   before it reads the orders. So either it finds the departure, or the lists have its key.
//! - Release 0.1.1 reads no orders. A reserved or barred key stops it with a pause, which says why,
//!   and with a hold, which no command lifts. The seal stops it from creating a key. These are a skip
//!   and a refusal, so `--on-unavailable run` does not apply.
//!
//! What remains is a key that the old store has never seen, on a 0.1.1 host, while the old store is
//! not sealed. `docs/maintenance.md` says when that is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::sleep;
use uuid::Uuid;

use super::transfer::Reservation;
use crate::backend::Backend;
use crate::exit::{Error, Exit, Result};
use crate::lock::{Drain, Key, Link, Move, Orders, State, Txn};
use crate::store::retry::retry_until;
use crate::store::{self, Fault, Scan, Seal, Snapshot, Store};

const POLL: Duration = Duration::from_secs(1);

pub enum MoveEvent {
    /// It is the `count`th of the `total` that are known so far.
    Moved { key: Key, count: usize, total: usize },
    /// For these keys, each with a node that runs it. It is told again when the list changes.
    Waiting(Vec<(Key, String)>),
}

pub struct Moved {
    pub keys: usize,
    /// The old stores that could not be sealed, each with the cause.
    pub unsealed: Vec<(String, Fault)>,
}

/// Returns once every key is open in `to`. It can be dropped at any point, and called again.
pub async fn migrate(from: &Backend, to: &Backend, tell: impl FnMut(MoveEvent)) -> Result<Moved> {
    let mut migration = Migration {
        old: MoveEnd::new(from),
        new: MoveEnd::new(to),
        reserved: BTreeSet::new(),
        moved: BTreeSet::new(),
        copied_records: BTreeSet::new(),
    };
    let moved = migration.run(tell).await;
    migration.old.close().await;
    migration.new.close().await;
    moved
}

struct Migration<'a> {
    old: MoveEnd<'a>,
    new: MoveEnd<'a>,
    /// In the new store, and not yet moved.
    reserved: BTreeSet<Key>,
    moved: BTreeSet<Key>,
    copied_records: BTreeSet<String>,
}

impl Migration<'_> {
    async fn run(&mut self, mut tell: impl FnMut(MoveEvent)) -> Result<Moved> {
        let is_resumed = self.check().await?;
        let (leaving, coming) = self.announce().await?;
        // Then nothing is copied, but keys that 0.1.1 has made in the old store since are closed.
        let was_done = coming.arrival.as_ref().is_some_and(|arrival| arrival.is_done);
        let (mut may_be_sealed, mut unsealed, mut awaited) = (is_resumed && !was_done, None, Vec::new());
        loop {
            let keys = self.list_keys(was_done).await?;
            // To close a key, a quorum or a fallback may have to create it in one of its stores.
            if may_be_sealed && keys.values().any(|is_closed| !is_closed) {
                self.old.set_seal(None).await?;
                (may_be_sealed, unsealed) = (false, None);
            }
            let total = self.moved.len() + keys.len();
            for key in keys.keys().filter(|_| !was_done) {
                self.reserve(key, &coming).await?;
            }
            let (mut running, mut has_old_holder) = (Vec::new(), false);
            for (key, is_closed) in keys {
                let state =
                    self.old.on(&key, async |link| link.close_for_move(&leaving, is_closed).await).await?;
                if state.is_barred() {
                    self.transfer(&key, &state, &coming).await?;
                    tell(MoveEvent::Moved { key, count: self.moved.len(), total });
                } else {
                    has_old_holder |= state.running().any(|holder| holder.ttl_ms.is_none());
                    running
                        .extend(state.running().take(1).map(|holder| (key.clone(), holder.run.node.clone())));
                }
            }
            // A seal may keep a holder of release 0.1.1 from recording its end.
            if unsealed.is_none() && !has_old_holder {
                let seal = Seal::new(&format!("this namespace has moved to {}", self.new.backend.name()));
                (may_be_sealed, unsealed) = (!was_done, Some(self.old.set_seal(Some(&seal)).await?));
                continue;
            }
            if running.is_empty() {
                break;
            }
            if running != awaited {
                tell(MoveEvent::Waiting(running.clone()));
                awaited = running;
            }
            sleep(POLL).await;
        }
        self.finish().await?;
        Ok(Moved { keys: self.moved.len(), unsealed: unsealed.unwrap_or_default() })
    }

    /// Changes nothing. Returns whether this move has been begun before.
    async fn check(&mut self) -> Result<bool> {
        let (old_name, new_name) = (self.old.backend.name(), self.new.backend.name());
        let ours = self.old.on(&Key::orders(), async |link| link.orders().await).await?;
        if let Some(arrival) = ours.arrival.as_ref().filter(|arrival| !arrival.is_done) {
            return Err(refusal(format!(
                "{old_name} is still taking over from {}; finish that move first",
                arrival.store
            )));
        }
        let (mut has_jobs, mut unreadable) = (false, None);
        let note = |name: String, snapshot| {
            let Some((key, state)) = job_in(&name, snapshot) else { return };
            has_jobs = true;
            unreadable = unreadable.take().or(state.err().map(|fault| (key, fault)));
        };
        self.old.scan(note).await?;
        if let Some((key, fault)) = unreadable {
            return Err(refusal(format!("{key} cannot be moved: {fault}")));
        }
        if !has_jobs && ours.serial == 0 {
            return Err(refusal(format!(
                "this namespace has no keys in {old_name}; check --backend and --namespace, or just name the new store in the config"
            )));
        }

        let theirs = self.new.on(&Key::orders(), async |link| link.orders().await).await?;
        if let Some(departure) = ours.departure.as_ref().filter(|departure| Some(departure.peer) != theirs.id)
        {
            return Err(has_moved_elsewhere(&old_name, departure));
        }
        let (mut is_blank, mut barred) = (true, Vec::new());
        let note = |name: String, snapshot| {
            let Some((key, state)) = job_in(&name, snapshot) else { return };
            is_blank &= state.as_ref().is_ok_and(State::is_blank);
            barred.extend(state.as_ref().is_ok_and(State::is_barred).then_some(key));
        };
        self.new.scan(note).await?;
        let is_ours = theirs.arrival.as_ref().is_some_and(|arrival| Some(arrival.peer) == ours.id);
        let has_orders = theirs.arrival.is_some()
            || theirs.departure.is_some()
            || theirs.pause.is_some()
            || !theirs.drained.is_empty();
        if !is_ours && (has_orders || !is_blank) {
            return Err(holds_other_data(&new_name));
        }
        if theirs.departure.is_none() {
            self.reserved.extend(barred);
        }
        Ok(ours.departure.is_some())
    }

    /// Step 1. Gives the orders of the old store and of the new one.
    async fn announce(&mut self) -> Result<(Orders, Orders)> {
        let (old_name, new_name) = (self.old.backend.name(), self.new.backend.name());
        let node = &self.old.backend.node;
        let order = |peer, store: &str, since| Move {
            peer,
            store: store.into(),
            begun: Drain { by: node.clone(), since },
            is_done: false,
        };
        let fresh_id = Uuid::new_v4();
        let named = self.old.write_orders(|orders, _| orders.id = orders.id.or(Some(fresh_id))).await?;
        let (old_id, fresh_id) = (named.id.unwrap_or(fresh_id), Uuid::new_v4());

        // Another move may have begun since the check.
        let expect = |orders: &mut Orders, now| {
            if *orders.id.get_or_insert(fresh_id) != old_id {
                orders.arrival.get_or_insert_with(|| order(old_id, &old_name, now));
            }
        };
        let coming = self.new.write_orders(expect).await?;
        if coming.arrival.as_ref().is_none_or(|arrival| arrival.peer != old_id) {
            return Err(holds_other_data(&new_name));
        }
        let new_id = coming.id.unwrap_or(fresh_id);
        let depart = |orders: &mut Orders, now| {
            orders.departure.get_or_insert_with(|| order(new_id, &new_name, now));
        };
        let leaving = self.old.write_orders(depart).await?;
        if let Some(departure) = leaving.departure.as_ref().filter(|departure| departure.peer != new_id) {
            return Err(has_moved_elsewhere(&old_name, departure));
        }
        self.old.confirm(&Key::orders(), State::has_departure).await?;

        // The old store's pause and drains can no longer change.
        let inherit = |orders: &mut Orders, _| {
            if orders.arrival.as_ref().is_some_and(|arrival| !arrival.is_done) {
                (orders.pause, orders.drained) = (leaving.pause.clone(), leaving.drained.clone());
            }
        };
        let coming = self.new.write_orders(inherit).await?;
        Ok((leaving, coming))
    }

    /// The keys that are still to move, and whether each is closed. It copies hidden records on the way.
    async fn list_keys(&mut self, was_done: bool) -> Result<BTreeMap<Key, bool>> {
        let (mut keys, mut records) = (BTreeMap::new(), Vec::new());
        let note = |name: String, snapshot: Snapshot| {
            if name.parse::<Key>().is_err() && name != Key::orders().as_str() {
                records.extend(snapshot.used_state().map(|state| (name, state.to_owned())));
            } else if let Some((key, state)) = job_in(&name, snapshot) {
                *keys.entry(key).or_insert(true) &= state.is_ok_and(|state| state.has_departure());
            }
        };
        self.old.scan(note).await?;
        for (name, state) in records.iter().filter(|_| !was_done) {
            if self.copied_records.insert(name.clone()) {
                self.new.on(&Key::orders(), async |link| link.create_if_absent(name, state).await).await?;
            }
        }
        // One that was forgotten after it had been reserved must not stay barred.
        for key in &self.reserved {
            keys.entry(key.clone()).or_insert(false);
        }
        keys.retain(|key, _| !self.moved.contains(key));
        Ok(keys)
    }

    /// It asks again of a key that is known as reserved, since the new store may have lost that.
    async fn reserve(&mut self, key: &Key, coming: &Orders) -> Result<()> {
        match self.new.on(key, async |link| link.reserve(coming).await).await? {
            Reservation::Reserved => drop(self.reserved.insert(key.clone())),
            Reservation::Arrived => drop(self.reserved.remove(key)),
            Reservation::Taken => {
                return Err(refusal(format!(
                    "{key} has been used in both stores; `cronlock forget` it in one of them, and run this again"
                )));
            }
        }
        Ok(())
    }

    /// The rest of step 3, for a key that is barred in the old store with this `state`.
    async fn transfer(&mut self, key: &Key, state: &State, coming: &Orders) -> Result<()> {
        self.old.confirm(key, State::is_barred).await?;
        if self.reserved.remove(key) {
            let names = self.old.on(key, async |link| link.entry_names(state).await).await?;
            for (batch, may_skip) in names.batches() {
                let entries = self.old.on(key, async |link| link.entries(batch, may_skip).await).await?;
                let put =
                    |txn: &mut Txn| entries.iter().try_for_each(|(name, value)| txn.put(name.clone(), value));
                if !entries.is_empty() {
                    self.new.on(key, async |link| link.update_reserved(put).await).await?;
                }
            }
            let open = |txn: &mut Txn| txn.receive(state, coming);
            self.new.on(key, async |link| link.update_reserved(open).await).await?;
        }
        self.moved.insert(key.clone());
        Ok(())
    }

    /// Step 5.
    async fn finish(&mut self) -> Result<()> {
        let arrive = |orders: &mut Orders, _| orders.arrival.iter_mut().for_each(|it| it.is_done = true);
        let orders = self.new.write_orders(arrive).await?;
        self.new.on(&Key::orders(), async |link| link.spread(&orders).await).await
    }
}

/// The old backend or the new one.
struct MoveEnd<'a> {
    backend: &'a Backend,
    link: Link,
    /// Each of its stores by itself. They connect only if they are used.
    stores: Vec<Box<dyn Store>>,
}

impl<'a> MoveEnd<'a> {
    fn new(backend: &'a Backend) -> Self {
        let stores = backend.members.iter().map(|(_, open)| open()).collect();
        Self { backend, link: backend.link(&Key::orders()), stores }
    }

    async fn on<T>(&mut self, key: &Key, work: impl AsyncFnOnce(&mut Link) -> store::Result<T>) -> Result<T> {
        self.link.at(key.clone(), work).await.map_err(|fault| self.backend.error(&fault))
    }

    async fn write_orders(&mut self, mut change: impl FnMut(&mut Orders, jiff::Timestamp)) -> Result<Orders> {
        let change = |orders: &mut Orders, now| {
            change(orders, now);
            Ok(())
        };
        self.on(&Key::orders(), async |link| link.write_orders(change).await).await
    }

    /// A fallback passes over a store that is away, and that may be the only one to have a key. So
    /// each of its stores is asked, and a key is listed once for each that has it.
    async fn scan(&mut self, mut note: impl FnMut(String, Snapshot)) -> Result<()> {
        let stores = match self.backend.has_fallback {
            true => &mut self.stores[..],
            false => std::slice::from_mut(&mut self.link.store),
        };
        let failure = |fault| self.backend.error(&fault);
        for store in stores {
            let mut scan =
                Scan::begin(&mut **store, self.backend.timing.give_up_after).await.map_err(failure)?;
            while let Some((name, snapshot)) = scan.next(&mut **store).await.map_err(failure)? {
                note(name, snapshot);
            }
        }
        Ok(())
    }

    /// A fallback's commit is done once any store has it, but a host may come that reaches only another.
    async fn confirm(&mut self, key: &Key, holds: fn(&State) -> bool) -> Result<()> {
        for store in self.stores.iter_mut().filter(|_| self.backend.has_fallback) {
            let read = async || Txn::new(store.read(key.as_str(), &[]).await?);
            let txn = retry_until(self.backend.timing.give_up_after, read).await;
            if !holds(&txn.map_err(|fault| self.backend.error(&fault))?.state) {
                return Err(
                    Exit::Unavailable.because("a store of the fallback missed a write; run this again")
                );
            }
        }
        Ok(())
    }

    /// Gives the stores that would not. A quorum's move does not wait for a member that is away.
    async fn set_seal(&mut self, seal: Option<&Seal>) -> Result<Vec<(String, Fault)>> {
        let is_quorum = self.stores.len() > 1 && !self.backend.has_fallback;
        let mut failed = Vec::new();
        for (store, (name, _)) in self.stores.iter_mut().zip(&self.backend.members) {
            match retry_until(self.backend.timing.give_up_after, async || store.set_seal(seal).await).await {
                Ok(()) => {}
                Err(fault @ Fault::Unreachable(_)) if !is_quorum => return Err(self.backend.error(&fault)),
                Err(fault) => failed.push((name.clone(), fault)),
            }
        }
        Ok(failed)
    }

    async fn close(&mut self) {
        self.link.close().await;
        for store in self.stores.drain(..) {
            Link::new(store, Key::orders(), self.backend.timing).close().await;
        }
    }
}

fn job_in(name: &str, snapshot: Snapshot) -> Option<(Key, store::Result<State>)> {
    snapshot.used_state()?;
    Some((name.parse().ok()?, Txn::new(snapshot).map(|txn| txn.state)))
}

fn refusal(text: String) -> Error {
    Exit::Config.because(text)
}

fn holds_other_data(store: &str) -> Error {
    refusal(format!("{store} already holds other data in this namespace; name an empty store or database"))
}

fn has_moved_elsewhere(store: &str, departure: &Move) -> Error {
    refusal(format!(
        "this namespace has left {store} for {}, and the store that you named is not that one or has lost its data; \
         move on from there",
        departure.store
    ))
}
