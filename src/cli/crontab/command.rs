//! Its arguments, and what it prints.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::{ArgMatches, Args};

use super::messages::{counted, located, offer_of_watch, summary, tell};
use super::questions;
use super::source::SourceArgs;
use crate::cli::command::{Subcommand, parse};
use crate::cli::output::print;
use crate::config::file::home;
use crate::crontab::packages::Packages;
use crate::crontab::rewrite::{LineChoice, Rewrite};
use crate::crontab::shell::{is_plain, quote};
use crate::crontab::source::Crontab;
use crate::crontab::unwrap::unwrap;
use crate::crontab::wrap::{WrapContext, wrap};
use crate::crontab::{base_name, contains, diff, host, lines};
use crate::exit::{Exit, OrExit, Result, Status};
use crate::lint::{self, LintReport};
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
    ///
    /// On a terminal, with none of --all, --line and --match, it asks about each line. Above a line,
    /// `# cronlock: key=NAME` gives its key, and `# cronlock: skip` leaves it alone.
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
        CrontabAction::Unwrap(edit) => unwrap_lines(&edit),
        CrontabAction::Wrap { edit, cronlock } => wrap_lines(edit, program(cronlock)?, &subcommands),
    }
}

fn check(crontab: &Crontab, subcommands: &[&str]) -> Result<Status> {
    let LintReport { findings, notes } = lint::lint(crontab, subcommands);
    tell(located(crontab, &notes));
    print(located(crontab, &findings).iter().map(|finding| printable(finding) + "\n").collect::<String>())?;
    Ok(if findings.is_empty() { Exit::Success } else { Exit::No }.into())
}

fn unwrap_lines(edit: &EditArgs) -> Result<Status> {
    let (crontab, choice) = edit.read()?;
    let rewrite = unwrap(&crontab.text, crontab.format, &choice);
    tell(located(&crontab, &rewrite.notes));
    edit.show(&crontab, &rewrite)?;
    match rewrite.changed().len() {
        _ if !edit.write => {}
        0 => tell([format!("{}: nothing to change", crontab.name)]),
        lines => {
            tell([format!("{}: unwrapped {}; {}", crontab.name, counted(lines), write(&crontab, &rewrite)?)])
        }
    }
    Ok(status(&rewrite))
}

fn wrap_lines(mut edit: EditArgs, program: Vec<u8>, subcommands: &[&str]) -> Result<Status> {
    let asks = !edit.has_choice();
    if asks && (!questions::can_ask() || edit.source.is_standard_input()) {
        return Err(
            Exit::Usage.because("there is no terminal to ask on; choose lines with --all, --line or --match")
        );
    }
    let (crontab, mut choice) = edit.read()?;
    let packages = Packages::default();
    let context = WrapContext {
        program,
        owner: crontab.owner.clone().into(),
        host_name: nix::unistd::gethostname().unwrap_or_default().into_vec(),
        accounts: if crontab.is_format_assumed { host::accounts() } else { Default::default() },
        is_packaged: crontab.is_packaged(&packages),
        packages: Some(packages),
    };
    let judge = |rewrite: &Rewrite| {
        lint::lint_change(
            &Crontab { text: rewrite.text.clone(), ..crontab.clone() },
            subcommands,
            &rewrite.changed(),
        )
    };
    if asks {
        // What would stop the write is said first, so that nobody answers in vain.
        let trial = wrap(&crontab.text, crontab.format, &choice, &context);
        tell(located(&crontab, &judge(&trial).findings));
        choice = questions::choose(&crontab, &trial)?;
    }
    let rewrite = wrap(&crontab.text, crontab.format, &choice, &context);
    let (has_change, LintReport { findings, notes }) = (!rewrite.changed().is_empty(), judge(&rewrite));

    // Were the new text only shown on the terminal, the answers would be lost.
    let offers_write = asks && !edit.diff && !edit.write && io::stdout().is_terminal();
    edit.diff |= offers_write;
    edit.show(&crontab, &rewrite)?;
    tell(located(&crontab, &rewrite.notes));
    tell(located(&crontab, lint::unfinished_line(&crontab).as_slice()));
    tell(located(&crontab, &findings));
    if offers_write && has_change && findings.is_empty() {
        edit.write = questions::confirm("Write this change?", false)?;
    }
    if edit.write && !findings.is_empty() {
        let name = &crontab.name;
        return Err(
            Exit::Config.because(format!("{name}: nothing was written, as the wrapped lines would not work"))
        );
    }
    if edit.write && has_change {
        tell(located(&crontab, &notes));
        tell([format!("{}: {}", crontab.name, write(&crontab, &rewrite)?)]);
        tell(["hosts that still have the old lines go on running these jobs; wrap them too".into()]);
        tell(offer_of_watch(&crontab, &context.program));
    }
    tell([summary(&crontab, &rewrite, if edit.diff && !edit.write { "would wrap" } else { "wrapped" })]);
    Ok(status(&rewrite))
}

/// Says where the backup is.
fn write(crontab: &Crontab, rewrite: &Rewrite) -> Result<String> {
    let backup = crontab.replace(&rewrite.text, home().as_deref())?;
    Ok(format!("the old text is in {}", backup.display()))
}

fn status(rewrite: &Rewrite) -> Status {
    if rewrite.needs_attention { Exit::No } else { Exit::Success }.into()
}

impl EditArgs {
    fn has_choice(&self) -> bool {
        self.all || !self.line.is_empty() || !self.texts.is_empty()
    }

    fn read(&self) -> Result<(Crontab, LineChoice)> {
        if self.write && self.source.is_standard_input() {
            return Err(Exit::Usage.because("--write cannot change standard input; name the file"));
        }
        let crontab = self.source.read()?;
        let choice = LineChoice {
            all: self.all || !self.has_choice(),
            numbers: self.line.iter().copied().collect(),
            texts: self.texts.iter().map(|text| text.as_bytes().into()).collect(),
            keys: HashMap::new(),
        };
        refuse_idle_choice(&crontab, &choice).or_exit(Exit::Usage)?;
        Ok((crontab, choice))
    }

    fn show(&self, crontab: &Crontab, rewrite: &Rewrite) -> Result<()> {
        if self.diff {
            print(diff::unified(&printable(&crontab.name), &crontab.text, &rewrite.text))?;
        } else if !self.write {
            print(&rewrite.text)?;
        }
        Ok(())
    }
}

/// A mistyped choice must not look like a job that is now locked.
fn refuse_idle_choice(crontab: &Crontab, choice: &LineChoice) -> std::result::Result<(), String> {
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
