//! cronlock is held up while it has the key.

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::support::cli::{Running, Site};
use crate::support::wait_until;

/// Holds up the message that gives the guard its job, for as long as the file `stall` exists.
const SLOW_START: &str = r#"
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
ssize_t send(int fd, const void *bytes, size_t length, int flags) {
    if (memmem(bytes, length, "\"foreground\"", 12)) {
        if (!access("stall", F_OK)) close(creat("stalled", 0600));
        while (!access("stall", F_OK)) usleep(10000);
    }
    return sendto(fd, bytes, length, flags, NULL, 0);
}"#;

const FIRING: &str = "run --key k --schedule @yearly";

/// Returns once a run has been admitted, and has been held up for longer than its lease.
fn stall_before_the_start(site: &Site, flags: &str) -> Running {
    site.write("slow.c", SLOW_START);
    site.shell("cc -shared -fPIC -o slow.so slow.c -ldl && touch stall").ok();
    let mut command = site.command(&format!("{FIRING} --ttl 3 {flags} -c 'echo ran $CRONLOCK_SHARD'"));
    let stalled = site.spawn(command.env("LD_PRELOAD", site.path("slow.so")));
    wait_until("the stall", || site.path("stalled").exists());
    std::thread::sleep(std::time::Duration::from_secs(3));
    stalled
}

#[test]
fn a_run_that_was_held_up_before_its_job_started_acquires_again() {
    for (flags, ran) in [("", "ran\n"), ("--shards 2", "ran 0\nran 1\n")] {
        let site = Site::local();
        let stalled = stall_before_the_start(&site, flags);
        site.shell("rm stall").ok();
        let output = stalled.wait().exits(0);
        assert_eq!(output.stdout, ran);
        assert!(output.stderr.contains("the job was not started"), "{output:?}");
        let runs = site.runs();
        assert_eq!(runs[0].outcome, Outcome::NotStarted);
        assert!(runs[1..].iter().all(|run| run.outcome == Outcome::Succeeded), "{runs:?}");
        site.call(&format!("{FIRING} {flags} -- true")).exits(75);
    }
}

#[test]
fn a_job_that_never_started_leaves_its_firing_though_it_was_taken_for_dead() {
    for flags in ["", "--on-lost continue"] {
        let site = Site::local();
        let stalled = stall_before_the_start(&site, flags);
        let other = site.start_worker("b", "--wait");
        site.shell("rm stall").ok();
        assert_eq!(stalled.wait().exits(75).stdout, "", "{flags}");
        site.end_worker("b");
        other.wait().ok();
        assert_eq!(site.call(&format!("{FIRING} -- echo ran")).ok(), "ran\n");
    }
}

#[test]
fn a_job_gets_no_grace_once_another_run_has_the_key() {
    let site = Site::local();
    let text = "trap 'echo term >> log' TERM; echo up > log; while [ -e log ]; do sleep 0.05; done";
    let holder = site.spawn(site.command("run --key k --ttl 24 -c").arg(text));
    site.wait_for_log("up");
    holder.signal(Signal::SIGSTOP);
    let db = rusqlite::Connection::open(site.path("locks.db")).unwrap();
    assert_eq!(db.execute("DELETE FROM cronlock_leases", []), Ok(1));
    site.call("run --key k -- true").ok();
    holder.signal(Signal::SIGCONT);
    holder.wait().says(76, "another run has taken the key");
    assert_eq!(site.log(), ["up"]);
}
