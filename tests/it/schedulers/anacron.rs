//! Debian's real anacron, with a table and a spool folder for each host.

use std::fs;

use jiff::Timestamp;

use crate::support::cli::Site;

/// A zone in which it is now this hour. Tests keep away from midnight, so that none spans two days.
fn zone_at(local_hour: i64) -> String {
    // Read once, so that a test keeps its zone when the hour turns.
    thread_local!(static HOUR: i64 = Timestamp::now().as_second() / 3600 % 24);
    format!("ZONE{}", HOUR.with(|hour| hour - local_hour))
}

/// Each job appends its messages to the file `said`, so that anacron has nothing to mail.
fn run_anacron(site: &Site, host: &str, hour: i64, table: &str) {
    let folder = site.path("").display().to_string();
    site.write(&format!("{host}.table"), table.replace("HERE/", &folder));
    fs::create_dir(site.path(host)).unwrap();
    let script = format!("exec setsid -w anacron -dnq -t {host}.table -S {folder}{host}");
    let mut command = site.program("sh");
    site.spawn(command.args(["-c", &script]).env("CRONLOCK_NODE", host).env("TZ", zone_at(hour)))
        .wait()
        .exits(0);
}

fn job(key: &str) -> String {
    format!("cronlock run --key {key} -c 'echo {key} >> HERE/log' 2>> HERE/said")
}

#[test]
#[ignore = "needs anacron: see tests/run.sh"]
fn each_period_runs_once_on_two_hosts_and_an_odd_one_is_refused() {
    let site = Site::local();
    // With `exec`, as under bash, the shell's command line is gone.
    let table = format!(
        "1 0 day {}\n7 0 week exec {}\n@monthly 0 month {}\n3 0 odd {}\n",
        job("k"),
        job("week"),
        job("month"),
        job("odd")
    );
    run_anacron(&site, "one", 12, &table);
    run_anacron(&site, "two", 12, &table);

    let mut ran = site.log();
    ran.sort();
    assert_eq!(ran, ["k", "month", "week"], "{}", site.read("said"));
    let said = site.read("said");
    assert_eq!(said.matches("the period of odd is 3 days").count(), 2, "{said}");
    assert_eq!(said.lines().count(), 2, "a skip would be mailed: {said}");
}

#[test]
#[ignore = "needs anacron: see tests/run.sh"]
fn a_daily_script_claims_what_debians_crontab_would() {
    let site = Site::local();
    run_anacron(&site, "one", 12, &format!("1 0 cron.daily {}\n", job("k")));
    let mut by_cron = site.command("run --key k --node two --schedule '25 6 * * *' -c 'echo k'");
    site.spawn(by_cron.env("TZ", zone_at(12))).wait().says(75, "already run by one");
}

#[test]
#[ignore = "needs anacron: see tests/run.sh"]
fn hosts_in_two_zones_run_a_daily_script_once_even_before_its_time() {
    let site = Site::local();
    let table = format!("1 0 cron.daily {}\n", job("k"));
    run_anacron(&site, "one", 3, &table);
    run_anacron(&site, "two", 3, &table);
    run_anacron(&site, "three", 8, &table);
    assert_eq!((site.log().len(), &*site.read("said")), (1, ""));
}
