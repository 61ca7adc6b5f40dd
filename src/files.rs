//! Files that appear whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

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
