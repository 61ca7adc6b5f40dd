//! Short names for long or secret text.

use std::fmt::Write;

/// 32 hexadecimal digits that stand for `bytes`, alike on every host and in every release.
pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().iter().take(16).fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
