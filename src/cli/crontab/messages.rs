//! What `cronlock crontab` says on standard error.

use std::io::{self, Write};

use crate::crontab::contains;
use crate::crontab::rewrite::{Fate, Rewrite};
use crate::crontab::source::Crontab;
use crate::store::url::without_logins;
use crate::text::printable;

const MOST_NUMBERS: usize = 20;

/// Writes at once. The log would drop what a slow reader has not taken.
pub fn tell(messages: impl IntoIterator<Item = String>) {
    let text: String =
        messages.into_iter().map(|message| format!("cronlock: {}\n", printable(&message))).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn located(crontab: &Crontab, texts: &[(usize, String)]) -> Vec<String> {
    texts
        .iter()
        .map(|(number, text)| format!("{}:{number}: {}", crontab.name, without_logins(text)))
        .collect()
}

/// Accounts for every job of a wrapped crontab. `verb` says what was done with the changed ones.
pub fn summary(crontab: &Crontab, rewrite: &Rewrite, verb: &str) -> String {
    let is_doubtful = |fate: &Fate| matches!(fate, Fate::Doubtful { .. });
    let is_left = |fate: &Fate| matches!(fate, Fate::Passed | Fate::Unfit(_) | Fate::Upkeep(_));
    let others = [
        ("wrapped already:", rewrite.numbers(|fate| *fate == Fate::Done)),
        ("left alone:", rewrite.numbers(is_left)),
        ("left alone for you to decide:", rewrite.numbers(is_doubtful)),
    ];
    let changed = rewrite.changed();
    let mut text = match changed[..] {
        [] => format!("{}: nothing to change", crontab.name),
        _ => format!("{}: {verb} {}", crontab.name, listed(&changed)),
    };
    for (label, numbers) in others.iter().filter(|(_, numbers)| !numbers.is_empty()) {
        text += &format!("; {label} {}", listed(numbers));
    }
    text
}

/// `program` is cronlock's path as a shell word. It is `None` if the crontab has such a line.
pub fn offer_of_watch(crontab: &Crontab, program: &[u8]) -> Option<String> {
    let user = if crontab.format.has_user_field { "root " } else { "" };
    let line = format!("* * * * * {user}{} watch", String::from_utf8_lossy(program));
    (!contains(&crontab.text, b"cronlock watch"))
        .then(|| format!("to be told when a job fails or stops, add this line on every host: {line}"))
}

pub fn counted(lines: usize) -> String {
    if lines == 1 { "1 line".into() } else { format!("{lines} lines") }
}

fn listed(numbers: &[usize]) -> String {
    let shown: Vec<_> = numbers.iter().take(MOST_NUMBERS).map(usize::to_string).collect();
    let more = if numbers.len() > MOST_NUMBERS { ", ..." } else { "" };
    format!("{} ({}{more})", counted(numbers.len()), shown.join(", "))
}
