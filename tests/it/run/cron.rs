//! Debian's real cron, on hosts that are namespaces, and shells that stand in for other crons.

use jiff::Timestamp;

use crate::servers;
use crate::support::cli::{BINARY, Running, Site};
use crate::support::wait_until;

const FAKETIME: &str = "/usr/$LIB/faketime/libfaketime.so.1";
const JOBS: [&str; 5] = ["ampersand", "failing", "hidden", "quick", "sleeper"];

/// Boots a host whose clock reaches `minute` in `seconds`. It has its own name, processes and crontab.
fn boot(site: &Site, host: &str, minute: i64, seconds: i64) -> Running {
    let offset = minute * 60 - seconds - Timestamp::now().as_second();
    let folder = site.path("");
    let folder = folder.display();
    let job = |name: &str, rest: &str| {
        format!("{folder}cronlock run --key {name} -- {folder}job {name} {rest} >> {folder}output 2>&1")
    };
    let clock = format!("LD_PRELOAD={FAKETIME}\nFAKETIME={offset:+}\n");
    let lines = [
        format!("root {}", job("quick", "0")),
        format!("root {}", job("failing", "1")),
        format!("root {} &", job("ampersand", "0")),
        format!("nobody {}", job("hidden", "0")),
        format!("root sleep 1; {}; touch {folder}{host}-{minute}.slept", job("sleeper", "0")),
    ];
    let settings =
        format!("MAILTO=\"\"\nCRONLOCK_BACKEND={}\nCRONLOCK_NAMESPACE={}\n", site.urls[0], site.namespace);
    // The last line tells the test that every call of cronlock on this host is over.
    let done = format!(
        "root until [ -e {folder}{host}-{minute}.slept ]; do sleep 0.1; done; sleep 2; \
         while pidof -q cronlock; do sleep 0.1; done; touch {folder}{host}-{minute}.done"
    );
    let lines: String = lines.iter().chain([&done]).map(|line| format!("* * * * * {line}\n")).collect();
    let crontab = site.write(&format!("{host}.crontab"), format!("{settings}{clock}{lines}"));
    let script = format!(
        "hostname {host}; mount -o remount,hidepid=2 /proc
         for folder in /run /etc/cron.d /var/spool/cron; do mount -t tmpfs -o mode=755 none $folder; done
         mount --bind /dev/null /etc/crontab; install -m 644 {} /etc/cron.d/test
         LD_PRELOAD='{FAKETIME}' FAKETIME={offset:+} cron -f; :",
        crontab.display()
    );
    site.spawn(site.program("unshare").args([
        "--uts",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-ec",
        &script,
    ]))
}

/// Each host is a name, the minute that it fires for and the seconds until then.
fn fire(site: &Site, hosts: &[(&str, i64, i64)]) {
    let mut running: Vec<_> =
        hosts.iter().map(|(host, minute, seconds)| boot(site, host, *minute, *seconds)).collect();
    for ((host, minute, _), running) in hosts.iter().zip(&mut running) {
        wait_until(&format!("{host} to fire"), || {
            assert!(!running.has_ended(), "{}", running.stderr());
            site.path(&format!("{host}-{minute}.done")).exists()
        });
    }
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn each_firing_runs_once_on_hosts_whose_clocks_are_seconds_or_ten_minutes_apart() {
    let backend = servers::redis::single();
    let site = Site::on(&backend);
    site.write(
        "job",
        format!("#!/bin/sh\necho $CRONLOCK_TICK $1 >> {}\nsleep 0.01\nexit $2\n", site.path("log").display()),
    );
    site.shell(&format!("cp {BINARY} cronlock; chmod +x job; touch log output; chmod 666 log output")).ok();

    let minute = Timestamp::now().as_second() / 60;
    fire(&site, &[("a", minute, 10), ("b", minute, 12), ("c", minute, 14), ("fast", minute + 10, 17)]);
    fire(&site, &[("a", minute + 10, 10), ("b", minute + 1, 13)]);

    let tick = |minute: i64| Timestamp::from_second(minute * 60).unwrap();
    let expected: Vec<_> = [minute, minute + 1, minute + 10]
        .iter()
        .flat_map(|minute| JOBS.map(|job| format!("{} {job}", tick(*minute))))
        .collect();
    let mut ran = site.log();
    ran.sort();
    assert_eq!(ran, expected, "{}", site.read("output"));
    assert_eq!(site.read("output"), "");
}

/// Whether a line claims a minute below this daemon, which is a shell that reads the file `crond` or
/// `httpd`. As under busybox and supercronic, the line has the daemon's session and `TERM`, and a
/// group of its own, here from `timeout`. The daemon does not lead the session.
fn claims_a_minute(daemon: &str, line: &str) -> bool {
    let site = Site::local();
    site.write("job", "cronlock run --key k -c 'echo \"$CRONLOCK_TICK\" > tick'; touch done");
    for name in ["crond", "httpd"] {
        site.write(
            name,
            format!("timeout 60 sh -c '{line}'; touch gone; until [ -e done ]; do sleep 0.02; done"),
        );
    }
    let program = daemon.split(' ').next().unwrap();
    site.shell(&format!("ln -s /bin/sh {program}; setsid -w sh -c './{daemon}; :'")).ok();
    site.read("tick").trim().parse::<Timestamp>().is_ok()
}

#[test]
fn busybox_and_supercronic_are_known_however_they_were_started() {
    const IN_BACKGROUND: &str = "(until [ -e gone ]; do sleep 0.02; done; sh job) &";
    for line in ["sh job", IN_BACKGROUND] {
        assert!(claims_a_minute("busybox crond", line), "{line}");
        assert!(claims_a_minute("supercronic-linux-amd64 crond", line), "{line}");
        assert!(!claims_a_minute("busybox httpd", line), "{line}");
    }
    assert!(!claims_a_minute("cron crond", IN_BACKGROUND));
}
