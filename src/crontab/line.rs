//! A crontab, line by line.

use super::bytes::{first_field, skip_blanks};
use super::format::{Cron, Format};
use super::times::Times;
use super::variables::{Variables, assignment};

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
}

pub fn lines(text: &[u8], format: Format) -> impl Iterator<Item = Line<'_>> {
    let all_lines = || text.split_inclusive(|byte| *byte == b'\n');
    let mut variables = Variables::default();
    if format.cron == Cron::Supercronic {
        all_lines().filter_map(assignment).for_each(|(name, value)| variables.set(name, value));
    }
    all_lines().zip(1..).map(move |(text, number)| {
        let content = skip_blanks(text.strip_suffix(b"\n").unwrap_or(text));
        let mut job = None;
        if content.starts_with(b"#") {
            return Line { number, text, job };
        }
        if let Some((name, value)) = assignment(content) {
            if format.cron.is_vixie() || (format.cron == Cron::Busybox && matches!(name, b"SHELL" | b"PATH"))
            {
                variables.set(name, value);
            }
            if format.cron == Cron::Debian && content.trim_ascii_end().ends_with(b"=") && value.is_empty() {
                job = Some(Err("the variable has no value; write \"\" after the =".into()));
            }
        } else if !content.is_empty() {
            job = Some(Entry::parse(content, format, variables));
        }
        Line { number, text, job }
    })
}

impl<'a> Entry<'a> {
    fn parse(
        line: &'a [u8],
        Format { cron, has_user_field }: Format,
        variables: Variables<'a>,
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
        Ok(Self { cron, times, user, mails_failures_only, command, variables })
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
