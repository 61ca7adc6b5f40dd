//! Seeded damage to what our own parsers read. `FUZZ_ROUNDS` asks for more than the default.

use std::future::pending;
use std::time::Duration;

use cronlock::fleet::Fleet;
use cronlock::lock::{Acquired, Link, Lock, Outcome, Report, Request};
use cronlock::schedule::Schedule;
use cronlock::store::memory::Memory;
use cronlock::store::open::opener;
use cronlock::store::url::redact;
use cronlock::store::{Change, Store, Version};
use cronlock::timing::Timing;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{request, rows};
use crate::support::cli::Site;
use crate::support::store::access;

fn seeds() -> impl Iterator<Item = Rng> {
    (0..std::env::var("FUZZ_ROUNDS").map_or(2000, |text| text.parse().unwrap())).map(Rng::with_seed)
}

/// Inserts, removes and repeats a few bytes.
fn damage(text: &[u8], random: &mut Rng) -> Vec<u8> {
    const BYTES: &[u8] = b"@:/?&=,%#[]{}()<>|;$`'\"\\*-~ \t\r\n09aL\0\xc3\xa9\xff";
    let mut text = text.to_vec();
    for _ in 0..random.u8(1..4) {
        let start = random.usize(..=text.len());
        let end = random.usize(start..=text.len().min(start + 6));
        let piece = [vec![*random.choice(BYTES).unwrap()], Vec::new(), text[start..end].repeat(5)];
        text.splice(start..if random.bool() { start } else { end }, random.choice(piece).unwrap());
    }
    text
}

#[test]
fn a_damaged_url_is_refused_or_taken_without_showing_its_password() {
    let shapes = [
        ("redis://me:", "@h:1/2?db=3"),
        ("redis+sentinel://:", "@a:1,b/m?sentinel_user=x"),
        ("postgres://me:", "@[::1]:5,b/db?sslmode=disable"),
        ("mysql://me:", "@h/db"),
        ("zk://me:", "@a,b/root"),
        ("etcd://me:", "@a:1/p"),
        ("s3://me:", "@b/p?endpoint=http://h:1&region=r"),
    ];
    let mut refused = 0;
    for mut random in seeds() {
        // Damage to the password's own text is what people cause, by not encoding it.
        let (before, after) = random.choice(shapes).unwrap();
        let mut damaged =
            |text: &str| String::from_utf8_lossy(&damage(text.as_bytes(), &mut random)).into_owned();
        let url = format!("{before}{}hunter2{}{after}", damaged("12"), damaged("x"));
        let error = opener(&url, &access("n")).err().map(|error| format!("{error:#}"));
        refused += usize::from(error.is_some());
        assert!(
            !format!("{} {error:?}", redact(&url)).contains("hunter2"),
            "{url:?} gave {} and {error:?}",
            redact(&url)
        );
        drop(opener(&damaged(&url), &access("n")));
    }
    assert!(refused > 100);
}

#[test]
fn a_damaged_schedule_is_refused_or_fires() {
    let now = "2027-06-15T12:34:56Z".parse().unwrap();
    for mut random in seeds() {
        let text = damage(
            random.choice(["*/5 1-3 1,15 jan-mar mon", "0 30 2 * * 7", "@daily"]).unwrap().as_bytes(),
            &mut random,
        );
        if let Ok(schedule) = String::from_utf8_lossy(&text).parse::<Schedule>() {
            assert!(
                schedule.firing_for(now, &jiff::tz::TimeZone::UTC).unwrap() < now + Duration::from_secs(5),
                "{schedule}"
            );
        }
    }
}

