//! Crontab text, read as cron reads it. It is bytes throughout.

pub mod call;
mod key;
pub mod shell;
mod span;
pub mod spool;
pub mod times;
pub mod wrap;

use std::ops::Range;

use clap::ValueEnum;

use self::shell::Script;
use self::times::Times;

/// The variables that bear on how a line is fired, run or locked. Others are passed over.
pub const VARIABLES: [&str; 10] = [
    "SHELL",
    "PATH",
    "HOME",
    "CRON_TZ",
    "RANDOM_DELAY",
    "CRONLOCK_BACKEND",
    "CRONLOCK_CONFIG",
    "CRONLOCK_HOST",
    "CRONLOCK_NAMESPACE",
    "CRONLOCK_NODE",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cron {
    Debian,
    Cronie,
    Busybox,
    Supercronic,
}

impl Cron {
    /// In bytes. Over it, cron drops the whole file.
    pub fn longest_command(self) -> usize {
        match self {
            Self::Debian => 998,
            Self::Cronie | Self::Busybox => 131_070,
            Self::Supercronic => 65_000,
        }
    }

    /// Whether it descends from Vixie cron, where `%` starts the job's input.
    pub fn is_vixie(self) -> bool {
        matches!(self, Self::Debian | Self::Cronie)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub cron: Cron,
    pub has_user_field: bool,
}

/// The values of [`VARIABLES`] at one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variables<'a>([Option<&'a [u8]>; VARIABLES.len()]);

impl<'a> Variables<'a> {
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        VARIABLES.iter().zip(self.0).find(|(known, _)| **known == name)?.1
    }

    pub fn set(&mut self, name: &[u8], value: &'a [u8]) {
        if let Some((_, slot)) = VARIABLES.iter().zip(&mut self.0).find(|(known, _)| known.as_bytes() == name)
        {
            *slot = Some(value);
        }
    }

    /// These, and those of `weaker` that are not among them.
    pub fn over(mut self, weaker: Self) -> Self {
        self.0.iter_mut().zip(weaker.0).for_each(|(own, other)| *own = own.or(other));
        self
    }
}

pub struct Line<'a> {
    /// From 1.
    pub number: usize,
    /// With its newline, if it has one.
    pub text: &'a [u8],
    /// None for a blank line, a comment or a variable. An error says why cron cannot read it.
    pub job: Option<Result<Entry<'a>, String>>,
}

#[derive(Clone)]
pub struct Entry<'a> {
    pub cron: Cron,
    pub times: Times<'a>,
    pub user: Option<&'a [u8]>,
    /// cronie's `-n`.
    pub mails_failures_only: bool,
    /// The rest of the line, without its newline.
    pub command: &'a [u8],
    pub variables: Variables<'a>,
    /// A comment says that a program writes this line.
    pub is_generated: bool,
}

pub fn lines(text: &[u8], format: Format) -> impl Iterator<Item = Line<'_>> {
    let all_lines = || text.split_inclusive(|byte| *byte == b'\n');
    let mut variables = Variables::default();
    if format.cron == Cron::Supercronic {
        all_lines().filter_map(assignment).for_each(|(name, value)| variables.set(name, value));
    }
    let mut markers = Markers::default();
    all_lines().zip(1..).map(move |(text, number)| {
        let content = skip_blanks(text.strip_suffix(b"\n").unwrap_or(text));
        let mut job = None;
        if let Some(comment) = content.strip_prefix(b"#") {
            markers.read(comment);
        } else if let Some((name, value)) = assignment(content) {
            if format.cron.is_vixie() || (format.cron == Cron::Busybox && matches!(name, b"SHELL" | b"PATH"))
            {
                variables.set(name, value);
            }
            if format.cron == Cron::Debian && content.trim_ascii_end().ends_with(b"=") && value.is_empty() {
                job = Some(Err("the variable has no value; write \"\" after the =".into()));
            }
        } else if !content.is_empty() {
            job = Some(Entry::parse(content, format, variables, markers.cover_job()));
        }
        Line { number, text, job }
    })
}

impl<'a> Entry<'a> {
    fn parse(
        line: &'a [u8],
        Format { cron, has_user_field }: Format,
        variables: Variables<'a>,
        is_generated: bool,
    ) -> Result<Self, String> {
        let (times, rest) = Times::parse(line, cron)?;
        let (user, rest) = match first_field(rest) {
            (user, _) if has_user_field && (user.is_empty() || user.contains(&b'/')) => {
                return Err("there is no user field; write the user's name before the command".into());
            }
            (user, rest) if has_user_field => (Some(user), rest),
            _ => (None, rest),
        };
        let (mails_failures_only, command) = match first_field(rest) {
            (b"-n", command) => (true, command),
            _ => (false, rest),
        };
        Ok(Self { cron, times, user, mails_failures_only, command, variables, is_generated })
    }

