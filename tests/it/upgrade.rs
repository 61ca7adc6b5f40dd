//! This build beside the last release, as in a fleet that is upgraded one host at a time.
//!
//! `tests/build-released.sh` builds that release, unless `CRONLOCK_RELEASED` names a ready binary.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use serde_json::Value;

use self::Build::{New, Old};
use crate::servers::{self, Backend, etcd, mysql, postgres, redis, zookeeper};
use crate::support::cli::{BINARY, Output, Running, Site, WORKER};
use crate::support::process::output_of;
use crate::support::relay::Condition;
use crate::support::wait_until;

pub static RELEASED: LazyLock<String> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/build-released.sh");
    let build = |_| output_of(&mut Command::new(script)).trim().into();
    let path = std::env::var("CRONLOCK_RELEASED").unwrap_or_else(build);
    assert_eq!(output_of(Command::new(&path).arg("--version")), "cronlock 0.1.1\n");
    assert!(std::fs::read(&path).unwrap() != std::fs::read(BINARY).unwrap(), "{path} is this build");
    path
});

#[derive(Clone, Copy, Debug)]
enum Build {
    Old,
    New,
}

impl Build {
    fn path(self) -> &'static str {
        match self {
            Old => &RELEASED,
            New => BINARY,
        }
    }
}

/// Hosts of both builds, in one namespace.
struct Fleet {
    site: Site,
    /// For every command.
    flags: String,
}

impl Fleet {
    fn arguments(&self, line: &str) -> Vec<String> {
        let (subcommand, rest) = line.split_once(' ').unwrap_or((line, ""));
        shlex::split(&format!("{subcommand} --connect-timeout 40 {} {rest}", self.flags)).unwrap()
    }

    fn command(&self, build: Build, line: &str) -> Command {
        let mut command = self.site.program(build.path());
        command.args(self.arguments(line));
        command
    }

    fn spawn(&self, build: Build, line: &str) -> Running {
        self.site.spawn(&mut self.command(build, line))
    }

    #[track_caller]
    fn call(&self, build: Build, line: &str) -> Output {
        self.spawn(build, line).wait()
    }

    #[track_caller]
    fn json(&self, build: Build, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.call(build, &format!("{line} --json")).exits(0).stdout).unwrap()
    }

    fn worker(&self, build: Build, name: &str, flags: &str) -> Command {
        let mut command = self.command(build, &format!("run --node {name} {flags}"));
        command.args(["--", "sh", "-c", WORKER, "sh", name]);
        command
    }

    #[track_caller]
    fn start_worker(&self, build: Build, name: &str, flags: &str) -> Running {
        self.site.start(name, &mut self.worker(build, name, flags))
    }

    /// The key's row in `status`, as the old release shows it.
    fn status(&self, key: &str) -> Option<Value> {
        self.json(Old, "status").into_iter().find(|row| row["key"] == key)
    }

    /// Starts three hosts of each build together, and gives their exit codes in order.
    fn race(&self, first: usize, flags: &str) -> [i32; 6] {
        let host = |n: usize| self.spawn([Old, New][(first + n) % 2], &format!("run --node h{n} {flags}"));
        let mut codes = std::array::from_fn(host).map(|running: Running| running.wait().code());
        codes.sort();
        codes
    }
}

