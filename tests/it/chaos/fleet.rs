//! The hosts, and their calls of cronlock.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::IpAddr;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::stat::Mode;
use tempfile::TempDir;

use super::{millis, network};
use crate::support::cli::BINARY;
use crate::support::process::{command_at, folder};
use crate::support::wait_until;

pub const TTL_MS: u64 = 3000;
const SECOND: Duration = Duration::from_secs(1);
const HOSTS: usize = 5;
/// Most firings are called by two of the hosts, which leaves the processors time for more keys.
const CALLERS: [usize; 10] = [2, 2, 2, 2, 2, 2, 2, 2, 3, HOSTS];
/// Without a limit, calls that pile up in an outage keep a small machine from ever recovering.
const MOST_CALLS_PER_KEY: usize = 3;
/// Ran, no backend, skipped, lost, and killed by us.
const EXPECTED_EXITS: [i32; 5] = [0, 69, 75, 76, 137];

#[derive(Clone)]
pub struct Key {
    pub name: String,
    flags: &'static str,
    pub shards: u32,
    /// More than one means that it has no schedule.
    pub slots: usize,
    /// The share of its jobs that outlast the TTL.
    long_jobs: f64,
}

fn keys(set: usize) -> [Key; 9] {
    let key =
        |name, flags, long_jobs| Key { name: format!("{name}-{set}"), flags, shards: 1, slots: 1, long_jobs };
    [
        key("brief", "", 0.0),
        key("brief-queue", "--wait=3s", 0.0),
        key("mixed", "", 0.03),
        key("mixed-queue", "--wait=3s", 0.03),
        key("slow", "", 0.7),
        key("slow-queue", "--wait=2s", 0.9),
        Key { shards: 2, ..key("shards", "", 0.03) },
        Key { shards: 3, ..key("slow-shards", "--parallel 2 --wait=1s", 0.5) },
        Key { slots: 2, ..key("slots", "--wait=1s", 0.6) },
    ]
}

pub struct Fleet {
    pub hosts: Vec<IpAddr>,
    pub keys: Vec<Key>,
    pub exits: BTreeMap<i32, usize>,
    urls: Vec<String>,
    calls: Vec<Child>,
    /// When the calls for the latest firing began, 300 ms before it.
    opening: Instant,
    rng: Rng,
    folder: TempDir,
}

impl Fleet {
    pub fn new(urls: Vec<String>, sets_of_keys: usize, rng: Rng) -> Self {
        let folder = folder();
        fs::write(folder.path().join("job.sh"), include_str!("job.sh")).unwrap();
        fs::write(folder.path().join("work"), "").unwrap();
        nix::unistd::mkfifo(&folder.path().join("silence"), Mode::S_IRWXU).unwrap();
        let hosts = (0..HOSTS).map(|_| network::machine()).collect();
        let keys = (0..sets_of_keys).flat_map(keys).collect();
        let into_second = Duration::from_millis(jiff::Timestamp::now().subsec_millisecond() as u64);
        let opening = Instant::now() - into_second + Duration::from_millis(700);
        Self { hosts, keys, exits: BTreeMap::new(), urls, calls: Vec::new(), opening, rng, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What cronlock says and which faults strike, to explain a failure.
    pub fn messages(&self) -> File {
        File::options().create(true).append(true).open(self.path("messages")).unwrap()
    }

    /// Calls every key around the next whole second, and returns how many firings that is. Early
    /// calls wait for the firing and so collide; late ones come when a brief job is over.
    pub fn fire(&mut self) -> usize {
        wait_until("calls to end", || self.reap() <= self.keys.len() * MOST_CALLS_PER_KEY);
        self.opening += SECOND;
        while self.opening + SECOND / 2 < Instant::now() {
            self.opening += SECOND;
        }
        let mut calls = Vec::new();
        for key in &self.keys {
            let callers = self.rng.choice(CALLERS).unwrap();
            for host in self.rng.choose_multiple(self.hosts.clone(), callers) {
                let is_long = self.rng.f64() < key.long_jobs;
                let length = millis(&mut self.rng, if is_long { TTL_MS..3 * TTL_MS } else { 0..150 });
                calls.push((self.opening + millis(&mut self.rng, 0..700), key.clone(), host, length));
            }
        }
        calls.sort_by_key(|(at, ..)| *at);
        for (at, key, host, length) in calls {
            sleep(at.saturating_duration_since(Instant::now()));
            self.call(&key, host, length);
        }
        self.keys.iter().filter(|key| key.slots == 1).count()
    }

    /// One call of each of these keys, with the hosts in turn.
    pub fn call_and_wait(&mut self, names: &BTreeSet<String>) {
        let keys = self.keys.clone().into_iter().filter(|key| names.contains(&key.name));
        for (key, host) in keys.zip(self.hosts.clone().into_iter().cycle()) {
            self.call(&key, host, Duration::ZERO);
        }
        wait_until("the calls to end", || self.reap() == 0);
    }

    fn call(&mut self, key: &Key, host: IpAddr, length: Duration) {
        let mut command = command_at(host, BINARY);
        let common = format!("run --key {} --node {host} --ttl {TTL_MS}ms --connect-timeout 5s", key.name);
        command.args(common.split(' ')).args(key.flags.split_whitespace()).arg("--log-format=json");
        command.args((key.shards > 1).then(|| format!("--shards={}", key.shards)));
        match key.slots {
            1 => command.args(["--schedule", "* * * * * *", "--tz", "UTC"]),
            slots => command.arg(format!("--slots={slots}")),
        };
        command.args(["--", "bash", "job.sh", &length.as_millis().to_string()]);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.folder.path());
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("CRONLOCK_BACKEND", self.urls.join(" ")).current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.messages()).process_group(0);
        self.calls.push(command.spawn().unwrap());
    }

    /// Returns how many calls have yet to end.
    pub fn reap(&mut self) -> usize {
        let messages = self.path("messages");
        self.calls.retain_mut(|call| {
            let Some(status) = call.try_wait().unwrap() else { return true };
            let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
            assert!(
                EXPECTED_EXITS.contains(&code),
                "{}\na call gave {status}",
                last_lines(&messages, |_| true)
            );
            *self.exits.entry(code).or_default() += 1;
            false
        });
        self.calls.len()
    }
}

pub fn last_lines(path: &std::path::Path, chosen: impl Fn(&str) -> bool) -> String {
    let text = fs::read_to_string(path).unwrap();
    let lines: Vec<_> = text.lines().filter(|line| chosen(line)).collect();
    lines[lines.len().saturating_sub(80)..].join("\n")
}
