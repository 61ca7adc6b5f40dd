//! Its arguments, and what it prints.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::{ArgGroup, ArgMatches, Args};

use super::source::SourceArgs;
use crate::cli::command::{Subcommand, parse};
use crate::cli::output::print;
use crate::config::file::home;
use crate::crontab::shell::{is_plain, quote};
use crate::crontab::source::Crontab;
use crate::crontab::wrap::{Choice, Rewrite, WrapContext};
use crate::crontab::{base_name, contains, diff, host, lines, wrap};
use crate::exit::{Exit, OrExit, Result, Status};
use crate::lint::{self, LintReport};
use crate::store::url::without_logins;
use crate::text::printable;

/// `check` needs the list that this is in, so the owner of the list hands it to [`main`].
pub const fn subcommand(main: fn(&ArgMatches) -> Result<Status>) -> Subcommand {
    Subcommand {
        name: "crontab",
        about: "Put a crontab's lines under the lock, take them out, or check them",
        arguments: CrontabArgs::augment_args,
        main,
    }
}

#[derive(Args, Debug)]
#[command(
    after_help = "Example:  cronlock crontab wrap --all --diff",
    arg_required_else_help = true,
    disable_help_subcommand = true
)]
struct CrontabArgs {
    #[command(subcommand)]
    action: CrontabAction,
}

#[derive(clap::Subcommand, Debug)]
enum CrontabAction {
    /// Rewrite lines so that the whole command runs under the lock
    #[command(group = ArgGroup::new("choice").args(["all", "line", "texts"]).required(true).multiple(true))]
    Wrap {
        #[command(flatten)]
        edit: EditArgs,

        /// The absolute path of cronlock to write [default: this program's]
        #[arg(long, value_name = "PATH", help_heading = "Result")]
        cronlock: Option<PathBuf>,
    },
    /// Undo wrap, by default on every line that it wrote
    Unwrap(EditArgs),
    /// Report what would make a job run twice, or not at all
    Check(SourceArgs),
}

#[derive(Args, Debug)]
struct EditArgs {
    #[command(flatten)]
    source: SourceArgs,

    /// Every line that it is safe to change
    #[arg(long, help_heading = "Which lines")]
    all: bool,

    /// The line with this number; may be repeated
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = "Which lines")]
    line: Vec<usize>,

    /// The lines that contain this text; may be repeated
    #[arg(long = "match", value_name = "TEXT", help_heading = "Which lines")]
    texts: Vec<OsString>,

    /// Print the change instead of the new crontab
    #[arg(long, help_heading = "Result")]
    diff: bool,

    /// Apply the change, with a backup in ~/.local/state/cronlock/backups
    #[arg(long, help_heading = "Result")]
    write: bool,
}

pub fn main(matches: &ArgMatches, subcommands: &[Subcommand]) -> Result<Status> {
    let subcommands: Vec<_> = subcommands.iter().map(|subcommand| subcommand.name).collect();
    match parse::<CrontabArgs>(matches)?.action {
        CrontabAction::Check(source) => check(&source.read()?, &subcommands),
        CrontabAction::Unwrap(edit) => {
            let (crontab, choice) = edit.read()?;
            edit.finish(&crontab, wrap::unwrap(&crontab.text, crontab.format, &choice), "unwrapped")
        }
        CrontabAction::Wrap { edit, cronlock } => {
            let program = program(cronlock)?;
            let (crontab, choice) = edit.read()?;
            let context = WrapContext {
                program,
                owner: crontab.owner.clone().into(),
                host_name: nix::unistd::gethostname().unwrap_or_default().into_vec(),
                accounts: if crontab.is_format_assumed { host::accounts() } else { Default::default() },
            };
            let mut rewrite = wrap::wrap(&crontab.text, crontab.format, &choice, &context);
            rewrite.notes.extend(lint::unfinished_line(&crontab));
            let is_rolling_out = edit.write && rewrite.changed > 0;
            let status = edit.finish(&crontab, rewrite, "wrapped")?;
            if is_rolling_out {
                tell(["hosts that still have the old lines go on running these jobs; wrap them too".into()]);
            }
            Ok(status)
        }
    }
}

