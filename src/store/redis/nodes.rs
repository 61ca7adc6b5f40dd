//! Gets a command to the master that has its key, and its write to that master's replicas.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use redis::{Cmd, Value, cmd};

use super::address::NodeAddress;
use super::cluster::{self, Redirect, RedisCluster};
use super::connection::{Dialer, RedisConnection};
use super::fault::{self, USE_THE_MASTER, is_unsupported, parse, parse_if_allowed, says};
use super::info::{ServerInfo, ServerLife};
use super::sentinel::{MasterTerm, Sentinels};
use crate::store::{Fault, Result};

const REPLICA_WAIT_MILLIS: u32 = 250;
const MAX_REDIRECTS: usize = 5;

/// How the master is found.
pub enum Topology {
    /// One address. It may turn out to be that of a cluster, since providers do not say so in their URLs.
    Single(RedisCluster),
    Sentinel(Sentinels),
    Cluster(RedisCluster),
}

pub struct Nodes {
    topology: Arc<Topology>,
    dialer: Dialer,
    nodes: BTreeMap<NodeAddress, RedisNode>,
    /// Where a command goes first: the master, or in a cluster the owner of the last key.
    current: NodeAddress,
    /// Under Sentinel, what made `current` the master.
    term: MasterTerm,
    /// Keys are spread over slots, and a script can use only one.
    is_cluster: bool,
}

struct RedisNode {
    link: RedisConnection,
    /// The replicas that were following it at the last call.
    replicas: usize,
}

/// What a call wants beside its reply. It is asked in the same round trip.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    Nothing,
    /// The time, and what the server may have forgotten.
    Clocks,
    /// For [`Nodes::secure`].
    Acknowledgements,
}

pub struct NodeReply {
    pub reply: Value,
    /// The server's clock just before, in seconds and microseconds.
    pub time: Option<(i64, i64)>,
    pub life: Option<ServerLife>,
    pub from: NodeAddress,
    acknowledged: Option<Value>,
}

impl Nodes {
    pub fn connect(topology: &Arc<Topology>, dialer: &Dialer, attempt: usize) -> Result<Self> {
        let (link, term) = match &**topology {
            Topology::Single(cluster) | Topology::Cluster(cluster) => {
                (dialer.dial_any(&cluster.seeds, attempt, Ok)?, MasterTerm::default())
            }
            Topology::Sentinel(sentinels) => {
                let (master, term) = sentinels.find_master(attempt)?;
                (dialer.dial(&master)?, term)
            }
        };
        let current = link.address.clone();
        let nodes = [(current.clone(), RedisNode { link, replicas: 0 })].into();
        let is_cluster = matches!(**topology, Topology::Cluster(_));
        Ok(Self { topology: topology.clone(), dialer: dialer.clone(), nodes, current, term, is_cluster })
    }

    pub fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    pub fn masters(&mut self) -> Result<Vec<NodeAddress>> {
        let current = self.current.clone();
        if self.is_cluster() { cluster::masters(self.link(&current)?) } else { Ok(vec![current]) }
    }

    pub fn link(&mut self, address: &NodeAddress) -> Result<&mut RedisConnection> {
        Ok(&mut self.node(address)?.link)
    }

    fn node(&mut self, address: &NodeAddress) -> Result<&mut RedisNode> {
        Ok(match self.nodes.entry(address.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(RedisNode { link: self.dialer.dial(address)?, replicas: 0 }),
        })
    }

    pub fn call(&mut self, command: &Cmd, extra: Extra) -> Result<NodeReply> {
        self.call_each(std::slice::from_ref(command), extra)?.pop().ok_or_else(fault::garbled)
    }

    /// Answers in the order of `commands`, with one round trip for each node that they pass.
    pub fn call_each(&mut self, commands: &[Cmd], extra: Extra) -> Result<Vec<NodeReply>> {
        let mut answers = BTreeMap::new();
        let first = Redirect { to: self.current.clone(), once: false };
        let mut pending = BTreeMap::from([(first, commands.iter().enumerate().collect::<Vec<_>>())]);
        for _ in 0..=MAX_REDIRECTS {
            for (target, batch) in std::mem::take(&mut pending) {
                if !target.once {
                    self.current = target.to.clone();
                }
                let commands = batch.iter().map(|(_, command)| *command);
                let (is_master, replies) = self.node(&target.to)?.run(commands, target.once, extra)?;
                for ((index, command), answer) in batch.into_iter().zip(replies) {
                    let redirect = Redirect::of(&answer.reply, &target.to);
                    self.is_cluster |= redirect.is_some()
                        || says(&answer.reply, "CROSSSLOT")
                        || answer.life.as_ref().is_some_and(|life| life.is_cluster_node);
                    match redirect {
                        Some(next) => pending.entry(next).or_default().push((index, command)),
                        None if !is_master => return Err(self.not_a_master(&target.to)),
                        None => drop(answers.insert(index, answer)),
                    }
                }
            }
        }
        if !pending.is_empty() {
            return Err(Fault::unreachable("the cluster's nodes disagree about who has the key"));
        }
        Ok(answers.into_values().collect())
    }

