//! How keys are stored. Each is one hash without a Redis TTL, so that eviction takes all of it or
//! nothing, and a `volatile-*` policy nothing.
//!
//! Reads are plain commands. Scripts are sent whole, so a cold script cache costs no round trip.

use std::time::Duration;

use jiff::Timestamp;
use redis::{Cmd, Value, cmd};

use super::connection::SILENCE_LIMIT;
use super::fault::{garbled, parse, parse_if_allowed, says};
use super::info::ServerLife;
use super::inspect;
use super::nodes::{Extra, NodeReply, Nodes};
use crate::store::blocking::Driver;
use crate::store::{
    Change, Commit, Finding, KeyPage, Lease, LeaseChange, LeaseId, Renewal, Result, Seal, Snapshot, Version,
};

const ANSWERING: &str = include_str!("answering.lua");
const COMMIT: &str = concat!(include_str!("leases.lua"), include_str!("commit.lua"));
const RENEW: &str = concat!(include_str!("leases.lua"), include_str!("renew.lua"));
const SEAL: &str = include_str!("seal.lua");
const ERASE: &str = include_str!("erase.lua");

/// How long one BLPOP lasts. Its end shows that the connection is alive.
const LISTEN_FOR: Duration = SILENCE_LIMIT.saturating_sub(Duration::from_secs(30));
/// Well within the time for which newcomers wait after a flush.
const POLL_EVERY: Duration = Duration::from_secs(1);

pub struct RedisDriver {
    nodes: Nodes,
    prefix: String,
}

impl RedisDriver {
    pub fn new(nodes: Nodes, namespace: &str) -> Self {
        Self { nodes, prefix: format!("cronlock:{namespace}") }
    }

    /// A cluster places it by what stands between the first braces. That is never empty, so its
    /// bells share its slot even if the key has braces of its own.
    fn hash(&self, key: &str) -> String {
        format!("{}:{{key:{key}}}", self.prefix)
    }

    /// The list that wakes the owner of a lease. Every release must call it the same.
    fn bell(&self, key: &str, lease: LeaseId) -> String {
        format!("{}:bell:{lease}", self.hash(key))
    }

    /// The set of this namespace's keys. It may also hold keys that have no state.
    fn index(&self) -> String {
        format!("{}:keys", self.prefix)
    }

    /// The first two keys of a script. In a cluster the index is in another slot, out of a
    /// script's reach, and the hash stands in for it.
    fn hash_and_index(&self, key: &str) -> [String; 2] {
        [self.hash(key), if self.nodes.is_cluster() { self.hash(key) } else { self.index() }]
    }

    fn update_index(&mut self, verb: &str, key: &str) -> Result<()> {
        let reply = self.nodes.call(cmd(verb).arg(self.index()).arg(key), Extra::Nothing)?.reply;
        // A sealed index keeps the names of erased keys.
        if verb == "SREM" && says(&reply, "WRONGTYPE") { Ok(()) } else { parse(reply) }
    }

    fn indexed_keys(&mut self) -> Result<Vec<String>> {
        let members = self.nodes.call(cmd("SMEMBERS").arg(self.index()), Extra::Nothing)?.reply;
        if !says(&members, "WRONGTYPE") {
            return parse(members);
        }
        // See `seal.lua`.
        let list: String =
            parse(self.nodes.call(cmd("HGET").arg(self.index()).arg("sealed"), Extra::Nothing)?.reply)?;
        serde_json::from_str(&list).map_err(|_| garbled())
    }

    fn reading(&self, key: &str, names: &[String]) -> Cmd {
        let entries: Vec<_> = names.iter().map(|name| entry(name)).collect();
        cmd("HMGET").arg(self.hash(key)).arg(&["version", "state", "leases"]).arg(entries).take()
    }

    fn committing(&self, key: &str, versions: [Version; 2], change: &Change, wake: &[LeaseId]) -> Cmd {
        let bells: Vec<_> = wake.iter().map(|lease| self.bell(key, *lease)).collect();
        let (lease, ttl) = match change.lease {
            Some(LeaseChange::Start(lease)) => (lease.id.to_string(), lease.millis()),
            Some(LeaseChange::End(id)) => (id.to_string(), 0),
            None => (String::new(), 0),
        };
        let put: Vec<_> = change.put.iter().map(|(name, value)| (entry(name), value)).collect();
        let delete: Vec<_> = change.delete.iter().map(|name| entry(name)).collect();
        let mut script = cmd("EVAL");
        script.arg(COMMIT).arg(2 + bells.len()).arg(&self.hash_and_index(key)).arg(bells);
        script.arg(key).arg(&versions.map(|version| version.0)).arg(&change.state).arg(lease).arg(ttl);
        script.arg(put.len()).arg(put).arg(delete).take()
    }

