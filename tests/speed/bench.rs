//! The benchmark. `tests/speed.sh` builds what it measures and runs it.
//! Figures that are compared come from one interleaved run, as a machine's speed drifts.

mod growth;
mod holding;
mod one_run;
mod scale;
mod sql;

// The tests' own servers and helpers, of which this needs only some.
#[path = "../it/servers/mod.rs"]
#[allow(dead_code)]
mod servers;
#[path = "../it/support/mod.rs"]
#[allow(dead_code)]
mod support;

use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use self::support::cli::Site;

const SECTIONS: &[(&str, fn())] = &[
    ("run", one_run::added_time),
    ("network", one_run::over_a_slow_link),
    ("memory", holding::memory),
    ("queue", holding::hand_over),
    ("crowd", scale::crowd),
    ("waiters", growth::waiters),
    ("slots", growth::slots),
    ("sql-queue", sql::long_queue),
    ("sql-stop", sql::stop),
    ("sql-rush", sql::rush_hour),
    ("sql-crowd", sql::contenders),
    ("shards", scale::shards),
    ("failures", growth::failed_shards),
    ("keys", scale::many_keys),
    ("crontab", scale::crontab),
    ("capture", scale::capture),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, section) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n## {name}");
            section();
        }
    }
}

fn release() -> String {
    std::env::var("CRONLOCK").expect("run tests/speed.sh")
}

/// A command with no wrapper of the tests' in between. `line` is split as a shell would split it.
fn command(site: &Site, line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let release = release();
    let mut command = Command::new(if words[0] == "cronlock" { &release } else { &words[0] });
    command.args(&words[1..]).current_dir(site.path("")).stdin(Stdio::null());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", site.path("")).env("TERM", "xterm");
    command.env("LANG", "C.UTF-8");
    command.env("CRONLOCK_NAMESPACE", &site.namespace).env("CRONLOCK_BACKEND", site.urls.join(" "));
    command
}

/// The milliseconds that a command takes to exit with `code`.
fn time(command: &mut Command, code: i32) -> f64 {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).status().unwrap();
    let taken = start.elapsed().as_secs_f64() * 1e3;
    assert_eq!(status.code(), Some(code), "{command:?}");
    taken
}

/// The milliseconds of processor time that our ended children and theirs have used.
fn processor_time() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of each case over `rounds`, taken in a new order each round.
fn interleave<T>(rounds: usize, cases: &[T], mut measure: impl FnMut(&T, usize) -> f64) -> Vec<f64> {
    let (mut samples, mut order) = (vec![Vec::new(); cases.len()], (0..cases.len()).collect::<Vec<_>>());
    for round in 0..rounds {
        fastrand::shuffle(&mut order);
        order.iter().for_each(|&case| samples[case].push(measure(&cases[case], round)));
    }
    samples.into_iter().map(median).collect()
}

fn etcdctl_lock(etcd: &servers::Backend, key: &str) -> String {
    format!("/usr/bin/etcdctl --endpoints 127.0.0.1:{} lock {key}", etcd.ports[0])
}
