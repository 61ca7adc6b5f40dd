//! `cronlock crontab check`.

use super::{CONFIG, crontab};
use crate::support::cli::Site;

/// `L` stands for `cronlock run`.
#[track_caller]
fn findings(site: &Site, flags: &str, text: &str) -> Vec<String> {
    let output = crontab(site, &format!("check {flags}"), text.replace(" L ", " cronlock run ") + "\n");
    let findings: Vec<_> = output.stdout.lines().map(String::from).collect();
    output.exits(i32::from(!findings.is_empty()));
    findings
}

#[test]
fn each_fault_is_found_on_its_line() {
    let site = Site::local();
    for (text, expected) in [
        ("@daily L -- snap | xz", "tab:1: only part of the line is locked: the other side of the pipe"),
        ("@daily L -- snap > f", "empties the file"),
        ("@daily L -- sleep 5; ship", "`ship` runs unlocked, on every host"),
        ("@daily snap && L -- ship", "`snap` runs unlocked"),
        ("@daily L -- snap && ship", "`ship` runs after the lock is released"),
        ("@daily L -c 'ship &'", "outlives the lock"),
        (
            "@daily L -k a -- one\n#\n@hourly L --key=a -- two",
            "tab:3: the key `a` is also that of another job on line 1",
        ),
        ("@daily L -k a -- ship\n@daily L -k b -- cd /w", "tab:2: `run` would exit 64: `cd` is shell syntax"),
        ("@daily L -k a -- ship\n@daily L -k '' -- ship", "tab:2: `run` would exit 64"),
        ("@daily L -k a --ttl 5 -- ship\n@daily L --ttl -k b 5 -- ship", "tab:2: `run` would exit 64"),
        ("@daily cronlock ship -a", "write `cronlock run -- COMMAND`"),
        ("@daily L --tll 5 -- ship", "--ttl"),
        ("@daily L --tz UTC -- ship", "--tz needs --schedule"),
        ("@daily L -- cronlock run --slots 0 -- ship", "--slots"),
        ("@daily L --dry-run -- ship", "run nothing"),
        ("@daily L redis://:hunter2@h -- ship", "unexpected argument"),
        ("@daily L '--\x1b[2J' -- ship", "would exit 64"),
        (
            "CRONLOCK_BACKEND=\"\"\n@daily L -- ship",
            "tab:2: `run` would exit 78: CRONLOCK_BACKEND is set but empty",
        ),
        ("@daily L --config none.toml -- ship", "none.toml"),
        ("0 3 * * * L --schedule '0 2 * * *' -- ship", "write --schedule '0 3 * * *'"),
        ("0 3 * * 1-5 L --schedule '0 3 * * *' -- ship", "its line does not"),
        ("0 3 * * * L --schedule '0 3 * * *' --tz Asia/Kathmandu -- ship", "no --tz"),
        ("RANDOM_DELAY=30\n0,10 3 * * * L -- ship", "shorten the delay"),
        (
            "@daily cd /one && L -- ./task\n@hourly cd /two && L -- ./task",
            "take turns; give each its own --key",
        ),
        ("@daily SITE=a L -- task\n@daily SITE=b L -- task", "share a derived key"),
        ("@daily cd /one && L -k a -- ./task\n@daily cd /two && L -k a -- ./task", "another job on line 1"),
        ("*/5 * * * * L -k a -- poll\n0 9 * * mon L -k a -- poll", "fire in the same minute"),
        ("0 9 13 * 5 L -k a -- poll\n0 9 * * 1 L -k a -- poll", "fire in the same minute"),
        ("@weekly L -k a -- poll\n0 0 * * 7 L -k a -- poll", "fire in the same minute"),
        ("@daily L -k a --slots 2 --id x -- one\n@daily L -k a --slots 2 --id x -- two", "another job"),
        ("@daily L -- ship $(hostname)", "add --key NAME"),
        (r"@daily L -- ship --at `date +\%T`", "add --key NAME"),
        ("@daily L -c \"ship $NODE\"", "add --key NAME"),
        ("@daily L -- ship /w/*.csv", "a pattern for file names"),
        ("# cronlock: kye=a\n@daily ship", "tab:2: its comment is not understood"),
        ("# cronlock: skip\n\n@daily ship", "tab:1: this `# cronlock:` comment is above no job"),
        ("0 3 * * 5L ship", "drops the whole file: its weekday"),
        ("0 3 * * sunday ship", "drops the whole file: its weekday"),
        (&"#\n".repeat(10_000), "over 10000 lines"),
        ("MAILTO=", "drops the whole file"),
        ("\u{feff}# jobs", "byte order mark"),
        ("@daily a\r\n@daily b\r", "CR LF"),
        ("@daily ship `date +%j`", r"write \%"),
        (&format!("@daily {}", "x".repeat(999)), "998"),
    ] {
        let found = findings(&site, "", text);
        assert!(matches!(&found[..], [one] if one.contains(expected)), "{text}: {found:?}");
        assert!(!found[0].contains("hunter2") && !found[0].contains('\x1b'));
    }
    let by_seconds = findings(&site, "--cron supercronic", "*/20 * * * * * * L -- ship");
    assert!(by_seconds[0].contains("add --schedule '*/20 * * * * *'"), "{by_seconds:?}");
    assert!(
        crontab(&site, "check", "#\n@daily ship")
            .exits(1)
            .stdout
            .contains("tab:2: cron drops the whole file")
    );
}

