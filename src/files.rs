//! Files that appear whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use tempfile::NamedTempFile;

/// Who may use a file. An owner or group that is not given is ours.
#[derive(Clone, Copy)]
pub struct FileAccess {
    pub mode: u32,
    pub owner: Option<u32>,
    pub group: Option<u32>,
}

impl FileAccess {
    pub const PRIVATE: Self = Self { mode: 0o600, owner: None, group: None };
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A file that is on the disk and ready to be renamed to `path`. Its name starts with a dot, so
/// that cron does not read it meanwhile.
pub fn stage(path: &Path, content: &[u8], access: FileAccess) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(".cronlock-").tempfile_in(folder_of(path))?;
    file.write_all(content)?;
    fchown(&file, access.owner, access.group)?;
    file.as_file().set_permissions(Permissions::from_mode(access.mode))?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Creates what is missing of a folder with this mode, whatever the umask.
pub fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(mode)))
}

/// This user's folder for what cronlock keeps on this host. Its place depends on the user's id
/// alone, so that a shell, cron and a service all find it, whether or not there is a home.
pub fn private_folder_path() -> PathBuf {
    PathBuf::from(format!("/var/tmp/cronlock-{}", geteuid()))
}

/// The same, made if it is missing.
pub fn private_folder() -> io::Result<PathBuf> {
    let folder = private_folder_path();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    // It stands where anyone could have made it first.
    let found = fs::symlink_metadata(&folder)?;
    if found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0 {
        Ok(folder)
    } else {
        Err(io::Error::other(format!(
            "others can write to its folder; remove {}, or name another backend",
            folder.display()
        )))
    }
}
