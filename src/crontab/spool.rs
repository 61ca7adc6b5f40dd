//! A user's own crontab, which only crontab(1) may read and write.

use std::process::{Command, Stdio};

use anyhow::{anyhow, bail};

use super::bytes::contains;

/// Gives what it prints. A user with no crontab has an empty one.
pub fn call_crontab(user: Option<&str>, action: &str, input: Stdio) -> anyhow::Result<Vec<u8>> {
    let mut command = Command::new("crontab");
    command.args(user.into_iter().flat_map(|user| ["-u", user])).arg(action).env("LC_ALL", "C").stdin(input);
    let output =
        command.output().map_err(|error| anyhow!("crontab(1): {error}; install cron, or name a file"))?;
    let says = |text: &str| contains(&output.stderr, text.as_bytes());
    // The second wording is busybox's.
    let has_none = action == "-l" && (says("no crontab for") || (says("can't open") && says("No such file")));
    if !output.status.success() && !has_none {
        let words = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        bail!("crontab(1) says: {words}");
    }
    Ok(output.stdout)
}
