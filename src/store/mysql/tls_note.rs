//! What this host has learnt of whether a server has TLS.
//!
//! The driver learns that a server lacks it only by hanging up, which the server logs, and counts
//! towards blocking the host. So the first process to try leaves a note, and the others wait for it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use crate::digest::digest;
use crate::files::private_folder;

const LACKS_TLS: &str = "plain";
const HAS_TLS: &str = "tls";
/// The wait is short, as the first process may have met a server that hangs.
const TRIES: u32 = 50;
const PAUSE: Duration = Duration::from_millis(10);

pub struct TlsNote {
    file: File,
    text: String,
}

impl TlsNote {
    /// `None` if this host can keep no note.
    pub fn of(host: &str, port: u16) -> Option<Self> {
        let file = File::options().read(true).append(true).create(true).open(path(host, port)?).ok()?;
        let mut note = Self { file, text: String::new() };
        for _ in 0..TRIES {
            let is_first = note.file.try_lock().is_ok();
            note.file.read_to_string(&mut note.text).ok()?;
            if is_first && !note.text.is_empty() {
                note.file.unlock().ok()?;
            }
            if is_first || !note.text.is_empty() {
                break;
            }
            thread::sleep(PAUSE);
        }
        Some(note)
    }

    pub fn says_plain(&self) -> bool {
        self.text.starts_with(LACKS_TLS)
    }

    pub fn write(mut self, has_tls: bool) {
        let text = if has_tls { HAS_TLS } else { LACKS_TLS };
        if !self.text.starts_with(text) {
            let _ = self.file.set_len(0).and_then(|()| self.file.write_all(text.as_bytes()));
        }
    }

    pub fn forget(host: &str, port: u16) {
        let _ = path(host, port).map(fs::remove_file);
    }
}

fn path(host: &str, port: u16) -> Option<PathBuf> {
    Some(private_folder().ok()?.join(format!("mysql-{}", digest(format!("{host}:{port}").as_bytes()))))
}
