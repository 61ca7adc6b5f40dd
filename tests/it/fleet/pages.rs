//! What the dashboard's pages and `/api` say.

use cronlock::lock::rules::Edit;
use cronlock::lock::{Outcome, Run, run_entry};
use cronlock::store::Change;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Server, assert_has, objects, status};
use crate::support::cli::Site;
use crate::support::{store, wait_until};

/// The words of a page, from the element that starts like this to the end of its kind.
#[track_caller]
fn words(page: &str, start: &str, end: &str) -> String {
    let (_, rest) = page.split_once(start).unwrap_or_else(|| panic!("no {start} in {page}"));
    let part = rest.split_once(end).unwrap().0;
    part.split('<').filter_map(|piece| Some(piece.split_once('>')?.1)).collect()
}

#[track_caller]
fn output(server: &Server, query: &str) -> String {
    words(&server.get(&format!("/job?{query}"), 200), "id=\"output\"", "</section>")
}

#[test]
fn a_result_has_its_own_host_and_waiters_are_named() {
    let site = Site::local();
    site.call("run --key k --node web-1 -c 'exit 3'").exits(3);
    let _holder = site.start_worker("web-2", "");
    let _waiter = site.spawn(&mut site.worker("web-3", "--wait"));
    wait_until("web-3 to queue", || site.state().queue.len() == 1);
    let server = Server::start(&site, "");
    let front = server.get("/", 200);
    assert_has(&words(&front, "<td class=\"last\"", "</td>"), &["failed exit 3on web-1, took"]);
    assert_has(&words(&front, "<td class=\"state\"", "</td>"), &["on web-2 for"]);
    assert_has(&words(&server.get("/job?key=k", 200), "<main", "</main>"), &["Waitingweb-3, queued"]);
}

#[test]
fn a_failing_job_opens_on_its_failure() {
    let site = Site::local();
    let shards = "-c 'echo did $CRONLOCK_SHARD; test $CRONLOCK_SHARD != b'";
    site.call(&format!("run --key split --shards a,b,c,d,e --id 1 --keep-runs 2 --capture {shards}"))
        .exits(1);
    site.call("run --key mixed --capture -- echo fine").ok();
    site.call("run --key mixed -- false").exits(1);
    site.call("run --key plain -- true").ok();
    let server = Server::start(&site, "");

    assert_has(&output(&server, "key=split"), &["shard b", "failed exit 1", "did b"]);
    assert_has(
        &words(&server.get("/job?key=split", 200), "<main", "</main>"),
        &["Succeeded4 of 5", "shard b of split"],
    );
    assert_has(&output(&server, "key=mixed"), &["failed", "stored no output, though other runs"]);
    assert_has(&output(&server, "key=mixed&run=00000000-1"), &["no longer on record"]);
    assert_has(&output(&server, "key=plain"), &["--capture"]);
}

#[test]
fn a_holder_that_died_is_not_shown_with_an_earlier_output() {
    let site = Site::local();
    site.call("run --key k --capture -- echo fine").ok();
    site.start_worker("north", "--ttl 3s").signal(Signal::SIGKILL);
    let server = Server::start(&site, "");
    wait_until("the death to show", || output(&server, "key=k").contains("died before it stored any"));
    assert!(!output(&server, "key=k").contains("fine"));
}

#[test]
fn one_long_run_does_not_flatten_the_durations() {
    let site = Site::local();
    for _ in 0..3 {
        site.call("run --key k -- true").ok();
    }
    site.look(async |link| {
        let name = run_entry(1);
        let mut run: Run =
            link.look(std::slice::from_ref(&name)).await.unwrap().entry(&name).unwrap().unwrap();
        (run.outcome, run.duration_ms) = (Outcome::TimedOut, Some(7_200_000));
        link.update(&[], |txn| txn.put(name.clone(), &run).map(Edit::Commit)).await.unwrap();
    });
    let page = Server::start(&site, "").get("/job?key=k", 200);
    assert!(!words(&page, "class=\"scale\"", "</div>").contains('h'), "{page}");
    assert_has(&page, &["1 cut off at the top, the longest 2h"]);
}

#[test]
fn a_host_is_found_by_any_run_on_record() {
    let site = Site::local();
    site.call("run --key k --node north -- true").ok();
    site.call("run --key k --node south -- false").exits(1);
    site.call("run --key other --node south -- true").ok();
    let server = Server::start(&site, "");
    for path in ["/?q=north", "/timeline?q=north", "/host?node=north"] {
        let page = server.get(path, 200);
        assert!(page.contains("href=\"job?key=k\"") && !page.contains("key=other"), "{page}");
    }
    site.call("drain north").ok();
    assert_has(&server.get("/", 200), &["north was drained"]);
    assert!(!server.get("/timeline?q=north", 200).contains("<rect class=\"failed\""));
}

