//! What a server tells of itself in INFO.

use std::time::Duration;

use crate::store::{Fault, Result};

/// A server that has been up for this long is taken to have answered for a good part of it.
const LONGEST_LOAD: Duration = Duration::from_hours(1);
/// An append-only file up to this size loads in milliseconds.
const SMALL_LOG_BYTES: u64 = 1 << 20;

/// The text of one or more sections.
pub struct ServerInfo(pub String);

impl ServerInfo {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.match_indices(name).find_map(|(start, _)| {
            let (before, line) = self.0.split_at_checked(start)?;
            let rest = line.strip_prefix(name)?.strip_prefix(':')?;
            (before.is_empty() || before.ends_with('\n')).then(|| rest.lines().next().unwrap_or_default())
        })
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    pub fn is_replica(&self) -> bool {
        matches!(self.get("role"), Some("slave" | "replica"))
    }

    /// Those that can acknowledge a write. One that is still loading its copy cannot, and neither
    /// can the placeholder on port 0 that Azure lists.
    pub fn online_replicas(&self) -> usize {
        let counts = |line: &&str| {
            line.starts_with("slave") && line.contains("state=online") && !line.contains("port=0,")
        };
        self.0.lines().filter(counts).count()
    }

    /// KeyDB's active replicas and Redis Enterprise's Active-Active databases merge writes later.
    pub fn refuse_several_writers(&self) -> Result<()> {
        if self.get("role") == Some("active-replica") || self.get("crdt_config_version").is_some() {
            return Err(Fault::refused(
                "this server is one of several that take writes, so two hosts could both get a lock; \
                 use a database with one master",
            ));
        }
        Ok(())
    }
}

/// What has happened to a server process that bears on whether it knows of every running job.
#[derive(Clone)]
pub struct ServerLife {
    pub run_id: String,
    /// At least this long has passed since it started, which was before it loaded its data.
    pub uptime: Duration,
    /// Loading may have taken up most of `uptime`.
    pub may_have_just_loaded: bool,
    /// One of its databases was flushed at some time since it started.
    pub was_flushed: bool,
    pub is_cluster_node: bool,
}

impl ServerLife {
    pub const SECTIONS: [&str; 4] = ["server", "persistence", "commandstats", "crdt"];

    pub fn of(info: &ServerInfo) -> Option<Self> {
        // Redis subtracts whole seconds, so its figure may be up to one too high.
        let uptime = Duration::from_secs(info.number("uptime_in_seconds")?.saturating_sub(1));
        // Redis 6 does not count the keys that it loaded.
        let had_data = info.number("rdb_last_load_keys_loaded") != Some(0)
            || info.number("aof_current_size").is_some_and(|bytes| bytes > SMALL_LOG_BYTES);
        Some(Self {
            run_id: info.get("run_id").unwrap_or_default().into(),
            uptime,
            may_have_just_loaded: had_data && uptime < LONGEST_LOAD,
            was_flushed: info.get("cmdstat_flushdb").or(info.get("cmdstat_flushall")).is_some(),
            is_cluster_node: info.get("redis_mode").or(info.get("server_mode")) == Some("cluster"),
        })
    }
}
