//! What this host's cron will find: users, programs and variables.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

use super::format::Cron;
use crate::users::User;

pub const CRON_PATH: &[u8] = b"/usr/bin:/bin";

pub fn cron() -> Cron {
    let marks = [
        ("/lib/systemd/system-generators/systemd-crontab-generator", Cron::SystemdCron),
        ("/etc/debian_version", Cron::Debian),
        ("/etc/alpine-release", Cron::Busybox),
    ];
    marks.into_iter().find(|(path, _)| Path::new(path).exists()).map_or(Cron::Cronie, |(_, cron)| cron)
}

pub fn own_name() -> String {
    User::own().map_or_else(|| geteuid().to_string(), |user| user.name.clone())
}

/// The local users' names, other than those that are programs too.
pub fn accounts() -> HashSet<Vec<u8>> {
    let users = fs::read("/etc/passwd").unwrap_or_default();
    let names = users.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b':').next());
    names.filter(|name| !name.is_empty() && !is_program(name, CRON_PATH)).map(Vec::from).collect()
}

pub fn is_program(name: &[u8], search_path: &[u8]) -> bool {
    find_program(name, search_path).is_some()
}

pub fn find_program(name: &[u8], search_path: &[u8]) -> Option<PathBuf> {
    let folders = search_path.split(|byte| *byte == b':').map(|folder| Path::new(OsStr::from_bytes(folder)));
    folders.map(|folder| folder.join(OsStr::from_bytes(name))).find(|path| path.is_file())
}

/// The variables that a job has before its crontab sets any, as lines of `NAME=value`.
pub fn inherited_variables(cron: Cron) -> Vec<u8> {
    match cron {
        // PAM reads this for them.
        Cron::Debian | Cron::Cronie => fs::read("/etc/environment").unwrap_or_default(),
        Cron::Busybox | Cron::SystemdCron => Vec::new(),
        // It passes on its own, which in a container are ours.
        Cron::Supercronic => std::env::vars_os()
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat())
            .collect(),
    }
}
