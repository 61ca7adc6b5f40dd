//! anacron. It runs a job when its period has passed since this host last did, so hosts differ in
//! the hour, and for a weekly job in the day. All agree on the calendar period that this falls in.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::launch::{Launch, variable_of, zone_of};
use super::period::Period;
use super::trigger::Trigger;
use crate::procfs::Stat;

/// `job` is the child of `daemon` that we descend from.
pub fn trigger(launch: &Launch, daemon: &Stat, job: &Stat) -> Result<Trigger> {
    let path = table_of(daemon);
    let table = fs::read(&path).with_context(|| format!("{} cannot be read", path.display()))?;
    let table = String::from_utf8_lossy(&table).replace("\\\n", "");
    let command = match &job.arguments()[..] {
        [_, flag, command] if flag == "-c" => Some(command.to_string_lossy().into_owned()),
        _ => None,
    };
    let line = find(&table, name_in_mail(job).as_deref(), command.as_deref())
        .with_context(|| format!("its line in {} cannot be told", path.display()))?;
    // anacron decides by the date on which it started, however long the job's delay is.
    let start = launch.start_of(daemon);
    let trigger = line.period()?.trigger(start, zone_of(daemon)?, "anacron", line.name)?;
    Ok(Trigger { is_mailed: true, ..trigger })
}

fn table_of(daemon: &Stat) -> PathBuf {
    let arguments: Vec<_> =
        daemon.arguments().iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let path = Path::new(table_option(&arguments).unwrap_or("/etc/anacrontab"));
    if path.is_absolute() {
        return path.into();
    }
    // It has since changed to its spool folder.
    Path::new(&variable_of(daemon, "PWD").unwrap_or_default()).join(path)
}

/// The value of the last `-t`, as getopt reads it. Only `-S` takes a value too.
fn table_option(arguments: &[String]) -> Option<&str> {
    let mut words = arguments.iter().skip(1).map(String::as_str);
    let mut table = None;
    while let Some(word) = words.next() {
        let Some(place) = word.find(['t', 'S']).filter(|_| word.starts_with('-')) else { continue };
        let (letters, joined) = word.split_at(place + 1);
        let value = if joined.is_empty() { words.next() } else { Some(joined) };
        if letters.ends_with('t') {
            table = value;
        }
    }
    table
}

/// A job's output goes to a file that starts with the header of the mail that it will become. This
/// names the job where the shell has replaced itself with the command, as bash does.
fn name_in_mail(job: &Stat) -> Option<String> {
    let output = format!("/proc/{}/fd/1", job.pid);
    // To read a pipe would take what is meant for another.
    fs::metadata(&output).ok().filter(fs::Metadata::is_file)?;
    let mut header = Vec::new();
    File::open(output).ok()?.take(1024).read_to_end(&mut header).ok()?;
    let header = String::from_utf8_lossy(&header);
    Some(header.split_once("\nSubject: Anacron job '")?.1.split_once("' on ")?.0.into())
}

#[derive(Clone, Copy)]
struct AnacronLine<'a> {
    period: &'a str,
    name: &'a str,
    command: &'a str,
}

impl<'a> AnacronLine<'a> {
    /// `PERIOD DELAY NAME COMMAND`.
    fn parse(text: &'a str) -> Option<Self> {
        let field = |text: &'a str| text.trim_start().split_once([' ', '\t']);
        let (period, rest) = field(text)?;
        let (delay, rest) = field(rest)?;
        let (name, command) = field(rest)?;
        let is_job =
            (period.starts_with('@') || period.parse::<u32>().is_ok()) && delay.parse::<u32>().is_ok();
        is_job.then(|| Self { period, name, command: command.trim() })
    }

    fn period(&self) -> Result<Period> {
        let period = match self.period.trim_start_matches('0') {
            "1" | "@daily" => Period::DAY,
            "7" | "@weekly" => Period::WEEK,
            "30" | "31" | "@monthly" => Period::MONTH,
            "365" | "366" | "@yearly" | "@annually" => Period::YEAR,
            _ => bail!(
                "the period of {} is {} days, which each host counts from its own last run",
                self.name,
                self.period
            ),
        };
        Ok(Period::of_folder(self.name).filter(|folder| folder.is_as_long_as(period)).unwrap_or(period))
    }
}

/// The line that has this name, or else this command. Any will do of several with one period.
fn find<'a>(table: &'a str, name: Option<&str>, command: Option<&str>) -> Result<AnacronLine<'a>> {
    let mut lines: Vec<_> = table.lines().filter_map(AnacronLine::parse).collect();
    let has_command = |line: &AnacronLine| Some(line.command) == command.map(str::trim);
    if let Some(name) = name {
        lines.retain(|line| line.name == name);
    } else if lines.iter().any(has_command) {
        lines.retain(has_command);
    }
    let first = *lines.first().context("it is no longer there")?;
    ensure!(
        lines.iter().all(|line| line.period().ok() == first.period().ok()),
        "lines with different periods fit"
    );
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "# 1 5 old x\nSTART_HOURS_RANGE=3-22\n1\t5\tcron.daily\tnice run-parts /etc/cron.daily\n\
        7 0 a twin\n@monthly 0 b twin\n 7 0 cron.daily.2 c  d \n3 0 odd e\n";

    fn period(name: Option<&str>, command: Option<&str>) -> Option<Period> {
        find(TABLE, name, command).and_then(|line| line.period()).ok()
    }

    #[test]
    fn a_line_is_found_by_its_name_or_its_command() {
        assert_eq!(period(Some("cron.daily"), None), Period::of_folder("cron.daily"));
        assert_eq!(period(Some("b"), Some("twin")), Some(Period::MONTH));
        assert_eq!(period(None, Some("c  d ")), Some(Period::WEEK));
        for (name, command) in [(None, Some("twin")), (None, None), (Some("odd"), None), (Some("old"), None)]
        {
            assert_eq!(period(name, command), None);
        }
    }

    #[test]
    fn the_table_is_named_as_getopt_reads_it() {
        for (line, table) in [
            ("anacron -s", None),
            ("anacron -dt /a -S -t", Some("/a")),
            ("anacron -S/tmp -st/a test", Some("/a")),
        ] {
            assert_eq!(table_option(&line.split(' ').map(String::from).collect::<Vec<_>>()), table);
        }
    }
}
