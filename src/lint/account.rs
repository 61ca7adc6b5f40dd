//! A job's user, and what that user may read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, geteuid};

use crate::config::file as config;
use crate::users::User;

pub struct Account {
    pub home: PathBuf,
    uid: u32,
    groups: Vec<Gid>,
}

impl Account {
    pub fn named(name: &[u8]) -> Option<Self> {
        let user = User::named(str::from_utf8(name).ok()?)?;
        let groups = user.groups()?;
        let home = config::home().filter(|_| user.uid == geteuid()).unwrap_or(user.home);
        Some(Self { home, uid: user.uid.as_raw(), groups })
    }

    /// By owners and modes. Access control lists are not read.
    pub fn may_read(&self, path: &Path) -> bool {
        let allows = |path: &Path, bit: u32| {
            fs::metadata(path).ok().is_none_or(|file| {
                let is_member = self.groups.contains(&Gid::from_raw(file.gid()));
                let shift = if file.uid() == self.uid { 6 } else { 3 * u32::from(is_member) };
                file.mode() >> shift & bit != 0
            })
        };
        self.uid == 0 || (allows(path, 0o4) && path.ancestors().skip(1).all(|folder| allows(folder, 0o1)))
    }
}
