//! `--ping`, `--on-failure`, `--capture` and JSON logs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::Value;

use crate::support::cli::Site;

/// A ping service, and the paths that it is asked for.
fn ping_service() -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, paths)) =
        (format!("http://{}/check", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines: Vec<_> = BufReader::new(&client)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            sender.send(lines[0].split(' ').nth(1).unwrap().to_owned()).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        }
    });
    (url, paths)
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
        site.call(&format!("run --ttl 2 --ping http://{}/secret -- sleep 3", hung.local_addr().unwrap()));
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
