//! All the variables that cron gives a line.

use std::os::unix::ffi::OsStrExt;

use super::format::Cron;
use super::host::{CRON_PATH, inherited_variables};
use super::variables::assignment;
use crate::users::User;

/// For the line with this `number` in the crontab `text`. Later ones override earlier ones.
pub fn environment(text: &[u8], number: usize, cron: Cron, user: &User) -> Vec<(Vec<u8>, Vec<u8>)> {
    let inherited = inherited_variables(cron);
    let locale = if cron == Cron::Debian { std::fs::read("/etc/default/locale").ok() } else { None };
    let locale = locale.unwrap_or_default();

    let mut all: Vec<(&[u8], &[u8])> = vec![(b"PATH", CRON_PATH)];
    all.extend(assignments(&inherited, usize::MAX).chain(assignments(&locale, usize::MAX)));
    all.extend([(&b"SHELL"[..], &b"/bin/sh"[..]), (b"HOME", user.home.as_os_str().as_bytes())]);
    let lines_heeded = if cron == Cron::Supercronic { usize::MAX } else { number };
    let is_heeded = |name: &[u8]| cron != Cron::Busybox || matches!(name, b"SHELL" | b"PATH");
    for (name, value) in assignments(text, lines_heeded).filter(|(name, _)| is_heeded(name)) {
        // Debian's cron drops blanks at the end even inside quotes.
        all.push((name, if cron == Cron::Debian { value.trim_ascii_end() } else { value }));
    }
    all.push((b"LOGNAME", user.name.as_bytes()));
    if cron != Cron::Debian {
        all.push((b"USER", user.name.as_bytes()));
    }
    all.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn assignments(text: &[u8], lines: usize) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(|byte| *byte == b'\n').take(lines).filter_map(assignment)
}
