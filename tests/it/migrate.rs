//! `cronlock migrate`, out of and into every backend.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::fleet::report_host;
use crate::on_backends;
use crate::servers::Backend;
use crate::support::cli::{Output, Running, Site, WORKER, is_alive};
use crate::support::wait_until;
use crate::upgrade::RELEASED;

on_backends!(all: everything_moves_in_and_out_again);

/// `tests/run.sh` gives the last release to tests with this in their name.
mod upgrade {
    use super::the_last_release_runs_nothing_in_the_old_store as runs_nothing_in_the_old_store;

    crate::on_backends!(@server sqlite, sqlite, runs_nothing_in_the_old_store);
    crate::on_backends!(@server redis, redis::single, runs_nothing_in_the_old_store);
    crate::on_backends!(@server cluster, redis::cluster, runs_nothing_in_the_old_store);
    crate::on_backends!(@server postgres, postgres::direct, runs_nothing_in_the_old_store);
    crate::on_backends!(@server mysql, mysql::single, runs_nothing_in_the_old_store);
    crate::on_backends!(@server zookeeper, zookeeper::single, runs_nothing_in_the_old_store);
    crate::on_backends!(@server etcd, etcd::single, runs_nothing_in_the_old_store);
    crate::on_backends!(@server quorum, quorum, runs_nothing_in_the_old_store);
}

/// The same namespace in an SQLite file.
fn beside(site: &Site, name: &str) -> Site {
    site.through(format!("sqlite://{}", site.path(name).display()))
}

fn start_move(from: &Site, to: &Site) -> Running {
    let urls: String = to.urls.iter().map(|url| format!(" --to '{url}'")).collect();
    from.spawn(&mut from.command(&format!("migrate --connect-timeout 40{urls}")))
}

fn json(site: &Site, line: &str) -> Value {
    serde_json::from_str(&site.call(&format!("{line} --json")).ok()).unwrap()
}

fn released(site: &Site, line: &str) -> Output {
    site.spawn(site.program(&*RELEASED).args(shlex::split(line).unwrap())).wait()
}

fn everything_moves_in_and_out_again(backend: &Backend) {
    let middle = Site::on(backend);
    let (first, last) = (beside(&middle, "first.db"), beside(&middle, "last.db"));
    // More ids than the state holds, and than one page of the ledger.
    let ids = "for n in $(seq 20); do cronlock run -q --key ids --id $n -- true; echo $?; done | sort -u";
    assert_eq!(first.shell(ids).ok(), "0\n");
    let report = "run --key report --schedule @yearly --capture -c 'echo $CRONLOCK_TOKEN'";
    let token: u64 = first.call(report).ok().trim().parse().unwrap();
    first.call("pause held --reason mine").ok();
    first.call("drain --node gone").ok();
    report_host(&first, "loser", "report");
    let history = json(&first, "history ids -n 50");

    for (from, to) in [(&first, &middle), (&middle, &last)] {
        let moved = start_move(from, to).wait().exits(0);
        assert!(moved.stdout.starts_with("moved ") && moved.stderr.contains("moved ids ("), "{moved:?}");
        for key in ["report", "unseen"] {
            from.call(&format!("run --key {key} --on-unavailable run -- true")).says(69, "has moved to");
        }
        from.call("pause report").says(69, "has moved to");
        from.call("resume --all").says(69, "has moved to");
        assert_eq!(json(from, "history ids -n 50"), history);

        assert_eq!(json(to, "history ids -n 50"), history);
        assert!(to.call("hosts").ok().contains("loser"));
        assert_eq!(to.shell(ids).ok(), "75\n");
        to.call(report).says(75, "already run");
        assert_eq!(to.call("logs report").ok(), format!("{token}\n"));
        to.call("run --key held -- true").says(75, "(mine)");
        to.call("run --key new --node gone -- true").says(75, "drained");
        to.call("run --key new -- true").ok();
        start_move(from, to).wait().exits(0);
    }
    let next: u64 = last.call("run --key report -c 'echo $CRONLOCK_TOKEN'").ok().trim().parse().unwrap();
    assert!(next > token);
}

fn the_last_release_runs_nothing_in_the_old_store(backend: &Backend) {
    let (old, neighbour) = (Site::on(backend), Site::on(backend));
    let new = beside(&old, "new.db");
    released(&old, "run --key idle -- true").ok();
    // A move reaches that release in the way that a pause of all does.
    old.call("pause --all --reason window").ok();
    released(&old, "run --key idle -- true").says(75, "(window)");
    old.call("resume --all").ok();
    let mut worker = old.program(&*RELEASED);
    worker.args(["run", "--key", "k", "--id", "once", "--", "sh", "-c", WORKER, "sh", "a"]);
    let holder = old.start("a", &mut worker);
    let migration = start_move(&old, &new);
    wait_until("the move to wait", || migration.stderr().contains("waiting for k"));
    released(&new, "run --key k -- true").says(75, "still moving here");
    released(&new, "run --key idle -- true").ok();
    old.end_worker("a");
    holder.wait().ok();
    let moved = migration.wait().exits(0);
    released(&new, "run --key k --id once -- sh -c true").says(75, "already run");

    let run =
        |key: &str| released(&old, &format!("run --key {key} --on-unavailable run -c 'echo ran > ran'"));
    run("idle").says(75, "has moved to sqlite://");
    released(&old, "resume idle");
    run("idle").says(75, "sqlite://");
    if backend.urls.iter().all(|url| url.starts_with("etcd")) {
        assert!(moved.stderr.contains("can run a key that it has never seen"), "{moved:?}");
    } else {
        run("unseen").exits(69);
    }
    assert_eq!(old.read("ran"), "");
    released(&neighbour, "run --key unseen -- true").ok();
    neighbour.call("run --key another -- true").ok();
}

