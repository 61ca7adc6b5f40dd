//! What `wrap` makes of each form of line, and that `unwrap` undoes it.

use super::crontab;
use crate::support::cli::{BINARY, Site};

const WRAP: &str = "wrap --all --cronlock /c/cronlock";

/// With `LOCK(name)` for the start of each call, whose digest varies.
fn abridged(text: &str) -> String {
    let mut pieces = text.split("/c/cronlock run --key ");
    let first = pieces.next().unwrap().to_string();
    pieces.fold(first, |text, piece| {
        let (key, rest) = piece.split_once(' ').unwrap();
        format!("{text}LOCK({}) {rest}", &key[..key.len() - 9])
    })
}

/// Gives the messages.
#[track_caller]
fn becomes(flags: &str, old: &str, new: &str) -> String {
    let (site, old) = (Site::local(), format!("{old}\n"));
    let wrapped = crontab(&site, &format!("{WRAP} {flags}"), &old).exits(0);
    assert_eq!(abridged(&wrapped.stdout), format!("{new}\n"), "{}", wrapped.stderr);
    assert_eq!(crontab(&site, &format!("{WRAP} {flags}"), &wrapped.stdout).stdout, wrapped.stdout);
    assert_eq!(crontab(&site, &format!("unwrap {flags}"), &wrapped.stdout).stdout, old);
    wrapped.stderr
}

fn keys(flags: &str, text: &str) -> Vec<String> {
    let output = crontab(&Site::local(), &format!("wrap {flags}"), text).exits(0).stdout;
    output.split("--key ").skip(1).map(|rest| rest.split(' ').next().unwrap().into()).collect()
}

#[test]
fn the_whole_command_goes_under_the_lock() {
    for (old, new) in [
        ("/opt/a/bill --late ~/x *.csv", "LOCK(bill) -- /opt/a/bill --late ~/x *.csv"),
        (
            "cd /w && php artisan x >/dev/null 2>&1",
            "LOCK(artisan) -- /bin/sh -c 'cd /w && php artisan x >/dev/null 2>&1'",
        ),
        (r"snap | xz > /n/$(date +\%j)", r"LOCK(snap) -- /bin/sh -c 'snap | xz > /n/$(date +\%j)'"),
        ("MODE='a b' sweep", r"LOCK(sweep) -- /bin/sh -c 'MODE='\''a b'\'' sweep'"),
        ("page ops%one%9\\% two", "LOCK(page) -- page ops%one%9\\% two"),
        ("tr a b | page %it's", "LOCK(tr) -- /bin/sh -c 'tr a b | page' %it's"),
        ("tag '#1' a#b; tag  # it's late", r"LOCK(tag) -- /bin/sh -c 'tag '\''#1'\'' a#b; tag'  # it's late"),
        ("(sleep 20; ship)", "LOCK(ship) -- /bin/sh -c '(sleep 20; ship)'"),
        ("ship `id -u`", "LOCK(ship) -- /bin/sh -c 'ship `id -u`'"),
        ("echo hi", "LOCK(echo) -- /bin/sh -c 'echo hi'"),
        ("flock -n /run/l /b/ship", "LOCK(ship) -- flock -n /run/l /b/ship"),
        ("bash -lc x", "LOCK(x) -- bash -lc x"),
        ("/bin/bash -l -c 'cd /w && rake a'", "LOCK(rake) -- /bin/bash -l -c 'cd /w && rake a'"),
        ("/bin/sh -c 'ship'", r"LOCK(ship) -- /bin/sh -c '/bin/sh -c '\''ship'\'''"),
        ("one & two & wait", "LOCK(one) -- /bin/sh -c 'one & two & wait'"),
        ("ship &", "LOCK(ship) --schedule '7 3 * * *' -- ship &"),
        (
            "[ -d /n ] && test -x s && ship > f",
            "[ -d /n ] && test -x s && LOCK(ship) -- /bin/sh -c 'ship > f'",
        ),
        ("test -e off || { cd /; ship; }", "test -e off || LOCK(ship) -- /bin/sh -c '{ cd /; ship; }'"),
        ("if [ -d /n ]; then A=1 ship; fi", "if [ -d /n ]; then LOCK(ship) -- /bin/sh -c 'A=1 ship'; fi"),
    ] {
        assert_eq!(becomes("", &format!("7 3 * * * {old}"), &format!("7 3 * * * {new}")), "");
    }
}

