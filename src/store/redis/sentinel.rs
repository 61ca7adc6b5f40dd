//! What the sentinels say.

use std::collections::HashMap;
use std::str::FromStr;

use redis::{Cmd, cmd};

use super::address::NodeAddress;
use super::connection::{Dialer, RedisConnection};
use super::fault::{garbled, parse, says};
use super::witness::{self, Opinion};
use crate::store::{Fault, Result};

pub struct Sentinels {
    pub addresses: Vec<NodeAddress>,
    pub master: String,
    pub dialer: Dialer,
}

/// One master's time in office.
#[derive(Default)]
pub struct MasterTerm {
    /// Each failover raises it.
    epoch: u64,
    /// How many replicas could take over, whether or not they are up.
    pub replicas: usize,
    /// All the sentinels, of which the URL may list only some.
    electors: Vec<NodeAddress>,
}

type Fields = HashMap<String, String>;

impl Sentinels {
    pub fn find_master(&self, attempt: usize) -> Result<(NodeAddress, MasterTerm)> {
        let found = self.dialer.dial_any(&self.addresses, attempt, |link| self.ask_for_master(link));
        found.map_err(|fault| match fault {
            Fault::Unreachable(cause) => Fault::unreachable(format!("no sentinel answered: {cause}")),
            Fault::Refused(cause) if cause.contains("password") => {
                Fault::refused(format!("a sentinel said: {cause} (sentinel_user, sentinel_password)"))
            }
            Fault::Refused(cause) => Fault::refused(format!("a sentinel said: {cause}")),
        })
    }

    fn ask_for_master(&self, mut link: RedisConnection) -> Result<(NodeAddress, MasterTerm)> {
        // Of a failover between these two, the old epoch with the new address is the safe mix.
        let questions = ["MASTER", "GET-MASTER-ADDR-BY-NAME", "SENTINELS"].map(|what| self.question(what));
        let [master, address, others] = link.ask(questions.each_ref())?;
        if says(&master, "No such master") {
            let name = &self.master;
            return Err(Fault::refused(format!("no master is named {name:?}; see SENTINEL MASTERS")));
        }
        let (master, (host, port)): (Fields, (String, u16)) = (parse(master)?, parse(address)?);
        let mut electors = vec![link.address];
        for other in parse::<Vec<Fields>>(others)? {
            electors.push(NodeAddress::Tcp(field(&other, "ip")?, field(&other, "port")?));
        }
        let (epoch, replicas) = (field(&master, "config-epoch")?, field(&master, "num-slaves")?);
        Ok((NodeAddress::Tcp(host, port), MasterTerm { epoch, replicas, electors }))
    }

    /// Fails unless `term` goes on.
    pub fn confirm(&self, term: &MasterTerm) -> Result<()> {
        let (question, epoch) = (self.question("MASTER"), term.epoch);
        witness::poll(&self.dialer, &term.electors, move |link| {
            let [master] = link.ask([&question])?;
            opinion(&parse(master)?, epoch)
        })
    }

    fn question(&self, what: &str) -> Cmd {
        cmd("SENTINEL").arg(what).arg(&self.master).take()
    }
}

fn opinion(master: &Fields, our_epoch: u64) -> Result<Opinion> {
    let epoch: u64 = field(master, "config-epoch")?;
    Ok(match master.get("failover-state").map(String::as_str) {
        _ if epoch > our_epoch => Opinion::Deposed,
        _ if epoch < our_epoch => Opinion::Unsure,
        // The promotion is over and has raised the epoch, but the flags are still the old master's.
        Some("reconf_slaves" | "update_config") => Opinion::StillMaster,
        Some(_) => Opinion::Deposed,
        None if field::<String>(master, "flags")?.contains("_down") => Opinion::Unsure,
        None => Opinion::StillMaster,
    })
}

fn field<T: FromStr>(fields: &Fields, name: &str) -> Result<T> {
    fields.get(name).and_then(|value| value.parse().ok()).ok_or_else(garbled)
}