/// Every value that the old release shows, the new one shows too. It may show more.
#[track_caller]
fn assert_includes(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (name, field) in fields {
                assert_includes(&new[name], field, &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().map(Vec::len), Some(items.len()), "{path}: {new} and {old}");
            for (place, item) in items.iter().enumerate() {
                assert_includes(&new[place], item, &format!("{path}[{place}]"));
            }
        }
        Value::Null => {}
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// Leaves a claim of each kind, each common outcome, output and a pause. Gives the last token.
fn store_a_bit_of_everything(fleet: &Fleet, build: Build) -> u64 {
    let call = |line: &str| fleet.call(build, line);
    call("run --key k --schedule @yearly --capture -- echo café").exits(0);
    call("run --key k --id done -- true").exits(0);
    call("run --key k --id undone --retries 1 --retry-delay 10ms -- false").exits(1);
    call("run --key k --timeout 50ms -- sleep 60").exits(124);
    call("run --key k --id unstarted -- ./no-such-program").exits(127);
    // These push the first claims out of the state, into entries of their own.
    for id in ["a", "b", "c"] {
        call(&format!("run --key k --id {id} -- true")).exits(0);
    }
    call("run --key shards/é --id half --shards eu,us -c 'test $CRONLOCK_SHARD = eu'").exits(1);
    call("run --id keyless -- echo 'a derived key'").exits(0);
    call("run --key held --hold 1h -- true").exits(0);
    call("pause paused --reason maintenance").exits(0);
    call("run --key paused --schedule @yearly -- true").exits(75);
    call("run --key k -- printenv CRONLOCK_TOKEN").exits(0).stdout.trim().parse().unwrap()
}

/// What the other build stored still decides who runs, and can be read and changed.
fn carry_on(fleet: &Fleet, build: Build, last_token: u64) {
    let call = |line: &str| fleet.call(build, line);
    let runs = fleet.json(build, "history k");
    let captured = runs.iter().find(|run| run["captured"] == true).unwrap();
    assert_eq!(call(&format!("logs k {}", captured["run_id"])).exits(0).stdout, "café\n");
    for row in fleet.json(build, "status") {
        assert_eq!(row["error"], Value::Null, "{row}");
    }

    call("run --key k --schedule @yearly -- echo").says(75, "already run");
    call("run --key k --id done -- true").says(75, "already run");
    call("run --id keyless -- echo 'a derived key'").says(75, "already run");
    call("run --key held -- true").exits(75);
    call("run --key paused -- true").says(75, "maintenance");
    call("resume paused").exits(0);
    call("run --key paused --schedule @yearly -- true").exits(0);
    let printed = |line: &str| call(line).exits(0).stdout;
    assert_eq!(printed("run --key k --id undone -- printenv CRONLOCK_ATTEMPT"), "3\n");
    assert_eq!(printed("run --key k --id unstarted -- printenv CRONLOCK_ATTEMPT"), "1\n");
    assert_eq!(printed("run --key shards/é --id half --shards eu,us -- printenv CRONLOCK_SHARD"), "us\n");
    assert!(printed("run --key k -- printenv CRONLOCK_TOKEN").trim().parse::<u64>().unwrap() > last_token);
}

fn what_the_old_release_stored_opens_whole(fleet: &Fleet) {
    let token = store_a_bit_of_everything(fleet, Old);
    for (line, rows) in [("status", 5), ("history k", 9), ("history shards/é", 2)] {
        let [old, new] = [Old, New].map(|build| fleet.json(build, line));
        assert_eq!(old.len(), rows, "{line}: {old:?}");
        assert_includes(&new.into(), &old.into(), line);
    }
    carry_on(fleet, New, token);
}

fn what_this_build_stores_does_not_stop_the_old_release(fleet: &Fleet) {
    let token = store_a_bit_of_everything(fleet, New);
    let runs = fleet.json(Old, "history k");
    let count = |outcome: &str| runs.iter().filter(|run| run["outcome"] == outcome).count();
    assert_eq!([count("succeeded"), count("timed_out")], [6, 1], "{runs:?}");
    carry_on(fleet, Old, token);
    // The old release has now written over this build's records.
    fleet.call(New, "run --key k --id undone -- printenv").says(75, "already run");
    assert!(fleet.json(New, "history k").len() >= runs.len() + 3);
}

fn a_firing_an_id_or_a_shard_runs_once(fleet: &Fleet) {
    for round in 0..2 {
        let claims = [("firing", "--schedule @yearly"), ("id", "--id x"), ("waited", "--id x --wait")];
        for (name, claim) in claims {
            let flags = format!("--key {name}{round} {claim} -c 'echo {name}{round} >> log'");
            assert_eq!(fleet.race(round, &flags), [0, 75, 75, 75, 75, 75], "{flags}");
        }
        let job = format!("echo shard{round}-$CRONLOCK_SHARD >> log");
        let codes =
            fleet.race(round, &format!("--key shards{round} --schedule @yearly --shards 8 -c '{job}'"));
        assert!(codes.iter().all(|code| [0, 75].contains(code)), "{codes:?}");
    }
    let log = fleet.site.log();
    assert_eq!((log.len(), BTreeSet::from_iter(&log).len()), (22, 22), "{log:?}");
}

/// The line with no flags, under a shell that stands in for busybox crond. The calls may fall in
/// two minutes, so the jobs say which one they ran.
fn crons_minute_runs_once(fleet: &Fleet) {
    std::os::unix::fs::symlink("/bin/sh", fleet.site.path("crond")).unwrap();
    for (key, builds) in [("a", [Old, New]), ("b", [New, Old])] {
        for build in builds {
            let line =
                format!("run --key {key} --node {build:?} -c 'echo {key} ${{CRONLOCK_TICK:?}} >> log'");
            let mut cron = fleet.site.program("./crond");
            cron.args(["-c", r#""$@"; exit"#, "crond", build.path()]).args(fleet.arguments(&line));
            let output = fleet.site.spawn(&mut cron).wait();
            assert!([0, 75].contains(&output.code()), "{output:?}");
        }
    }
    let log = fleet.site.log();
    assert!(log.len() >= 2 && log.len() == BTreeSet::from_iter(&log).len(), "{log:?}");
}

fn both_builds_wait_in_one_queue(fleet: &Fleet) {
    let mut hosts = vec![fleet.start_worker(Old, "a", "--key k")];
    for (build, name) in [(New, "b"), (Old, "c"), (New, "d"), (New, "e"), (Old, "f")] {
        hosts.push(fleet.site.spawn(&mut fleet.worker(build, name, "--key k --wait")));
        wait_until(name, || fleet.status("k").is_some_and(|row| row["waiters"] == hosts.len() - 1));
    }
    fleet.site.write("end", "");
    hosts.into_iter().for_each(|host| drop(host.wait().exits(0)));
    let in_turn = ["a", "b", "c", "d", "e", "f"].map(|name| [format!("start {name}"), format!("end {name}")]);
    assert_eq!(fleet.site.log(), in_turn.concat());
}

fn each_build_sees_the_others_holder_live_stop_and_die(fleet: &Fleet) {
    for (ours, theirs) in [(Old, New), (New, Old)] {
        let holder = fleet.start_worker(theirs, &format!("live{theirs:?}"), "--key k --ttl 20");
        fleet.call(ours, "run --key k -- true").says(75, "held by live");
        fleet.call(ours, "stop k").exits(0);
        holder.wait().exits(76);
    }
    let dead = [(Old, New), (New, Old)].map(|(ours, theirs)| {
        let flags = format!("--key {theirs:?} --schedule @yearly");
        let mut worker = fleet.worker(theirs, &format!("dead{theirs:?}"), &format!("{flags} --ttl 5"));
        fleet.site.start(&format!("dead{theirs:?}"), worker.env_remove("EXCLUSIVE")).signal(Signal::SIGKILL);
        (ours, flags)
    });
    for (ours, flags) in dead {
        let rerun = fleet.call(ours, &format!("run {flags} --failover -- printenv CRONLOCK_ATTEMPT"));
        assert_eq!(rerun.exits(0).stdout, "2\n");
    }
}

/// Each story has a namespace of its own.
fn upgrade_on(urls: &[String], flags: &str) {
    let stories = [
        what_the_old_release_stored_opens_whole,
        what_this_build_stores_does_not_stop_the_old_release,
        a_firing_an_id_or_a_shard_runs_once,
        crons_minute_runs_once,
        both_builds_wait_in_one_queue,
        each_build_sees_the_others_holder_live_stop_and_die,
    ];
    for story in stories {
        story(&Fleet { site: Site::at(urls), flags: flags.into() });
    }
}

/// Not `on_backends!`, as only the backends that the old release has belong here.
macro_rules! upgrade_tests {
    ($($name:ident: $start:path),* $(,)?) => {$(
        #[test]
        #[ignore = "needs the last release and servers: see tests/run.sh"]
        fn $name() {
            let backend: Backend = $start();
            upgrade_on(&backend.urls, "");
        }
    )*};
}

upgrade_tests!(
    on_sqlite: servers::sqlite,
    on_redis: redis::single,
    on_sentinel: redis::sentinel,
    on_cluster: redis::cluster,
    on_postgres: postgres::direct,
    on_mysql: mysql::single,
    on_zookeeper: zookeeper::single,
    on_etcd: etcd::single,
    on_a_quorum: servers::quorum,
);

#[test]
#[ignore = "needs the last release and servers: see tests/run.sh"]
fn on_a_fallback() {
    let (first, second) = (redis::single(), postgres::direct());
    upgrade_on(&first.urls, &format!("--fallback '{}'", second.urls[0]));
}

/// Each build writes while another store is away, so each must join the copies that both left.
#[test]
#[ignore = "needs the last release and servers: see tests/run.sh"]
fn on_a_fallback_whose_stores_were_away_in_turn() {
    let stores = [redis::single(), redis::single()];
    let [(first, first_urls), (second, second_urls)] = stores.each_ref().map(Backend::relayed);
    for (ours, theirs) in [(Old, New), (New, Old)] {
        let fleet = Fleet { site: Site::at(&first_urls), flags: format!("--fallback '{}'", second_urls[0]) };
        let run = |build, id: &str| fleet.call(build, &format!("run --key k --id {id} -- true"));
        run(ours, "before").exits(0);
        for (relay, build, id) in [(&first, ours, "ours"), (&second, theirs, "theirs")] {
            relay.set(Condition::Refusing);
            run(build, id).exits(0);
            relay.set(Condition::Clear);
        }
        for (round, build) in [ours, theirs].into_iter().enumerate() {
            for id in ["before", "ours", "theirs"] {
                run(build, id).says(75, "already run");
            }
            run(build, &round.to_string()).exits(0);
        }
    }
}
