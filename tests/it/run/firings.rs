//! The bare line under Debian's real cron: once per firing, whatever the host's cron, clock or zone does.

use std::sync::Arc;

use serde_json::Value;

use crate::servers::{self, Backend, Pool};
use crate::support::cli::Site;
use crate::support::cron::{CronHost, DONE, USERS, prepare};

const BEFORE_TWO: &str = "2027-02-01T01:59:54Z";

fn site() -> (Site, Arc<Backend>) {
    static POOL: Pool = Pool::new();
    let backend = POOL.get(servers::redis::single);
    let site = Site::on(&backend);
    prepare(&site);
    (site, backend)
}

/// Boots the hosts together, and returns when their lines have run.
fn fire(site: &Site, hosts: &[CronHost]) {
    let mut booted: Vec<_> = hosts.iter().map(|host| host.boot(site)).collect();
    booted.iter_mut().for_each(|host| host.wait_until_done());
}

/// Asserts that exactly these jobs ran, for each user. Each is a firing and a name.
#[track_caller]
fn assert_ran(site: &Site, jobs: &[(&str, &str)]) {
    let lines = |user| jobs.iter().map(move |(tick, job)| format!("{tick} {job}-{user}").trim().to_owned());
    let (mut ran, mut expected) = (site.log(), USERS.into_iter().flat_map(lines).collect::<Vec<_>>());
    ran.sort();
    expected.sort();
    assert_eq!(ran, expected, "{}", site.read("output"));
}

