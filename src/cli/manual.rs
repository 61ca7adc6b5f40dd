//! `cronlock manual` and `cronlock completions`, for a binary that came without its files.
//!
//! They are included as text, which costs a run nothing because its pages are never read.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, ValueEnum};
use serde::Serialize;

use crate::cli::command::{Subcommand, parse};
use crate::cli::output::{Form, line};
use crate::exit::{Exit, OrExit, Result, Status};

pub const MANUAL: Subcommand = Subcommand {
    name: "manual",
    about: "Print a man page, or install them all",
    arguments: ManualArgs::augment_args,
    main: manual,
};

pub const COMPLETIONS: Subcommand = Subcommand {
    name: "completions",
    about: "Print the completions for a shell",
    arguments: CompletionsArgs::augment_args,
    main: completions,
};

#[derive(Serialize)]
struct Document {
    /// Its file's name.
    name: &'static str,
    text: &'static str,
}

const PAGES: &[Document] = include!(concat!(env!("OUT_DIR"), "/man.rs"));
const SCRIPTS: &[Document] = include!(concat!(env!("OUT_DIR"), "/completions.rs"));

#[derive(Args)]
struct ManualArgs {
    /// A command, such as `run` or `crontab wrap`, or `cronlock.toml` [default: cronlock]
    page: Vec<String>,

    /// Write every page under this folder, such as ~/.local/share/man
    #[arg(long, value_name = "DIR", conflicts_with = "page")]
    into: Option<PathBuf>,

    #[command(flatten)]
    form: Form,
}

#[derive(Args)]
struct CompletionsArgs {
    /// The shell that will read them
    shell: ShellName,

    #[command(flatten)]
    form: Form,
}

#[derive(Clone, Copy, ValueEnum)]
enum ShellName {
    Bash,
    Fish,
    Zsh,
}

impl Document {
    /// A page's name and its section, as `cronlock-run` and `1`.
    fn title(&self) -> (&'static str, &'static str) {
        self.name.rsplit_once('.').unwrap_or_default()
    }
}

fn manual(matches: &ArgMatches) -> Result<Status> {
    let ManualArgs { page, into, form } = parse(matches)?;
    if let Some(folder) = into {
        return install(&folder, form);
    }
    let wanted = if page.is_empty() { "cronlock".into() } else { page.join("-") };
    let names = [format!("cronlock-{wanted}"), wanted];
    let page = PAGES.iter().find(|page| names.iter().any(|name| name == page.title().0));
    let page =
        page.ok_or("there is no such page; `cronlock --help` lists the commands").or_exit(Exit::Usage)?;
    form.show(&[page], || page.text.into())
}

fn install(root: &Path, form: Form) -> Result<Status> {
    for page in PAGES {
        let folder = root.join(format!("man{}", page.title().1));
        let path = folder.join(page.name);
        fs::create_dir_all(&folder).and_then(|()| fs::write(&path, page.text)).map_err(|error| {
            Exit::System.because(format!("cannot write {}: {error}; name another folder", path.display()))
        })?;
    }
    form.show(PAGES, || line(format!("wrote {} pages under {}", PAGES.len(), root.display())))
}

fn completions(matches: &ArgMatches) -> Result<Status> {
    let CompletionsArgs { shell, form } = parse(matches)?;
    let name = match shell {
        ShellName::Bash => "cronlock.bash",
        ShellName::Fish => "cronlock.fish",
        ShellName::Zsh => "_cronlock",
    };
    let script = SCRIPTS.iter().find(|script| script.name == name);
    let script = script.ok_or("this binary was built without them").or_exit(Exit::System)?;
    form.show(&[script], || script.text.into())
}
