//! The crontabs that this host's cron reads, as far as we may read them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::daemon::Daemon;
use crate::crontab::spool::call_crontab;
use crate::crontab::{Cron, Format};

const SYSTEM_FILE: &str = "/etc/crontab";
const SYSTEM_FOLDER: &str = "/etc/cron.d";
/// Where users' crontabs are on Debian and with busybox, on SUSE, and on Red Hat's systems.
const SPOOLS: [&str; 3] = ["/var/spool/cron/crontabs", "/var/spool/cron/tabs", "/var/spool/cron"];
const MAX_BYTES: u64 = 16 << 20;

pub struct CrontabFile {
    /// Its path, or how else it was read.
    pub name: String,
    pub text: Vec<u8>,
    pub format: Format,
    /// Whose jobs they are, where the lines do not say and the file's name does.
    pub user: Option<String>,
}

#[derive(Default)]
pub struct Crontabs {
    pub files: Vec<CrontabFile>,
    /// There is a crontab, or a folder of them, that we may not read.
    pub is_incomplete: bool,
    /// A folder of users' crontabs is closed to us, so that ours takes crontab(1) to read.
    has_closed_spool: bool,
}

impl Crontabs {
    /// All that this user can read of them, its own included.
    pub fn of_host() -> Self {
        let daemon = Daemon::running().unwrap_or_else(Daemon::usual);
        let mut crontabs = Self::read_files(&daemon);
        crontabs.add_own(&daemon);
        crontabs
    }

    /// Those that can be read without starting a process.
    pub(super) fn read_files(daemon: &Daemon) -> Self {
        let (mut crontabs, cron) = (Self::default(), daemon.cron);
        let (system, users) = (Format { cron, has_user_field: true }, Format { cron, has_user_field: false });
        if cron.is_vixie() {
            crontabs.add_file(SYSTEM_FILE.as_ref(), system, None);
            for path in crontabs.list(SYSTEM_FOLDER.as_ref()).unwrap_or_default() {
                if is_heeded(&path, cron) {
                    crontabs.add_file(&path, system, None);
                }
            }
        }
        let spools = match daemon.named_crontabs() {
            Some(file) if cron == Cron::Supercronic => {
                crontabs.add_file(&file, users, None);
                Vec::new()
            }
            Some(folder) => vec![folder],
            None => SPOOLS.map(PathBuf::from).into(),
        };
        for spool in spools {
            let paths = crontabs.list(&spool);
            crontabs.has_closed_spool |= paths.is_none();
            for path in paths.unwrap_or_default() {
                crontabs.add_file(&path, users, path.file_name().map(|name| name.to_string_lossy().into()));
            }
        }
        crontabs
    }

    /// Adds our own crontab, if it takes crontab(1) to read it. Returns whether it did.
    pub(super) fn add_own(&mut self, daemon: &Daemon) -> bool {
        if !self.has_closed_spool {
            return false;
        }
        let Ok(text) = call_crontab(None, "-l", Stdio::null()) else { return false };
        let format = Format { cron: daemon.cron, has_user_field: false };
        self.files.push(CrontabFile { name: "crontab".into(), text, format, user: None });
        true
    }

    /// The files in a folder, in order. `None` if it is closed to us.
    fn list(&mut self, folder: &Path) -> Option<Vec<PathBuf>> {
        match fs::read_dir(folder) {
            Ok(entries) => {
                let files = entries
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_symlink()));
                let mut paths: Vec<_> = files.map(|entry| entry.path()).collect();
                paths.sort();
                Some(paths)
            }
            Err(error) => (!self.note(&error)).then(Vec::new),
        }
    }

    fn add_file(&mut self, path: &Path, format: Format, user: Option<String>) {
        let mut text = Vec::with_capacity(4096);
        match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text)) {
            Ok(_) => self.files.push(CrontabFile { name: path.display().to_string(), text, format, user }),
            Err(error) => self.has_closed_spool |= self.note(&error) && user.is_some(),
        }
    }

    /// Returns whether the error was a refusal.
    fn note(&mut self, error: &io::Error) -> bool {
        let is_refusal = error.kind() == ErrorKind::PermissionDenied;
        self.is_incomplete |= is_refusal;
        is_refusal
    }
}

/// Cron passes over what editors and package managers leave in /etc/cron.d.
fn is_heeded(path: &Path, cron: Cron) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    match cron {
        Cron::Debian => name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)),
        _ => {
            let endings: [&[u8]; 4] = [b"~", b".rpmsave", b".rpmorig", b".rpmnew"];
            !matches!(name, [b'.' | b'#', ..]) && !endings.iter().any(|ending| name.ends_with(ending))
        }
    }
}
