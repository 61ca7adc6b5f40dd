//! `--ping`, `--on-failure`, `--capture` and JSON logs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::Value;

use crate::support::cli::Site;

/// A ping service, and the paths that it is asked for. A body follows its path, after a space.
fn ping_service() -> (String, mpsc::Receiver<String>) {
    ping_service_that(|_, _| Some(200))
}

/// `answers` gets a request's number and its first line. With `None` the request is left hanging.
fn ping_service_that(answers: fn(usize, &str) -> Option<u16>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, paths)) =
        (format!("http://{}/check", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        let mut hanging = Vec::new();
        for (number, mut client) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&client);
            let lines: Vec<_> =
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = lines.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = String::new();
            reader.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
            sender.send(format!("{} {body}", lines[0].split(' ').nth(1).unwrap()).trim().to_owned()).unwrap();
            match answers(number, &lines[0]) {
                Some(status) => {
                    write!(client, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                        .unwrap()
                }
                None => hanging.push(client),
            }
        }
    });
    (url, paths)
}

/// The pings so far, without the run's id.
fn pings(paths: &mpsc::Receiver<String>) -> Vec<String> {
    let without_id = |path: String| match path.split_once("?rid=") {
        Some((before, after)) => format!("{before}{}", &after[36..]),
        None => path,
    };
    paths.try_iter().map(without_id).collect()
}

const HOOK: &str = "--on-failure 'echo $CRONLOCK_KEY $CRONLOCK_OUTCOME $CRONLOCK_EXIT_CODE >> log'";

#[test]
fn a_job_that_cannot_start_or_reach_the_store_alerts() {
    let (site, (url, paths)) = (Site::local(), ping_service());
    let run = format!("run --key k --ping {url} {HOOK}");
    site.call(&format!("{run} -- ./absent")).says(127, "not found");
    site.call(&format!("{run} --connect-timeout 1 --schedule @yearly -- ./absent")).says(127, "not found");
    site.shell("echo '#!/absent' > script; chmod +x script").ok();
    site.call(&format!("{run} -- ./script")).says(127, "interpreter");
    let port = crate::support::process::free_port();
    site.call(&format!("{run} --backend redis://127.0.0.1:{port} --connect-timeout 1 -- true"))
        .says(69, "cannot reach");
    assert_eq!(pings(&paths), ["127", "127", "start", "127", "69"].map(|word| format!("/check/{word}")));
    assert_eq!(site.log(), [127, 127, 127, 69].map(|code| format!("k not_started {code}")));
}

#[test]
fn a_broken_host_does_not_alert_for_a_firing_that_another_runs() {
    let (site, (url, paths)) = (Site::local(), ping_service());
    let run = format!("run --key k --schedule @yearly --connect-timeout 60 --ping {url} {HOOK}");
    let broken = site.spawn(&mut site.command(&format!("{run} -- ./absent")));
    crate::support::wait_until("the miss", || !site.runs().is_empty());
    site.call(&format!("{run} -- true")).ok();
    broken.wait().says(127, "not found");
    site.call(&format!("{run} -- ./absent")).says(127, "not found");
    assert_eq!(pings(&paths), ["/check/start", "/check/0"]);
    assert!(site.log().is_empty());
}

#[test]
fn a_call_with_shards_sends_one_pair_with_its_worst_code() {
    let (site, (url, paths)) = (Site::local(), ping_service());
    let job = "echo shard $CRONLOCK_SHARD; exit $CRONLOCK_SHARD";
    site.call(&format!("run --key 'a/b' --shards 2,5,0 --capture --ping {url}/{{key}} {HOOK} -c '{job}'"))
        .exits(2);
    assert_eq!(pings(&paths), ["/check/a%2Fb/start", "/check/a%2Fb/5 shard 5"]);
    assert_eq!(site.log(), ["a/b failed 2", "a/b failed 5"]);
}

#[test]
fn a_ping_is_repeated_after_a_timeout_and_without_a_body_that_is_refused() {
    let answers =
        |number, line: &str| (number > 0).then_some(if line.starts_with("POST") { 405 } else { 200 });
    let (site, (url, paths)) = (Site::local(), ping_service_that(answers));
    site.call(&format!("run --capture --ping {url} -- echo hello")).ok();
    assert_eq!(pings(&paths), ["/check/start", "/check/start", "/check/0 hello", "/check/0"]);
    site.call(&format!("run --capture --ping '{url}?status={{status}}&msg={{output}}' -c 'echo no; false'"))
        .exits(1);
    assert_eq!(pings(&paths), ["/check?status=down&msg=no%0A"]);
}

