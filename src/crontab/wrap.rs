//! Puts lines under the lock, and takes them out again.

use std::collections::HashSet;

use super::bytes::{base_name, contains, is_among};
use super::call::{Call, outside_the_lock};
use super::format::{Cron, Format};
use super::handover::Handover;
use super::key::{self, KeyPool};
use super::line::{Entry, Line, lines};
use super::shell::{Script, Word, is_plain, leave_work_behind, quote, unquote};
use super::span::Span;
use crate::schedule::Schedule;

const SHELLS: [&[u8]; 7] = [b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh"];
/// Programs that look after the host that they run on.
#[rustfmt::skip]
const HOST_LOCAL: &[&str] = &[
    "acme.sh", "anacron", "apt-get", "certbot", "debian-sa1", "dehydrated", "e2scrub_all", "fstrim",
    "logcheck", "logrotate", "ntpdate", "run-parts", "sa1", "sa2", "sessionclean", "unattended-upgrade",
    "updatedb",
];

/// The lines to change. Those that are named are changed even where `all` would pass them over.
#[derive(Default)]
pub struct Choice {
    pub all: bool,
    pub numbers: HashSet<usize>,
    pub texts: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Chosen {
    No,
    AmongAll,
    ByName,
}

impl Choice {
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

/// What `wrap` needs to know beside the crontab.
#[derive(Default)]
pub struct WrapContext {
    /// cronlock's absolute path, as a shell word.
    pub program: Vec<u8>,
    /// Whose crontab it is, if it has no user field.
    pub owner: Vec<u8>,
    pub host_name: Vec<u8>,
    /// Where the format is in doubt, the names that would show a user field.
    pub accounts: HashSet<Vec<u8>>,
}

#[derive(Default)]
pub struct Rewrite {
    /// It has as many lines as the original.
    pub text: Vec<u8>,
    pub changed: usize,
    /// Each with its line's number.
    pub notes: Vec<(usize, String)>,
    /// A line that was named has been left alone.
    pub has_refused: bool,
}

/// The new command and what to mind about it, None if there is nothing to do, or why it is left alone.
type LineChange = Result<Option<(Vec<u8>, Vec<&'static str>)>, String>;

impl Rewrite {
    fn of(
        text: &[u8],
        format: Format,
        choice: &Choice,
        mut change: impl FnMut(&Entry, Chosen) -> LineChange,
    ) -> Self {
        let mut rewrite = Self::default();
        for line in lines(text, format) {
            let chosen = choice.of(&line);
            let mut rest = line.text;
            match line.job.map(|job| job.and_then(|job| Ok((change(&job, chosen)?, job.command)))) {
                Some(Ok((Some((command, warnings)), old))) => {
                    let end = line.text.len() - usize::from(line.text.ends_with(b"\n"));
                    rewrite.text.extend_from_slice(&line.text[..end - old.len()]);
                    rewrite.text.extend(command);
                    rest = &line.text[end..];
                    rewrite.changed += 1;
                    rewrite.notes.extend(warnings.into_iter().map(|warning| (line.number, warning.into())));
                }
                Some(Err(reason)) if chosen != Chosen::No => {
                    rewrite.notes.push((line.number, format!("left alone: {reason}")));
                    rewrite.has_refused |= chosen == Chosen::ByName;
                }
                _ => {}
            }
            rewrite.text.extend_from_slice(rest);
        }
        rewrite
    }
}

pub fn wrap(text: &[u8], format: Format, choice: &Choice, context: &WrapContext) -> Rewrite {
    let mut keys = KeyPool::default();
    let jobs = contains(text, b"cronlock").then(|| lines(text, format)).into_iter().flatten();
    let jobs = jobs.filter_map(|line| line.job?.ok());
    for handover in jobs.filter_map(|job| Handover::new(job.command, job.cron).ok()) {
        let calls = handover.script.commands().flat_map(Call::all_in);
        calls.filter_map(|call| call.key).for_each(|key| keys.reserve(key));
    }
    Rewrite::of(text, format, choice, |job, chosen| {
        let handover = Handover::new(job.command, job.cron)?;
        let script = &handover.script;
        if script.commands().flat_map(Call::all_in).next().is_some()
            || contains(&script.text, b"cronlock run ")
        {
            return match outside_the_lock(script) {
                Some(_) => {
                    Err("it has cronlock already, but not round all of it; see `cronlock crontab check`"
                        .into())
                }
                None => Ok(None),
            };
        }
        // Lines that are not chosen count too, so that a key does not depend on the choice.
        let key = keys.next(key::stem(job, &context.owner, script));
        if chosen == Chosen::No {
            return Ok(None);
        }
        let span = Span::of(script).ok_or("it has no command")?;
        refuse_unfit(job, &handover, &span, context)?;
        if let Some(name) = host_local(script).filter(|_| chosen != Chosen::ByName) {
            return Err(format!("{name} usually has to run on every host; to wrap it, name it with --line"));
        }
        let command = wrapped(job, &handover, &span, &prefix(job, &span, &key, context)?)?;
        Ok(Some((command, warnings(job, &span, context))))
    })
}

pub fn unwrap(text: &[u8], format: Format, choice: &Choice) -> Rewrite {
    Rewrite::of(text, format, choice, |job, chosen| {
        if chosen == Chosen::No || !contains(job.command, b"cronlock") {
            return Ok(None);
        }
        Ok(unwrapped(job, job.command, chosen)?.map(|command| (command, Vec::new())))
    })
}

fn refuse_unfit(
    job: &Entry,
    handover: &Handover,
    span: &Span,
    context: &WrapContext,
) -> Result<(), &'static str> {
    let (script, shell) = (&handover.script, base_name(job.shell()));
    let may_be_dash =
        shell == b"dash" || (shell == b"sh" && matches!(job.cron, Cron::Debian | Cron::Supercronic));
    let redirects_both =
        script.commands().flat_map(|command| &command.redirections).any(|(sign, _)| sign.starts_with('&'));
    let first_word = script.commands().next().and_then(|command| command.words.first());
    Err(if job.times.is_reboot() {
        "@reboot fires on each host at its own time, so there is no firing to share"
    } else if first_word.is_some_and(|word| context.accounts.contains(&word.value)) {
        "its first word is a user's name; give --system if that is a user field, and --user NAME if not"
    } else if script.commands().any(|command| command.program() == b"cronlock") {
        "it calls cronlock without `run`; if that is the older script of that name, take it out first"
    } else if !SHELLS.contains(&shell) || !is_plain(job.shell()) {
        "SHELL is not a POSIX shell with a plain path; move the command to a script"
    } else if may_be_dash && redirects_both {
        "/bin/sh may read &> as & and then >, so that the job outlives the lock; write > FILE 2>&1"
    } else if leave_work_behind(span.items) {
        "what it starts with & would outlive the lock; end the command with `wait`"
    } else if span.is_in_background && handover.is_cut && span.items.iter().any(|item| item.is(";")) {
        "its input would be lost to the final &; move the command to a script"
    } else if job.command.ends_with(b"\r") && !span.is_one_program() {
        "its carriage return would end up in quotes; save the file with LF line ends"
    } else {
        return Ok(());
    })
}

fn host_local(script: &Script) -> Option<&str> {
    let words = script.commands().flat_map(|command| command.argv().iter().take(4));
    str::from_utf8(words.map(|word| base_name(&word.value)).find(|name| is_among(HOST_LOCAL, name))?).ok()
}

/// All that goes before the job, up to `-- `.
fn prefix(job: &Entry, span: &Span, key: &str, context: &WrapContext) -> Result<Vec<u8>, &'static str> {
    let mut prefix = [&context.program[..], b" run --key ", key.as_bytes()].concat();
    if job.needs_schedule() || span.is_in_background {
        let expression = job.times.expression();
        let is_clear = job.times.tells_firings_apart(job.random_delay())
            && !job.times.has_unclear_days(job.cron)
            && job.zone().is_none_or(is_plain)
            && expression.parse::<Schedule>().is_ok();
        if !is_clear {
            return Err(
                "hosts could not tell which firing a launch belongs to; give it plain times and no delay",
            );
        }
        prefix.extend(format!(" --schedule '{expression}'").bytes());
        prefix.extend(job.zone().into_iter().flat_map(|zone| [b" --tz ", zone].concat()));
    }
    if job.mails_failures_only {
        prefix.extend(b" --skip-code 0");
    }
    prefix.extend(b" -- ");
    Ok(prefix)
}

/// The shortest form that gives back the original when it is unwrapped.
fn wrapped(job: &Entry, handover: &Handover, span: &Span, prefix: &[u8]) -> Result<Vec<u8>, String> {
    let place = handover.source(span.place.clone());
    let (before, body, after) =
        (&job.command[..place.start], &job.command[place.clone()], &job.command[place.end..]);
    let bare = span.is_one_program().then(|| [before, prefix, body, after].concat());
    let quoted = || [before, prefix, job.shell(), b" -c ", &quote(body), after].concat();
    let can_be_undone = |command: &Vec<u8>| {
        unwrapped(job, command, Chosen::AmongAll).is_ok_and(|old| old.as_deref() == Some(job.command))
    };
    let command = bare.filter(can_be_undone).or_else(|| Some(quoted()).filter(can_be_undone));
    let most = job.cron.longest_command();
    match command {
        Some(command) if command.len() <= most => Ok(command),
        Some(_) => {
            Err(format!("it would be over {most} bytes, and cron would drop the file; move it to a script"))
        }
        None => Err("its quoting is too unusual to change safely; move the command to a script".into()),
    }
}

/// `command` stands in the place of the job's own.
fn unwrapped(job: &Entry, command: &[u8], chosen: Chosen) -> Result<Option<Vec<u8>>, &'static str> {
    let handover = Handover::new(command, job.cron)?;
    let mut calls = handover.script.commands().filter_map(|command| Call::all_in(command).next());
    let Some(call) = calls.next() else { return Ok(None) };
    if calls.next().is_some() {
        return Err("it calls cronlock more than once; edit it by hand");
    }
    if chosen != Chosen::ByName && !call.key.is_some_and(key::is_generated) {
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
        let place = |new: Handover| Some(new.source(Span::of(&new.script)?.place));
        if Handover::new(&bare, job.cron).ok().and_then(place)
            == Some(before.len()..before.len() + body.len())
        {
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

fn warnings(job: &Entry, span: &Span, context: &WrapContext) -> Vec<&'static str> {
    let sleeps = span.commands().any(|command| match command.program() {
        b"sleep" => command.words.iter().any(|word| word.has_substitution),
        b"perl" | b"python" | b"python3" => command.words.iter().any(|word| contains(&word.value, b"sleep")),
        _ => false,
    });
    let mut words = job.command.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-');
    let warnings = [
        (
            job.is_generated,
            "a program writes this line and will undo the change; make it there too (see --diff)",
        ),
        (
            span.commands().next().is_some_and(|first| first.is_test()),
            "its test is under the lock, so a host that fails it can win the firing and do nothing",
        ),
        (sleeps, "the lock is held while it sleeps; --jitter delays a job without that"),
        (
            job.command.ends_with(b"\r"),
            "the job gets a carriage return, as before; save the file with LF line ends",
        ),
        (
            !context.host_name.is_empty() && words.any(|word| word == context.host_name),
            "it has this host's name; if the line differs on other hosts, give them this key by hand",
        ),
    ];
    warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
}
