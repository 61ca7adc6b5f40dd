//! Scripted cases for the rules. Each file in `lock/` and `quorum/` tells one story.
//!
//! A line that begins with `>` is a step, and the indented lines below it are its result. The steps
//! are played again and the results compared, so a broken rule shows as a diff. To add a case, write
//! its steps, run with `CRONLOCK_BLESS=1` to fill in the results, and check them by reading.

mod lock;
mod quorum;

use std::fs;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, Stdio};

/// The script, with the results that `step` gives in place of those that it has.
fn replay(script: &str, mut step: impl FnMut(&[&str]) -> Vec<String>) -> String {
    let mut replayed = String::new();
    for line in script.lines().filter(|line| !line.starts_with(' ')) {
        replayed += &format!("{line}\n");
        if let Some(words) = line.strip_prefix('>') {
            for result in step(&words.split_whitespace().collect::<Vec<_>>()) {
                replayed += &format!("    {result}\n");
            }
        }
    }
    replayed
}

fn diff(path: &Path, replayed: &str) -> String {
    let mut diff = Command::new("diff");
    diff.args(["-U", "8"]).arg(path).arg("-").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut diff = diff.spawn().unwrap();
    diff.stdin.take().unwrap().write_all(replayed.as_bytes()).unwrap();
    String::from_utf8(diff.wait_with_output().unwrap().stdout).unwrap()
}

/// Plays each script of the folder on a new `T`.
fn check<T: Default>(folder: &str, step: fn(&mut T, &[&str]) -> Vec<String>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rules").join(folder);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    let mut diffs = Vec::new();
    for path in paths {
        fastrand::seed(1);
        let (script, mut world) = (fs::read_to_string(&path).unwrap(), T::default());
        // Once a result differs, a later step may be impossible. The diff must still be shown.
        let mut has_panicked = false;
        let replayed = replay(&script, |words| {
            let results = catch_unwind(AssertUnwindSafe(|| step(&mut world, words)));
            has_panicked |= results.is_err();
            results.unwrap_or_else(|_| vec!["this step is impossible".into()])
        });
        if std::env::var_os("CRONLOCK_BLESS").is_some() && !has_panicked {
            fs::write(&path, replayed).unwrap();
        } else if replayed != script {
            diffs.push(diff(&path, &replayed));
        }
    }
    assert!(diffs.is_empty(), "results differ in {} of the scripts:\n{}", diffs.len(), diffs.join("\n"));
}

/// `name=value`, or a bare `name`.
fn option(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap_or((word, ""))
}

#[test]
fn admission_claims_and_the_queue() {
    check("lock", lock::World::step);
}

#[test]
fn the_votes_of_a_quorum() {
    check("quorum", quorum::World::step);
}
