//! `cronlock rerun`, on crontabs of a system of its own.

use crate::support::cli::{Output, Site};
use crate::support::root::isolated;

/// Runs `script` as root, with `lines` in /etc/cron.d/jobs. In both, `SITE` stands for the folder.
fn with_crontab(site: &Site, lines: &str, script: &str) -> Output {
    let folder = site.path("");
    let place = |text: &str| text.replace("SITE/", folder.to_str().unwrap());
    site.write("jobs", place(&format!("PATH=SITE/bin:/usr/bin:/bin\nHOME=SITE/home\n{lines}\n")));
    let prepare = format!(
        "mkdir -m 777 home; cp jobs /etc/cron.d; umask 0; mkdir /etc/cronlock
         echo 'backend = \"sqlite://SITE/home/locks.db\"' > /etc/cronlock/config.toml
         ln -sf /usr/share/zoneinfo/UTC /etc/localtime; set +e; {script}"
    );
    isolated(site, &place(&prepare)).wait()
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn the_line_gets_its_shell_variables_folder_input_and_user() {
    let site = Site::local();
    let lines = "SHELL=/bin/bash\nCOLOUR = \"dark red\"
0 2 * * * daemon cronlock run -k k -- sh -c 'echo $0 $(id -un) $COLOUR $LATER $OURS $(basename $PWD) $CRONLOCK_TICK; cat' ${BASH##*/}%one%100\\%
LATER=no";
    let script = "mount -o remount,hidepid=2 /proc
        OURS=no SUDO_USER=ops cronlock rerun k --tick 2020-02-03; cronlock history k --json > history";
    let output = with_crontab(&site, lines, script).says(0, "running /etc/cron.d/jobs:5 as daemon");
    assert_eq!(output.stdout, "bash daemon dark red home 2020-02-03T02:00:00Z\none\n100%\n");
    assert!(site.read("history").replace(' ', "").contains(r#""asked_by":"ops""#));
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn a_call_deep_in_a_script_is_told_and_no_other_is() {
    let site = Site::local();
    site.write(
        "nightly",
        "cronlock run --key other -c 'echo other $CRONLOCK_TICK'
         (sleep 0.2; env -i PATH=$PATH setsid cronlock run --key k -c 'echo k $CRONLOCK_TICK; env > env
             cronlock run --key inner -c \"echo inner \\$CRONLOCK_TICK\"; exit 3' || true) &",
    );
    let script = "for n in 1 2; do cronlock rerun k --tick 2020-02-03; echo $?; done";
    let output = with_crontab(&site, "0 2 * * * root sh SITE/nightly", script);
    assert_eq!(output.stdout, "other\nk 2020-02-03T02:00:00Z\ninner\n3\n".repeat(2), "{output:?}");
    assert!(!site.read("home/env").to_lowercase().contains("rerun"));
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn bad_input_gets_one_line_and_runs_nothing() {
    let lines = "0 2 * * * root touch ran; cronlock run --key k -- true
0 2 * * * root touch ran; cronlock run --key two -- true
0 3 * * * root touch ran; cronlock run --key two --namespace staging -- true
0 2 * * * root cp SITE/jobs ran";
    for (arguments, code, text) in [
        ("nothing", 1, "no crontab line on this host names the key nothing"),
        ("k --tick 2020-02-03T03:00", 64, "try --tick 2020-02-03T02:00:00Z"),
        ("k --tick 2999-01-01", 64, "still to come"),
        ("two", 64, "add --line /etc/cron.d/jobs:4 or /etc/cron.d/jobs:5"),
        ("k --line /etc/cron.d/jobs:1", 1, "no crontab line /etc/cron.d/jobs:1"),
    ] {
        let site = Site::local();
        with_crontab(&site, lines, &format!("cronlock rerun {arguments}")).says(code, text);
        assert!(!site.path("home/ran").exists());
    }
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn a_line_that_runs_nothing_is_no_success() {
    let site = Site::local();
    let lines = "0 2 * * * root cronlock run --key k --skip-code 0 -- true 2> /dev/null
0 2 * * * root false && cronlock run --key never -- true; true
0 2 * * * root cronlock run --key slow -c 'touch up; sleep 60'";
    let script = "cronlock run --key k -c 'touch held; sleep 60' & until [ -e held ]; do sleep 0.05; done
        cronlock rerun k; echo $?; cronlock rerun never; echo $?
        cronlock rerun slow & until [ -e home/up ]; do sleep 0.05; done; kill $!; wait $!; echo $?
        cronlock check slow; echo $?";
    let output = with_crontab(&site, lines, script);
    assert!(output.stdout.starts_with("75\n1\n143\n"), "{output:?}");
}

#[test]
#[ignore = "needs root and sudo: see tests/run.sh"]
fn a_call_behind_sudo_is_told() {
    let site = Site::local();
    let line =
        "0 2 * * * root sudo -u daemon SITE/bin/cronlock run --key k -c 'echo $(id -un) $CRONLOCK_TICK'";
    let output = with_crontab(&site, line, "cronlock rerun k --tick 2020-02-03").exits(0);
    assert_eq!(output.stdout, "daemon 2020-02-03T02:00:00Z\n");
}

#[test]
#[ignore = "needs root and cron: see tests/run.sh"]
fn the_job_sees_what_it_sees_under_debians_cron() {
    let site = Site::local();
    site.write("job", "{ id; pwd; env | grep -v ^CRONLOCK_ | sort; cat; } > new; mv new seen");
    let lines = r"MAILTO=''
A = ' b '
@reboot daemon cronlock run --key k -- sh SITE/job%a\%b%%c\d\\%e";
    let script = "cron -f & until [ -e home/seen ]; do sleep 0.05; done; kill $!; mv home/seen under-cron
        until cronlock rerun k; do sleep 0.05; done";
    with_crontab(&site, lines, script).exits(0);
    assert_eq!(site.read("home/seen"), site.read("under-cron"));
}
