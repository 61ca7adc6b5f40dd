//! What the user asked to run, and the names that come from it.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use crate::digest::digest;
use crate::exit::{Error, Exit, OrExit, Result};
use crate::job::Program;
use crate::lock::Key;

/// Words that mean something only to a shell. After one, the rest of a line runs outside the lock.
const SHELL_WORDS: [&str; 20] = [
    "cd", ".", "source", "export", "unset", "set", "eval", "exec", "command", "umask", "ulimit", "trap",
    "alias", "pushd", "if", "for", "while", "until", "case", "{",
];
/// In characters, so that a derived key is never too long.
const LONGEST_NAME: usize = 40;

#[derive(Clone, Debug)]
pub enum Task {
    Command(OsString, Vec<OsString>),
    Shell(OsString),
}

impl Task {
    /// From the text after `-c`, or else the words after `--`.
    pub fn new(text: Option<&OsString>, words: &[OsString]) -> Result<Self> {
        match (text, words.split_first()) {
            (Some(text), _) if text.as_bytes().trim_ascii().is_empty() => {
                Err("the text after -c is empty; is a variable unset?".into())
            }
            (Some(text), _) => Ok(Self::Shell(text.clone())),
            (None, Some((first, _))) if needs_a_shell(first.as_bytes()) => {
                // An assignment's value may be a secret.
                let word = first.to_string_lossy();
                let word =
                    word.split_once('=').map_or_else(|| word.to_string(), |(name, _)| format!("{name}=..."));
                Err(format!(
                    "`{word}` is shell syntax, not a program; put the whole command in quotes after -c"
                ))
            }
            (None, Some((first, rest))) => Ok(Self::Command(first.clone(), rest.into())),
            (None, None) => Err("there is no command; write it after --, or in quotes after -c".into()),
        }
        .or_exit(Exit::Usage)
    }

    /// The program's name, which unlike its arguments may be stored.
    pub fn name(&self) -> String {
        let is_plain = |word: &&[u8]| {
            !word.is_empty()
                && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"./_-~".contains(byte))
        };
        let path = match self {
            Self::Command(name, _) => name.as_bytes(),
            Self::Shell(text) => {
                let first = text.as_bytes().trim_ascii().split(|byte| b" \t\n;".contains(byte)).next();
                first.filter(is_plain).filter(|word| !needs_a_shell(word)).unwrap_or(b"sh")
            }
        };
        // Some callers pass a whole command line as one word, and it may hold a password.
        let path = String::from_utf8_lossy(path);
        let word = path
            .split(|c: char| c.is_whitespace() || c.is_control() || ":=".contains(c))
            .next()
            .unwrap_or_default();
        word.rsplit('/').next().unwrap_or_default().chars().take(LONGEST_NAME).collect()
    }

    /// The key when none is given. Fleets depend on it staying the same in every release.
    pub fn key(&self) -> Result<Key> {
        format!("{}-{:.16}", self.name(), digest(&self.words())).parse().or_exit(Exit::Usage)
    }

    /// All of the command, with a NUL between its words.
    pub fn words(&self) -> Vec<u8> {
        let words: Vec<_> = match self {
            Self::Command(name, arguments) => {
                [name].into_iter().chain(arguments).map(|word| word.as_bytes()).collect()
            }
            Self::Shell(text) => vec![b"-c", text.as_bytes()],
        };
        words.join(&0)
    }

    pub fn find(&self) -> Result<Program> {
        match self {
            Self::Command(name, arguments) => Program::find(name, arguments)
                .map_err(|error| self.cannot_start(&error, "check its name, and PATH (cron's is short)")),
            Self::Shell(text) => Ok(Program::shell(text)),
        }
    }

    /// `if_missing` is the remedy for a file that does not exist.
    pub fn cannot_start(&self, error: &io::Error, if_missing: &str) -> Error {
        let name = match self {
            Self::Command(name, _) if name.as_bytes().contains(&b' ') => {
                format!("{} ... (one word with spaces: did you mean -c?)", self.name())
            }
            Self::Command(name, _) => name.to_string_lossy().into(),
            Self::Shell(_) => "/bin/sh".into(),
        };
        match (error.kind(), error.raw_os_error()) {
            (ErrorKind::NotFound, _) => Exit::NotFound.because(format!("{name}: not found; {if_missing}")),
            (_, Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE)) => {
                Exit::System.because(format!("cannot start {name}: {error}; check the limits in `ulimit -a`"))
            }
            _ => Exit::CannotExecute.because(format!(
                "cannot execute {name}: {error}; it must be a file with execute permission"
            )),
        }
    }
}

/// Whether a command's first word is a keyword, a built-in that changes the shell, or an assignment.
pub fn needs_a_shell(word: &[u8]) -> bool {
    let name_length = word.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    (name_length > 0 && word.get(name_length) == Some(&b'='))
        || SHELL_WORDS.iter().any(|known| known.as_bytes() == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_keys_never_change() {
        let command = Task::Command("/srv/bin/report".into(), vec!["--all".into()]);
        assert_eq!(command.key().unwrap().as_str(), "report-7d02f4730325dbf8");
        assert_eq!(
            Task::Shell("TOKEN='a b' dump | gzip".into()).key().unwrap().as_str(),
            "sh-fe545424e78024bb"
        );
    }
}