#[test]
fn what_is_meant_is_no_finding() {
    let site = Site::local();
    for text in [
        "@daily snap | xz > f",
        "@daily cronlock status --prometheus > f",
        "@daily cd /w && [ -e f ] && nice L -- ship >> log 2>&1 || true",
        "@daily L -c 'snap | xz > f' >/dev/null &",
        "* * * * * L -k a -- poll\n* * * * * sleep 30; L -k a -- poll",
        "@daily L -k a --lock-only -- one\n@daily L -k a --lock-only -- two",
        "@daily L -k a --shared -- one\n@daily L -k a -- two\n@daily L -k a --slots 2 -- three",
        "@daily L -k a -- one\n@daily L -k a --namespace b -- two",
        "@daily L -k a -- cronlock run -k m --lock-only --wait -- one\n@daily L -k b -- cronlock run -k m --lock-only -- two",
        "@daily L --failover --max-late 5m -- ship",
        "@daily L --ttl $TTL -- ship",
        "0 9 * * 1-5 L -k a -- poll\n0 9 * * 6,0 L -k a -- poll\n30 9 * * * L -k a -- poll",
        "0 2 * * * L -k a --schedule '0 2 * * *' -- ship\n*/5 * * * * L -k a --schedule '0 2 * * *' -- ship",
        "* * * * * L -k a -- poll; sleep 30; L -k a -- poll",
        "@reboot L -k a -- one\n@daily L -k a -- two",
        "@daily L -ka -- ship $(hostname) *.csv",
        "@daily L -c 'ship $(hostname) *.csv'",
        "@daily L -- $HOME/ship ~/a 'b*' http://h/?a",
        "@daily perl -e 'sleep int(rand(60))' && L -- ship",
        "@daily L --schedule '0 0 * * *' -- ship",
        "2-59/5 * * * * L --schedule '0 2 * * *' -- ship",
        "\"A B\"=1\nMAILTO=\"\"",
    ] {
        assert_eq!(findings(&site, "", text), [""; 0], "{text}");
    }
    assert_eq!(
        findings(
            &site,
            "--cron cronie",
            "CRON_TZ=Asia/Tokyo\n5~9 3 * * * L --schedule '5 3 * * *' --tz Asia/Tokyo -- a"
        ),
        [""; 0]
    );
}

#[test]
fn what_may_be_meant_is_noted() {
    let site = Site::local();
    for (flags, text, note) in [
        ("", "0 3 * * 1#2 ship", "ignores the `#2`, and fires at `0 3 * * 1`"),
        ("--cron cronie", "RANDOM_DELAY=5\n0 3 * * * cronlock run -- ship", "add --schedule '0 3 * * *'"),
        ("", "* * * * * cronlock run -- /bin/sh -c 'sleep 45; ship'", "move the sleep"),
        ("", "* * * * * cronlock run -- php artisan schedule:run", "add --overlap"),
        ("", "* * * * * cronlock run -c 'cd /w && php artisan schedule:run'", "add --overlap"),
        ("", "@daily cronlock run --key find-12a0d383 -- find /tmp -delete", "/tmp, but it runs on one host"),
        ("--cron systemd-cron", "@daily cronlock run -- ship", "add --skip-code 0"),
    ] {
        let output = crontab(&site, &format!("check {flags}"), format!("{text}\n")).exits(0);
        assert!(output.stderr.contains(note), "{text}: {output:?}");
    }
}

#[test]
fn a_line_has_crons_variables_and_not_the_shells() {
    let site = Site::local();
    let check = |variables: &str, text: &str| {
        site.write("tab", format!("{text}@daily cronlock run -- ship\n"));
        site.shell(&format!("unset CRONLOCK_NAMESPACE; {variables} cronlock crontab check --cron debian tab"))
    };
    assert!(
        check("", "").exits(1).stdout.contains("CRONLOCK_BACKEND is set in this shell, but cron will not")
    );
    check("", "CRONLOCK_BACKEND=local\n").exits(0);
    assert!(check("unset CRONLOCK_BACKEND;", "CRONLOCK_HOST=h\n").exits(1).stdout.contains("older script"));
    let unchosen = check("unset CRONLOCK_BACKEND; CRONLOCK_HOST=h", "").exits(1).stdout;
    assert!(
        ["exit 78", "`cronlock init URL`", "`cronlock init local`"]
            .iter()
            .all(|text| unchosen.contains(text))
    );
    site.write(CONFIG, format!("backend = '{}'\n[jobs.b]\nshards = 0", site.urls[0]));
    check("", "").exits(0);
    assert!(check("CRONLOCK_NAMESPACE=live", "").exits(1).stdout.contains("CRONLOCK_NAMESPACE"));

    let found = findings(&site, "", "@daily L -k a -- ship\n@daily L -k b -- ship\n@daily L -k c -- ship");
    assert!(
        matches!(&found[..], [one] if one.starts_with("tab:2: `run` would exit 78: --shards")),
        "{found:?}"
    );
}
