//! Standard output: tables for people and JSON for scripts.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::{env, iter};

use clap::Args;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::exit::{Exit, OrExit, Result, Status};
use crate::fleet::Problem;
use crate::lock::Outcome;
use crate::text::printable;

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

/// A reader that has seen enough and gone away is no error.
pub fn print(text: impl AsRef<[u8]>) -> Result<Status> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::System.because(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(Exit::Success.into()),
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

/// What needs attention, after a blank line. It is empty if nothing does.
pub fn attention<'a>(problems: impl Iterator<Item = &'a Problem>) -> String {
    let item = |problem: &Problem| line(format!("  {}. See `{}`.", problem.text, problem.command));
    let items: String = problems.map(item).collect();
    if items.is_empty() { items } else { format!("\nNeeds attention:\n{items}") }
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
    lay_out(headings, rows.collect(), [true; N])
}

/// A table without the columns that have nothing in them.
pub fn sparse_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Cell; N]>) -> String {
    let rows: Vec<_> = rows.collect();
    let is_used = |column: usize| rows.iter().any(|row| !["", "-"].contains(&&*row[column].text));
    let is_shown = std::array::from_fn(is_used);
    lay_out(headings, rows, is_shown)
}

fn lay_out<const N: usize>(headings: [&str; N], mut rows: Vec<[Cell; N]>, is_shown: [bool; N]) -> String {
    rows.insert(0, headings.map(|heading| Cell::new(heading).coloured(Colour::Bold)));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0));
    let in_colour = io::stdout().is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb");

    let mut table = String::new();
    for row in &rows {
        for column in (0..N).filter(|column| is_shown[*column]) {
            let (Cell { text, colour }, width) = (&row[column], widths[column]);
            match colour.filter(|_| in_colour && !text.is_empty()) {
                Some(colour) => table += &format!("\x1b[{}m{text}\x1b[0m", colour as u8),
                None => table += text,
            }
            table.extend(iter::repeat_n(' ', width + GAP - text.width()));
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}
