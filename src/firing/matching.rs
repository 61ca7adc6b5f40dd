//! Whether a running process came from a line's shell text.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::crontab::shell::{Script, Word};
use crate::crontab::{base_name, contains};

/// A script's interpreter, and one option from its #! line, come before the script's own words.
const MOST_INTERPRETER_WORDS: usize = 2;
/// Shell text within shell text, as after `bash -lc`.
const DEEPEST_SHELL: usize = 3;
const LONGEST_SCRIPT: u64 = 1 << 20;

/// Whether the process with these `arguments` is the shell that cron started for `script`.
pub fn is_its_shell(script: &Script, arguments: &[OsString]) -> bool {
    matches!(arguments, [_, flag, text] if flag == "-c" && text.as_bytes().trim_ascii() == script.text.trim_ascii())
}

/// Whether it is one of the script's commands. A shell may have replaced itself by that, or have
/// ended and left it running.
pub fn is_its_command(script: &Script, arguments: &[OsString]) -> bool {
    has_command(script, arguments, DEEPEST_SHELL)
}

fn has_command(script: &Script, arguments: &[OsString], depth: usize) -> bool {
    script.commands().any(|command| {
        let words = command.argv();
        // `nice`, `env`, `setsid` and the like replace themselves by the rest of their words.
        let mut tails = (0..words.len()).map(|start| &words[start..]);
        let is_run_as = |tail: &[Word]| {
            (0..=MOST_INTERPRETER_WORDS)
                .filter_map(|skipped| arguments.get(skipped..))
                .any(|rest| are_alike(tail, rest))
        };
        let inner_texts =
            words.windows(2).filter(|pair| matches!(pair[0].value[..], [b'-', .., b'c']) && depth > 0);
        let mut inner = inner_texts.filter_map(|pair| Script::parse(pair[1].value.clone()));
        tails.any(is_run_as) || inner.any(|script| has_command(&script, arguments, depth - 1))
    })
}

/// A word that the shell expands may have become any words, so the words from the first such to
/// the last are not compared. The program is compared by its name, as the shell looks it up.
fn are_alike(words: &[Word], arguments: &[OsString]) -> bool {
    let (Some((program, words)), Some((name, arguments))) = (words.split_first(), arguments.split_first())
    else {
        return false;
    };
    if base_name(&program.value) != base_name(name.as_bytes()) {
        return false;
    }
    let is_same = |(word, argument): (&Word, &OsString)| word.value == argument.as_bytes();
    if words.len() == arguments.len() && words.iter().zip(arguments).all(is_same) {
        return true;
    }
    let is_fixed =
        |word: &&Word| !word.has_substitution && !word.value.iter().any(|byte| b"*?[~".contains(byte));
    let (head, tail) = (words.iter().take_while(is_fixed), words.iter().rev().take_while(is_fixed));
    let fixed = head.clone().count() + tail.clone().count();
    fixed < words.len()
        && fixed <= arguments.len()
        && head.zip(arguments).all(is_same)
        && tail.zip(arguments.iter().rev()).all(is_same)
}

/// The text of each file that the script names and that mentions cronlock. A folder stands for the
/// files in it, as for `run-parts`.
pub fn files_that_call_us(script: &Script) -> Vec<Vec<u8>> {
    let mut folder = std::env::home_dir().unwrap_or_default();
    let mut paths = Vec::<PathBuf>::new();
    for command in script.commands() {
        let named = command.argv().iter().map(|word| Path::new(OsStr::from_bytes(&word.value)));
        match command.program() {
            b"cd" => folder.extend(named.skip(1).take(1)),
            b"run-parts" => {
                let entries = named.skip(1).filter_map(|path| fs::read_dir(folder.join(path)).ok());
                paths.extend(entries.flatten().flatten().map(|entry| entry.path()));
            }
            _ => {
                let search_path = std::env::var_os("PATH").unwrap_or_default();
                let program = named.clone().next().filter(|name| name.components().count() == 1);
                paths.extend(
                    program
                        .into_iter()
                        .flat_map(|name| std::env::split_paths(&search_path).map(move |bin| bin.join(name))),
                );
                paths.extend(named.map(|path| folder.join(path)));
            }
        }
    }
    let read = |path: &PathBuf| {
        fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= LONGEST_SCRIPT)?;
        let mut text = Vec::new();
        File::open(path).ok()?.take(LONGEST_SCRIPT).read_to_end(&mut text).ok()?;
        contains(&text, b"cronlock").then_some(text)
    };
    paths.iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_command(line: &str, process: &str) -> bool {
        let arguments: Vec<_> = process.split(' ').map(OsString::from).collect();
        is_its_command(&Script::parse(line.into()).unwrap(), &arguments)
    }

    #[test]
    fn a_process_is_known_by_the_words_that_its_line_gives_it() {
        for (line, process) in [
            ("cd /srv && nice -n 5 /bin/cronlock run -k a -- job > log &", "/bin/cronlock run -k a -- job"),
            ("A=1 cronlock run -- dump $(date +%F) ~/x.sql", "cronlock run -- dump 2027-01-02 /root/x.sql"),
            ("/srv/nightly.sh --all", "/bin/bash -e /srv/nightly.sh --all"),
            ("bash -lc 'cd /app && cronlock run -k a -- rake x'", "cronlock run -k a -- rake x"),
        ] {
            assert!(is_command(line, process), "{line}");
        }
        for (line, process) in [
            ("cronlock run -k a -- job", "cronlock run -k b -- job"),
            ("cronlock run -k a -- job", "cronlock run -k a -- job now"),
            ("cronlock run -k a -- job $X last", "cronlock run -k a -- job x other"),
            ("$PROGRAM", "cronlock run -- job"),
        ] {
            assert!(!is_command(line, process), "{line}");
        }
    }
}