fn history(site: &Site, key: &str) -> Vec<Value> {
    serde_json::from_str(&site.call(&format!("history {key} --json")).ok()).unwrap()
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn a_late_cron_claims_the_minute_that_it_was_meant_for() {
    let (site, _backend) = site();
    site.write(
        "script",
        format!(
            "#!/bin/sh\ncd {}\n./cronlock run --key script-$1 -- ./job script-$1\n",
            site.path("").display()
        ),
    );
    site.write(
        "detaches",
        format!(
            "#!/bin/sh\ncd {}\n./cronlock run --key detached-$1 -- ./job detached-$1 &\n",
            site.path("").display()
        ),
    );
    // Its call starts once the script has ended, and before the line has.
    site.write(
        "adopted",
        format!(
            "#!/bin/sh\ncd {}\n(sleep 0.5; exec ./cronlock run --key adopted-$1 -- ./job adopted-$1) &\n",
            site.path("").display()
        ),
    );
    site.shell("chmod +x script detaches adopted").ok();
    let crontab = format!(
        "0 2 * * * RUN --key plain-USER -- JOB plain-USER OUT
         0 2 * * * cd /tmp && nice RUN --key ampersand-USER -- JOB ampersand-USER OUT &
         0 2 * * * SITE/script USER OUT
         0 2 * * * SITE/detaches USER OUT
         0 2 * * * SITE/adopted USER OUT; sleep 6
         0 2 * * * {DONE}
         SHELL=/bin/bash
         0 2 * * * RUN --key bash-USER -- JOB bash-USER"
    );
    let hosts = ["on-time", "stalled", "stepped"].map(|name| CronHost::new(name, BEFORE_TWO, &crontab));
    fire(&site, &hosts[..1]);
    let mut late = [(&hosts[1], 64), (&hosts[2], 180)].map(|(host, seconds)| {
        let booted = host.boot(&site);
        booted.step_clock(seconds);
        booted
    });
    late.iter_mut().for_each(|host| host.wait_until_done());

    let jobs = ["plain", "ampersand", "script", "bash", "detached", "adopted"]
        .map(|job| ("2027-02-01T02:00:00Z", job));
    assert_eq!(site.read("output"), "");
    assert_ran(&site, &jobs);
    for user in USERS {
        assert_eq!(history(&site, &format!("plain-{user}"))[0]["evidence"], "crontab");
        let status: Value =
            serde_json::from_str(&site.call(&format!("status script-{user} --json")).ok()).unwrap();
        assert_eq!(
            (&status[0]["schedule"], &status[0]["next_at"]),
            (&"0 2 * * *".into(), &"2027-02-02T02:00:00Z".into())
        );
    }
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn the_hour_that_spring_skips_runs_once_however_slowly_it_is_replayed() {
    let (site, _backend) = site();
    let crontab = format!("30 2 * * * RUN --key k-USER -- JOB k-USER OUT\n30 2 * * * {DONE}");
    // Cron pauses for up to ten seconds while the work of one minute goes on, and this host's clock runs on meanwhile.
    let busier = format!("5 2 * * * touch SITE/busy; sleep 10\n{crontab}");
    let [quick, slow] = [("quick", &crontab), ("slow", &busier)].map(|(name, crontab)| CronHost {
        zone: "Europe/Berlin",
        ..CronHost::new(name, "2027-03-28T00:59:54Z", crontab)
    });
    let (mut quick, mut slow) = (quick.boot(&site), slow.boot(&site));
    crate::support::wait_until("the replay to begin", || site.path("busy").exists());
    slow.step_clock(70);
    quick.wait_until_done();
    slow.wait_until_done();
    assert_ran(&site, &[("2027-03-28T01:00:00Z", "k")]);
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn hosts_in_two_zones_run_a_daily_job_once_and_an_hourly_one_every_hour() {
    let (site, _backend) = site();
    let crontab = format!(
        "0 2 * * * RUN --key daily-USER -- JOB daily-USER OUT\n0 * * * * RUN --key hourly-USER -- JOB hourly-USER OUT\n0 * * * * {DONE}"
    );
    fire(
        &site,
        &[CronHost { zone: "Europe/Berlin", ..CronHost::new("berlin", "2027-02-01T00:59:54Z", &crontab) }],
    );
    fire(&site, &[CronHost::new("utc", BEFORE_TWO, &crontab)]);
    let (one, two) = ("2027-02-01T01:00:00Z", "2027-02-01T02:00:00Z");
    assert_ran(&site, &[(one, "daily"), (one, "hourly"), (two, "hourly")]);
    assert_eq!(site.read("output"), "");
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn with_no_backend_named_no_host_runs_the_job() {
    let (site, _backend) = site();
    let crontab = format!("0 2 * * * RUN --key k -- JOB k OUT; echo exit $? OUT\n0 2 * * * {DONE}");
    fire(&site, &[CronHost { has_backend: false, ..CronHost::new("a", BEFORE_TWO, &crontab) }]);
    assert_ran(&site, &[]);
    let output = site.read("output");
    assert_eq!(
        ["exit 78", "`cronlock init URL`", "`cronlock init local`"].map(|text| output.matches(text).count()),
        [2; 3],
        "{output}"
    );
}

#[test]
#[ignore = "needs root, cron, faketime and script: see tests/run.sh"]
fn variables_terminals_and_namespaces_do_not_hide_cron() {
    let (site, _backend) = site();
    let crontab = format!(
        "BUILD_TAG=v1.4.2
         TZ=America/New_York
         0 2 * * * RUN --key tag-USER -- JOB tag-USER OUT
         0 2 * * * RUN --key tag-ampersand-USER -- JOB tag-ampersand-USER OUT &
         0 2 * * * script -qec 'RUN --key script-USER -- JOB script-USER' /dev/null OUT
         0 2 * * * unshare -rpf RUN --key unshare-USER -- JOB unshare-USER OUT
         0 2 * * * RUN --key zone-USER --schedule '0 2 * * 1' -- JOB zone-USER OUT
         0 2 * * * {DONE}"
    );
    fire(&site, &["a", "b"].map(|name| CronHost::new(name, BEFORE_TWO, &crontab)));
    assert_ran(
        &site,
        &["tag", "tag-ampersand", "script", "unshare", "zone"].map(|job| ("2027-02-01T02:00:00Z", job)),
    );
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn lines_that_share_a_key_all_run_or_say_why_not() {
    let (site, _backend) = site();
    for folder in ["one", "two"] {
        site.write(&format!("{folder}/task"), format!("#!/bin/sh\n../job {folder}-$1 1\n"));
    }
    site.shell("chmod +x one/task two/task").ok();
    let crontab = format!(
        "0 2 * * * cd SITE/one && RUN -- ./task USER OUT
         0 2 * * * cd SITE/two && RUN -- ./task USER OUT
         0 2 * * * RUN -c 'JOB own-$LOGNAME' OUT
         0 2 * * * RUN --key twin-USER -- JOB twin-USER OUT
         0 2 * * * sleep 7; RUN --key twin-USER -- JOB twin-USER OUT
         0 2 * * * RUN --key shared-USER -- JOB first-USER 10 OUT
         0 2 * * * until grep -q first-USER SITE/log; do sleep 0.1; done; RUN --key shared-USER -- JOB second-USER OUT
         0 2 * * * sleep 10; {DONE}"
    );
    fire(&site, &["a", "b"].map(|name| CronHost::new(name, BEFORE_TWO, &crontab)));
    assert_ran(
        &site,
        &["one", "two", "own", "twin", "twin", "first"].map(|job| ("2027-02-01T02:00:00Z", job)),
    );
    let output = site.read("output");
    assert_eq!(
        (output.lines().count(), output.matches("another line on this host").count()),
        (2, 2),
        "{output}"
    );
    let outcomes: Vec<_> = history(&site, "shared-root").iter().map(|run| run["outcome"].clone()).collect();
    assert_eq!(outcomes, ["missed", "succeeded"]);
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn a_loop_that_starts_at_boot_claims_no_firing() {
    let (site, _backend) = site();
    let crontab = format!("@reboot for n in 1 2; do RUN --key k-USER --wait -- JOB k-USER OUT; done; {DONE}");
    fire(&site, &["a", "b"].map(|name| CronHost::new(name, "2027-02-01T02:00:01Z", &crontab)));
    assert_ran(&site, &[("", "k"); 4]);
}

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn a_cron_that_catches_up_starts_a_line_many_times_for_one_firing() {
    let (site, _backend) = site();
    let crontab = format!("* * * * * RUN --key k-USER -- JOB k-USER OUT\n1 2 * * * {DONE}");
    let mut host = CronHost::new("a", BEFORE_TWO, &crontab).boot(&site);
    host.step_clock(60);
    host.wait_until_done();
    // On a busy machine the step may come only after 02:00 has fired on time.
    let on_time =
        site.log().iter().any(|line| line.contains("T02:00")).then_some(("2027-02-01T02:00:00Z", "k"));
    assert_ran(&site, &on_time.into_iter().chain([("2027-02-01T02:01:00Z", "k")]).collect::<Vec<_>>());
}

#[test]
fn a_detached_process_with_no_cron_is_not_taken_for_crons() {
    let site = Site::local();
    for node in ["a", "b"] {
        let call = format!(
            "until [ -e {node}.gone ]; do sleep 0.02; done; cronlock run --key k --node {node} -c 'echo x$CRONLOCK_TICK >> log'; touch {node}.done"
        );
        site.shell(&format!(
            "env -u TERM setsid -w sh -c \"({}) &\"; touch {node}.gone",
            call.replace('$', "\\$")
        ))
        .ok();
        crate::support::wait_until("the call", || site.path(&format!("{node}.done")).exists());
    }
    assert_eq!(site.log(), ["x", "x"]);
}

#[test]
fn local_must_be_chosen_wherever_other_hosts_are_likely() {
    let site = Site::local();
    let key = crate::support::unique();
    let call = |variables: &str, flags: &str| {
        site.shell(&format!("env -u CRONLOCK_BACKEND {variables} cronlock run --key {key} {flags} -- true"))
    };
    for (variables, flags) in [
        ("GITHUB_ACTIONS=true", ""),
        ("BUILD_TAG=jenkins-x-1", ""),
        ("", "--id x"),
        ("", "--schedule @daily"),
    ] {
        call(variables, flags).says(78, "`cronlock init local`");
    }
    for variables in ["", "CI=true", "-u TERM setsid -w", "BUILD_TAG=v1"] {
        call(variables, "").ok();
    }
    call("GITHUB_ACTIONS=true", "--backend local --id x").ok();
}
