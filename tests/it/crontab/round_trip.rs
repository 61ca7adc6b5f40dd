//! Wrapping and unwrapping generated crontabs.

use cronlock::crontab::rewrite::LineChoice;
use cronlock::crontab::unwrap::unwrap;
use cronlock::crontab::wrap::{WrapContext, wrap};
use cronlock::crontab::{Cron, Format};
use fastrand::Rng;

use crate::support::cli::Site;

const STARTS: [&[u8]; 12] = [
    b"* * * * * ",
    b"\t09 4 */2 * fri\t",
    b"@daily ",
    b"@daily bin ",
    b"1~9 2 * * * bin -n ",
    b"*/5 * * * * * * ",
    b"@reboot ",
    b"# \xe9 ",
    b"",
    b"SHELL=/bin/bash",
    b"RANDOM_DELAY=7",
    b"#Ansible: ",
];
const PIECES: [&[u8]; 39] = [
    b"ship",
    b"ship",
    b"/b/pack -a",
    b" ",
    b" ",
    b" ",
    b"\t",
    b"'a b'",
    b"\"a'b\"",
    b"'",
    b"\"",
    b"\\",
    b"\\\\",
    b"%",
    b"\\%",
    b"#",
    b" # x",
    b"|",
    b" && ",
    b" || ",
    b";",
    b" &",
    b" > f",
    b" 2>&1",
    b"$(a ')')",
    b"`a`",
    b"${A}",
    b"A=1 ",
    b"(",
    b")",
    b"test -e f",
    b"sleep 9; ",
    b"sleep 9",
    b"cd /w && ",
    b"if [ a ]; then ",
    b"; fi",
    b"/bin/sh -c ",
    b"\r",
    b"\xff",
];

fn context() -> WrapContext {
    WrapContext { program: b"/c/cronlock".into(), ..WrapContext::default() }
}

fn all() -> LineChoice {
    LineChoice { all: true, ..LineChoice::default() }
}

fn keys(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text);
    text.split("--key ").skip(1).map(|rest| rest.split(' ').next().unwrap().into()).collect()
}

#[test]
fn wrapping_is_undone_exactly_and_is_the_same_in_one_step_or_two() {
    let mut changed = 0;
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let cron = random
            .choice([Cron::Debian, Cron::Cronie, Cron::Busybox, Cron::Supercronic, Cron::SystemdCron])
            .unwrap();
        let format = Format { cron, has_user_field: random.u8(..4) == 0 };
        let mut old = Vec::new();
        for _ in 0..10 {
            old.extend(random.choice(STARTS).unwrap());
            (0..random.u8(..7)).for_each(|_| old.extend(random.choice(PIECES).unwrap()));
            old.push(b'\n');
        }
        old.truncate(old.len() - random.usize(..2));

        let new = wrap(&old, format, &all(), &context());
        changed += new.changed().len();
        assert_eq!(unwrap(&new.text, format, &all()).text, old, "seed {seed}");
        assert_eq!(wrap(&new.text, format, &all(), &context()).text, new.text, "seed {seed}");
        let some = LineChoice {
            numbers: new.changed().into_iter().filter(|_| random.bool()).collect(),
            ..LineChoice::default()
        };
        let partly = wrap(&old, format, &some, &context()).text;
        assert_eq!(wrap(&partly, format, &all(), &context()).text, new.text, "seed {seed}");
        let numbers = new.changed();
        let typed = numbers.iter().map(|number| (*number, format!("name{number}"))).collect();
        let by_answers =
            LineChoice { numbers: numbers.into_iter().collect(), keys: typed, ..LineChoice::default() };
        let named = wrap(&old, format, &by_answers, &context()).text;
        assert_eq!(unwrap(&named, format, &all()).text, old, "seed {seed}");
        let distinct: std::collections::HashSet<_> = keys(&new.text).into_iter().collect();
        assert_eq!(distinct.len(), new.changed().len(), "seed {seed}");
    }
    assert!(changed > 2000, "only {changed} lines were wrapped");
}

/// busybox hands a line without `#` to the shell as it stands, so the shell alone can be the judge.
#[test]
fn the_shell_does_the_same_with_a_wrapped_command() {
    const PARTS: [&str; 26] = [
        "echo a",
        "echo 'b  c'",
        "/bin/echo \"d'\" \\'",
        "false",
        "test a",
        "test ''",
        "[ a ]",
        "(echo e; false)",
        "{ echo f; }",
        "A=g sh -c 'echo $A'",
        "echo $(echo ')') `echo h`",
        "/bin/sh -c 'echo i'",
        "tr a-z A-Z",
        "echo j >&2",
        "! true",
        "cd /",
        "pwd",
        "if [ a ]; then echo k; fi",
        "if [ '' ]; then echo l; fi",
        "exit 3",
        "sleep 0",
        "sleep 0",
        "sleep $(echo x) 2>/dev/null",
        "(sleep 0; echo m; false)",
        "{ sleep 0 && echo n; }",
        "cd /none 2>/dev/null",
    ];
    let (site, mut random) = (Site::local(), Rng::with_seed(1));
    let mut old = String::new();
    for _ in 0..400 {
        old += &format!("@daily {}", random.choice(PARTS).unwrap());
        for _ in 0..random.u8(..4) {
            old += &format!(
                "{}{}",
                random.choice([" && ", " || ", "; "]).unwrap(),
                random.choice(PARTS).unwrap()
            );
        }
        old += random.choice(["\n", " | cat\n"]).unwrap();
    }
    let context = WrapContext { program: b"cronlock".into(), ..WrapContext::default() };
    let new = wrap(old.as_bytes(), Format { cron: Cron::Busybox, has_user_field: false }, &all(), &context);
    assert_eq!(new.changed().len(), 400, "{:?}", new.notes);
    let run = |crontab: &str| {
        let lines = crontab
            .lines()
            .map(|line| format!("( {} ) 2>&1; echo \"status $?\"\n", &line["@daily ".len()..]));
        site.shell(&format!("cronlock() {{ shift 4; env \"$@\"; }}\n{}", lines.collect::<String>())).ok()
    };
    assert_eq!(run(str::from_utf8(&new.text).unwrap()), run(&old));
}
