//! What the nodes of a cluster say about who has a key.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use redis::{Value, cmd};

use super::address::NodeAddress;
use super::connection::{Dialer, RedisConnection};
use super::fault::{garbled, is_unsupported, parse};
use super::witness::{self, Opinion};
use crate::store::Result;

pub struct RedisCluster {
    pub seeds: Vec<NodeAddress>,
    /// It outlives connections, since a master that is cut off no longer counts its replicas.
    most_replicas: Mutex<BTreeMap<NodeAddress, usize>>,
}

impl RedisCluster {
    pub fn new(seeds: Vec<NodeAddress>) -> Self {
        Self { seeds, most_replicas: Mutex::default() }
    }

    /// The most replicas that `master` was ever seen with, given how many it has `now`.
    pub fn most_replicas(&self, master: &NodeAddress, now: usize) -> usize {
        let mut seen = self.most_replicas.lock().unwrap_or_else(PoisonError::into_inner);
        *seen.entry(master.clone()).and_modify(|most| *most = now.max(*most)).or_insert(now)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Redirect {
    pub to: NodeAddress,
    /// The slot is on its way there, and only this key has arrived.
    pub once: bool,
}

impl Redirect {
    /// Reads `MOVED SLOT HOST:PORT` and `ASK SLOT HOST:PORT`.
    pub fn of(reply: &Value, from: &NodeAddress) -> Option<Self> {
        let Value::ServerError(error) = reply else { return None };
        let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
        let to = from.neighbour(host, port.parse().ok()?);
        matches!(error.code(), "MOVED" | "ASK").then(|| Self { to, once: error.code() == "ASK" })
    }
}

struct SlotRange {
    slots: RangeInclusive<u16>,
    master: NodeAddress,
    id: String,
}

fn shards(link: &mut RedisConnection) -> Result<Vec<SlotRange>> {
    let [ranges] = link.ask([cmd("CLUSTER").arg("SLOTS")])?;
    if is_unsupported(&ranges) {
        return Ok(Vec::new());
    }
    let shard = |range: Vec<Value>| {
        let [first, last, Value::Array(master), ..] = &range[..] else { return Err(garbled()) };
        let [host, port, id, ..] = &master[..] else { return Err(garbled()) };
        let host = parse::<Option<String>>(host.clone())?.unwrap_or_default();
        Ok(SlotRange {
            slots: parse(first.clone())?..=parse(last.clone())?,
            master: link.address.neighbour(&host, parse(port.clone())?),
            id: parse(id.clone())?,
        })
    };
    parse::<Vec<Value>>(ranges)?.into_iter().map(|range| shard(parse(range)?)).collect()
}

/// A proxy that hides its shards, as Redis Enterprise's does, stands for all of them.
pub fn masters(link: &mut RedisConnection) -> Result<Vec<NodeAddress>> {
    let masters: BTreeSet<_> = shards(link)?.into_iter().map(|shard| shard.master).collect();
    Ok(if masters.is_empty() { vec![link.address.clone()] } else { masters.into_iter().collect() })
}

fn owner(link: &mut RedisConnection, slot: u16) -> Result<Option<String>> {
    Ok(shards(link)?.into_iter().find(|shard| shard.slots.contains(&slot)).map(|shard| shard.id))
}

/// Fails unless the other masters agree with the one behind `link` about who has `key`.
pub fn confirm(dialer: &Dialer, link: &mut RedisConnection, key: &str) -> Result<()> {
    let [slot, id] = link.ask([cmd("CLUSTER").arg("KEYSLOT").arg(key), cmd("CLUSTER").arg("MYID")])?;
    if is_unsupported(&id) {
        // Behind a proxy there is nobody else to ask.
        return Ok(());
    }
    let (slot, id): (u16, String) = (parse(slot)?, parse(id)?);
    witness::poll(dialer, &masters(link)?, move |link| {
        Ok(match owner(link, slot)? {
            Some(owner) if owner == id => Opinion::StillMaster,
            Some(_) => Opinion::Deposed,
            None => Opinion::Unsure,
        })
    })
}
