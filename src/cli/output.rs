//! Standard output: tables for people and JSON for scripts.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use std::{env, iter};

use clap::Args;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::exit::{Exit, OrExit, Result, Status};
use crate::fleet::{Problem, Summary, Survey};
use crate::lock::{Link, Outcome};
use crate::store;
use crate::text::{JsonArray, printable};

const GAP: usize = 2;

#[derive(Args, Clone, Copy, Debug)]
pub struct Form {
    /// Print a JSON array of objects
    #[arg(long)]
    pub json: bool,
}

impl Form {
    /// Prints `items`, or the `text` that says the same.
    pub fn show<T: Serialize>(self, items: &[T], text: impl FnOnce() -> String) -> Result<Status> {
        print(if self.json { serde_json::to_string(items).or_exit(Exit::System)? + "\n" } else { text() })
    }
}

pub fn print(text: impl AsRef<[u8]>) -> Result<Status> {
    let mut stdout = io::stdout().lock();
    printed(stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()))
}

/// A reader that has seen enough and gone away is no error.
fn printed(result: io::Result<()>) -> Result<Status> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::System.because(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(Exit::Success.into()),
    }
}

/// Prints a result in parts, where it may be too long to hold in memory.
pub struct Printer {
    form: Form,
    array: JsonArray,
    stdout: BufWriter<Stdout>,
    /// After the first failure, nothing more is written.
    result: io::Result<()>,
}

impl Printer {
    pub fn new(form: Form) -> Self {
        Self { form, array: JsonArray::default(), stdout: BufWriter::new(io::stdout()), result: Ok(()) }
    }

    /// Adds `items` to the JSON array, or else prints the `text` that says the same.
    pub fn show<T: Serialize>(&mut self, items: &[T], text: impl FnOnce() -> String) {
        match if self.form.json { self.array.more(items) } else { Ok(text()) } {
            Ok(text) => self.write(&text),
            Err(error) => self.result = Err(error.into()),
        }
    }

    pub fn write(&mut self, text: &str) {
        if self.result.is_ok() {
            self.result = self.stdout.write_all(text.as_bytes());
        }
    }

    /// Adds every job's summary to the JSON array, and gives the keys of those that are `wanted`.
    pub async fn show_jobs(
        &mut self,
        link: &mut Link,
        is_wanted: fn(&Summary) -> bool,
    ) -> store::Result<Vec<String>> {
        let (mut survey, mut keys) = (Survey::begin(link).await?, Vec::new());
        while let Some((key, view)) = survey.next(link).await? {
            let job = Summary::new(key, view);
            keys.extend(is_wanted(&job).then(|| job.key.to_string()));
            self.show(&[job], String::new);
        }
        Ok(keys)
    }

    /// Prints what JSON has no need of.
    pub fn remark(&mut self, text: impl Display) {
        self.show::<()>(&[], || line(text));
    }

    pub fn finish(mut self) -> Result<Status> {
        if self.form.json {
            self.write(self.array.end());
        }
        printed(self.result.and_then(|()| self.stdout.flush()))
    }
}

pub fn line(text: impl Display) -> String {
    printable(&text.to_string()) + "\n"
}

/// Each is its number in a terminal's escape sequence.
#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl From<Outcome> for Colour {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Running => Self::Cyan,
            Outcome::Succeeded => Self::Green,
            Outcome::Stopped | Outcome::Missed | Outcome::Paused | Outcome::TooLate | Outcome::Blocked => {
                Self::Yellow
            }
            Outcome::Failed
            | Outcome::TimedOut
            | Outcome::Lost
            | Outcome::Died
            | Outcome::NotStarted
            | Outcome::Absent => Self::Red,
        }
    }
}

/// Text that is safe to show on a terminal.
#[derive(Default)]
pub struct Cell {
    text: String,
    colour: Option<Colour>,
}

impl Cell {
    pub fn new(text: impl Display) -> Self {
        Self { text: printable(&text.to_string()), colour: None }
    }

    /// A dash stands for nothing, so that columns can still be counted.
    pub fn or_dash(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::new("-").coloured(Colour::Dim), Self::new)
    }

    pub fn coloured(self, colour: impl Into<Colour>) -> Self {
        Self { colour: Some(colour.into()), ..self }
    }
}

pub const ATTENTION: &str = "Needs attention:\n";

/// What needs attention, after a blank line. It is empty if nothing does.
pub fn attention<'a>(problems: impl Iterator<Item = &'a Problem>) -> String {
    let items: String = problems.map(attention_item).collect();
    if items.is_empty() { items } else { format!("\n{ATTENTION}{items}") }
}

pub fn attention_item(problem: &Problem) -> String {
    line(format!("  {}. See `{}`.", problem.text, problem.command))
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
    let mut table = Table::new(headings);
    rows.for_each(|row| table.push(row));
    table.lines([true; N]).collect()
}

/// A table without the columns that have nothing in them.
pub fn sparse_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
    let (mut table, mut is_used) = (Table::new(headings), [false; N]);
    for row in rows {
        iter::zip(&mut is_used, &row)
            .for_each(|(is_used, cell)| *is_used |= !["", "-"].contains(&&*cell.text));
        table.push(row);
    }
    table.lines(is_used).collect()
}

/// It takes little more memory than its text.
pub struct Table<const N: usize> {
    /// A line for each cell, row after row. No cell has a newline of its own.
    texts: String,
    colours: Vec<[Option<Colour>; N]>,
    widths: [usize; N],
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        let mut table = Self { texts: String::new(), colours: Vec::new(), widths: [0; N] };
        table.push(headings.map(|heading| Cell::new(heading).coloured(Colour::Bold)));
        table
    }

    pub fn push(&mut self, row: [Cell; N]) {
        for (Cell { text, .. }, width) in iter::zip(&row, &mut self.widths) {
            *width = text.width().max(*width);
            self.texts.extend([text, "\n"]);
        }
        self.colours.push(row.map(|cell| cell.colour));
    }

    pub fn lines(&self, is_shown: [bool; N]) -> impl Iterator<Item = String> {
        let in_colour = io::stdout().is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|name| name != "dumb");
        let mut texts = self.texts.split('\n');
        self.colours.iter().map(move |colours| {
            let mut line = String::new();
            for (column, text) in (0..N).zip(&mut texts).filter(|(column, _)| is_shown[*column]) {
                match colours[column].filter(|_| in_colour && !text.is_empty()) {
                    Some(colour) => line += &format!("\x1b[{}m{text}\x1b[0m", colour as u8),
                    None => line += text,
                }
                line += &" ".repeat(self.widths[column] + GAP - text.width());
            }
            line.truncate(line.trim_end_matches(' ').len());
            line + "\n"
        })
    }
}
