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

/// Gives the messages before the summary.
#[track_caller]
fn becomes(flags: &str, old: &str, new: &str) -> String {
    let (site, old) = (Site::local(), format!("{old}\n"));
    let wrapped = crontab(&site, &format!("{WRAP} {flags}"), &old).exits(0);
    assert_eq!(abridged(&wrapped.stdout), format!("{new}\n"), "{}", wrapped.stderr);
    assert_eq!(crontab(&site, &format!("{WRAP} {flags}"), &wrapped.stdout).stdout, wrapped.stdout);
    assert_eq!(crontab(&site, &format!("unwrap {flags}"), &wrapped.stdout).stdout, old);
    let mut messages: Vec<_> = wrapped.stderr.split_inclusive('\n').collect();
    assert!(messages.pop().unwrap().starts_with("cronlock: tab: "), "{}", wrapped.stderr);
    messages.concat()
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
        (r"stow | xz > /n/$(date +\%j)", r"LOCK(stow) -- /bin/sh -c 'stow | xz > /n/$(date +\%j)'"),
        ("MODE='a b' sweep", r"LOCK(sweep) -- /bin/sh -c 'MODE='\''a b'\'' sweep'"),
        ("page ops%one%9\\% two", "LOCK(page) -- page ops%one%9\\% two"),
        ("tr a b | page %it's", "LOCK(tr) -- /bin/sh -c 'tr a b | page' %it's"),
        ("tag '#1' a#b; tag  # it's late", r"LOCK(tag) -- /bin/sh -c 'tag '\''#1'\'' a#b; tag'  # it's late"),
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
fn sleeps_stay_outside_the_lock() {
    for (old, new) in [
        ("sleep 45; ship", "sleep 45; LOCK(ship) -- ship"),
        ("/bin/sleep 5 && ship || page", "/bin/sleep 5 && LOCK(ship) -- /bin/sh -c 'ship || page'"),
        ("( sleep 30; ship )", "( sleep 30; LOCK(ship) -- ship )"),
        ("(sleep 30 && ship) >> log 2>&1", "(sleep 30 && LOCK(ship) -- ship) >> log 2>&1"),
        ("{ sleep 30; ship > f; }", "{ sleep 30; LOCK(ship) -- /bin/sh -c 'ship > f'; }"),
        ("cd /w && sleep 5 && ./ship", "cd /w && sleep 5 && LOCK(ship) -- ./ship"),
        ("sleep 5; [ -e f ] && ship", "sleep 5; [ -e f ] && LOCK(ship) -- ship"),
        ("ship; sleep 20", "LOCK(ship) -- ship; sleep 20"),
        (r"sleep $((RANDOM \% 40)); ship", r"sleep $((RANDOM \% 40)); LOCK(ship) -- ship"),
        (
            "test -e f && perl -e 'sleep int(rand(40))' && ship",
            "test -e f && perl -e 'sleep int(rand(40))' && LOCK(ship) -- ship",
        ),
    ] {
        let (site, old) = (Site::local(), format!("* * * * * {old}\n"));
        let wrapped = crontab(&site, WRAP, &old).says(0, "wrapped 1 line").stdout;
        // The name in a key is that of the first command that is no plain sleep.
        assert_eq!(abridged(&wrapped).replace("(job)", "(ship)"), format!("* * * * * {new}\n"));
        assert_eq!(crontab(&site, "unwrap", &wrapped).ok(), old);
        assert_eq!(crontab(&site, "check", &wrapped).exits(0).stdout, "");
    }
    for text in ["* * * * * ship; sleep 30; ship\n", "* * * * * (sleep 30; ship) > f\n"] {
        let left = crontab(&Site::local(), WRAP, text).exits(1);
        assert!(left.stdout == text && left.stderr.contains("every second minute"), "{left:?}");
    }
}

#[test]
fn dispatchers_may_overlap() {
    let overlaps = |line: &str| {
        let wrapped = crontab(&Site::local(), WRAP, format!("{line}\n")).exits(0).stdout;
        assert!(wrapped.contains(" run --key "), "{line}");
        wrapped.contains(" --overlap -- ")
    };
    for line in [
        "* * * * * cd /w && php artisan schedule:run >> /dev/null 2>&1",
        "* * * * * /usr/bin/php8.2 /w/bin/magento cron:run 2>&1 | grep -v Ran >> /w/log",
        "*/5 * * * * /bin/sh /w/magento/cron.sh",
        "* * * * * wp --path=/w cron event run --due-now",
        "*/2 * * * * wget -qO- http://localhost/wp-cron.php?doing_wp_cron",
        "* * * * * php /w/admin/cli/cron.php",
        "*/5 * * * * bash -lc 'cd /w && python3 manage.py runcrons'",
    ] {
        assert!(overlaps(line), "{line}");
    }
    for line in [
        "* * * * * php artisan queue:work --once",
        "* * * * * php /w/cron.php",
        "* * * * * flock -n /run/l php artisan schedule:run",
        "@daily php artisan schedule:run",
    ] {
        assert!(!overlaps(line), "{line}");
    }
}

#[test]
fn comments_name_a_key_or_leave_a_line_alone() {
    let site = Site::local();
    let lock = "/c/cronlock run --key nightly --";
    for (old, new) in [
        ("# cronlock: key=nightly\n@daily JOB", "@daily LOCK"),
        ("#Cronlock:key = \"nightly\"\r\n# the report\nMAILTO=ops\n@daily JOB", "@daily LOCK"),
        ("\u{feff}# cronlock: key=nightly\n@daily JOB", "@daily LOCK"),
        ("@daily JOB # cronlock: key=nightly", "@daily LOCK"),
    ] {
        // The comment also settles a doubt.
        for job in ["ship", "ship --edited", "find /tmp -delete"] {
            let text = old.replace("JOB", job) + "\n";
            let wrapped = crontab(&site, WRAP, &text).exits(0).stdout;
            assert_eq!(wrapped, text.replace("@daily", &new.replace("LOCK", lock)));
            assert_eq!(crontab(&site, "unwrap", &wrapped).exits(0).stdout, text);
        }
    }
    let skipped = "# cronlock: skip\n@daily find /tmp -delete\n@daily ship # cronlock: skip\n";
    assert_eq!(crontab(&site, WRAP, skipped).says(0, "left alone: 2 lines (2, 3)").stdout, skipped);
    assert_eq!(crontab(&site, "wrap --line 2", skipped).exits(1).stdout, skipped);

    for (text, fault) in [
        ("# cronlock: skpi\n@daily ship\n", "not understood"),
        ("# cronlock: key=\n@daily ship\n", "write the key as"),
        ("# cronlock: key=a; reboot\n@daily ship\n", "write the key as"),
        ("# cronlock: key=50%\n@daily ship\n", "write the key as"),
        ("# cronlock: key=a\n# cronlock: skip\n@daily ship\n", "that differ"),
    ] {
        let left = crontab(&site, WRAP, text).exits(1);
        assert!(left.stdout == text && left.stderr.contains(fault), "{left:?}");
    }
    let orphaned = crontab(&site, WRAP, "# cronlock: key=old\n#@daily old\n@daily ship\n").exits(1);
    assert!(orphaned.stdout.contains("--key ship-") && orphaned.stderr.contains("tab:1: this"));
}

#[test]
fn generators_are_known_by_their_marks() {
    let is_marked =
        |text: &str| crontab(&Site::local(), WRAP, text).exits(0).stderr.contains("a program writes");
    for text in [
        "# Begin Plan generated jobs for: main\n@daily ship\n",
        "# Lines below here are managed by Salt, do not edit\n@daily ship\n",
        "# Ansible managed\n\n@daily ship\n",
        "# Generated by Chef\n@daily ship\n",
        "# This file is auto-generated\n@daily ship\n",
        "@daily ship # django-cronjobs for shop\n",
    ] {
        assert!(is_marked(text), "{text}");
    }
    for text in [
        "# DO NOT EDIT THIS FILE - edit the master and reinstall.\n@daily ship\n",
        "# Begin Plan generated jobs for: main\n# End Plan generated jobs for: main\n@daily ship\n",
        "# mails the generated invoices\n@daily ship\n",
    ] {
        assert!(!is_marked(text), "{text}");
    }
}

#[test]
fn lines_that_bear_on_each_other_are_noted_and_all_are_summed_up() {
    let text = "@daily flock /run/l one\n@hourly flock -w 5 /run/l -c two\n@daily ship\n@daily  ship\n\
        @reboot up\n@daily cronlock run -- old\n@daily find /tmp -delete\n";
    let said = crontab(&Site::local(), &format!("{WRAP} --diff"), text).exits(1).stderr;
    for note in [
        "tab:1: it shares its flock file with line 2",
        "tab:2: it shares",
        "tab:4: it is a duplicate of line 3",
    ] {
        assert!(said.contains(note), "{said}");
    }
    assert_eq!(
        said.lines().last().unwrap(),
        "cronlock: tab: would wrap 4 lines (1, 2, 3, 4); wrapped already: 1 line (6); left alone: 1 line (5); \
         left alone for you to decide: 1 line (7)"
    );
}

/// As release 0.1.1 wrapped them.
#[test]
fn lines_of_the_last_release_unwrap_and_get_their_keys_again() {
    for (old, wrapped) in [
        ("sleep 45; ship", "/c/cronlock run --key ship-d60cc308 -- /bin/sh -c 'sleep 45; ship'"),
        ("(sleep 20; ship)", "/c/cronlock run --key ship-357c90ba -- /bin/sh -c '(sleep 20; ship)'"),
        (
            "[ -e f ] && sleep 5 && ship > f",
            "[ -e f ] && /c/cronlock run --key ship-8771e77c -- /bin/sh -c 'sleep 5 && ship > f'",
        ),
        ("ship; sleep 5", "/c/cronlock run --key ship-cf5efec5 -- /bin/sh -c 'ship; sleep 5'"),
        (
            "cd /w && php artisan schedule:run",
            "/c/cronlock run --key artisan-b0a41287 -- /bin/sh -c 'cd /w && php artisan schedule:run'",
        ),
        (
            "/w/manage.py clearsessions",
            "/c/cronlock run --key manage.py-b5598ab7 -- /w/manage.py clearsessions",
        ),
        ("find /tmp -delete", "/c/cronlock run --key find-12a0d383 -- find /tmp -delete"),
        (
            "sleep 5; /bin/sh -c 'ship'",
            r"/c/cronlock run --key ship-b78e7028 -- /bin/sh -c 'sleep 5; /bin/sh -c '\''ship'\'''",
        ),
    ] {
        let (old, wrapped) = (format!("* * * * * {old}\n"), format!("* * * * * {wrapped}\n"));
        assert_eq!(crontab(&Site::local(), "unwrap", &wrapped).ok(), old);
        assert!(wrapped.contains(&format!("--key {} ", keys("--line 1 --user app", &old)[0])), "{old}");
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
        "*/15 * * * * * * LOCK(ship) --schedule '*/15 * * * * *' --skip-code 0 -- ship 5%",
    );
    becomes("--cron systemd-cron --system", "@daily bin ship", "@daily bin LOCK(ship) --skip-code 0 -- ship");
    becomes("", "0 3 * * 1#2 ship &", "0 3 * * 1#2 LOCK(ship) --schedule '0 3 * * 1' -- ship &");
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
        ("--cron systemd-cron", "@daily ship%input", "systemd-cron differ"),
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
        ("@daily a; sleep 5; b", "@daily LOCK(a) -- /bin/sh -c 'a; sleep 5; b'", "while it sleeps"),
        ("@daily bash -c 'sleep 5; b'", "@daily LOCK(b) -- bash -c 'sleep 5; b'", "while it sleeps"),
        ("@daily sudo -u app a", "@daily LOCK(app) -- sudo -u app a", "what sudo starts"),
        ("@daily ssh db a", "@daily LOCK(ssh) -- ssh db a", "the other host"),
        ("@daily docker exec app a", "@daily LOCK(docker) -- docker exec app a", "in the container"),
        (
            "@daily docker compose exec app a",
            "@daily LOCK(docker) -- docker compose exec app a",
            "in the container",
        ),
    ] {
        let said = becomes("", old, new);
        assert!(said.contains(warning) && said.lines().count() == 1, "{old}: {said}");
    }
    let unfinished = crontab(&Site::local(), WRAP, "@daily ship").exits(0);
    assert!(unfinished.stderr.contains("no newline"));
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
    let wrapped = crontab(&site, "wrap --match one --line 3", text).exits(0).stdout;
    assert_eq!(wrapped.matches(&format!("{BINARY} run")).count(), 2);
    assert_eq!(crontab(&site, "unwrap --line 3", &wrapped).ok().matches(BINARY).count(), 1);
    let refused = crontab(&site, "wrap --line 4", text).exits(1);
    assert!(refused.stdout == text && refused.stderr.contains("tab:4: left alone"));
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