    /// How long the server has surely been answering without a flush. Redis tells neither when it
    /// finished loading nor when it was flushed, so the first host to look leaves a note of the time.
    /// `None` if we may not write one.
    fn answering_for(&mut self, key: &str, life: &ServerLife) -> Result<Option<Duration>> {
        // In a cluster the note must be on the node that has the key.
        let beside = if self.nodes.is_cluster() { self.hash(key) } else { self.prefix.clone() };
        let script =
            cmd("EVAL").arg(ANSWERING).arg(1).arg(format!("{beside}:answering")).arg(&life.run_id).take();
        Ok(parse_if_allowed(self.nodes.call(&script, Extra::Nothing)?.reply)?.map(Duration::from_millis))
    }

    /// Whether the script that gave `answer` wrote. If it did, and `extra` asked, so have replicas.
    fn wrote(&mut self, key: &str, mut answer: NodeReply, extra: Extra) -> Result<bool> {
        let wrote = parse(std::mem::take(&mut answer.reply))?;
        if wrote && extra == Extra::Acknowledgements {
            self.nodes.secure(&self.hash(key), answer)?;
        }
        Ok(wrote)
    }
}

impl Driver for RedisDriver {
    fn read(&mut self, key: &str, names: &[String]) -> Result<Snapshot> {
        let mut answer = self.nodes.call(&self.reading(key, names), Extra::Clocks)?;
        let life = answer.life.take();
        let mut snapshot = snapshot(answer, names)?;
        if let Some(life) = life {
            snapshot.uptime = Some(life.uptime);
            // A key that has a state has been written since any flush.
            if life.may_have_just_loaded || (life.was_flushed && snapshot.state.is_none()) {
                let answering = self.answering_for(key, &life)?;
                snapshot.uptime = Some(answering.map_or(life.uptime, |known| known.min(life.uptime)));
            }
        }
        Ok(snapshot)
    }

    fn commit(&mut self, key: &str, version: Version, change: &Change) -> Result<Commit> {
        // Indexed before, in case we die, and again after, in case an erase came between.
        let was_cluster = self.nodes.is_cluster();
        let index_by_hand = was_cluster && version == Version::ABSENT;
        if index_by_hand {
            self.update_index("SADD", key)?;
        }
        let must_last = change.started().is_some() || !change.transient;
        let extra = if must_last { Extra::Acknowledgements } else { Extra::Nothing };
        let next = Version::random();
        let mut answer =
            self.nodes.call(&self.committing(key, [version, next], change, &change.wake), extra)?;
        if says(&answer.reply, "CROSSSLOT") && !was_cluster {
            return self.commit(key, version, change);
        }
        if says(&answer.reply, "TRYAGAIN") {
            // While a slot moves, a script can have only one key in it. Bells are mere hints.
            answer = self.nodes.call(&self.committing(key, [version, next], change, &[]), extra)?;
        }
        if !self.wrote(key, answer, extra)? {
            return Ok(Commit::Conflict);
        }
        if index_by_hand {
            self.update_index("SADD", key)?;
        }
        Ok(change.done(next))
    }

    fn renew(&mut self, key: &str, lease: Lease) -> Result<Renewal> {
        let mut script = cmd("EVAL");
        script.arg(RENEW).arg(1).arg(self.hash(key)).arg(lease.id.to_string()).arg(lease.millis());
        let answer = self.nodes.call(&script, Extra::Acknowledgements)?;
        let kept = self.wrote(key, answer, Extra::Acknowledgements)?;
        Ok(if kept { Renewal::Kept(lease.ttl) } else { Renewal::Gone })
    }

    fn erase(&mut self, key: &str, version: Version) -> Result<bool> {
        let script =
            cmd("EVAL").arg(ERASE).arg(2).arg(&self.hash_and_index(key)).arg(key).arg(version.0).take();
        let was_cluster = self.nodes.is_cluster();
        let reply = self.nodes.call(&script, Extra::Nothing)?.reply;
        if says(&reply, "CROSSSLOT") && !was_cluster {
            return self.erase(key, version);
        }
        let erased = parse(reply)?;
        if erased && self.nodes.is_cluster() {
            self.update_index("SREM", key)?;
            if self.read(key, &[])?.state.is_some() {
                self.update_index("SADD", key)?;
            }
        }
        Ok(erased)
    }

