//! The keys that `wrap` writes: the program's name, and a digest of what tells the line from others.

use std::collections::{HashMap, HashSet};

use super::bytes::{base_name, is_among};
use super::line::Entry;
use super::programs::Invocation;
use super::shell::{Command, Script, is_plain};
use crate::digest::digest;
use crate::lock::Key;

const DIGITS: usize = 8;
const LONGEST_NAME: usize = 40;
/// Commands that only prepare for the job.
const PREAMBLES: &[&str] = &["cd", ".", "source", "export", "set", "sleep", "umask", "ulimit", "for"];
/// Programs that start the job's own.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "bash", "bundle", "chronic", "chrt", "dash", "env", "exec", "flock", "ionice", "nice", "node", "nohup",
    "perl", "php", "python", "python3", "ruby", "runuser", "setsid", "sh", "su", "sudo", "time", "timeout",
    "zsh",
];

/// Hands out each key once.
#[derive(Default)]
pub struct KeyPool {
    taken: HashSet<Vec<u8>>,
    uses: HashMap<String, usize>,
}

impl KeyPool {
    pub fn reserve(&mut self, key: &[u8]) {
        self.taken.insert(key.into());
    }

    pub fn is_taken(&self, key: &str) -> bool {
        self.taken.contains(key.as_bytes())
    }

    /// Lines that are alike in every way are numbered.
    pub fn next(&mut self, stem: String) -> String {
        let uses = self.uses.entry(stem.clone()).or_default();
        loop {
            *uses += 1;
            let key = if *uses == 1 { stem.clone() } else { format!("{stem}-{uses}") };
            if !self.taken.contains(key.as_bytes()) {
                return key;
            }
        }
    }
}

/// Fleets depend on it staying the same in every release. Spacing and comments do not change it.
pub fn stem(job: &Entry, owner: &[u8], script: &Script) -> String {
    let mut identity = [job.user.unwrap_or(owner), job.times.fields().join(" ").as_bytes()].join(&0);
    for item in &script.items {
        identity.push(0);
        let Some(command) = item.command() else {
            identity.extend(&script.text[item.span()]);
            continue;
        };
        for word in command.words.iter().chain(command.redirections.iter().map(|(_, target)| target)) {
            push_without_release(&mut identity, word.value.trim_ascii_end());
            identity.push(1);
        }
    }
    let name = name(script, true).unwrap_or_else(|| "job".into());
    format!("{name:.LONGEST_NAME$}-{:.DIGITS$}", digest(&identity))
}

/// Whether a key has the form that [`stem`] and [`KeyPool::next`] give.
pub fn is_generated(key: &[u8]) -> bool {
    let is_digest = |part: &[u8]| part.len() == DIGITS && part.iter().all(u8::is_ascii_hexdigit);
    match key.rsplitn(3, |byte| *byte == b'-').collect::<Vec<_>>()[..] {
        [last, _, ..] if is_digest(last) => true,
        [number, digest, _] => is_digest(digest) && number.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// Refuses a key that would need quotes, or that cron or `run` would read as something else.
pub fn check_name(key: &str) -> Result<(), &'static str> {
    let is_fit = key.starts_with(char::is_alphanumeric)
        && key.chars().all(|c| c.is_alphanumeric() || "._-/:+@".contains(c))
        && key.parse::<Key>().is_ok();
    is_fit
        .then_some(())
        .ok_or("write the key as up to 200 letters, digits and . _ - / : + @, with a letter or digit first")
}

/// A key that means something in an alert, for a person to approve: `expire-carts` for
/// `/opt/bin/expire-carts.sh`, and `shop-clearsessions` for `cd /srv/shop && ./manage.py clearsessions`.
pub fn readable(script: &Script) -> String {
    /// Programs that many applications have, and that are told apart by their folder and argument.
    const COMMON: &[&str] = &[
        "artisan", "cli", "console", "cron", "drush", "index", "job", "main", "manage", "rails", "rake",
        "run", "wp",
    ];
    const PLAIN_FOLDERS: &[&str] =
        &["", ".", "bin", "cli", "current", "html", "public", "releases", "scripts", "usr"];
    let file_name = name(script, true).unwrap_or_else(|| "job".into());
    let program = file_name.split('.').next().unwrap_or_default();
    let invocations = Invocation::all_in(&script.items);
    let own = invocations.iter().find(|invocation| invocation.name() == file_name.as_bytes());
    let (true, Some(own)) = (COMMON.contains(&program), own) else {
        return format!("{program:.LONGEST_NAME$}");
    };

    let is_word = |word: &[u8]| {
        word.first().is_some_and(u8::is_ascii_lowercase)
            && word.iter().all(|byte| byte.is_ascii_lowercase() || b"_-:".contains(byte))
    };
    let moves = invocations.iter().filter(|invocation| invocation.name() == b"cd");
    let folders = moves.flat_map(|cd| &cd.arguments).map(|folder| &folder[..]);
    let folders = folders.chain([&own.program[..own.program.len() - own.name().len()]]);
    let mut folders = folders.flat_map(|path| path.split(|byte| *byte == b'/'));
    let folder = folders.rfind(|folder| is_word(folder) && !is_among(PLAIN_FOLDERS, folder));
    let task = own.arguments.iter().find(|argument| !argument.starts_with(b"-")).filter(|task| is_word(task));
    let parts: Vec<_> = folder.into_iter().chain([task.map_or(program.as_bytes(), |task| task)]).collect();
    format!("{:.60}", String::from_utf8_lossy(&parts.join(&b'-')).replace(':', "-"))
}

/// Leaves out the ID of `releases/ID`, which differs between hosts that were deployed apart.
fn push_without_release(identity: &mut Vec<u8>, word: &[u8]) {
    let mut is_release = false;
    for part in word.split_inclusive(|byte| *byte == b'/') {
        let is_in_id = |byte: &&u8| is_release && (byte.is_ascii_alphanumeric() || b"._-".contains(byte));
        identity.extend(part.iter().skip_while(is_in_id));
        is_release = part == b"releases/";
    }
}

/// Only a program or a script gives its name. Other arguments may be secrets.
fn name(script: &Script, may_descend: bool) -> Option<String> {
    let of_command = |command: &Command| {
        let mut words =
            command.argv().iter().filter(|word| word.assignment().is_none()).map(|word| &word.value[..]);
        let mut program = words.next()?;
        while is_among(LAUNCHERS, base_name(program)) {
            let is_option =
                |word: &&[u8]| matches!(word, [b'-' | b'0'..=b'9', ..]) && !matches!(*word, b"-c" | b"-e");
            let mut operands = words.by_ref().filter(|word| !is_option(word));
            match operands.nth(usize::from(base_name(program) == b"flock")) {
                Some(b"-c") if may_descend && !program.starts_with(b"python") => {
                    return name(&Script::parse(words.next()?.into())?, false);
                }
                Some(b"-c" | b"-e") => return None,
                Some(next) if is_plain(base_name(next).trim_ascii_end()) => program = next,
                _ => break,
            }
        }
        let name = base_name(program).trim_ascii_end();
        let is_fit = is_plain(name) && name.first().is_some_and(u8::is_ascii_alphanumeric);
        is_fit.then(|| String::from_utf8_lossy(name).into_owned())
    };
    script
        .commands()
        .filter(|command| !command.is_test() && !is_among(PREAMBLES, command.program()))
        .find_map(of_command)
}
