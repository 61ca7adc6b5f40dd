//! Surroundings that are broken, and stores that hold what they should not.

use rusqlite::Connection;

use crate::support::cli::Site;

fn edit(site: &Site, sql: &str) {
    Connection::open(site.path("locks.db")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn a_corrupt_database_file_is_reported_and_left_alone() {
    let site = Site::local();
    let text = "not a database\n".repeat(500);
    site.write("locks.db", &text);
    assert_eq!(site.call("run -- echo ran").says(69, "move the file").stdout, "");
    assert_eq!(site.read("locks.db"), text);
}

#[test]
fn a_record_that_cannot_be_read_stops_the_run_and_says_why() {
    for (sql, cause) in [
        ("UPDATE cronlock_keys SET state = 'junk'", "damaged"),
        ("UPDATE cronlock_keys SET state = '{\"some\": \"json\"}'", "damaged"),
        ("UPDATE cronlock_keys SET state = json_set(state, '$.value.holders', 7)", "damaged"),
        (
            "UPDATE cronlock_entries SET value = '[]'; UPDATE cronlock_keys SET state = json_remove(state, '$.value.claims')",
            "damaged",
        ),
        ("UPDATE cronlock_keys SET state = json_set(state, '$.format', 2)", "format 2"),
        ("ALTER TABLE cronlock_keys RENAME COLUMN state TO other", "altered"),
    ] {
        let site = Site::local();
        site.call("run --key k --id x -- true").ok();
        edit(&site, sql);
        assert_eq!(site.call("run --key k --id x -- echo ran").says(69, cause).stdout, "", "{sql}");
    }
}

#[test]
fn fields_of_a_later_release_are_kept() {
    let site = Site::local();
    site.call("run --key k -- true").ok();
    edit(
        &site,
        "UPDATE cronlock_keys SET state = json_set(state, '$.value.later', 'kept', '$.value.tally.later', 'too')",
    );
    site.call("run --key k -- true").ok();
    let sql = "SELECT (state ->> '$.value.later') || (state ->> '$.value.tally.later') FROM cronlock_keys";
    assert_eq!(
        Connection::open(site.path("locks.db")).unwrap().query_row(sql, [], |row| row.get(0)),
        Ok("kepttoo".to_owned())
    );
}

#[test]
fn text_from_the_store_cannot_drive_the_terminal() {
    let site = Site::local();
    site.call("run --key k --node HOST --hold 1h -- true").ok();
    edit(&site, r"UPDATE cronlock_keys SET state = replace(state, 'HOST', '\u001b[2J\n')");
    site.call("run --key k -- true").says(75, r"\u{1b}[2J\n");
}

#[test]
fn a_closed_broken_or_full_standard_error_changes_nothing() {
    let site = Site::local();
    site.shell("mkfifo full; cronlock run -v -c 'exit 3' 2>&-").exits(3);
    site.shell("cronlock run -v -c 'exit 3' 2> /dev/full").exits(3);
    site.shell("exec 4<> full 5> full 4<&-; cronlock run -v -c 'exit 3' 2>&5").exits(3);
    let fill = "exec 4<> full; dd if=/dev/zero of=full oflag=nonblock bs=1 2> /dev/null";
    site.shell(&format!("{fill}; cronlock run -v --ttl 6 -c 'sleep 7; exit 3' 2>&4")).exits(3);
}

#[test]
fn a_low_descriptor_limit_runs_the_job_or_says_why_not() {
    let site = Site::local();
    for limit in 4..32 {
        let output = site.shell(&format!(
            "ulimit -n {limit}; exec cronlock run --key k{limit} --connect-timeout 2 -- echo ran"
        ));
        let refused = [69, 125].contains(&output.code())
            && output.stdout.is_empty()
            && output.stderr.lines().count() == 1;
        assert!(
            (output.code(), &*output.stdout) == (0, "ran\n") || (refused && limit < 24),
            "{limit}: {output:?}"
        );
    }
}

#[test]
#[ignore = "needs root: see tests/run.sh"]
fn a_full_disk_stops_the_run_and_a_read_only_home_does_not() {
    let site = Site::local();
    let private =
        |script: &str| site.spawn(site.program("unshare").args(["--mount", "sh", "-ec", script])).wait();
    let disk =
        "mkdir -p disk; mount -t tmpfs -o size=256k none disk; export CRONLOCK_BACKEND=sqlite://$PWD/disk/db";
    let fill = "cat /dev/zero > disk/filler 2> /dev/null || :";
    for before in ["", "cronlock run -- true;"] {
        assert_eq!(
            private(&format!("{disk}; {before} {fill}; cronlock run -- echo ran"))
                .says(69, "free space")
                .stdout,
            ""
        );
    }
    private(&format!("{disk}; cronlock run -c '{fill}; exit 3'")).says(3, "free space");

    let home = "mount -t tmpfs none /var/tmp; mkdir home; mount -t tmpfs -o ro none home; cp $(which cronlock) .; unset CRONLOCK_BACKEND";
    assert_eq!(
        private(&format!("{home}; HOME=$PWD/home setpriv --reuid 65534 ./cronlock run -- echo ran")).ok(),
        "ran\n"
    );
}
