//! Which of this host's files belong to a system package.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::host::find_program;
use super::shell::is_plain;

/// Each succeeds if a package owns the path after it.
const QUERIES: [(&str, &[&str]); 3] =
    [("dpkg-query", &["--search"]), ("rpm", &["--query", "--file"]), ("apk", &["info", "--who-owns"])];

/// It remembers its answers, as each takes a search of the package database.
#[derive(Default)]
pub struct Packages(RefCell<HashMap<PathBuf, bool>>);

impl Packages {
    pub fn own(&self, path: &Path) -> bool {
        // dpkg would read *, ? and [ as a pattern.
        is_plain(path.as_os_str().as_bytes())
            && *self.0.borrow_mut().entry(path.into()).or_insert_with(|| is_owned(path))
    }

    /// Only the system's own folders count: a firm may well package its application for /opt.
    pub fn own_program(&self, program: &[u8], search_path: &[u8]) -> bool {
        let Some(path) = find_program(program, search_path) else { return false };
        let name = path.strip_prefix("/usr").or_else(|_| path.strip_prefix("/")).unwrap_or(&path);
        let is_system =
            name.iter().next().is_some_and(|top| ["bin", "sbin", "lib"].map(OsStr::new).contains(&top));
        // Where /bin is a link to /usr/bin, a package lists its program under either.
        is_system && ["/usr", "/"].iter().any(|root| self.own(&Path::new(root).join(name)))
    }
}

fn is_owned(path: &Path) -> bool {
    QUERIES.iter().any(|(manager, arguments)| {
        let mut query = Command::new(manager);
        query.args(*arguments).arg(path).stdin(Stdio::null());
        query.output().is_ok_and(|output| output.status.success())
    })
}