fn check(crontab: &Crontab, subcommands: &[&str]) -> Result<Status> {
    let LintReport { findings, notes } = lint::lint(crontab, subcommands);
    let located =
        |(number, text): &(usize, String)| format!("{}:{number}: {}", crontab.name, without_logins(text));
    tell(notes.iter().map(located));
    print(findings.iter().map(|finding| printable(&located(finding)) + "\n").collect::<String>())?;
    Ok(if findings.is_empty() { Exit::Success } else { Exit::No }.into())
}

impl EditArgs {
    fn read(&self) -> Result<(Crontab, Choice)> {
        if self.write && self.source.is_standard_input() {
            return Err(Exit::Usage.because("--write cannot change standard input; name the file"));
        }
        let crontab = self.source.read()?;
        let choice = Choice {
            all: self.all || (self.line.is_empty() && self.texts.is_empty()),
            numbers: self.line.iter().copied().collect(),
            texts: self.texts.iter().map(|text| text.as_bytes().into()).collect(),
        };
        refuse_idle_choice(&crontab, &choice).or_exit(Exit::Usage)?;
        Ok((crontab, choice))
    }

    fn finish(&self, crontab: &Crontab, rewrite: Rewrite, verb: &str) -> Result<Status> {
        let Crontab { name, text, .. } = crontab;
        tell(rewrite.notes.iter().map(|(number, note)| format!("{name}:{number}: {note}")));
        if self.diff {
            print(diff::unified(&printable(name), text, &rewrite.text))?;
        } else if !self.write {
            print(&rewrite.text)?;
        }
        if self.write && rewrite.changed > 0 {
            let backup = crontab.replace(&rewrite.text, home().as_deref())?;
            let count =
                if rewrite.changed == 1 { "1 line".into() } else { format!("{} lines", rewrite.changed) };
            tell([format!("{name}: {verb} {count}; the old text is in {}", backup.display())]);
        } else if self.write {
            tell([format!("{name}: nothing to change")]);
        }
        Ok(if rewrite.has_refused { Exit::No } else { Exit::Success }.into())
    }
}

/// A mistyped choice must not look like a job that is now locked.
fn refuse_idle_choice(crontab: &Crontab, choice: &Choice) -> std::result::Result<(), String> {
    if choice.numbers.is_empty() && choice.texts.is_empty() {
        return Ok(());
    }
    let (name, all) = (&crontab.name, lines(&crontab.text, crontab.format));
    let jobs: HashMap<_, _> =
        all.filter(|line| line.job.is_some()).map(|line| (line.number, line.text)).collect();
    let is_idle = |text: &Vec<u8>| text.is_empty() || !jobs.values().any(|line| contains(line, text));
    match choice.numbers.iter().filter(|number| !jobs.contains_key(number)).min() {
        Some(number) => {
            Err(format!("{name} has no job on line {number}; comments and blank lines count too"))
        }
        None if choice.texts.iter().any(is_idle) => {
            Err(format!("a text after --match is empty, or is in no job of {name}; it is matched exactly"))
        }
        None => Ok(()),
    }
}

/// cronlock's path as a shell word. cron's PATH is too short to go by its name.
fn program(named: Option<PathBuf>) -> Result<Vec<u8>> {
    let path =
        named.map_or_else(std::env::current_exe, Ok).or_exit(Exit::System)?.into_os_string().into_vec();
    let is_fit =
        path.starts_with(b"/") && !path.iter().any(|byte| b"%#\\".contains(byte) || byte.is_ascii_control());
    if !is_fit || !base_name(&path).starts_with(b"cronlock") {
        let rule = "must be absolute, end in cronlock, and have no %, # or backslash";
        return Err(
            Exit::Usage.because(format!("the path of cronlock {rule}; give such a one with --cronlock"))
        );
    }
    Ok(if is_plain(&path) { path } else { quote(&path) })
}

/// Writes to standard error at once. The log would drop what a slow reader has not taken.
fn tell(messages: impl IntoIterator<Item = String>) {
    let text: String =
        messages.into_iter().map(|message| format!("cronlock: {}\n", printable(&message))).collect();
    let _ = io::stderr().write_all(text.as_bytes());
}