    /// All in one page, as the ACL that users have been given does not allow SSCAN.
    fn list(&mut self, _from: &str) -> Result<KeyPage> {
        self.indexed_keys().map(KeyPage::last)
    }

    fn peek(&mut self, keys: &[String]) -> Result<Vec<(String, Snapshot)>> {
        let reads: Vec<_> = keys.iter().map(|key| self.reading(key, &[])).collect();
        let answers = self.nodes.call_each(&reads, Extra::Clocks)?;
        keys.iter().zip(answers).map(|(key, answer)| Ok((key.clone(), snapshot(answer, &[])?))).collect()
    }

    fn set_seal(&mut self, seal: Option<&Seal>) -> Result<()> {
        let index = self.index();
        let script = cmd("EVAL").arg(SEAL).arg(1).arg(&index).arg(u8::from(seal.is_some())).take();
        let mut answer = self.nodes.call(&script, Extra::Acknowledgements)?;
        parse::<bool>(std::mem::take(&mut answer.reply))?;
        self.nodes.secure(&index, answer)
    }

    fn inspect(&mut self) -> Result<Vec<Finding>> {
        // Or a server that refuses everything would seem merely to deny INFO and CONFIG.
        self.read("", &[])?;
        let mut findings = Vec::new();
        for master in self.nodes.masters()? {
            findings.extend(inspect::findings(self.nodes.link(&master)?)?);
        }
        Ok(findings)
    }

    fn listen(&mut self, key: &str, lease: LeaseId, notify: &dyn Fn() -> bool) -> Result<()> {
        let (bell, exists) = (self.bell(key, lease), cmd("EXISTS").arg(self.hash(key)).take());
        let node = self.nodes.call(&exists, Extra::Nothing)?.from;
        let link = self.nodes.link(&node)?;
        // A flush rings no bell. Where the server will not tell of one, we look for the key.
        let block_for = if link.track_flushes()? { LISTEN_FOR } else { POLL_EVERY };
        // A bell stays rung until it is popped, so none is missed between two pops.
        let pop = cmd("BLPOP").arg(bell).arg(block_for.as_secs()).take();
        while notify() {
            for _ in 0..LISTEN_FOR.as_secs() / block_for.as_secs() {
                let [popped, found] = link.ask([&pop, &exists])?;
                match parse_if_allowed::<Value>(popped)? {
                    Some(Value::Nil) if found != Value::Int(0) => continue,
                    Some(_) => {}
                    // Connecting again would not get BLPOP allowed.
                    None => std::thread::sleep(POLL_EVERY),
                }
                break;
            }
        }
        Ok(())
    }
}

fn entry(name: &str) -> String {
    format!("entry:{name}")
}

/// From the answer to [`RedisDriver::reading`]. Its time was taken first, so no live lease looks expired.
fn snapshot(answer: NodeReply, names: &[String]) -> Result<Snapshot> {
    let (seconds, micros) = answer.time.ok_or_else(garbled)?;
    let now = Timestamp::from_microsecond(seconds.saturating_mul(1_000_000).saturating_add(micros));
    let now = now.map_err(|_| garbled())?;
    let mut fields = parse::<Vec<Option<String>>>(answer.reply)?.into_iter();
    let [version, state, expiries] = std::array::from_fn(|_| fields.next().flatten());
    let version =
        version.map_or(Ok(Version::ABSENT), |text| text.parse().map(Version)).map_err(|_| garbled())?;
    let entries = names.iter().zip(fields).filter_map(|(name, value)| Some((name.clone(), value?))).collect();
    let mut snapshot = Snapshot { version, now, state, entries, ..Snapshot::default() };
    for lease in expiries.unwrap_or_default().split_whitespace() {
        let parts = lease.split_once('=').and_then(|(id, expiry)| id.parse().ok().zip(expiry.parse().ok()));
        let (id, expiry): (LeaseId, i128) = parts.ok_or_else(garbled)?;
        if let Ok(left @ 1..) = u64::try_from(expiry.saturating_sub(now.as_millisecond().into())) {
            snapshot.leases.insert(id);
            // Without the millisecond that `Lease::millis` adds.
            snapshot.time_left.insert(id, Duration::from_millis(left - 1));
        }
    }
    Ok(snapshot)
}
