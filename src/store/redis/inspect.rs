//! What can be seen to be unsafe about a server.

use redis::{Value, cmd};

use super::connection::RedisConnection;
use super::fault::{is_unsupported, parse_if_allowed};
use super::info::ServerInfo;
use crate::store::{Finding, Result};

/// How many keys are drawn to see whether another program uses the database.
const SAMPLED_KEYS: usize = 20;

pub fn findings(link: &mut RedisConnection) -> Result<Vec<Finding>> {
    let names = ["maxmemory-policy", "appendonly", "save", "min-replicas-to-write"];
    let [policy, append, save, min_replicas] = names.map(|name| cmd("CONFIG").arg("GET").arg(name).take());
    let [info, policy, append, save, min_replicas] =
        link.ask([&cmd("INFO"), &policy, &append, &save, &min_replicas])?;
    let info = parse_if_allowed(info)?.map(ServerInfo);
    let reported = |name| info.as_ref().and_then(|info| info.get(name));

    let [waited] = link.ask([cmd("WAIT").arg(0).arg(1)])?;
    let is_shared = is_shared(link)?;

    let mut findings = Vec::new();
    let mut add = |problem: &str, remedy: &str| {
        findings.push(Finding { problem: format!("{} {problem}", link.address), remedy: remedy.into() });
    };
    if info.is_none() {
        add(
            "denies INFO, so cronlock cannot tell that it has just restarted, nor count its replicas",
            "allow +info",
        );
    }
    if is_shared {
        add(
            "has other programs' keys in this database, and their FLUSHDB would erase locks, claims and history",
            "give cronlock a database of its own, as in redis://HOST/5, or a server of its own",
        );
    }
    if reported("upstash_version").is_some() {
        add(
            "is Upstash, whose replicas may answer with old data, so that a job can run twice",
            "use it only for jobs that can bear that, or as one member of a quorum",
        );
    }
    if is_unsupported(&waited) && info.as_ref().is_some_and(|info| info.online_replicas() > 0) {
        add(
            "has a replica and no WAIT command, so a failover can lose the latest locks and firings",
            "use a server that has WAIT, or make this one a member of a quorum",
        );
    }
    let policy = setting(policy)?;
    if let Some(policy) = policy.as_deref().or(reported("maxmemory_policy"))
        && policy.starts_with("allkeys")
    {
        add(
            &format!("has maxmemory-policy {policy}, which can evict a held lock"),
            "set maxmemory-policy to noeviction or a volatile-* policy",
        );
    }
    if setting(append)?.as_deref() == Some("no") || reported("aof_enabled") == Some("0") {
        let problem = match setting(save)?.as_deref() {
            Some("") => "has no persistence, so a restart forgets which firings have run",
            _ => "has no append-only persistence, so a crash forgets the latest locks and firings",
        };
        add(problem, "set appendonly yes");
    }
    if info.as_ref().is_some_and(|info| info.online_replicas() > 0)
        && setting(min_replicas)?.as_deref() == Some("0")
    {
        add(
            "takes writes while cut off from its replicas, and a failover would lose them",
            "set min-replicas-to-write 1, with two replicas or more",
        );
    }
    Ok(findings)
}

fn is_shared(link: &mut RedisConnection) -> Result<bool> {
    let is_foreign =
        |reply: &Value| matches!(reply, Value::BulkString(key) if !key.starts_with(b"cronlock:"));
    Ok(link.exchange([&cmd("RANDOMKEY"); SAMPLED_KEYS])?.iter().any(is_foreign))
}

fn setting(reply: Value) -> Result<Option<String>> {
    Ok(parse_if_allowed::<Vec<String>>(reply)?.and_then(|mut pair| pair.pop()))
}