#[test]
fn each_cron_has_its_own_rules() {
    becomes("--system", " 05,35\t* * * mon\tmail\tship", " 05,35\t* * * mon\tmail\tLOCK(ship) -- ship");
    becomes(
        "",
        "SHELL = /bin/bash\n@weekly ship &> f",
        "SHELL = /bin/bash\n@weekly LOCK(ship) -- /bin/bash -c 'ship &> f'",
    );
    let cronie = "--cron cronie --system";
    becomes(cronie, "-1 * * * * bin -n ship", "-1 * * * * bin -n LOCK(ship) --skip-code 0 -- ship");
    becomes(cronie, "10~40 6 * * * bin ship", "10~40 6 * * * bin LOCK(ship) --schedule '10 6 * * *' -- ship");
    let variables = "CRON_TZ=Asia/Tokyo\nRANDOM_DELAY=9\n0 6 * * * bin";
    becomes(
        cronie,
        &format!("{variables} ship"),
        &format!("{variables} LOCK(ship) --schedule '0 6 * * *' --tz Asia/Tokyo -- ship"),
    );
    becomes(
        "--cron busybox",
        "@daily ship $(date +%j)",
        "@daily LOCK(ship) -- /bin/sh -c 'ship $(date +%j)'",
    );
    becomes(
        "--cron supercronic",
        "*/15 * * * * * * ship 5%",
        "*/15 * * * * * * LOCK(ship) --schedule '*/15 * * * * *' -- ship 5%",
    );
}

#[test]
fn a_line_that_is_not_safe_is_left_with_the_reason() {
    for (flags, line, reason) in [
        ("", "@reboot ship", "@reboot"),
        ("", "@daily ship $(date +%j)", r"write \%"),
        ("", "@daily ship 'a", "not closed"),
        ("", "@daily ship &> f", "> FILE 2>&1"),
        ("", "@daily ship & sleep 9; ship", "outlive"),
        ("", "@daily a | b\r", "carriage return"),
        ("", "@daily a;#b", "unusual"),
        ("", "SHELL=/usr/bin/fish\n@daily ship", "POSIX"),
        ("", "@daily cd / && run-parts /etc/x", "every host"),
        ("", "@daily root ship", "--system"),
        ("", "@daily cronlock ship", "older script"),
        ("", "@daily cronlock run -- a | b", "crontab check"),
        ("", "* * * * * * * ship", "--cron supercronic"),
        ("", "0 25 * * * ship", "hour"),
        ("", &format!("@daily ship {}", "x".repeat(960)), "998"),
        ("--system", "@daily /bin/ship now", "no user field"),
        ("--cron busybox", "@daily tag '#1'", "first #"),
        ("--cron busybox", "0 0 */2 * * ship &", "which firing"),
        ("--cron cronie", "RANDOM_DELAY=30\n0,10 4 * * * ship", "which firing"),
    ] {
        let said = becomes(flags, line, line);
        assert!(said.contains("left alone") && said.contains(reason), "{line}: {said}");
    }
}

#[test]
fn what_needs_minding_is_said() {
    for (old, new, warning) in [
        ("#Ansible: x\n@daily ship", "#Ansible: x\n@daily LOCK(ship) -- ship", "tab:2: a program writes"),
        (
            "# X START\n@daily a\n# X END\n@daily b",
            "# X START\n@daily LOCK(a) -- a\n# X END\n@daily LOCK(b) -- b",
            "tab:2:",
        ),
        ("@daily ship\r", "@daily LOCK(ship) -- ship\r", "carriage return"),
        ("@daily [ -e f ] && a; b", "@daily LOCK(a) -- /bin/sh -c '[ -e f ] && a; b'", "do nothing"),
        ("@daily sleep $N; a", "@daily LOCK(a) -- /bin/sh -c 'sleep $N; a'", "--jitter"),
    ] {
        let said = becomes("", old, new);
        assert!(said.contains(warning) && said.lines().count() == 1, "{old}: {said}");
    }
    let unfinished = crontab(&Site::local(), WRAP, "@daily ship").says(0, "no newline");
    assert_eq!(abridged(&unfinished.stdout), "@daily LOCK(ship) -- ship");
}

