//! `--after` that names no job, or leads back to its own.

use std::collections::{BTreeMap, BTreeSet};

use crate::lock::Key;

#[derive(Default)]
pub struct JobOrder {
    /// For each key: the line of each `--after` that it has, and the key that this names.
    after: BTreeMap<Key, Vec<(usize, Key)>>,
}

impl JobOrder {
    pub fn add(&mut self, number: usize, key: &Key, after: &[Key]) {
        self.after
            .entry(key.clone())
            .or_default()
            .extend(after.iter().map(|earlier| (number, earlier.clone())));
    }

    /// Each `--after` of a key that no line here has, with its line.
    pub fn unknown(&self) -> Vec<(usize, Key)> {
        let is_unknown = |key: &Key| !self.after.contains_key(key) && !key.as_str().contains(['$', '`']);
        self.after.values().flatten().filter(|(_, key)| is_unknown(key)).cloned().collect()
    }

    /// One finding for each knot of jobs that wait for each other.
    pub fn cycles(&self) -> Vec<(usize, String)> {
        let (mut findings, mut seen) = (Vec::new(), BTreeSet::new());
        for start in self.after.keys() {
            if !seen.insert(start) {
                continue;
            }
            // A walk in depth, with how many of each key's edges it has taken.
            let (mut path, mut on_path) = (vec![(start, 0)], BTreeSet::from([start]));
            while let Some((key, taken)) = path.pop() {
                let Some((number, next)) = self.after.get(key).and_then(|edges| edges.get(taken)) else {
                    on_path.remove(key);
                    continue;
                };
                path.push((key, taken + 1));
                if on_path.contains(next) {
                    let ring = path.iter().map(|(key, _)| *key).skip_while(|key| *key != next).chain([next]);
                    let ring: Vec<_> = ring.map(Key::as_str).collect();
                    let ring = ring.join(" after ");
                    findings.push((
                        *number,
                        format!("jobs wait for each other: {ring:.200}; take out one --after"),
                    ));
                } else if seen.insert(next) {
                    on_path.insert(next);
                    path.push((next, 0));
                }
            }
        }
        findings
    }
}
