//! Passwords, and the files that they come from.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::mask;

/// Cloud providers' login tokens take a few thousand bytes.
const MAX_BYTES: usize = 64 << 10;

/// Text that must not be shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    text: String,
    /// Where it came from, if that can be read again. A pipe cannot.
    file: Option<PathBuf>,
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        mask::remember(&text);
        Self { text, file: None }
    }

    /// The first line of a file.
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { text: first_line(path)?, file: path.is_file().then(|| path.into()) })
    }

    /// Makes the password in a file known to [`mask`], if it can be read without using it up.
    pub fn remember_file(path: &Path) {
        if path.is_file() {
            let _ = first_line(path);
        }
    }

    /// The text as it was at the start.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The text to log in with. Its file is read again, since the password may have been rotated.
    /// A file that is missing or empty is probably being rewritten, so then the old text is tried.
    pub fn current(&self) -> String {
        self.file.as_deref().and_then(|path| first_line(path).ok()).unwrap_or_else(|| self.text.clone())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

fn first_line(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| BufReader::new(file.take(MAX_BYTES as u64 + 1)).read_line(&mut text))
        .with_context(|| format!("cannot read the password file {}", path.display()))?;
    ensure!(
        text.len() <= MAX_BYTES,
        "the first line of {} is over 64 KiB; is it the right file?",
        path.display()
    );
    let line = text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
    ensure!(!line.is_empty(), "{} has no password on its first line", path.display());
    mask::remember(line);
    Ok(line.into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_login_uses_what_the_file_holds_now() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "old\r\nmore").unwrap();
        let secret = Secret::read(file.path()).unwrap();
        fs::write(&file, "").unwrap();
        assert_eq!(secret.current(), "old");
        fs::write(&file, "new\n").unwrap();
        assert_eq!((secret.expose(), &*secret.current()), ("old", "new"));
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(Secret::read("/dev/zero".as_ref()).unwrap_err().to_string().contains("over 64 KiB"));
    }
}