#[test]
fn keys_are_the_same_everywhere_and_differ_between_jobs() {
    let one = |user: &str, text| keys(&format!("--all --user {user}"), text).remove(0);
    let key = one("app", "0 4 * * * /w/releases/12/ship -a\n");
    assert_eq!(key, "ship-a7e43c51");
    assert_eq!(key, one("app", "# new\n\n0  4 * * *\t/w/releases/13/ship  -a # late\n"));
    assert_eq!(key, keys("--all --system", "0 4 * * * app /w/releases/1/ship -a\n")[0]);
    assert_ne!(key, one("web", "0 4 * * * /w/releases/12/ship -a\n"));
    assert_ne!(key, one("app", "0 5 * * * /w/releases/12/ship -a\n"));
    assert_ne!(key, one("app", "0 4 * * * /w/releases/12/ship -b\n"));

    let twins = "@daily ship\n@daily ship\n";
    let both = keys("--all", twins);
    assert_eq!(both[1], format!("{}-2", both[0]));
    assert_eq!(keys("--line 2", twins), both[1..]);
    let first_is_taken = format!("@daily ship\n@daily cronlock run --key {} -- other\n", both[0]);
    assert_eq!(keys("--all", &first_is_taken)[0], both[1]);
}

#[test]
fn only_the_chosen_lines_change() {
    let (site, text) = (Site::local(), "# one\n@daily one\n@daily run-parts /x\n@reboot three\n");
    let wrapped = crontab(&site, "wrap --match one --line 3", text).ok();
    assert_eq!(wrapped.matches(&format!("{BINARY} run")).count(), 2);
    assert_eq!(crontab(&site, "unwrap --line 3", &wrapped).ok().matches(BINARY).count(), 1);
    assert_eq!(crontab(&site, "wrap --line 4", text).says(1, "tab:4: left alone").stdout, text);
    crontab(&site, "wrap --line 1", text).says(64, "no job on line 1");
    crontab(&site, "wrap --match four", text).says(64, "in no job");
    crontab(&site, "wrap", text).says(64, "--all");
    crontab(&site, "wrap --all --cronlock cronlock", text).says(64, "absolute");
    crontab(&site, WRAP, b"\xff\xfe@\0d\0").says(78, "UTF-16");
    site.call("crontab check /dev/zero").says(78, "16 MiB");
}

#[test]
fn a_line_wrapped_by_hand_is_unwrapped_only_by_name() {
    let (site, text) = (
        Site::local(),
        "@daily cronlock run -k a -c 'a; b' >> f\n@daily cronlock run -- /bin/sh -c 'a; b' > f\n",
    );
    assert_eq!(crontab(&site, "unwrap --all", text).stdout, text);
    let bare = crontab(&site, "unwrap --line 1,2", text).ok();
    assert_eq!(bare, "@daily /bin/sh -c 'a; b' >> f\n@daily /bin/sh -c 'a; b' > f\n");
}

#[test]
fn the_diff_shows_each_change_in_its_context() {
    let text = format!("@daily a\n{}@daily b", "#\n".repeat(7));
    let diff = abridged(&crontab(&Site::local(), &format!("{WRAP} --diff"), text).stdout);
    let (context, unfinished) = (" #\n".repeat(3), "\\ No newline at end of file");
    assert_eq!(
        diff,
        format!(
            "--- tab\n+++ tab\n@@ -1,4 +1,4 @@\n-@daily a\n+@daily LOCK(a) -- a\n{context}\
             @@ -6,4 +6,4 @@\n{context}-@daily b\n{unfinished}\n+@daily LOCK(b) -- b\n{unfinished}\n"
        )
    );
}
