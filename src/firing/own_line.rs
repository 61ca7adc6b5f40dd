//! Finding this host's crontab line for a key, with all that cron would give it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::crontabs::Crontabs;
use super::daemon::Daemon;
use super::line::ParsedLine;
use crate::crontab::call::Call;
use crate::crontab::programs::Invocation;
use crate::crontab::{Handover, contains, environment, host};
use crate::exit::{Exit, OrExit, Result};
use crate::lock::Key;
use crate::schedule::{Schedule, Timetable, Zone};
use crate::users::User;

const LONGEST_SCRIPT: u64 = 1 << 20;

/// A line as cron would start it.
pub struct OwnLine {
    /// `FILE:NUMBER`.
    pub place: String,
    pub user: User,
    pub shell: Vec<u8>,
    pub text: Vec<u8>,
    pub input: Vec<u8>,
    /// Later ones override earlier ones.
    pub variables: Vec<(Vec<u8>, Vec<u8>)>,
    pub folder: PathBuf,
    /// Of all the lines that do this work, or of the `--schedule` in them.
    pub timetable: Option<Timetable>,
}

/// Gives the key that a call derives from its job.
pub type DeriveKey<'a> = &'a dyn Fn(&Call) -> Option<Key>;

impl OwnLine {
    /// Whether any line names the key.
    pub fn exists(crontabs: &Crontabs, key: &Key) -> bool {
        crontabs.files.iter().flat_map(ParsedLine::all_in).any(|line| calls(&line, key, &|_| None))
    }

    /// `place` picks one line, where several differ or none names the key.
    pub fn find(key: &Key, place: Option<&str>, derive_key: DeriveKey) -> Result<Self> {
        let crontabs = Crontabs::of_host();
        let all = crontabs.files.iter().flat_map(ParsedLine::all_in);
        let mut lines: Vec<_> = match place {
            Some(place) => all.filter(|line| place_of(line) == place).collect(),
            None => all.filter(|line| calls(line, key, derive_key)).collect(),
        };
        // Of twins that differ in a sleep, the one with none.
        lines.sort_by_key(|line| line.script.text.len());
        let Some(line) = lines.first() else {
            let others = if crontabs.is_incomplete { "for another user's line use sudo; " } else { "" };
            return Err(Exit::No.because(match place {
                Some(place) => {
                    format!("this host has no crontab line {place}; {others}write it as FILE:NUMBER")
                }
                None => format!(
                    "no crontab line on this host names the key {key}; {others}check the key, go to a host \
                     that has the line, or name the line with --line FILE:NUMBER"
                ),
            }));
        };
        if lines.iter().any(|other| !do_the_same(line, other)) {
            let places: Vec<_> = lines.iter().take(5).map(place_of).collect();
            return Err(Exit::Usage.because(format!(
                "lines that differ have the key {key}; add --line {}",
                places.join(" or ")
            )));
        }

        let user = user_of(line).ok_or_else(|| {
            Exit::Config.because(format!("this host lacks the user of {}; correct the line", place_of(line)))
        })?;
        let zone = Daemon::running().unwrap_or_else(Daemon::usual).zone().or_exit(Exit::Config)?;
        Ok(Self {
            place: place_of(line),
            shell: line.entry.shell().into(),
            text: line.script.text.clone(),
            input: Handover::input(line.entry.command, line.entry.cron),
            variables: environment(&line.file.text, line.number, line.entry.cron, &user),
            folder: folder_of(line, &user),
            timetable: timetable_of(&lines, key, &zone),
            user,
        })
    }
}

fn place_of(line: &ParsedLine) -> String {
    format!("{}:{}", line.file.name, line.number)
}

fn user_of(line: &ParsedLine) -> Option<User> {
    let name = line.user().map_or_else(host::own_name, |name| String::from_utf8_lossy(name).into());
    User::named(&name)
}

fn folder_of(line: &ParsedLine, user: &User) -> PathBuf {
    line.entry.variables.get("HOME").map_or(user.home.clone(), |home| OsStr::from_bytes(home).into())
}

fn do_the_same(one: &ParsedLine, other: &ParsedLine) -> bool {
    let work = |line: &ParsedLine| {
        let commands = line.script.commands().filter(|command| !command.is_sleep());
        let words: Vec<_> =
            commands.flat_map(|command| &command.words).map(|word| word.value.clone()).collect();
        (words, Handover::input(line.entry.command, line.entry.cron))
    };
    one.user() == other.user() && one.entry.variables == other.entry.variables && work(one) == work(other)
}

fn timetable_of(lines: &[ParsedLine], key: &Key, crons_zone: &Zone) -> Option<Timetable> {
    let first = lines.first()?;
    let call = first.calls().find(|call| call.key.is_none_or(|named| named == key.as_str().as_bytes()));
    let option = |flag: &str| str::from_utf8(call.as_ref()?.value_of(flag)?).ok();
    if let Some(schedule) = option("--schedule") {
        let zone = option("--tz").map_or(Some(crons_zone.clone()), |name| name.parse().ok())?;
        return Some(Timetable { schedules: vec![schedule.parse::<Schedule>().ok()?], zone });
    }
    let schedules: Vec<_> = lines.iter().filter_map(ParsedLine::schedule).collect();
    (!schedules.is_empty()).then_some(Timetable { schedules, zone: first.zone(crons_zone)? })
}

/// Whether the line calls `cronlock run` for the key: itself, in quotes, or in a script that it starts.
fn calls(line: &ParsedLine, key: &Key, derive_key: DeriveKey) -> bool {
    let has_key = |call: Call| match call.key {
        Some(named) => named == key.as_str().as_bytes(),
        None => derive_key(&call).as_ref() == Some(key),
    };
    let mut words = line.script.commands().flat_map(|command| &command.words);
    if line.calls().any(has_key) || words.any(|word| names_key(&word.value, key)) {
        return true;
    }
    let Some(mut folder) = user_of(line).map(|user| folder_of(line, &user)) else { return false };
    let search_path = line.entry.variables.get("PATH").unwrap_or(host::CRON_PATH);
    for invocation in Invocation::all_in(&line.script.items) {
        let program = &invocation.program[..];
        if program == b"cd" {
            folder.extend(invocation.arguments.first().map(|path| OsStr::from_bytes(path)));
            continue;
        }
        let from_home = [&b"~/"[..], b"$HOME/"].into_iter().find_map(|home| program.strip_prefix(home));
        let path = match from_home {
            Some(rest) => user_of(line).map(|user| folder_of(line, &user).join(OsStr::from_bytes(rest))),
            None if program.contains(&b'/') => None,
            None => host::find_program(program, search_path),
        };
        let script = read_script(path.unwrap_or_else(|| folder.join(OsStr::from_bytes(program))));
        if script.is_some_and(|text| names_key(&text, key)) {
            return true;
        }
    }
    false
}

fn read_script(path: PathBuf) -> Option<Vec<u8>> {
    fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= LONGEST_SCRIPT)?;
    let mut text = Vec::new();
    File::open(path).ok()?.take(LONGEST_SCRIPT).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Whether shell text has `run` and then `--key KEY`, outside its comments.
fn names_key(text: &[u8], key: &Key) -> bool {
    let code = text.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii_start().starts_with(b"#"));
    let words = code.flat_map(|line| line.split(|byte| b" \t='\"\\".contains(byte)));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).skip_while(|word| *word != b"run").collect();
    let is_ours = |pair: &[&[u8]]| matches!(pair[0], b"--key" | b"-k") && pair[1] == key.as_str().as_bytes();
    contains(text, b"cronlock") && words.windows(2).any(is_ours)
}
