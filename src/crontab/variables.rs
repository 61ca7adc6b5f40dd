//! The lines of a crontab that set variables.

use super::bytes::is_blank;

/// The variables that bear on how a line is fired, run or locked. Others are passed over.
pub const VARIABLES: [&str; 10] = [
    "SHELL",
    "PATH",
    "HOME",
    "CRON_TZ",
    "RANDOM_DELAY",
    "CRONLOCK_BACKEND",
    "CRONLOCK_CONFIG",
    "CRONLOCK_HOST",
    "CRONLOCK_NAMESPACE",
    "CRONLOCK_NODE",
];

/// The values of [`VARIABLES`] at one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variables<'a>([Option<&'a [u8]>; VARIABLES.len()]);

impl<'a> Variables<'a> {
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        VARIABLES.iter().zip(self.0).find(|(known, _)| **known == name)?.1
    }

    pub fn set(&mut self, name: &[u8], value: &'a [u8]) {
        if let Some((_, slot)) = VARIABLES.iter().zip(&mut self.0).find(|(known, _)| known.as_bytes() == name)
        {
            *slot = Some(value);
        }
    }

    /// These, and those of `weaker` that are not among them.
    pub fn over(mut self, weaker: Self) -> Self {
        self.0.iter_mut().zip(weaker.0).for_each(|(own, other)| *own = own.or(other));
        self
    }
}

/// The name and value of a line such as `MAILTO = "ops"`.
pub fn assignment(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = line.split_at(line.iter().position(|byte| *byte == b'=')?);
    let name = name.trim_ascii();
    let is_quoted = matches!(name, [b'"', .., b'"']);
    let value = match rest[1..].trim_ascii() {
        [b'"', value @ .., b'"'] | [b'\'', value @ .., b'\''] => value,
        value => value,
    };
    (!name.is_empty() && !name.starts_with(b"#") && (is_quoted || !name.iter().any(is_blank)))
        .then_some((name, value))
}
