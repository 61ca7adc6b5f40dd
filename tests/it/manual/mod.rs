//! Generates man/ and completions/ from the command's definition and from `prose.roff`. The test
//! fails when they are stale, and rewrites them if CRONLOCK_BLESS=1.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use cronlock::config::options::Options;

use crate::support::cli::Site;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SECTIONS: [&str; 4] = ["EXIT STATUS", "ENVIRONMENT", "FILES", "EXAMPLES"];

/// The text after `@ NAME` in `prose.roff`, in which `@include NAME` stands for another such text.
fn prose(name: &str) -> String {
    let found =
        include_str!("prose.roff").split("\n@ ").find_map(|part| part.strip_prefix(&format!("{name}\n")));
    let text = found.unwrap_or_else(|| panic!("prose.roff has no `@ {name}`"));
    let line = |line: &str| line.strip_prefix("@include ").map_or_else(|| format!("{line}\n"), prose);
    let (mut page, mut is_example) = (String::new(), false);
    for line in text.trim_end().lines().map(line) {
        is_example = (is_example || line == ".EX\n") && line != ".EE\n";
        page += &if is_example { escaped(&line) } else { line.replace("--", r"\-\-") };
    }
    page
}

/// Text that can be copied from the page into a shell.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\e")
        .replace('-', r"\-")
        .replace('\'', r"\(aq")
        .replace('~', r"\(ti")
        .replace('`', r"\(ga")
}

fn title(name: &str, section: u8, about: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let heading =
        format!(".TH {} {section} \"\" \"cronlock {version}\" \"cronlock manual\"", name.to_uppercase());
    format!("{heading}\n.nh\n.ad l\n.SH NAME\n{name} \\- {about}\n")
}

/// Under the headings that `--help` has.
fn options(command: &Command) -> String {
    let mut text = Vec::new();
    Man::new(command.clone()).render_options_section(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap().replace(r"\*(Aq", r"\(aq").replace(".SH ", ".SS ");
    let lines = text.lines().filter(|line| !line.contains(".ds Aq") && *line != ".SS OPTIONS");
    lines.map(|line| format!("{}\n", line.trim_end())).collect()
}

fn add_pages(command: &Command, name: &str, files: &mut BTreeMap<String, String>) {
    let usage = command.clone().render_usage().to_string();
    let usage: Vec<_> = usage.trim_start_matches("Usage:").lines().map(|line| escaped(line.trim())).collect();
    let about = |command: &Command| command.get_about().unwrap().to_string();
    let mut page = title(name, 1, &about(command)) + &format!(".SH SYNOPSIS\n{}\n", usage.join("\n.br\n"));
    let prose = prose(name);
    let (description, sections) = prose.split_at(prose.find(".SH").unwrap());
    page += &format!(".SH DESCRIPTION\n{description}.SH OPTIONS\n{}", options(command));
    if command.has_subcommands() {
        page += ".SH COMMANDS\n";
    }
    for subcommand in command.get_subcommands().filter(|subcommand| subcommand.get_name() != "help") {
        let name = format!("{name}-{}", subcommand.get_name());
        page += &format!(".TP\n.BR {} (1)\n{}\n", escaped(&name), about(subcommand));
        add_pages(subcommand, &name, files);
    }
    let parent = if name == "cronlock" { "crontab (5)" } else { "cronlock (1)" };
    files.insert(
        format!("man/{name}.1"),
        format!("{page}{sections}.SH SEE ALSO\n.BR {parent},\n.BR cronlock.toml (5)\n"),
    );
}

fn config_page() -> String {
    let mut command = Options::augment_args(Command::new("cronlock").disable_help_flag(true));
    command.build();
    let mut settings = String::new();
    for option in command.get_arguments() {
        let value = match option.get_value_names() {
            Some([name, ..]) if option.get_action().takes_values() => name.as_str(),
            _ => "true",
        };
        let (name, help) =
            (escaped(option.get_long().unwrap()), escaped(&option.get_help().unwrap().to_string()));
        settings += &format!(".TP\n\\fB{name}\\fR = \\fI{value}\\fR\n{help}\n");
    }
    let title = title("cronlock.toml", 5, "the config file of cronlock, and its backend URLs");
    title + &prose("cronlock.toml").replace("@settings\n", &settings)
}

fn generated() -> BTreeMap<String, String> {
    let mut command = cronlock::cli::command();
    command.build();
    let mut files = BTreeMap::from([("man/cronlock.toml.5".into(), config_page())]);
    add_pages(&command, "cronlock", &mut files);
    for (shell, name) in
        [(Shell::Bash, "cronlock.bash"), (Shell::Zsh, "_cronlock"), (Shell::Fish, "cronlock.fish")]
    {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "cronlock", &mut script);
        files.insert(format!("completions/{name}"), String::from_utf8(script).unwrap());
    }
    files
}

