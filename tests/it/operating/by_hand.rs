//! `run --force`, `run --tick` and `--done-code`.

use cronlock::lock::Outcome;

use crate::servers::Backend;
use crate::support::cli::Site;

const YEARLY: &str = "run --key k --schedule @yearly --tz UTC";
const NOTE: &str = "-c 'echo $CRONLOCK_TICK >> log'";

pub fn a_failed_firing_is_repeated_and_a_past_one_backfilled(backend: &Backend) {
    let site = Site::on(backend);
    site.call(&format!("{YEARLY} -- false")).exits(1);
    let calendar = site.state().calendar.unwrap();
    site.call(&format!("{YEARLY} --done-code 0 -- false")).says(75, "and failed; add --force to repeat it");

    // A backfill runs once, and says nothing of the latest firing.
    site.call(&format!("run --key k --tick 2020-01-01 {NOTE}")).ok();
    site.call(&format!("run --key k --tick 2020-01-01T00:00Z {NOTE}")).says(75, "already run");
    assert_eq!(site.state().tally.last.unwrap().outcome, Outcome::Failed);

    site.call("pause k").ok();
    site.spawn(site.command(&format!("run --key k --force {NOTE}")).env("SUDO_USER", "ops")).wait().ok();
    assert_eq!(site.log(), ["2020-01-01T00:00:00Z".into(), calendar.latest.to_string()]);
    let state = site.state();
    let last = state.tally.last.unwrap();
    assert_eq!((last.outcome, last.asked_by.as_deref()), (Outcome::Succeeded, Some("ops")));
    assert_eq!(state.calendar.unwrap().next, calendar.next);
    assert!(state.pause.is_some());
    site.call(&format!("{YEARLY} --done-code 0 {NOTE}")).exits(0);
    assert_eq!(site.log().len(), 2);
}

#[test]
fn a_tick_that_names_no_past_firing_changes_nothing() {
    let site = Site::local();
    site.call("run --key k --tick 2020-01-01 -- true").says(64, "check the key, or add --schedule");
    for (tick, text) in [("2020-01-02", "try --tick 2020-01-01T00:00:00Z"), ("2999-01-01", "still to come")] {
        site.call(&format!("{YEARLY} --tick {tick} -- true")).says(64, text);
    }
    site.call(&format!("{YEARLY} --tick soon -- true")).says(64, "write a date");
    assert!(site.look(async |link| link.view().await.unwrap().is_none()));
}

#[test]
fn force_never_runs_beside_a_live_holder() {
    for mode in ["", "--overlap", "--shards 2"] {
        let site = Site::local();
        let _holder = site.start_worker("a", &format!("--schedule @yearly {mode}"));
        site.call(&format!("run --key k --force {mode} -- true")).says(75, "held by a");
        assert_eq!(site.runs().len(), 1);
    }
}

#[test]
fn force_is_refused_in_a_crontab() {
    let site = Site::local();
    site.write("tab", "0 2 * * * ./cronlock run --backend local --key k --force -- true\n");
    assert!(
        site.call("crontab check tab").exits(1).stdout.contains("--force would run this job on every host")
    );
}

#[test]
fn the_deploy_recipe_is_green_only_for_a_commit_that_is_deployed() {
    let guide = include_str!("../../../docs/guide.md");
    let line = guide.lines().find_map(|line| line.strip_prefix("  - run: ")).unwrap();
    let site = Site::local();
    let deploy = |commit: &str| site.shell(&format!("GITHUB_SHA={commit}; {line}")).code();
    site.shell("printf '#!/bin/sh\\necho ran >> log; test -e good' > deploy; chmod +x deploy").ok();
    assert_eq!(deploy("a"), 1);
    site.write("good", "");
    assert_eq!([deploy("a"), deploy("a")], [0, 0]);
    site.call("pause deploy").ok();
    assert_eq!([deploy("a"), deploy("b")], [0, 75]);
    assert_eq!(site.log().len(), 2);
}

#[test]
fn a_run_by_hand_counts_for_hosts_in_other_zones() {
    let site = Site::local();
    let run = |zone: &str, flags: &str| {
        site.shell(&format!(
            "TZ={zone} cronlock run --key k --node {zone} --schedule @yearly {flags} -- true"
        ))
    };
    run("UTC", "--force").ok();
    run("UTC-3", "").says(75, "has already run this time of the day");
    run("UTC-3", "--force").ok();
}
