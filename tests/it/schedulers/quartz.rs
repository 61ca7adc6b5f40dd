//! Expressions in Quartz's dialect fire when Quartz says, or are refused with what to write.

use std::fs::File;
use std::process::Command;

use cronlock::schedule::Schedule;
use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::support::process::{folder, output_of};

const CASES: usize = 3000;
const FIRINGS: usize = 6;
const MONTHS: &str = "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";

/// Its ranges wrap around as often as not.
fn numbers(random: &mut Rng, first: u32, last: u32) -> String {
    let [a, b, c] = [(); 3].map(|()| random.u32(first..=last));
    let step = random.u32(1..=last.min(7));
    match random.u8(..8) {
        0 => "*".into(),
        1 => format!("*/{step}"),
        2 => format!("{a}/{step}"),
        3 => format!("{a}-{b}"),
        4 => format!("{a}-{b}/{step}"),
        5 => format!("{a},{b}-{c}"),
        _ => a.to_string(),
    }
}

/// Quartz ignores a step after a name, and all of a word after its third letter.
fn names(random: &mut Rng, all: &str) -> String {
    let all: Vec<_> = all.split(' ').collect();
    let [a, b] = [(); 2].map(|()| all[random.usize(..all.len())]);
    match random.u8(..3) {
        0 => a.into(),
        1 => format!("{a},{b:.3}"),
        _ => format!("{a:.3}-{b:.3}"),
    }
}

fn expression(random: &mut Rng) -> String {
    let (number, nth) = (random.usize(1..=7), random.u8(1..=5));
    let name = &WEEKDAYS.split(' ').nth(number - 1).unwrap()[..3];
    let days = match random.u8(..12) {
        0 => ("L".into(), "?".into()),
        1 => (format!("L-{}", random.u8(1..=27)), "?".into()),
        2 => ("LW".into(), "?".into()),
        3 => (format!("{}W", random.u8(1..=28)), "?".into()),
        4 | 5 => (numbers(random, 1, 31), "?".into()),
        6 | 7 => ("?".into(), numbers(random, 1, 7)),
        8 => ("?".into(), random.choice([format!("{number}L"), format!("{number}#{nth}")]).unwrap()),
        9 => ("?".into(), random.choice([format!("{name}L"), format!("{name}#{nth}")]).unwrap()),
        _ => ("?".into(), names(random, WEEKDAYS)),
    };
    let (day, weekday): (String, String) = days;
    let time = match random.bool() {
        true => format!("{} {} {}", numbers(random, 0, 59), numbers(random, 0, 59), numbers(random, 0, 23)),
        false => format!("0 {} {}", random.u8(..60), random.u8(..24)),
    };
    let month = if random.bool() { numbers(random, 1, 12) } else { names(random, MONTHS) };
    let year = random.choice(["", "", "", " *", " 2028", " 2027-2031", " 2026/2", " */3"]).unwrap();
    format!("{time} {day} {month} {weekday}{year}")
}

/// With the weekday that the refusal says Quartz means, if there is one.
fn parse(expression: &str) -> Result<Schedule, String> {
    expression.parse().or_else(|refusal: anyhow::Error| {
        let refusal = refusal.to_string();
        let (before, _) = refusal.split_once(" in Quartz").ok_or(&refusal)?;
        let mut fields: Vec<_> = expression.split(' ').collect();
        fields[5] = before.rsplit(' ').next().unwrap();
        fields.join(" ").parse().map_err(|refusal: anyhow::Error| refusal.to_string())
    })
}

#[test]
#[ignore = "needs Java and Quartz: see tests/run.sh"]
fn an_expression_fires_as_in_quartz_or_its_refusal_says_how_to_make_it() {
    let mut random = Rng::with_seed(1);
    let cases: Vec<_> =
        (0..CASES).map(|_| (random.i64(1_790_000_000..1_860_000_000), expression(&mut random))).collect();
    let folder = folder();
    let input = folder.path().join("cases");
    std::fs::write(&input, cases.iter().map(|(from, text)| format!("{from} {text}\n")).collect::<String>())
        .unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/schedulers/Quartz.java");
    let mut java = Command::new("java");
    java.args(["-cp", "/usr/share/java/quartz2.jar", source, &FIRINGS.to_string()]);
    let answers = output_of(java.stdin(File::open(input).unwrap()));
    assert_eq!(answers.lines().count(), CASES);

    let (utc, mut differences) = (TimeZone::UTC, Vec::new());
    for ((from, text), answer) in cases.iter().zip(answers.lines()) {
        let from = Timestamp::from_second(*from).unwrap();
        let time = |second: &str| Timestamp::from_second(second.parse().expect(answer)).unwrap();
        let theirs: Vec<_> = answer.split_whitespace().map(time).collect();
        let schedule = match parse(text) {
            Ok(schedule) => schedule,
            Err(refusal) => {
                assert!(theirs.is_empty() && refusal.contains("never fires"), "{text}: {refusal}");
                continue;
            }
        };
        let next = |time: &Timestamp| schedule.after(*time, &utc).ok();
        let ours: Vec<_> = std::iter::successors(next(&from), next).take(FIRINGS).collect();
        if ours != theirs {
            differences.push(format!("{text} from {from}: {ours:?}, in Quartz {theirs:?}"));
        }
        for pair in ours.windows(2) {
            let just_before = pair[1] - std::time::Duration::from_millis(1);
            assert_eq!(schedule.at_or_before(just_before, &utc).unwrap(), pair[0], "{text}");
            assert_eq!(schedule.at_or_before(pair[1], &utc).unwrap(), pair[1], "{text}");
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