#[test]
fn an_interrupted_move_leaves_each_key_open_in_one_store_at_most() {
    let old = Site::local();
    let new = beside(&old, "new.db");
    old.call("run --key idle -- true").ok();
    let holder = old.start_worker("a", "--id once");
    let waiter = old.spawn(&mut old.command("run --key k --wait -- true"));
    wait_until("the waiter", || old.state().queue.len() == 1);
    let migration = start_move(&old, &new);
    wait_until("the move to wait", || migration.stderr().contains("waiting for k on a"));
    migration.signal(Signal::SIGKILL);
    migration.wait();

    waiter.wait().says(69, "has moved to");
    for key in ["idle", "k", "unseen"] {
        old.call(&format!("run --key {key} -- true")).says(69, "has moved to");
    }
    new.call("run --key idle -- true").ok();
    for key in ["k", "unseen"] {
        new.call(&format!("run --key {key} --on-unavailable run -- true")).says(69, "still moving here");
    }
    start_move(&old, &beside(&old, "other.db")).wait().says(78, "is not that one");
    old.end_worker("a");
    holder.wait().ok();

    start_move(&old, &new).wait().exits(0);
    new.call("run --key k --id once -- sh -c true").says(75, "already run");
    new.call("run --key unseen -- true").ok();
    assert_eq!(json(&new, "history idle").as_array().unwrap().len(), 2);
}

#[test]
fn a_worker_is_stopped_and_starts_again_only_in_the_new_store() {
    let old = Site::local();
    let new = beside(&old, "new.db");
    let worker = old.start_worker("a", "--keep-running");
    let pid = old.pid("a");
    start_move(&old, &new).wait().exits(0);
    assert!(!is_alive(pid));
    let ended = worker.wait().exits(69);
    assert!(ended.stderr.contains("has moved to"), "{ended:?}");
    assert_eq!(old.log().iter().filter(|line| *line == "start a").count(), 1);
    let _worker = new.start_worker("b", "--keep-running");
}

#[test]
fn a_move_that_is_refused_changes_nothing() {
    let old = Site::local();
    let (used, empty) = (beside(&old, "used.db"), beside(&old, "empty.db"));
    start_move(&old, &empty).wait().says(78, "has no keys");
    old.call("run --key k -- true").ok();
    used.call("run --key other -- true").ok();
    start_move(&old, &used).wait().says(78, "already holds other data");
    start_move(&old, &old).wait().says(64, "is in use now");
    old.call("migrate --to nonsense").says(64, "a backend is");
    for site in [&old, &used] {
        site.call("run --key k -- true").ok();
        assert_eq!(site.look(async |link| link.orders().await.unwrap().serial), 0);
    }
}

#[test]
fn a_fallback_moves_with_what_only_one_of_its_stores_has() {
    let first = Site::local();
    let (second, new) = (beside(&first, "second.db"), beside(&first, "new.db"));
    first.call("run --key k --id one -- true").ok();
    second.call("run --key k --id two -- true").ok();
    second.call("run --key alone --id three -- true").ok();
    let (backend, fallback, to) = (&first.urls[0], &second.urls[0], &new.urls[0]);
    first.call(&format!("migrate --fallback {fallback} --to {to}")).exits(0);
    for flags in ["--key k --id one", "--key k --id two", "--key alone --id three"] {
        new.call(&format!("run {flags} -- true")).says(75, "already run");
        first.call(&format!("run {flags} -- true")).says(69, "has moved to");
        second.call(&format!("run {flags} -- true")).says(69, "has moved to");
    }

    let namespace = &first.namespace;
    first.write(
        "c.toml",
        format!("backend = '{backend}'\nfallback = '{fallback}'\nnamespace = '{namespace}'\n"),
    );
    first.call(&format!("init --config c.toml --force {backend}")).says(69, "has moved to");
    assert!(first.call(&format!("init --config c.toml --force {to}")).exits(0).stderr.contains("moved away"));
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs redis-server: see tests/run.sh"]
fn the_new_stores_password_is_neither_stored_nor_shown() {
    let (server, old) = (crate::servers::redis::single(), Site::local());
    // A server with no password lets its default user in with any.
    let url = server.urls[0].replace("redis://", "redis://default:hunter2@");
    old.call("run --key k -- true").ok();
    let moved = old.call(&format!("migrate --to {url}")).exits(0);
    let refused = old.call("run --key k -- true").says(69, "has moved to redis://");
    let said = format!("{moved:?}{refused:?}{}{}", old.read("locks.db"), old.read("locks.db-wal"));
    assert!(said.contains("departure") && !said.contains("hunter2"));
}
