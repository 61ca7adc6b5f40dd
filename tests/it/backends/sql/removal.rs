//! An SQLite file that is removed while a job runs.

use cronlock::lock::Outcome;
use nix::sys::signal::Signal;

use crate::support::cli::Site;

fn in_a_folder() -> Site {
    let mut site = Site::local();
    site.urls = vec![format!("sqlite://{}", site.path("store/locks.db").display())];
    site
}

#[test]
fn a_removed_file_keeps_its_locks_and_claims() {
    let site = in_a_folder();
    site.call("run --key once --id 1 -- true").ok();
    let worker = site.start_worker("a", "");
    for removed in ["-r store", "store/locks.db", "store/locks.db-wal", "store/locks.db-shm", "store/*"] {
        site.shell(&format!("rm {removed} && cronlock run --key k -- echo ran")).says(75, "held by a");
        site.call("run --key once --id 1 -- true").says(75, "already run");
    }
    site.end_worker("a");
    worker.wait().ok();
    assert_eq!(site.runs().last().unwrap().outcome, Outcome::Succeeded);

    // With no job running, removing it is a fresh start.
    site.shell("rm -r store && cronlock run --key once --id 1 -- true").ok();
}

#[test]
fn nothing_runs_while_the_holder_cannot_put_the_file_back() {
    let site = in_a_folder();
    let worker = site.start_worker("a", "");
    worker.signal(Signal::SIGSTOP);
    let newcomer = "rm -r store && cronlock run --key k --connect-timeout 2 -- echo ran";
    assert_eq!(site.shell(newcomer).says(69, "was removed").stdout, "");
    worker.signal(Signal::SIGCONT);
    site.call("run --key k -- echo ran").says(75, "held by a");
}
