//! `cronlock crontab check`.

use super::crontab;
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
        ("@daily CRONLOCK_HOST=h L -- ship", "older script"),
        ("@daily L --config none.toml -- ship", "none.toml"),
        ("0 3 * * * L --schedule '0 2 * * *' -- ship", "write --schedule '0 3 * * *'"),
        ("0 3 * * 1-5 L --schedule '0 3 * * *' -- ship", "its line does not"),
        ("0 3 * * * L --schedule '0 3 * * *' --tz Asia/Kathmandu -- ship", "no --tz"),
        ("RANDOM_DELAY=5\n0 3 * * * L -- ship", "add --schedule '0 3 * * *'"),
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
    assert!(check("unset CRONLOCK_BACKEND; CRONLOCK_HOST=h", "").exits(0).stderr.contains("this host only"));
    site.write(".config/cronlock/config.toml", format!("backend = '{}'\n[jobs.b]\nshards = 0", site.urls[0]));
    check("", "").exits(0);
    assert!(check("CRONLOCK_NAMESPACE=live", "").exits(1).stdout.contains("CRONLOCK_NAMESPACE"));

    let found = findings(&site, "", "@daily L -k a -- ship\n@daily L -k b -- ship\n@daily L -k c -- ship");
    assert!(
        matches!(&found[..], [one] if one.starts_with("tab:2: `run` would exit 78: --shards")),
        "{found:?}"
    );
}
