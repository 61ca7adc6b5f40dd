//! `watch`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::webhook::{Webhook, events};
use super::{assert_has, column, objects, status};
use crate::servers::Backend;
use crate::support::cli::{BINARY, Site};
use crate::support::{wait_for, wait_until};

const WATCH: &str = "watch --settle 0";
const NOTHING: [&str; 0] = [];

#[track_caller]
fn pass(site: &Site) -> Vec<String> {
    events(&json!(objects(site, WATCH)))
}

crate::on_backends!(all: racing_watchers_tell_each_change_once);

fn racing_watchers_tell_each_change_once(backend: &Backend) {
    let (site, hook) = (Site::on(backend), Webhook::start());
    let race = || {
        let line = format!("{WATCH} --notify {}", hook.url);
        let watchers = [(); 3].map(|()| site.spawn(&mut site.command(&line)));
        assert_eq!(watchers.map(|watcher| watcher.wait().ok()), ["", "", ""]);
        hook.take().iter().map(|message| events(&message["events"])).collect::<Vec<_>>()
    };
    site.call("run --key k -- true").ok();
    assert!(race().is_empty());
    site.call("run --key k -- false").exits(1);
    site.call("run --key other -- false").exits(1);
    assert_eq!(race(), [["failing k", "failing other"]]);
    site.call("run --key k -- false").exits(1);
    assert!(race().is_empty());
    site.call("run --key k -- true").ok();
    assert_eq!(race(), [["recovered k"]]);
    assert_eq!(column(&site, "status", "key"), json!(["k", "other"]));
}

#[test]
fn a_message_names_the_run_and_keeps_its_output_as_text() {
    let (site, hook) = (Site::local(), Webhook::start());
    site.write(".config/cronlock/config.toml", format!("[watch]\nnotify = '{}'\nsettle = 0", hook.url));
    let job = r#"'seq 50; echo "<!channel> @here \`\`\`"; exit 3'"#;
    site.call(&format!("run --key '<@U1> k' --node web --schedule @yearly --tz UTC --capture -c {job}"))
        .exits(3);
    assert_eq!(site.call("watch").ok(), "");
    let message = hook.take().remove(0);
    let (text, event) = (message["text"].as_str().unwrap(), &message["events"][0]);
    assert_has(
        text,
        &["failed on web with exit 3", "-01-01T00:00:00Z", "`cronlock logs '", "\n50\n", "channel"],
    );
    assert!(!text.contains(['<', '@']) && !text.contains("\n41\n"), "{text}");
    assert_eq!(text.matches("```").count(), 2);
    assert_eq!((&event["key"], &event["exit_code"]), (&json!("<@U1> k"), &json!(3)));
}

#[test]
fn a_failed_delivery_is_repeated_only_where_it_failed() {
    let (site, hook, ping) = (Site::local(), Webhook::start(), Webhook::start());
    let line = format!("{WATCH} --notify {} --on-event 'cat >> log' --ping {}", hook.url, ping.url);
    site.call("run --key k -- false").exits(1);
    for code in [500, 302] {
        hook.answer_with(code);
        let failed = site.call(&line).says(1, &format!("--notify failed: the server answered {code}"));
        assert!(!failed.stderr.contains("sesame"), "{failed:?}");
    }
    assert!(ping.take().is_empty());
    hook.answer_with(200);
    site.call(&line).ok();
    site.call(&line).ok();
    let message: Value = serde_json::from_str(&site.read("log")).unwrap();
    assert_eq!(hook.take(), [message.clone(), message.clone(), message]);
    assert_eq!(ping.take().len(), 2);
    assert!(!site.call("watch --notify sesame").says(64, "http://").stderr.contains("sesame"));
}

#[test]
fn a_watcher_that_dies_loses_no_event() {
    let site = Site::local();
    site.call("run --key k -- false").exits(1);
    site.call(&format!("{WATCH} --on-event 'cat > log; kill -9 $PPID'")).exits(137);
    assert_eq!(pass(&site), NOTHING);
    // As if its lease had run out.
    let database = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    assert_eq!(database.execute("DELETE FROM cronlock_leases", []).unwrap(), 1);
    let lost: Value = serde_json::from_str(&site.read("log")).unwrap();
    assert_eq!(json!(objects(&site, WATCH)), lost["events"]);
    assert_eq!(pass(&site), NOTHING);
}

#[test]
fn init_and_wrap_offer_the_line_and_wrap_leaves_it_alone() {
    let site = Site::local();
    let line = format!("* * * * * {BINARY} watch\n");
    let init = site.call(&format!("init --config .config/cronlock/config.toml {}", site.urls[0]));
    assert_has(&init.exits(0).stdout, &[&line]);
    let wrap = |text: &str| {
        site.write("jobs", text);
        site.shell("unset CRONLOCK_NAMESPACE; cronlock crontab wrap --all --write jobs").exits(0).stderr
    };
    assert_has(&wrap("@daily ship\n"), &[&line]);
    assert!(!wrap(&format!("@daily ship\n{line}")).contains("add this line"));
    assert!(site.read("jobs").ends_with(&format!("ship\n{line}")));
}

