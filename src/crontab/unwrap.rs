//! Takes lines out from under the lock.

use super::bytes::contains;
use super::call::Call;
use super::comments::{Directive, WRAPPED_MARK, remarked_lines};
use super::format::Format;
use super::handover::Handover;
use super::key;
use super::rewrite::{Chosen, Fate, LineChoice, Rewrite, Subject};
use super::shell::{Word, unquote};
use super::span::Span;

pub fn unwrap(text: &[u8], format: Format, choice: &LineChoice) -> Rewrite {
    Rewrite::of(&remarked_lines(text, format), choice, |line, _| {
        if line.chosen == Chosen::No || !contains(line.job.command, b"cronlock") {
            return Ok(Fate::Passed);
        }
        Ok(unwrapped(line, line.job.command)?.map_or(Fate::Done, Fate::Changed))
    })
}

/// `command` stands in the place of the job's own.
pub(super) fn unwrapped(line: &Subject, command: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
    let job = line.job;
    let end = Handover::new(command, job.cron)?.end();
    let after_mark = command[end..].strip_prefix(WRAPPED_MARK);
    let command = &[&command[..end], after_mark.unwrap_or(&command[end..])].concat()[..];
    let handover = Handover::new(command, job.cron)?;
    let mut calls = handover.script.commands().filter_map(|command| Call::all_in(command).next());
    let Some(call) = calls.next() else { return Ok(None) };
    if calls.next().is_some() {
        return Err("it calls cronlock more than once; edit it by hand");
    }
    let is_directed =
        matches!(&line.remarks.directive, Some(Ok(Directive::Key(key))) if call.key == Some(key.as_bytes()));
    let is_ours = after_mark.is_some() || is_directed || call.key.is_some_and(key::is_generated);
    if line.chosen != Chosen::ByName && !is_ours {
        return Err("`wrap` did not write its key; to unwrap it, name it with --line");
    }
    let source = |word: &Word| handover.source(word.span.clone());
    let before = &command[..source(call.program).start];
    if let [shell, flag, text] = call.argv
        && shell.value == job.shell()
        && flag.value == b"-c"
        && let Some(body) = unquote(&command[source(text)])
    {
        // Without its quotes the text could bind otherwise to what stands round it.
        let bare = [before, &body, &command[source(text).end..]].concat();
        let place = before.len()..before.len() + body.len();
        // Release 0.1.1 put sleeps under the lock, so both spans are ones that `wrap` has written.
        let fits = |new: Handover| {
            let spans = [Span::of(&new.script), Span::with_sleeps(&new.script)];
            spans.into_iter().flatten().any(|span| new.source(span.place) == place)
        };
        if Handover::new(&bare, job.cron).is_ok_and(fits) {
            return Ok(Some(bare));
        }
    }
    let (shell, first) = match (call.argv.first(), call.text) {
        (Some(first), _) => (&b""[..], first),
        (None, Some(text)) if call.arguments.last().is_some_and(|last| last.span == text.span) => {
            (&b"/bin/sh -c "[..], text)
        }
        _ => return Err("its job is not at its end, after -- or -c; edit it by hand"),
    };
    Ok(Some([before, shell, &command[source(first).start..]].concat()))
}