    fn not_a_master(&self, address: &NodeAddress) -> Fault {
        match *self.topology {
            // After a managed failover, a name leads to the old master for a while.
            Topology::Single(_) => Fault::unreachable(format!(
                "{address} is a read-only replica; if that lasts, {USE_THE_MASTER}"
            )),
            _ => Fault::unreachable(format!("{address} is a replica now")),
        }
    }

    /// Fails unless the write to `key` that gave `answer` can be expected to outlive a failover.
    ///
    /// A replica that acknowledged it has not been promoted. One that did not may have been,
    /// unknown to this master, so then those who would have promoted it are asked.
    pub fn secure(&mut self, key: &str, answer: NodeReply) -> Result<()> {
        let (topology, dialer) = (self.topology.clone(), self.dialer.clone());
        let is_cluster = self.is_cluster;
        let node = self.node(&answer.from)?;
        let replicas = node.replicas;
        let acknowledged: usize = match answer.acknowledged {
            _ if replicas == 0 => 0,
            Some(count) => parse(count)?,
            // This call was the first to learn of them.
            None => node.link.ask([&wait_for(replicas)]).and_then(|[count]| parse(count))?,
        };
        if replicas > 0 && acknowledged == 0 {
            return Err(Fault::unreachable(format!("no replica of {} acknowledged the write", answer.from)));
        }
        match &*topology {
            Topology::Single(cluster) | Topology::Cluster(cluster)
                if is_cluster && acknowledged < cluster.most_replicas(&answer.from, replicas) =>
            {
                cluster::confirm(&dialer, &mut node.link, key)
            }
            Topology::Sentinel(sentinels) => {
                self.term.replicas = self.term.replicas.max(replicas);
                if acknowledged < self.term.replicas { sentinels.confirm(&self.term) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}

impl RedisNode {
    /// One round trip. It also tells whether this node is a master.
    fn run<'a>(
        &mut self,
        commands: impl Iterator<Item = &'a Cmd>,
        asking: bool,
        extra: Extra,
    ) -> Result<(bool, Vec<NodeReply>)> {
        // Where INFO is denied, a WAIT for nobody tells of replicas, and fails on a replica.
        let mut before = vec![cmd("INFO").arg("replication").take(), wait_for(0)];
        if extra == Extra::Clocks {
            // Redis 6 takes one section at a time.
            before.extend(ServerLife::SECTIONS.map(|section| cmd("INFO").arg(section).take()));
            before.push(cmd("TIME"));
        }
        let after = (extra == Extra::Acknowledgements && self.replicas > 0).then(|| wait_for(self.replicas));
        let permit = asking.then(|| cmd("ASKING"));
        let commands = commands.flat_map(|command| permit.iter().chain([command]));
        let mut replies = self.link.exchange(before.iter().chain(commands).chain(&after))?.into_iter();

        let acknowledged = after.and_then(|_| replies.next_back());
        let mut next = || replies.next().unwrap_or_default();
        let (replication, waited) = (parse_if_allowed(next())?.map(ServerInfo), next());
        let mut is_master = !says(&waited, "replica instances");
        self.replicas = match replication {
            Some(info) => {
                info.refuse_several_writers()?;
                is_master &= !info.is_replica();
                // Some hosted servers list a replica and have no WAIT. `inspect` reports that.
                if is_unsupported(&waited) { 0 } else { info.online_replicas() }
            }
            None => self.replicas.max(parse_if_allowed(waited)?.unwrap_or(0)),
        };
        let (mut life, mut time) = (None, None);
        if extra == Extra::Clocks {
            let mut info = ServerInfo(String::new());
            for _ in ServerLife::SECTIONS {
                info.0 += &parse_if_allowed::<Option<String>>(next())?.flatten().unwrap_or_default();
            }
            info.refuse_several_writers()?;
            (life, time) = (ServerLife::of(&info), parse(next())?);
        }
        let stride = 1 + usize::from(asking);
        let answers = replies.skip(stride - 1).step_by(stride).map(|reply| {
            is_master &= !says(&reply, "READONLY");
            NodeReply {
                reply,
                time,
                life: life.clone(),
                from: self.link.address.clone(),
                acknowledged: acknowledged.clone(),
            }
        });
        let answers = answers.collect();
        Ok((is_master, answers))
    }
}

fn wait_for(replicas: usize) -> Cmd {
    cmd("WAIT").arg(replicas).arg(REPLICA_WAIT_MILLIS).take()
}