#[test]
fn only_the_winner_pings_and_calls_the_hook() {
    let (site, (url, paths)) = (Site::local(), ping_service());
    let hook = "echo $CRONLOCK_KEY $CRONLOCK_OUTCOME $CRONLOCK_EXIT_CODE $CRONLOCK_HOLDER";
    let line = format!(
        "run --key '$(k)' --node a --schedule @yearly --ping {url} --on-failure '{hook}' -c 'echo $CRONLOCK_RUN_ID; exit 3'"
    );
    let run_id = site.call(&line).says(3, "$(k) failed 3 a").stdout;
    site.call(&line).says(75, "skipped");
    assert_eq!(
        paths.try_iter().collect::<Vec<_>>(),
        ["start", "3"].map(|word| format!("/check/{word}?rid={}", run_id.trim()))
    );
    site.call("run --on-failure 'echo called' -- true").ok();
}

#[test]
fn a_hung_ping_service_or_a_failing_hook_changes_nothing() {
    let (site, hung) = (Site::local(), TcpListener::bind("127.0.0.1:0").unwrap());
    let output =
        site.call(&format!("run --ttl 6 --ping http://{}/secret -- sleep 7", hung.local_addr().unwrap()));
    assert!(!output.says(0, "a ping failed").stderr.contains("secret"));
    site.call("run --key k --on-failure 'cronlock run --key k -c \"exit 9\"' -- false")
        .says(1, "exited with 9");
}

#[test]
fn capture_passes_everything_on_and_keeps_the_end() {
    let site = Site::local();
    let output = site.call("run --key k --capture -c 'seq 200000; echo problem >&2'").says(0, "problem");
    assert_eq!(output.stdout, (1..=200_000).map(|n| format!("{n}\n")).collect::<String>());
    site.call("run --key k -- echo uncaptured").ok();
    let runs = site.runs();
    let [kept, none] =
        [&runs[0], &runs[1]].map(|run| site.look(async |link| link.output(run).await.unwrap()));
    assert!(kept.is_some_and(|text| text.len() == 64 << 10 && text.contains("199999\n")) && none.is_none());
    assert_eq!(site.shell("cronlock run --capture -- yes | head -1").ok(), "y\n");
}

#[test]
fn json_logs_are_one_line_per_event_with_the_run_id() {
    let site = Site::local();
    let events = |line: &str| -> (Vec<Value>, String) {
        let output = site.call(line);
        (output.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), output.stdout)
    };
    let line = "run --key 'a\"b' --id x --log-format json -- printenv CRONLOCK_RUN_ID";
    let (run, run_id) = events(line);
    assert_eq!(
        run.iter().map(|event| event["event"].as_str().unwrap()).collect::<Vec<_>>(),
        ["started", "finished"]
    );
    assert!(run.iter().all(|event| event["run_id"] == run_id.trim() && event["key"] == "a\"b"));
    assert_eq!(events(line).0[0]["event"], "skipped");
}

#[test]
fn history_keeps_the_latest_runs() {
    let site = Site::local();
    for code in 0..6 {
        site.call(&format!("run --key k --keep-runs 3 --capture -c 'exit {code}'")).exits(code);
    }
    assert_eq!(site.runs().iter().map(|run| run.exit_code.unwrap()).collect::<Vec<_>>(), [3, 4, 5]);
    let db = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    assert_eq!(db.query_row("SELECT count(*) FROM cronlock_entries", [], |row| row.get(0)), Ok(6));
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn under_cron_errors_also_go_to_syslog() {
    let site = Site::local();
    std::os::unix::fs::symlink("/bin/sh", site.path("cron")).unwrap();
    std::fs::create_dir(site.path("dev")).unwrap();
    let syslog = std::os::unix::net::UnixDatagram::bind(site.path("dev/log")).unwrap();
    site.shell(
        "unshare --mount sh -c 'mount --bind dev /dev; ./cron -c \"cronlock run --key k -- absent%n; :\"'",
    )
    .says(0, "not found");
    let mut buffer = [0; 500];
    syslog.set_nonblocking(true).unwrap();
    let length = syslog.recv(&mut buffer).unwrap();
    let message = String::from_utf8_lossy(&buffer[..length]);
    assert!(message.starts_with("<75>cronlock[") && message.contains("k: absent%n: not found"), "{message}");
}

#[test]
fn with_capture_a_stalled_reader_keeps_no_lock_and_a_daemon_lives_on() {
    let site = Site::local();
    let stalled = site.spawn(
        site.program("sh")
            .args(["-c", "cronlock run --key k --capture --timeout 1 -c 'echo up > log; yes' | sleep 100"]),
    );
    site.wait_for_log("up");
    site.call("run --key k --wait -- true").ok();
    drop(stalled);

    let daemon = "(until [ -e go ] || [ ! -e log ]; do sleep 0.05; done; echo late) &";
    site.shell(&format!("cronlock run --capture -c '{daemon}' > log; touch go")).ok();
    site.wait_for_log("late");
}