#[test]
fn a_damaged_crontab_is_checked_and_wrapped_without_loss() {
    let lines = [
        "0~29 4 * * mon cd /x && A=b ./job 'a b' \"$(date +\\%F)\" >> log 2>&1 & # note",
        "@daily if [ -x f ]; then f | g; fi%input",
        "*/5 * * * * /bin/cronlock run --key k --schedule '*/5 * * * *' -c 'x; y' || { z; }",
        "SHELL = \"/bin/bash\"",
    ];
    let (site, mut damaged) = (
        Site::local(),
        seeds().map(|mut random| damage(random.choice(lines).unwrap().as_bytes(), &mut random)).peekable(),
    );
    while damaged.peek().is_some() {
        let text =
            damaged.by_ref().take(1000).filter(|line| !line.contains(&0)).collect::<Vec<_>>().join(&b'\n');
        site.write("crontab", &text);
        for kind in ["debian", "cronie", "busybox", "supercronic"] {
            site.call(&format!("crontab check --cron {kind} crontab")).exits(1);
            site.shell(&format!("cronlock crontab wrap --all --cron {kind} crontab > wrapped; cronlock crontab unwrap --all --cron {kind} wrapped > back"));
            assert!(
                site.read("wrapped").len() > text.len() && std::fs::read(site.path("back")).unwrap() == text
            );
        }
    }
}

/// Replaces one value, at any depth, with an extreme or one of another type.
fn damage_json(value: &mut Value, random: &mut Rng) {
    let extremes = match value {
        Value::Object(fields) if !fields.is_empty() && random.u8(..12) > 0 => {
            let place = random.usize(..fields.len());
            return damage_json(fields.values_mut().nth(place).unwrap(), random);
        }
        Value::Array(items) if !items.is_empty() && random.u8(..12) > 0 => {
            return damage_json(&mut items[0], random);
        }
        Value::Number(_) => json!([0, 1, u32::MAX, u64::MAX - 1, u64::MAX]),
        Value::String(_) => {
            json!(["", "\u{1b}", "9999-12-30T00:00:00Z", "-009999-01-03T00:00:00Z", "running", "shared"])
        }
        _ => json!([null, [], {}, true, -1, "x"]),
    };
    *value = random.choice(extremes.as_array().unwrap()).unwrap().clone();
}

#[tokio::test(start_paused = true)]
async fn damaged_records_are_refused_or_used() {
    let sample = |row: Vec<String>| {
        Some((
            row[0].strip_prefix("/cronlock/sample/k")?.replace("/entries/", ""),
            serde_json::from_str(&row[1]).ok()?,
        ))
    };
    let records: Vec<(String, Value)> = rows(include_str!("1/zookeeper.jsonl")).filter_map(sample).collect();
    let (mut ran, mut refused) = (0, 0);
    for mut random in seeds() {
        let mut records = records.clone();
        for _ in 0..random.u8(1..4) {
            let place = if random.bool() { 0 } else { random.usize(..records.len()) };
            damage_json(&mut records[place].1["value"], &mut random);
        }
        let mut texts = records.into_iter().map(|(name, value)| (name, value.to_string()));
        let mut memory = Memory::starting_at(jiff::Timestamp::now());
        let change = Change { state: texts.next().unwrap().1, put: texts.collect(), ..Change::default() };
        memory.commit("k", Version::ABSENT, &change).await.unwrap();

        let mut link = Link::new(
            Box::new(memory.clone()),
            "k".parse().unwrap(),
            Timing::new(Duration::from_secs(1), Duration::from_secs(1)),
        );
        assert_eq!(Fleet::read(&mut link).await.unwrap().outlines.len(), 1);
        drop(link.history(100, |_| true).await);
        for request in [request(), Request { claim: None, ..request() }] {
            match Lock::new(request).acquire(&mut link, uuid::Uuid::new_v4(), pending()).await {
                Ok(Acquired::Held(held)) => {
                    ran += usize::from(
                        held.release(&Report::new(Outcome::Failed, 1, Duration::ZERO)).await.is_ok(),
                    )
                }
                Ok(_) => {}
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran > 100 && refused > 100, "{ran} ran and {refused} were refused");
}
