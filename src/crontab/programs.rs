//! The programs that a line starts, seen through `nice`, `sudo`, `sh -c` and the like.

use super::bytes::{base_name, is_among};
use super::shell::{Item, Script};

/// Programs that start another, which is named among their arguments.
#[rustfmt::skip]
const LAUNCHERS: &[&str] = &[
    "ash", "bash", "bundle", "chronic", "chrt", "command", "cronic", "dash", "doas", "env", "exec", "flock",
    "ionice", "ksh", "nice", "node", "nohup", "perl", "php", "python", "ruby", "run-one", "runuser", "setsid",
    "sh", "su", "sudo", "systemd-cat", "time", "timeout", "zsh",
];
/// Launchers whose `-c` takes shell text.
const SHELL_LAUNCHERS: &[&str] = &["ash", "bash", "dash", "flock", "ksh", "runuser", "sh", "su", "zsh"];
/// Deeper quoting than anyone writes is passed over.
const DEEPEST: usize = 4;

#[derive(Default)]
pub struct Invocation {
    /// The names of the programs that start it.
    pub launchers: Vec<Vec<u8>>,
    /// As it is written. It is empty if there is none, as in `> FILE` or `php -r CODE`.
    pub program: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    /// The files of its redirections.
    pub redirected: Vec<Vec<u8>>,
    /// The file of a `flock` that starts it.
    pub lock_file: Option<Vec<u8>>,
    /// It reads from a pipe.
    pub is_filter: bool,
    /// It follows `||`.
    pub is_fallback: bool,
    /// It only tests or sleeps.
    pub is_idle: bool,
}

impl Invocation {
    pub fn all_in(items: &[Item]) -> Vec<Self> {
        let mut all = Vec::new();
        collect(items, DEEPEST, &mut all);
        all
    }

    pub fn name(&self) -> &[u8] {
        base_name(&self.program)
    }

    pub fn has_argument(&self, words: &[&str]) -> bool {
        self.arguments.iter().any(|argument| is_among(words, argument))
    }

    /// Takes the program and its arguments from a command's words. Gives the shell text that they
    /// run in the place of a program, if they do.
    fn read<'a>(&mut self, mut words: &[&'a [u8]]) -> Option<&'a [u8]> {
        while let [first, rest @ ..] = words {
            // php8.2 and python3 are php and python.
            let name = str::from_utf8(base_name(first)).unwrap_or_default();
            let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            if !LAUNCHERS.contains(&name) {
                self.program = first.to_vec();
                self.arguments = rest.iter().map(|word| word.to_vec()).collect();
                break;
            }
            self.launchers.push(name.into());
            words = rest;
            // flock's file and su's user stand before the command.
            let mut lacks_operand = matches!(name, "flock" | "su");
            while let [word, rest @ ..] = words {
                match (name, *word) {
                    (_, [b'-', .., b'c']) if SHELL_LAUNCHERS.contains(&name) => return rest.first().copied(),
                    ("perl" | "ruby" | "node", b"-e") | ("python", b"-c") | ("php", b"-r") => return None,
                    ("sudo" | "doas" | "runuser", b"-u" | b"-g")
                    | ("su" | "timeout", b"-s")
                    | ("php", b"-c" | b"-d")
                    | ("systemd-cat", b"-t") => words = rest.get(1..).unwrap_or_default(),
                    (_, [b'-', ..]) => words = rest,
                    (_, [b'0'..=b'9', ..]) if !word.contains(&b'/') => words = rest,
                    ("env" | "sudo", _) if word.contains(&b'=') => words = rest,
                    _ if lacks_operand => {
                        self.lock_file = self.lock_file.take().or((name == "flock").then(|| word.to_vec()));
                        lacks_operand = false;
                        words = rest;
                    }
                    _ => break,
                }
            }
        }
        None
    }
}

fn collect(items: &[Item], depth: usize, all: &mut Vec<Invocation>) {
    let (mut is_filter, mut is_fallback) = (false, false);
    for item in items {
        let Some(command) = item.command() else {
            is_filter = item.is("|") || item.is("|&");
            is_fallback = item.is("||");
            continue;
        };
        let mut invocation = Invocation {
            redirected: command.redirections.iter().map(|(_, file)| file.value.clone()).collect(),
            is_filter,
            is_fallback,
            is_idle: command.is_test() || command.is_sleep(),
            ..Invocation::default()
        };
        // A file with CR LF line ends leaves a CR on the last word.
        let words: Vec<_> = command.argv().iter().map(|word| word.value.trim_ascii_end()).collect();
        let inner = invocation.read(&words).filter(|_| depth > 0).and_then(|text| Script::parse(text.into()));
        all.push(invocation);
        if let Some(script) = inner {
            collect(&script.items, depth - 1, all);
        }
    }
}

/// Whether they start a framework's dispatcher: a program that looks up which of the application's
/// tasks are due, starts those, and expects to be called again while they run.
pub fn is_dispatcher(invocations: &[Invocation]) -> bool {
    let words = invocations.iter().flat_map(|one| [&one.program].into_iter().chain(&one.arguments));
    let words: Vec<_> = words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect();
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    let mentions = |part: &str| words.iter().any(|word| word.contains(part));
    let is_known = has("schedule:run") // Laravel and Symfony
        || has("schedule/run") // Yii
        || has("runcrons") // django-cron
        || (mentions("magento") && (has("cron:run") || mentions("cron.sh") || mentions("cron.php")))
        || mentions("wp-cron.php")
        || words.windows(3).any(|three| three == ["cron", "event", "run"]) // WP-CLI
        || mentions("admin/cli/cron.php") // Moodle
        || (mentions("moodle") && mentions("cron.php"));
    // Whoever put it under flock wants no two at once.
    is_known && invocations.iter().all(|invocation| invocation.lock_file.is_none())
}
