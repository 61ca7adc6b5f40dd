//! One line of what `doctor` found.

use std::fmt::Display;

use serde::Serialize;

use crate::cli::output::{Cell, Colour};

/// One thing that was looked at.
#[derive(Serialize)]
pub struct Check {
    pub check: String,
    pub ok: bool,
    pub detail: String,
    /// Where a setting came from.
    pub source: Option<String>,
    pub remedy: Option<String>,
}

impl Check {
    pub fn new(name: &str, detail: impl Display) -> Self {
        Self { check: name.into(), ok: true, detail: detail.to_string(), source: None, remedy: None }
    }

    pub fn needs(self, remedy: impl Display) -> Self {
        Self { ok: false, remedy: Some(remedy.to_string()), ..self }
    }

    pub fn rows(&self) -> impl Iterator<Item = [Cell; 3]> {
        let (word, colour) = if self.ok { ("ok", Colour::Green) } else { ("PROBLEM", Colour::Red) };
        let source = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        let first = [
            Cell::new(&self.check),
            Cell::new(word).coloured(colour),
            Cell::new(self.detail.clone() + &source),
        ];
        let remedy =
            |remedy| [Cell::default(), Cell::new("remedy").coloured(Colour::Yellow), Cell::new(remedy)];
        [first].into_iter().chain(self.remedy.as_ref().map(remedy))
    }
}