#[test]
fn the_man_pages_and_completions_are_current() {
    let (root, files) = (Path::new(ROOT), generated());
    let folders = ["man", "completions"];
    if std::env::var_os("CRONLOCK_BLESS").is_some_and(|value| value == "1") {
        for folder in folders {
            fs::create_dir_all(root.join(folder)).unwrap();
            let paths = fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
            let is_left_over = |path: &PathBuf| !files.keys().any(|name| root.join(name) == *path);
            paths.filter(is_left_over).for_each(|path| fs::remove_file(path).unwrap());
        }
        files.iter().for_each(|(name, text)| fs::write(root.join(name), text).unwrap());
    }
    let remedy = "run `CRONLOCK_BLESS=1 cargo test --test it manual`";
    for (name, text) in &files {
        assert!(
            fs::read_to_string(root.join(name)).is_ok_and(|kept| kept == *text),
            "{name} is stale; {remedy}"
        );
        for section in SECTIONS.iter().filter(|_| name.starts_with("man/")) {
            assert!(text.contains(&format!(".SH {section}\n")), "{name} has no {section}");
        }
    }
    let count: usize = folders.iter().map(|folder| fs::read_dir(root.join(folder)).unwrap().count()).sum();
    assert_eq!(count, files.len(), "a file is left over; {remedy}");
}

#[test]
#[ignore = "needs man, zsh and fish: see tests/run.sh"]
fn man_and_the_shells_read_them() {
    let site = Site::local();
    generated().iter().for_each(|(name, text)| drop(site.write(name, text)));
    let pages = site.shell("for page in man/*; do MANWIDTH=80 man --warnings -l $page; done").ok();
    assert!(pages.contains("cronlock run --key report -- ./job.sh") && pages.contains("sentinel_password"));
    let bash = "bash -c '. completions/cronlock.bash; COMP_WORDS=(cronlock run --sche) COMP_CWORD=2
        _cronlock cronlock --sche run; echo $COMPREPLY'";
    assert_eq!(site.shell(bash).ok(), "--schedule\n");
    let fish = "fish -c 'source completions/cronlock.fish; complete -C \"cronlock crontab wrap --wri\"'";
    assert!(site.shell(fish).exits(0).stdout.starts_with("--write"));
    site.shell("zsh -n completions/_cronlock").ok();
}

#[test]
fn the_short_help_of_run_fits_one_screen_with_an_example() {
    let help = Site::local().call("run -h").ok();
    assert!(help.lines().count() <= 24 && help.lines().all(|line| line.len() <= 80), "{help}");
    assert!(help.contains("Example"), "{help}");
}

#[test]
fn the_binary_prints_the_pages_and_completions_that_it_was_built_with() {
    let site = Site::local();
    assert!(site.call("manual --into 'my pages'").ok().contains("pages under my pages"));
    // While they are being rewritten, the binary has the old ones.
    if std::env::var_os("CRONLOCK_BLESS").is_none() {
        let script = format!(
            r#"set -e; for page in '{ROOT}'/man/*; do
                cronlock manual "$(basename "${{page%.*}}")" | cmp - "$page"
                cmp "my pages/man${{page##*.}}/${{page##*/}}" "$page"
            done
            for pair in bash:cronlock.bash fish:cronlock.fish zsh:_cronlock; do
                cronlock completions ${{pair%:*}} | cmp - '{ROOT}'/completions/${{pair#*:}}
            done"#
        );
        site.shell(&script).ok();
    }
    assert!(site.call("manual").ok().starts_with(".TH CRONLOCK 1"));
    assert!(site.call("manual crontab wrap").ok().starts_with(".TH CRONLOCK-CRONTAB-WRAP 1"));
    assert!(site.call("manual run --json").ok().starts_with(r#"[{"name":"cronlock-run.1","text":".TH"#));
    site.call("manual ../run").says(64, "no such page");
    site.call("manual --into /dev/null").says(125, "cannot write /dev/null/man1/");
    site.call("completions csh").says(64, "bash");
}