    pub fn shell(&self) -> &'a [u8] {
        self.variables.get("SHELL").unwrap_or(b"/bin/sh")
    }

    /// The zone that it fires by, where that is not the host's.
    pub fn zone(&self) -> Option<&'a [u8]> {
        let is_heeded = matches!(self.cron, Cron::Cronie | Cron::Supercronic);
        self.variables.get("CRON_TZ").filter(|zone| is_heeded && !zone.is_empty())
    }

    /// The most minutes by which cronie may start it late.
    pub fn random_delay(&self) -> u32 {
        self.variables
            .get("RANDOM_DELAY")
            .and_then(|text| str::from_utf8(text).ok()?.parse().ok())
            .unwrap_or(0)
    }

    /// Whether the minute of its launch fails to name its firing.
    pub fn needs_schedule(&self) -> bool {
        self.times.is_random() || self.times.has_seconds() || self.random_delay() > 0
    }
}

/// A command as the shell gets it from cron, and the way back to the bytes in the file.
pub struct Handover {
    pub script: Script,
    /// The places in the script of the bytes that cron took a backslash from.
    unescaped: Vec<usize>,
    /// cron kept the rest of the line from the shell.
    pub is_cut: bool,
}

impl Handover {
    /// An error says why the shell cannot read it.
    pub fn new(command: &[u8], cron: Cron) -> Result<Self, &'static str> {
        let (mut text, mut unescaped, mut rest) = (Vec::with_capacity(command.len()), Vec::new(), command);
        loop {
            let plain = rest.iter().position(|byte| b"%#\\".contains(byte)).unwrap_or(rest.len());
            let (kept, dropped) = match (&rest[plain..], cron) {
                ([b'%', ..], Cron::Debian | Cron::Cronie) | ([b'#', ..], Cron::Busybox) | ([], _) => (0, 0),
                ([b'\\', b'%', ..], Cron::Debian | Cron::Cronie) | ([b'\\', b'\\', ..], Cron::Debian) => {
                    (1, 1)
                }
                ([b'\\', b'\\', ..], Cron::Cronie) => (2, 0),
                _ => (1, 0),
            };
            text.extend_from_slice(&rest[..plain]);
            unescaped.extend((dropped > 0).then_some(text.len()));
            text.extend_from_slice(&rest[plain + dropped..][..kept]);
            rest = &rest[plain + dropped + kept..];
            if kept == 0 {
                break;
            }
        }
        let is_cut = !rest.is_empty();
        let script = Script::parse(text).ok_or(match cron {
            Cron::Busybox if is_cut => {
                "busybox cuts the command at its first #, inside quotes; move it to a script"
            }
            _ if is_cut => "cron cuts the command at its first %, inside quotes or $( ); write \\% for it",
            _ => "a quote or $( is not closed, or the line ends in a backslash; correct the command",
        })?;
        Ok(Self { script, unescaped, is_cut })
    }

    /// Where a part of the script stands in the command.
    pub fn source(&self, part: Range<usize>) -> Range<usize> {
        let source = |place| place + self.unescaped.partition_point(|unescaped| *unescaped < place);
        source(part.start)..source(part.end)
    }
}

/// The comments with which Ansible, Puppet, whenever and the like mark their lines.
#[derive(Default)]
struct Markers {
    is_in_block: bool,
    is_below_label: bool,
}

impl Markers {
    fn read(&mut self, comment: &[u8]) {
        const LABELS: [&[u8]; 4] = [b"Ansible:", b"Puppet Name:", b"Chef Name:", b"SALT_CRON_IDENTIFIER:"];
        let comment = comment.trim_ascii();
        let has = |word: &[u8]| comment.split(u8::is_ascii_whitespace).any(|other| other == word);
        self.is_below_label = LABELS.iter().any(|label| comment.starts_with(label));
        if has(b"START") || has(b"BEGIN") || comment.starts_with(b"Begin Whenever") {
            self.is_in_block = true;
        } else if has(b"END") || comment.starts_with(b"End Whenever") {
            self.is_in_block = false;
        }
    }

    fn cover_job(&mut self) -> bool {
        std::mem::take(&mut self.is_below_label) || self.is_in_block
    }
}

/// The name and value of a line such as `MAILTO = "ops"`.
pub fn assignment(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, rest) = line.split_at(line.iter().position(|byte| *byte == b'=')?);
    let name = name.trim_ascii();
    let is_quoted = matches!(name, [b'"', .., b'"']);
    let value = match rest[1..].trim_ascii() {
        [b'"', value @ .., b'"'] | [b'\'', value @ .., b'\''] => value,
        value => value,
    };
    (!name.is_empty() && !name.starts_with(b"#") && (is_quoted || !name.iter().any(is_blank)))
        .then_some((name, value))
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

/// The first field, and the text from the next one on.
fn first_field(text: &[u8]) -> (&[u8], &[u8]) {
    let (field, rest) = text.split_at(text.iter().position(is_blank).unwrap_or(text.len()));
    (field, skip_blanks(rest))
}

pub fn contains(text: &[u8], part: &[u8]) -> bool {
    // Comparing one byte first saves a call at nearly every place.
    part.is_empty() || text.windows(part.len()).any(|window| window[0] == part[0] && window == part)
}

fn is_among(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| known.as_bytes() == name)
}

pub fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or(path)
}
