//! What keeps release 0.1.1 out of a namespace that has moved.
//!
//! That release reads nothing but the key that it runs. So for a key that the store has never seen,
//! only the store itself can stop it, by refusing to create the key.

use crate::digest::digest;

/// MySQL's limit on the text of an error.
const LONGEST_TEXT: usize = 128;

/// The text that a store refuses with, if it can give one. It needs no quoting in SQL.
#[derive(Clone, Debug)]
pub struct Seal(String);

impl Seal {
    pub fn new(text: &str) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || " ,.:/_+-[]".contains(c) { c } else { '_' };
        Self(text.chars().take(LONGEST_TEXT).map(plain).collect())
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// How the name of every seal's trigger starts.
    pub(super) const TRIGGERS: &str = "cronlock_seal_";

    pub(super) fn trigger_of(namespace: &str) -> String {
        format!("{}{}", Self::TRIGGERS, digest(namespace.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_cannot_leave_its_quotes() {
        assert_eq!(Seal::new("sqlite:///a'b\\c$$;\n\u{e9}").text(), "sqlite:///a_b_c_____");
        assert_eq!(Seal::new(&"x".repeat(500)).text().len(), LONGEST_TEXT);
    }
}
