//! Where a crontab comes from, and how it is put back.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;

use super::format::{Cron, Format};
use super::host;
use super::packages::Packages;
use super::spool::call_crontab;
use crate::exit::{Exit, OrExit, Result};
use crate::files::{FileAccess, create_folder, folder_of, stage};

const MAX_BYTES: u64 = 16 << 20;
const BACKUPS: &str = ".local/state/cronlock/backups";
const CHANGED: &str = "it was changed meanwhile, so nothing was written; run this again";

#[derive(Clone)]
pub enum CrontabPlace {
    /// Absolute, and as it was named: it may be a link.
    File(PathBuf),
    StandardInput,
    /// Behind crontab(1), with the user to ask for.
    Spool(Option<String>),
}

#[derive(Clone)]
pub struct Crontab {
    pub place: CrontabPlace,
    /// For messages.
    pub name: String,
    pub text: Vec<u8>,
    pub format: Format,
    /// Nothing said whether it has a user field.
    pub is_format_assumed: bool,
    /// Whose jobs they are, if it has none.
    pub owner: String,
    /// This host's cron reads it, so this host's users and files are the ones that count.
    pub is_installed: bool,
}

impl Crontab {
    /// `file` is `-` for standard input, and None for the crontab of `user`. `is_system` says that
    /// it has a user field, wherever it is.
    pub fn read(
        file: Option<&Path>,
        user: Option<&str>,
        is_system: bool,
        cron: Option<Cron>,
    ) -> Result<Self> {
        let (place, name) = match file {
            None => (CrontabPlace::Spool(user.map(String::from)), "crontab".into()),
            Some(path) if path == Path::new("-") => (CrontabPlace::StandardInput, "stdin".into()),
            Some(path) => {
                (CrontabPlace::File(path::absolute(path).or_exit(Exit::Usage)?), path.display().to_string())
            }
        };
        let text = place.read().with_context(|| format!("cannot read {name}")).or_exit(Exit::Config)?;
        let paths = match &place {
            CrontabPlace::File(path) => [path.clone()].into_iter().chain(fs::canonicalize(path)).collect(),
            _ => Vec::new(),
        };
        let is_in_etc =
            paths.iter().any(|path| path == Path::new("/etc/crontab") || path.starts_with("/etc/cron.d"));
        let spooled = paths
            .iter()
            .find(|path| path.starts_with("/var/spool/cron") || path.starts_with("/etc/crontabs"));
        let owner = user.map(String::from).or_else(|| Some(spooled?.file_name()?.to_string_lossy().into()));
        let is_installed = is_in_etc || spooled.is_some() || file.is_none();
        let cron = cron.unwrap_or_else(host::cron);
        Ok(Self {
            format: Format { cron, has_user_field: is_system || (is_in_etc && cron.is_vixie()) },
            is_format_assumed: !is_installed && !is_system && user.is_none(),
            owner: owner.unwrap_or_else(host::own_name),
            is_installed,
            place,
            name,
            text,
        })
    }

    /// /etc/crontab does not count: a package brings it, but people add their own jobs to it.
    pub fn is_packaged(&self, packages: &Packages) -> bool {
        matches!(&self.place, CrontabPlace::File(path) if path.starts_with("/etc/cron.d") && packages.own(path))
    }

    /// Gives the path of the backup, which is kept under `home`.
    pub fn replace(&self, new: &[u8], home: Option<&Path>) -> Result<PathBuf> {
        let backup = self
            .back_up(home)
            .context("cannot make a backup, so nothing was written")
            .or_exit(Exit::Config)?;
        let result = match &self.place {
            CrontabPlace::File(path) => self.replace_file(path, new),
            CrontabPlace::Spool(user) => self.install(user.as_deref(), new),
            CrontabPlace::StandardInput => Err(anyhow!("it is not a file")),
        };
        result.with_context(|| format!("cannot write {}", self.name)).or_exit(Exit::Config)?;
        Ok(backup)
    }

    /// Not beside the file, where cron would run its lines too.
    fn back_up(&self, home: Option<&Path>) -> anyhow::Result<PathBuf> {
        let folder = home.context("this user has no home folder; set HOME")?.join(BACKUPS);
        create_folder(&folder, 0o700).with_context(|| folder.display().to_string())?;
        let name = Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy();
        let prefix = format!("{name:.50}-{}-", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let mut file = tempfile::Builder::new().prefix(&prefix).tempfile_in(&folder)?;
        file.write_all(&self.text)?;
        file.as_file().sync_all()?;
        Ok(file.keep()?.1)
    }

    fn replace_file(&self, path: &Path, new: &[u8]) -> anyhow::Result<()> {
        let path = fs::canonicalize(path)?;
        let old = fs::metadata(&path)?;
        ensure!(old.is_file(), "it is not a regular file");
        ensure!(old.nlink() == 1, "it has other hard links, which would keep the old text; remove them");
        let access = FileAccess { mode: old.mode() & 0o7777, owner: Some(old.uid()), group: Some(old.gid()) };
        let staged = stage(&path, new, access)
            .context("it takes the right to write its folder and to keep its owner")?;
        // The lock keeps out another cronlock. An editor takes none, so look as late as possible.
        let folder = File::open(folder_of(&path))?;
        ensure!(
            !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)),
            "its folder is locked; try again"
        );
        ensure!(self.place.read()? == self.text, CHANGED);
        staged.persist(&path)?;
        Ok(folder.sync_all()?)
    }

    fn install(&self, user: Option<&str>, new: &[u8]) -> anyhow::Result<()> {
        // Were it a pipe and we were killed, crontab would install the half that it had.
        let mut input = tempfile::tempfile()?;
        input.write_all(new)?;
        input.rewind()?;
        ensure!(self.place.read()? == self.text, CHANGED);
        call_crontab(user, "-", input.into()).map(drop)
    }
}

impl CrontabPlace {
    fn read(&self) -> anyhow::Result<Vec<u8>> {
        let input: Box<dyn Read> = match self {
            Self::File(path) => Box::new(File::open(path)?),
            Self::StandardInput => Box::new(io::stdin()),
            Self::Spool(user) => {
                Box::new(io::Cursor::new(call_crontab(user.as_deref(), "-l", Stdio::null())?))
            }
        };
        let mut text = Vec::new();
        input.take(MAX_BYTES + 1).read_to_end(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is over 16 MiB; is it the right file?");
        ensure!(
            !text.contains(&0),
            "it has NUL bytes, which cron cannot read; if it is UTF-16, save it as UTF-8"
        );
        ensure!(
            text.contains(&b'\n') || !text.trim_ascii_end().contains(&b'\r'),
            "its lines end in CR; save it with LF"
        );
        Ok(text)
    }
}