#[test]
fn a_hundred_failures_make_one_short_message() {
    let (site, hook) = (Site::local(), Webhook::start());
    site.shell("for n in $(seq 100); do cronlock run --key job-$n -- false; done").exits(1);
    site.call(&format!("{WATCH} --notify {}", hook.url)).ok();
    let messages = hook.take();
    assert_eq!((messages.len(), events(&messages[0]["events"]).len()), (1, 100));
    let text = messages[0]["text"].as_str().unwrap();
    assert!(text.len() < 4000 && text.ends_with("more. See `cronlock status`."), "{text}");
}

#[test]
fn a_failure_between_two_passes_is_told_unless_a_retry_mended_it() {
    let site = Site::local();
    let blip = || [site.call("run --key k -- false").code(), site.call("run --key k -- true").code()];
    assert_eq!(blip(), [1, 0]);
    assert_eq!(pass(&site), NOTHING, "it is history to the first pass");
    site.call("run --key k --retries 1 --retry-delay 0 -c '[ $CRONLOCK_ATTEMPT = 2 ]'").exits(0);
    assert_eq!(pass(&site), NOTHING);
    assert_eq!(blip(), [1, 0]);
    assert_has(&site.call(WATCH).ok(), &["k failed on ", "it has succeeded since. See `cronlock status k`"]);
    assert_eq!(pass(&site), NOTHING);
}

#[test]
fn a_lasting_warning_does_not_hide_a_failure_between_two_passes() {
    let site = Site::local();
    let run =
        |code| site.call(&format!("run --key k --warn-after 1ms -c 'sleep 0.01; exit {code}'")).exits(code);
    run(0);
    assert_eq!(pass(&site), ["slow k"]);
    run(1);
    run(0);
    assert_eq!(pass(&site), ["failing k"]);
    assert_eq!(pass(&site), NOTHING);
}

#[test]
fn alert_after_holds_back_and_remind_repeats() {
    let site = Site::local();
    site.write(".config/cronlock/config.toml", "[jobs.k]\nalert_after = 2");
    site.call("run --key k -- false").exits(1);
    assert_eq!((pass(&site), site.call("status --check").code()), (vec![], 0));
    site.call("run --key k -- false").exits(1);
    assert_eq!((pass(&site), site.call("status --check").code()), (vec!["failing k".into()], 1));
    assert_eq!(site.call(&format!("{WATCH} --remind 1h")).ok(), "");
    assert_has(&site.call(&format!("{WATCH} --remind 1ms")).ok(), &["still so: k failed", "2 in a row"]);
}

#[test]
fn a_run_that_is_slow_then_in_the_way_and_then_dead_is_told_at_each_turn() {
    let site = Site::local();
    let holder = site.start_worker("a", "--ttl 6s --warn-after 1ms");
    assert_eq!(pass(&site), ["slow k"]);
    site.call("run --key k --node b --schedule @yearly -- true").exits(75);
    assert_eq!(pass(&site), ["blocked k"]);
    holder.signal(Signal::SIGKILL);
    wait_until("a to be dead", || status(&site)["last"]["outcome"] == "died");
    assert_has(&site.call("status").ok(), &["died on a, started "]);
    assert_eq!(pass(&site), ["died k"]);
    assert!(site.state().tally.last.unwrap().found_dead.is_some());
    assert!(!site.call("status").ok().contains("started "));
    assert_eq!(pass(&site), NOTHING);
}

#[test]
fn a_firing_that_another_host_takes_is_no_failure() {
    let site = Site::local();
    assert_eq!(pass(&site), NOTHING);
    site.call("run --key k --node a --schedule @yearly -- ./gone").exits(127);
    let _healthy = site.start_worker("b", "--schedule @yearly");
    assert_eq!(pass(&site), NOTHING);
    site.call("run --key other --node a --schedule @yearly -- ./gone").exits(127);
    assert_has(&site.call("watch --settle 1s").ok(), &["other could not start on a with exit 127"]);
}

#[test]
fn an_overdue_job_is_told_once_however_it_is_paused() {
    let site = Site::local();
    site.call("run --key k --schedule '* * * * * *' -- true").ok();
    assert_eq!(wait_for("news", || Some(pass(&site)).filter(|told| !told.is_empty())), ["overdue k"]);
    for step in ["pause k", "resume k", "forget k"] {
        site.call(step).ok();
        assert_eq!(pass(&site), NOTHING, "{step}");
    }
}

#[test]
#[ignore = "needs a server: see tests/run.sh"]
#[cfg(feature = "redis")]
fn an_outage_is_told_once_by_each_host_and_its_end_once() {
    let port = crate::support::process::free_port();
    let site = Site::at(&[format!("redis://127.0.0.1:{port}")]);
    let watch = |node: &str, code| {
        let limit = if code == 0 { "30s" } else { "200ms" };
        let output =
            site.call(&format!("{WATCH} --json --node {node} --connect-timeout {limit}")).exits(code);
        events(&serde_json::from_str(&output.stdout).unwrap())
    };
    assert_eq!([watch("a", 69), watch("a", 69), watch("b", 69)].concat(), ["store_down a", "store_down b"]);
    let arguments = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
    let _redis = site.spawn(site.program("redis-server").args(arguments));
    assert_eq!([watch("b", 0), watch("a", 0), watch("b", 0)].concat(), ["store_back b"]);
}
