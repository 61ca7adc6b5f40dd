//! `status`, `history` and `logs`.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{assert_has, column, damage, objects, status};
use crate::support::cli::Site;
use crate::support::wait_until;

#[test]
fn a_key_never_used_is_idle_and_has_no_runs() {
    let site = Site::local();
    assert!(objects(&site, "status").is_empty() && objects(&site, "history k").is_empty());
    assert_eq!((&status(&site)["state"], &status(&site)["last"]), (&json!("idle"), &json!(null)));
    assert_has(&site.call("status k").ok(), &["k: no job has run under this key"]);
    site.call("logs k").says(1, "no such run");
}

#[test]
fn status_shows_waiters_and_shard_progress() {
    let site = Site::local();
    let shards =
        "run --key k --id v1 --shards 5 --parallel 2 -c '[ $CRONLOCK_SHARD -lt 2 ] || exec sleep 600'";
    let _shards = site.spawn(&mut site.command(shards));
    wait_until("two shards to be done", || {
        status(&site)["shards"] == json!({ "done": 2, "running": 2, "total": 5 })
    });
    let _waiter = site.spawn(&mut site.command("run --key k --wait -- true"));
    wait_until("a waiter", || status(&site)["waiters"] == 1);
    assert_has(&site.call("status").ok(), &[" +1 ", "2/5 shards done, 2 running"]);
}

#[test]
fn a_scheduled_job_that_stops_coming_is_overdue_unless_paused() {
    let site = Site::local();
    site.call("run --key k --schedule '* * * * * *' -- true").ok();
    site.call("run --key yearly --schedule @yearly -- true").ok();
    wait_until("k to be overdue", || column(&site, "status", "overdue") == json!([true, false]));
    assert_has(&site.call("status").ok(), &["overdue by"]);
    assert_has(&site.call("status --prometheus").ok(), &["cronlock_overdue{key=\"k\"} 1\n"]);
    site.call("pause k").ok();
    assert_eq!(status(&site)["overdue"], false);
}

#[test]
fn history_shows_a_dead_host_and_a_missed_firing() {
    let site = Site::local();
    let holder = site.start_worker("a", "--ttl 3s");
    site.call("run --key k --node b --schedule @yearly --tz UTC -- true").exits(75);
    assert_eq!(column(&site, "history k", "outcome"), json!(["missed", "running"]));
    holder.signal(Signal::SIGKILL);
    wait_until("a to be dead", || column(&site, "history --failed", "outcome") == json!(["missed", "died"]));
    assert!(objects(&site, "history k")[0]["tick"].as_str().unwrap().ends_with("-01-01T00:00:00Z"));
}

#[test]
fn history_merges_keys_newest_first_and_filters() {
    let site = Site::local();
    for (key, code) in [("a", 1), ("b", 2), ("c", 0), ("a", 4), ("b", 0)] {
        site.call(&format!("run --key {key} -c 'exit {code}'")).exits(code);
    }
    // The key that changed last does not have the latest run.
    site.call("pause c").ok();
    let codes = |flags: &str| column(&site, &format!("history {flags}"), "exit_code");
    assert_eq!(codes(""), json!([0, 4, 0, 2, 1]));
    assert_eq!(codes("--limit 2"), json!([0, 4]));
    assert_eq!(codes("--failed --limit 2"), json!([4, 2]));
    assert_eq!(codes("a --since 1h"), json!([4, 1]));
    assert_eq!(codes("--since 2999-01-01"), json!([]));
    assert_eq!(codes(&format!("--since {}", objects(&site, "history c")[0]["started"])), json!([0, 4, 0]));
    site.call("history --since lately").says(64, "such as 12h");
}

#[test]
fn a_limit_spares_the_keys_that_cannot_matter() {
    let site = Site::local();
    site.call("run --key old -- true").ok();
    site.call("run --key new -- true").ok();
    // As when a long job ends: the key changes after the other's run has started.
    site.call("pause old").ok();
    let database = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    database.execute("UPDATE cronlock_entries SET value = 'damaged' WHERE key LIKE '%/old'", []).unwrap();
    assert_eq!(column(&site, "history --limit 1", "key"), json!(["new"]));
    site.call("history --limit 2").says(1, "old: a record is damaged");
}