#[test]
fn a_schedule_is_put_in_words_and_its_coming_firings_are_drawn() {
    let site = Site::local();
    for key in ["a", "b"] {
        site.call(&format!(
            "run --key {key} --node north --schedule '0 2 * * *' --tz UTC --max-late 2d -- true"
        ))
        .ok();
    }
    let server = Server::start(&site, "");
    let job = words(&server.get("/job?key=a", 200), "<main", "</main>");
    assert_has(&job, &["At 02:00 (UTC)", "02:00:00 UTC (in "]);
    let coming = || server.get("/timeline?past=0&next=48h&at=2100-01-01", 200);
    assert_eq!(coming().matches("<rect class=\"coming\"").count(), 4);
    assert_has(&coming(), &["2 jobs, 2100-01-02 02:00:00 UTC"]);
    site.call("pause b").ok();
    assert_eq!(coming().matches("<rect class=\"coming\"").count(), 2);
    for query in ["past=soon", "past=0&next=0", "next=100d", "at=never"] {
        server.get(&format!("/timeline?{query}"), 400);
    }
    server.get("/timeline?at=9999-12-30T21:00:00Z&skip=18446744073709551615", 200);
}

#[test]
fn a_job_shows_what_it_runs_after_and_the_firing_that_it_missed() {
    let site = Site::local();
    site.call("run --key extract --schedule @yearly -- false").exits(1);
    site.call("run --key k --schedule @monthly --after extract -- true").says(75, "blocked");
    site.call("run --key k -- true").ok();
    let page = words(&Server::start(&site, "").get("/job?key=k", 200), "<main", "</main>");
    assert_has(&page, &["Runs afterextract failing", "Last missedk did not run"]);
    assert_eq!(status(&site)["after"], json!(["extract"]));
    site.call("run --key k --schedule '* * * * * *' -- true").ok();
    assert_eq!(status(&site)["after"], json!([]));
}

#[test]
fn a_copied_command_reaches_the_same_job() {
    let site = Site::local();
    let server = Server::start(&site, "");
    assert_has(&server.get("/", 200), &["cronlock run --backend sqlite:"]);
    let key = "-it's $(touch oops)  `x`";
    site.spawn(site.command("run").arg(format!("--key={key}")).args(["--", "true"])).wait().ok();
    let front = server.get("/", 200);
    let command = front.split("data-copy=\"").nth(1).unwrap().split('"').next().unwrap();
    site.shell(&format!("unset CRONLOCK_BACKEND CRONLOCK_NAMESPACE; {command}")).ok();
    let jobs = objects(&site, "status");
    assert_eq!((jobs.len(), &jobs[0]["key"], &jobs[0]["state"]), (1, &key.into(), &"paused".into()));
    assert!(!site.path("oops").exists());
}

#[test]
fn the_api_gives_what_the_commands_print() {
    let site = Site::local();
    site.call("run --key k --node north --schedule @yearly --max-late 400d --capture -c 'echo hi; exit 3'")
        .exits(3);
    site.call("run --key other -- true").ok();
    let server = Server::start(&site, "");
    for (path, command) in [
        ("status", "status"),
        ("status?key=k", "status k"),
        ("problems", "status --check"),
        ("hosts", "hosts"),
        ("history?limit=1", "history -n 1"),
        ("history?key=k&failed=true&since=1h&node=north", "history k --failed --since 1h --node north"),
        ("logs?key=k", "logs k"),
    ] {
        let served: Vec<Value> = serde_json::from_str(&server.get(&format!("/api/{path}"), 200)).unwrap();
        let printed: Vec<Value> =
            serde_json::from_str(&site.call(&format!("{command} --json")).stdout).unwrap();
        assert!(!served.is_empty(), "{path}");
        assert_eq!(served, printed, "{path}");
    }
    for (path, code) in
        [("status?key=kk", 404), ("logs?key=other", 404), ("history?limit=0", 400), ("x", 404)]
    {
        assert_has(&server.get(&format!("/api/{path}"), code), &["{\"error\":"]);
    }
}

#[test]
fn a_page_says_when_it_shows_only_a_part() {
    let site = Site::local();
    site.call("run --key k -- true").ok();
    site.look(async |link| {
        let state = link.snapshot().await.unwrap().used_state().unwrap().to_string();
        for copy in 0..500 {
            let change = Change { state: state.clone(), transient: true, ..Change::default() };
            store::write(&mut *link.store, &format!("copy-{copy}"), change).await;
        }
    });
    let server = Server::start(&site, "--timeout 10s");
    assert_has(&server.get("/", 200), &["the first 500 of 501 jobs"]);
    assert_has(&server.get("/timeline", 200), &[" of 501 jobs", "Next jobs"]);
    assert_has(&server.get("/?q=north", 200), &["were not searched"]);
    assert_has(&server.get("/host?node=north", 200), &["were not searched"]);
}
