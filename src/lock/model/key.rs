//! The name of a lock.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// 1 to 200 bytes of text without control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key(String);

impl Key {
    pub const MAX_BYTES: usize = 200;

    /// Where the namespace's orders are. No job can have this key, and no list of jobs shows it.
    pub fn orders() -> Self {
        Self("\u{1}orders".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() {
            Err("it is empty; is a variable unset?")
        } else if text.len() > Self::MAX_BYTES {
            Err("it is over 200 bytes; choose a shorter one")
        } else if text.contains(char::is_control) {
            Err("it has a control character; was the file saved with CRLF line ends?")
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