#[test]
fn a_limit_does_not_hide_a_firing_that_was_missed_during_a_long_run() {
    let site = Site::local();
    let long = site.start_worker("a", "--keep-runs 2");
    site.call("run --key other -- true").ok();
    for month in 1..=3 {
        site.call(&format!("run --key k --schedule '0 0 1 {month} *' -- true")).exits(75);
    }
    site.end_worker("a");
    long.wait().ok();
    assert_eq!(column(&site, "history --limit 1", "outcome"), json!(["missed"]));
}

#[test]
fn an_unreadable_key_hides_no_other_and_can_be_forgotten() {
    let site = Site::local();
    site.call("run --key z -- true").ok();
    damage(&site, "k");
    assert_eq!(column(&site, "status", "state"), json!(["unreadable", "idle"]));
    assert_has(status(&site)["error"].as_str().unwrap(), &["damaged"]);
    assert_has(&site.call("history").says(1, "k: a record is damaged").stdout, &["succeeded"]);
    assert_has(&site.call("status --prometheus").ok(), &["cronlock_unreadable{key=\"k\"} 1\n"]);
    site.call("forget k").ok();
    assert_eq!(column(&site, "status", "key"), json!(["z"]));
}

#[test]
fn logs_finds_a_run_and_an_attempt() {
    let site = Site::local();
    site.call("run --key k --capture --retries 1 --retry-delay 0 -c 'echo try $CRONLOCK_ATTEMPT; false'")
        .exits(1);
    site.call("run --key k -- true").ok();
    let ids = column(&site, "history k", "run_id");
    let (plain, retried) = (ids[0].as_str().unwrap(), ids[1].as_str().unwrap());
    assert_eq!(site.call("logs k").says(0, &retried[..8]).stdout, "try 2\n");
    assert_eq!(site.call(&format!("logs k {retried:.8} --attempt 1")).ok(), "try 1\n");
    assert_eq!(column(&site, &format!("logs k {retried}"), "output"), json!(["try 2\n"]));
    site.call(&format!("logs k {plain}")).says(1, "--capture");
    site.call("logs k zzz").says(1, "no such run");
}

/// What a command prints to a terminal.
fn on_terminal(site: &Site, line: &str, no_color: &str) -> String {
    let pty = nix::pty::openpty(None, None).unwrap();
    assert!(site.command(line).env("NO_COLOR", no_color).stdout(pty.slave).status().unwrap().success());
    let (mut text, mut master) = (Vec::new(), File::from(pty.master));
    // Other tests' children may have inherited the other end, so its closing cannot be waited for.
    nix::fcntl::fcntl(&master, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).unwrap();
    wait_until("the output", || master.read_to_end(&mut text).is_err() && text.ends_with(b"\n"));
    String::from_utf8(text).unwrap().replace("\r\n", "\n")
}

#[test]
fn text_from_outside_cannot_drive_a_terminal() {
    let site = Site::local();
    site.call(r#"run --key k --capture -- printf 'a\t\033[2Jb\n'"#).ok();
    site.call("pause k --reason '\x1b]0;title\x07'").ok();
    assert_eq!(site.call("logs k").ok(), "a\t\x1b[2Jb\n");
    assert_eq!(on_terminal(&site, "logs k", ""), "a\t\\u{1b}[2Jb\n");
    let coloured = on_terminal(&site, "status", "");
    assert!(coloured.contains("\x1b[33mpaused") && !coloured.contains("\x1b]"), "{coloured}");
    assert!(
        !on_terminal(&site, "status", "1").contains('\x1b') && !site.call("status").ok().contains('\x1b')
    );
}

#[test]
fn columns_line_up_under_wide_characters() {
    let site = Site::local();
    site.call("pause 日本語").ok();
    site.call("pause é").ok();
    assert_has(&site.call("status").ok(), &["KEY     STATE", "\né       paused", "\n日本語  paused"]);
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let site = Site::local();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = |stdout: Stdio| site.command("status").stdout(stdout).output().unwrap();
    let closed = status(writer.into());
    assert_eq!((closed.status.code(), closed.stderr), (Some(0), Vec::new()));
    assert_eq!(status(File::create("/dev/full").unwrap().into()).status.code(), Some(125));
}
