//! What makes cron drop a file, other than its lines.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::crontab::Cron;
use crate::crontab::source::{Crontab, CrontabPlace};

/// For a line that it cannot read.
pub fn what_cron_drops(crontab: &Crontab) -> &'static str {
    match crontab.format.cron {
        Cron::Debian | Cron::Supercronic => "drops the whole file",
        Cron::Cronie | Cron::Busybox | Cron::SystemdCron => "drops this line",
    }
}

/// A last line without its newline, by its number.
pub fn unfinished_line(crontab: &Crontab) -> Option<(usize, String)> {
    let last = crontab.text.rsplit(|byte| *byte == b'\n').next()?.trim_ascii();
    (matches!(crontab.format.cron, Cron::Debian | Cron::Cronie)
        && !last.is_empty()
        && !last.starts_with(b"#"))
    .then(|| {
        let number = crontab.text.split(|byte| *byte == b'\n').count();
        let fix = "add one, minding that this wakes jobs that have not been running";
        (number, format!("cron {}: there is no newline at its end; {fix}", what_cron_drops(crontab)))
    })
}

/// Faults in the name, owner and mode of a system crontab that is in place.
pub fn faults(crontab: &Crontab) -> Vec<String> {
    let CrontabPlace::File(path) = &crontab.place else { return Vec::new() };
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_ignored = match crontab.format.cron {
        Cron::Debian => !name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)),
        _ => {
            let endings = ["~", ".rpmsave", ".rpmorig", ".rpmnew"];
            matches!(name, [b'.' | b'#', ..])
                || endings.iter().any(|ending| name.ends_with(ending.as_bytes()))
        }
    };
    let is_in_cron_d = path.parent().and_then(Path::file_name).is_some_and(|folder| folder == "cron.d");
    let file = fs::metadata(path).ok().filter(|_| crontab.is_installed && crontab.format.has_user_field);
    let is_foreign =
        |file: &fs::Metadata| file.uid() != 0 || fs::symlink_metadata(path).is_ok_and(|link| link.uid() != 0);
    let faults = [
        (is_in_cron_d && is_ignored, "its name is not allowed in cron.d; use only letters, digits, _ and -"),
        (file.as_ref().is_some_and(is_foreign), "root does not own it; use chown root"),
        (file.is_some_and(|file| file.mode() & 0o022 != 0), "others than root may write it; use chmod 644"),
    ];
    faults
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| format!("cron drops the whole file: {text}"))
        .collect()
}
