//! The search box, which takes a part of a key or of a host's name.

use std::collections::BTreeSet;

use crate::fleet::{Fleet, Outline};

pub struct JobFilter {
    /// As it was typed.
    pub text: String,
    needle: String,
    /// The jobs of the hosts that match.
    carried: BTreeSet<String>,
}

impl JobFilter {
    pub fn new(text: Option<String>, fleet: &Fleet) -> Self {
        let text = text.unwrap_or_default();
        let mut filter = Self { needle: text.trim().to_lowercase(), text, carried: BTreeSet::new() };
        let hosts = fleet.hosts.iter().filter(|host| !filter.needle.is_empty() && filter.is_in(&host.node));
        filter.carried = hosts.flat_map(|host| host.jobs.iter().cloned()).collect();
        filter
    }

    pub fn is_in(&self, name: &str) -> bool {
        self.needle.is_empty() || name.to_lowercase().contains(&self.needle)
    }

    /// As far as can be told without reading the job's runs.
    pub fn matches(&self, job: &Outline) -> bool {
        self.is_in(job.key.as_str())
            || self.carried.contains(job.key.as_str())
            || job.runs.iter().any(|run| self.is_in(&run.node))
    }
}
