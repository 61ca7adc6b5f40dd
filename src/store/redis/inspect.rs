//! What a server tells of itself.

use std::time::Duration;

use redis::{Value, cmd};

use super::connection::RedisConnection;
use super::fault::parse_if_allowed;
use crate::store::{Finding, Result};

/// The reply to INFO.
pub struct ServerInfo(pub String);

impl ServerInfo {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    /// A replica that is still loading its copy cannot acknowledge a write.
    pub fn online_replicas(&self) -> usize {
        self.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online")).count()
    }

    /// Redis subtracts whole seconds, so its figure may be up to one too high.
    pub fn uptime(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.get("uptime_in_seconds")?.parse::<u64>().ok()?.saturating_sub(1)))
    }
}

pub fn findings(link: &mut RedisConnection) -> Result<Vec<Finding>> {
    let names = ["maxmemory-policy", "appendonly", "save", "min-replicas-to-write"];
    let [policy, append, save, min_replicas] = names.map(|name| cmd("CONFIG").arg("GET").arg(name).take());
    let [info, policy, append, save, min_replicas] =
        link.ask([&cmd("INFO"), &policy, &append, &save, &min_replicas])?;
    let info = parse_if_allowed(info)?.map(ServerInfo);
    let reported = |name| info.as_ref().and_then(|info| info.get(name));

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

fn setting(reply: Value) -> Result<Option<String>> {
    Ok(parse_if_allowed::<Vec<String>>(reply)?.and_then(|mut pair| pair.pop()))
}
