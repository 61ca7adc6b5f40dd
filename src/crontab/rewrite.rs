//! What `wrap` and `unwrap` share: the choice of lines, and the record of what became of each.

use std::collections::{HashMap, HashSet};

use super::bytes::contains;
use super::comments::Remarks;
use super::line::{Entry, Line};

/// The lines to change. Those that are named are changed even where `all` would pass them over.
#[derive(Default)]
pub struct LineChoice {
    pub all: bool,
    pub numbers: HashSet<usize>,
    pub texts: Vec<Vec<u8>>,
    /// Keys that the user gave, by the number of their line.
    pub keys: HashMap<usize, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Chosen {
    No,
    AmongAll,
    ByName,
}

impl LineChoice {
    fn of(&self, line: &Line) -> Chosen {
        if self.numbers.contains(&line.number) || self.texts.iter().any(|text| contains(line.text, text)) {
            Chosen::ByName
        } else if self.all {
            Chosen::AmongAll
        } else {
            Chosen::No
        }
    }
}

/// What became of a line with a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// With the new command.
    Changed(Vec<u8>),
    /// It is already as it should be.
    Done,
    /// It was not chosen, or a comment says to skip it.
    Passed,
    /// It cannot be changed, for this reason.
    Unfit(String),
    /// It has to run on every host, for this reason.
    Upkeep(String),
    /// Only a person can tell whether it should be wrapped. `key` is the one that it would get.
    Doubtful { reason: String, key: String },
}

#[derive(Default)]
pub struct Rewrite {
    /// It has as many lines as the original.
    pub text: Vec<u8>,
    /// Each with its line's number.
    pub fates: Vec<(usize, Fate)>,
    pub notes: Vec<(usize, String)>,
    /// A line has been left alone that was named, or that somebody has to decide about.
    pub needs_attention: bool,
}

/// A line with a job, for the function that decides its fate.
pub(super) struct Subject<'a> {
    pub number: usize,
    pub job: &'a Entry<'a>,
    pub remarks: &'a Remarks,
    pub chosen: Chosen,
}

impl Rewrite {
    /// An error of `change` says why the line is unfit. It may add notes to its second argument.
    pub(super) fn of(
        lines: &[(Line, Remarks)],
        choice: &LineChoice,
        mut change: impl FnMut(&Subject, &mut Vec<String>) -> Result<Fate, String>,
    ) -> Self {
        let mut rewrite = Self::default();
        for (line, remarks) in lines {
            let Some(job) = &line.job else {
                rewrite.text.extend_from_slice(line.text);
                continue;
            };
            let (number, chosen, mut notes) = (line.number, choice.of(line), Vec::new());
            let fate = match job {
                Ok(job) => change(&Subject { number, job, remarks, chosen }, &mut notes),
                Err(cause) => Err(cause.clone()),
            };
            let fate = fate.unwrap_or_else(|reason| match chosen {
                Chosen::No => Fate::Passed,
                _ => Fate::Unfit(reason),
            });
            if let (Fate::Changed(command), Ok(job)) = (&fate, job) {
                let end = line.text.len() - usize::from(line.text.ends_with(b"\n"));
                rewrite
                    .text
                    .extend([&line.text[..end - job.command.len()], command, &line.text[end..]].concat());
            } else {
                rewrite.text.extend_from_slice(line.text);
            }
            notes.extend(fate.explanation(number));
            rewrite.notes.extend(notes.into_iter().map(|note| (number, note)));
            rewrite.needs_attention |= match fate {
                Fate::Unfit(_) => chosen == Chosen::ByName,
                Fate::Doubtful { .. } => true,
                _ => false,
            };
            rewrite.fates.push((number, fate));
        }
        rewrite
    }

    /// The numbers of the lines with such a fate.
    pub fn numbers(&self, is_meant: impl Fn(&Fate) -> bool) -> Vec<usize> {
        self.fates.iter().filter(|(_, fate)| is_meant(fate)).map(|(number, _)| *number).collect()
    }

    pub fn changed(&self) -> Vec<usize> {
        self.numbers(|fate| matches!(fate, Fate::Changed(_)))
    }
}

impl Fate {
    fn explanation(&self, number: usize) -> Option<String> {
        match self {
            Self::Changed(_) | Self::Done | Self::Passed => None,
            Self::Unfit(reason) => Some(format!("left alone: {reason}")),
            Self::Upkeep(reason) => Some(format!("left alone: {reason}; to wrap it, give --line {number}")),
            Self::Doubtful { reason, key } => Some(format!(
                "left alone: {reason}; write `# cronlock: skip` above it to leave it, or `# cronlock: key={key}` to wrap it"
            )),
        }
    }
}
