//! The calls of `cronlock run` in a line, and what of the line they leave outside the lock.

use super::bytes::base_name;
use super::shell::{Command, Item, Script, Word};

/// What may run on every host beside a call, as it does none of the job's work.
const HARMLESS: [&[u8]; 13] = [
    b"", b"cd", b".", b"source", b"export", b"set", b"unset", b"umask", b"ulimit", b"true", b":", b"exit",
    b"wait",
];

pub struct Call<'a> {
    /// The command that it is in, which may start with `nice`, variables or the like.
    pub command: &'a Command,
    pub program: &'a Word,
    /// From `run` on.
    pub arguments: &'a [Word],
    /// The words after `run` other than the key and the job.
    pub flags: Vec<&'a Word>,
    /// Only if it is written in one of the usual ways.
    pub key: Option<&'a [u8]>,
    /// The text after `-c`.
    pub text: Option<&'a Word>,
    /// The words after `--`.
    pub argv: &'a [Word],
}

impl<'a> Call<'a> {
    /// The calls in a command, from the outermost in. Deeper ones than anyone writes are passed over.
    pub fn all_in(command: &'a Command) -> impl Iterator<Item = Self> {
        std::iter::successors(Self::find(command, &command.words), |outer| Self::find(command, outer.argv))
            .take(8)
    }

    fn find(command: &'a Command, words: &'a [Word]) -> Option<Self> {
        let starts =
            |pair: &[Word]| base_name(&pair[0].value).starts_with(b"cronlock") && pair[1].value == b"run";
        let (program, arguments) = words[words.windows(2).position(starts)?..].split_first()?;
        let mut call =
            Self { command, program, arguments, flags: Vec::new(), key: None, text: None, argv: &[] };
        let mut rest = arguments[1..].iter();
        while let Some(word) = rest.next() {
            let has_next = !rest.as_slice().is_empty();
            match &word.value[..] {
                b"--" => {
                    call.argv = rest.as_slice();
                    break;
                }
                b"--key" | b"-k" if has_next && call.key.is_none() => {
                    call.key = rest.next().map(|key| &key.value[..])
                }
                b"--command" | b"-c" if has_next && call.text.is_none() => call.text = rest.next(),
                flag if flag.starts_with(b"--key=") && call.key.is_none() => {
                    call.key = flag.strip_prefix(b"--key=")
                }
                _ => call.flags.push(word),
            }
        }
        Some(call)
    }

    /// What follows a flag, as the next word or after `=`.
    pub fn value_of(&self, flag: &str) -> Option<&'a [u8]> {
        self.flags.iter().enumerate().find_map(|(place, word)| {
            match word.value.strip_prefix(flag.as_bytes())? {
                [] => Some(&self.flags.get(place + 1)?.value[..]),
                rest => rest.strip_prefix(b"="),
            }
        })
    }

    /// Its job, if that is shell text.
    pub fn script(&self) -> Option<Script> {
        let text = match self.argv {
            [shell, flag, text] if shell.value.ends_with(b"sh") && flag.value == b"-c" => Some(text),
            _ => self.text,
        };
        Script::parse(text?.value.clone())
    }
}

/// Says what a script that calls cronlock does outside the lock, if that matters.
pub fn outside_the_lock(script: &Script) -> Option<String> {
    let is_call = |command: &Command| Call::all_in(command).next().is_some();
    let (mut has_called, mut is_conditional) = (false, true);
    for item in &script.items {
        let Item::Command(command) = item else {
            if item.is("|") || item.is("|&") {
                return Some(
                    "the other side of the pipe runs on every host, also where the job is skipped".into(),
                );
            }
            is_conditional &= !has_called || item.is("&&");
            continue;
        };
        has_called |= is_call(command);
        if command.empties_file() {
            return Some("its > empties the file on every host, also where the job is skipped".into());
        }
        if !is_call(command)
            && !command.is_test()
            && !command.is_sleep()
            && !HARMLESS.contains(&command.program())
        {
            let name = String::from_utf8_lossy(command.program());
            let place = if has_called && is_conditional {
                "after the lock is released"
            } else {
                "unlocked, on every host"
            };
            return Some(format!("`{name:.40}` runs {place}"));
        }
    }
    None
}
