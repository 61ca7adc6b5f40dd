//! What comments say about jobs: directives for `wrap`, and the marks of programs that write crontabs.

use super::bytes::{contains, skip_blanks};
use super::format::Format;
use super::handover::Handover;
use super::key;
use super::line::{Entry, Line, lines};

/// After the command, on a line whose key does not show that `wrap` wrote it.
pub const WRAPPED_MARK: &[u8] = b" # cronlock: wrapped";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    Key(String),
    Skip,
}

#[derive(Default)]
pub struct Remarks {
    /// An error says why it cannot be followed. A line with no job has only errors.
    pub directive: Option<Result<Directive, String>>,
    /// A program writes this line.
    pub is_generated: bool,
}

/// Every line, with what the comments say about it.
pub fn remarked_lines(text: &[u8], format: Format) -> Vec<(Line<'_>, Remarks)> {
    let mut all: Vec<_> = lines(text, format).map(|line| (line, Remarks::default())).collect();
    let mut generator = GeneratorMarks::default();
    // The directives that wait for their job, each with its place in `all`.
    let mut waiting = Vec::new();
    let mut strays = Vec::new();
    for (place, (line, remarks)) in all.iter_mut().enumerate() {
        let content = line.text.trim_ascii();
        // After a byte order mark cron takes a comment for a bad job, but its writer meant it.
        if let Some(directive) = directive_in(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content)) {
            waiting.push((place, directive));
        } else if let Some(job) = &line.job {
            let comment = job.as_ref().ok().and_then(trailing_comment).unwrap_or_default();
            let above = waiting.drain(..).map(|(_, directive)| directive);
            remarks.directive = above.chain(directive_in(comment)).reduce(|one, other| match one == other {
                true => one,
                false => Err("it has two `# cronlock:` comments that differ; keep one".into()),
            });
            remarks.is_generated = generator.cover_job(comment);
        } else if content.is_empty() || is_disabled_job(content, format) {
            // Its own job is gone, and the next one must not inherit its key.
            strays.append(&mut waiting);
        } else if let Some(comment) = content.strip_prefix(b"#") {
            generator.read(comment);
        }
    }
    for (place, _) in strays.into_iter().chain(waiting) {
        let fault = "this `# cronlock:` comment is above no job; put it right above its line, or remove it";
        all[place].1.directive = Some(Err(fault.into()));
    }
    all
}

fn directive_in(comment: &[u8]) -> Option<Result<Directive, String>> {
    let comment = String::from_utf8_lossy(comment.strip_prefix(b"#")?);
    let (name, text) = comment.trim_start_matches('#').split_once(':')?;
    if !name.trim().eq_ignore_ascii_case("cronlock") {
        return None;
    }
    // A further # starts a comment on it.
    let text = text.split('#').next().unwrap_or_default().trim();
    Some(match text.split_once('=') {
        None if text.eq_ignore_ascii_case("skip") => Ok(Directive::Skip),
        Some((word, key)) if word.trim().eq_ignore_ascii_case("key") => {
            let key = key.trim().trim_matches(['"', '\'']);
            key::check_name(key).map(|()| Directive::Key(key.into())).map_err(String::from)
        }
        _ => Err("its comment is not understood; write `# cronlock: key=NAME` or `# cronlock: skip`".into()),
    })
}

fn trailing_comment<'a>(job: &Entry<'a>) -> Option<&'a [u8]> {
    job.command.contains(&b'#').then_some(())?;
    let rest = &job.command[Handover::new(job.command, job.cron).ok()?.end()..];
    Some(skip_blanks(rest.strip_prefix(WRAPPED_MARK).unwrap_or(rest))).filter(|rest| rest.starts_with(b"#"))
}

fn is_disabled_job(content: &[u8], format: Format) -> bool {
    let text = &content[content.iter().take_while(|byte| **byte == b'#').count()..];
    lines(text, format).any(|line| matches!(line.job, Some(Ok(_))))
}

#[derive(Default)]
struct GeneratorMarks {
    /// A heading has claimed all that follows it.
    is_below_heading: bool,
    is_in_block: bool,
    is_below_label: bool,
}

impl GeneratorMarks {
    fn read(&mut self, comment: &[u8]) {
        const LABELS: [&[u8]; 4] = [b"Ansible:", b"Puppet Name:", b"Chef Name:", b"SALT_CRON_IDENTIFIER:"];
        let comment = comment.trim_ascii();
        let has_word = |word: &[u8]| comment.split(u8::is_ascii_whitespace).any(|other| other == word);
        let lower = String::from_utf8_lossy(comment).to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let tells_of_generator = says(&["generated", "managed"]);

        self.is_below_label = LABELS.iter().any(|label| comment.starts_with(label));
        if has_word(b"START") || has_word(b"BEGIN") || (lower.starts_with("begin ") && tells_of_generator) {
            self.is_in_block = true;
        } else if has_word(b"END") || (lower.starts_with("end ") && tells_of_generator) {
            self.is_in_block = false;
        } else if !self.is_in_block && !self.is_below_label && !says(&["header:", "edit the master"]) {
            // Those two head files that people edit too: Puppet's, and any in cron's spool.
            let subjects = ["this file", "crontab", "lines below", "ansible", "puppet", "chef", "salt"];
            self.is_below_heading |= (tells_of_generator && says(&subjects)) || says(&["do not edit"]);
        }
    }

    /// `comment` is the one at the end of the job's line.
    fn cover_job(&mut self, comment: &[u8]) -> bool {
        let is_tagged = contains(comment, b"django-cronjobs for") || contains(comment, b"kronos:");
        std::mem::take(&mut self.is_below_label) || self.is_in_block || self.is_below_heading || is_tagged
    }
}
