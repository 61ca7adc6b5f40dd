//! One firing of Debian's cron, with each line both as it was and wrapped.

use crate::support::WITH_CLOCK;
use crate::support::cli::Site;
use crate::support::root::isolated;

/// It has no `#!` line, which a shell puts up with.
const PROBE: &str = r#"printf '[%s]' "$@" "${A-}" "${PWD##*/w}"; echo; cat; echo "${CRONLOCK_TICK:+locked}" >> "$HOME/../marks""#;

/// Each writes its arguments and input to its standard output, or to the file `out`.
const COMMANDS: [&str; 18] = [
    "probe plain 'two  words' \"it's\"",
    "cd / && probe moved",
    r"probe one | sed 's/o/\\\\/' > out; cat out",
    r"probe $(echo 5\%) `echo b`",
    r"probe input%first%it's 9\% \\ done",
    "probe piped | tr a-z A-Z %text",
    "A='x y' probe variable",
    "probe '#1' a#b; probe again # isn't run",
    r#"probe \\'a 'b\\c' "d\\\\e" f\\\%"#,
    "(sleep 1; probe late) 2>&1",
    "probe background &",
    "sleep 1; probe slept",
    "cd / && sleep 1 && probe rested | cat",
    "[ -d / ] && probe guarded >&2",
    "if [ -d / ]; then A=1 probe inside; fi",
    "/bin/sh -c 'probe nested'",
    "probe return\r",
    "probe caf\u{e9} *.none",
];

#[test]
#[ignore = "needs root, cron and faketime: see tests/run.sh"]
fn wrapped_lines_give_the_job_the_same_arguments_input_and_output() {
    let site = Site::local();
    let top = site.path("").display().to_string();
    site.write("probe", PROBE);
    // It keeps all that the line prints, and says when the line and its background have ended.
    site.write("shell/sh", "#!/bin/sh\n[ -z \"$INNER\" ] || exec /bin/sh \"$@\"\nINNER=1 /bin/sh \"$@\" 2>&1 | cat > output; touch ended\n");
    for side in ["old", "new"] {
        let mut text =
            format!("SHELL={top}shell/sh\nPATH={top}:/usr/bin:/bin\nCRONLOCK_BACKEND={}\n", site.urls[0]);
        for (place, command) in COMMANDS.iter().enumerate() {
            site.write(&format!("{side}/w{place}/output"), "");
            text += &format!("HOME={top}{side}/w{place}\n* * * * * root {command}\n");
        }
        site.write(&format!("{side}.cron"), text);
    }
    // Cron's clock is set so that the minute is a few seconds away.
    let script = format!(
        "chmod +x probe shell/sh; umask 022
        cat old.cron > /etc/cron.d/old; cronlock crontab wrap --all --system new.cron > /etc/cron.d/new
        {WITH_CLOCK} -f +$((116 - $(date +%s) % 60)) cron -f & for _ in $(seq 1200); do
            [ $(ls */w*/ended 2>/dev/null | wc -l) = {} ] && exit; sleep 0.1
        done; exit 1",
        2 * COMMANDS.len()
    );
    let mut cron = isolated(&site, &script);
    // The script has its own deadline, as a cron that starts late fires a minute later.
    while !cron.has_ended() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    cron.wait().exits(0);
    for (place, command) in COMMANDS.iter().enumerate() {
        let [old, new] = ["old", "new"].map(|side| site.read(&format!("{side}/w{place}/output")));
        assert!(old.starts_with('['), "{command}: {old}");
        assert_eq!(new, old, "{command}");
    }
    assert_eq!(site.read("new/w4/output"), "[input][][4]\nfirst\nit's 9% \\\\ done\n");
    assert_eq!(site.read("new/marks"), "locked\n".repeat(COMMANDS.len() + 1));
}
