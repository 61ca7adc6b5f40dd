//! Puts lines under the lock.

use std::collections::HashSet;

use super::bytes::{base_name, contains};
use super::call::{Call, outside_the_lock};
use super::cautions::{Neighbours, cautions};
use super::comments::{Directive, WRAPPED_MARK, remarked_lines};
use super::format::{Cron, Format};
use super::handover::Handover;
use super::host::CRON_PATH;
use super::key::{self, KeyPool};
use super::line::Entry;
use super::packages::Packages;
use super::programs::{Invocation, is_dispatcher};
use super::rewrite::{Chosen, Fate, LineChoice, Rewrite, Subject};
use super::shell::{Script, is_plain, leave_work_behind, quote};
use super::span::Span;
use super::unwrap::unwrapped;
use super::upkeep::{known_upkeep, sign_of_upkeep};
use crate::schedule::Schedule;

const SHELLS: [&[u8]; 7] = [b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh"];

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
    /// The crontab itself belongs to a system package.
    pub is_packaged: bool,
    /// None where this host is not to be asked about programs.
    pub packages: Option<Packages>,
}

pub fn wrap(text: &[u8], format: Format, choice: &LineChoice, context: &WrapContext) -> Rewrite {
    let lines = remarked_lines(text, format);
    let mut wrapper =
        Wrapper { choice, context, keys: KeyPool::default(), neighbours: Neighbours::default() };
    let mut faults = Vec::new();
    for (line, remarks) in &lines {
        match &remarks.directive {
            Some(Ok(Directive::Key(key))) => wrapper.keys.reserve(key.as_bytes()),
            Some(Err(fault)) => faults.push((line, fault)),
            _ => {}
        }
        if let Some(Ok(job)) = &line.job
            && let Ok(Handover { script, .. }) = Handover::new(job.command, job.cron)
        {
            let calls = script.commands().flat_map(Call::all_in);
            calls.filter_map(|call| call.key).for_each(|key| wrapper.keys.reserve(key));
            wrapper.neighbours.add(line.number, &key::stem(job, &context.owner, &script), &script);
        }
    }
    let mut rewrite = Rewrite::of(&lines, choice, |line, notes| wrapper.decide(line, notes));
    rewrite.needs_attention |= !faults.is_empty();
    rewrite.notes.extend(faults.into_iter().map(|(line, fault)| match line.job {
        Some(_) => (line.number, format!("left alone: {fault}")),
        None => (line.number, fault.clone()),
    }));
    rewrite.notes.sort_by_key(|(number, _)| *number);
    rewrite
}

struct Wrapper<'a> {
    choice: &'a LineChoice,
    context: &'a WrapContext,
    keys: KeyPool,
    neighbours: Neighbours,
}

impl Wrapper<'_> {
    fn decide(&mut self, line: &Subject, notes: &mut Vec<String>) -> Result<Fate, String> {
        let (job, context) = (line.job, self.context);
        let is_skipped = line.remarks.directive == Some(Ok(Directive::Skip));
        let handover = match Handover::new(job.command, job.cron) {
            Err(_) if is_skipped && line.chosen != Chosen::ByName => return Ok(Fate::Passed),
            handover => handover?,
        };
        let script = &handover.script;
        let directed_key = match &line.remarks.directive {
            Some(Ok(Directive::Key(key))) => Some(key),
            _ => None,
        };
        if script.commands().flat_map(Call::all_in).next().is_some()
            || contains(&script.text, b"cronlock run ")
        {
            return already_wrapped(script, directed_key, notes);
        }

        // Lines that are not chosen take a key from the pool too, so that a key does not depend on
        // the choice. A comment that names the line's own generated key has taken it already.
        let stem = key::stem(job, &context.owner, script);
        let generated_key = match directed_key {
            Some(key) if key.starts_with(&stem) => key.clone(),
            _ => self.keys.next(stem.clone()),
        };
        if is_skipped && line.chosen == Chosen::ByName {
            return Err("it is marked `# cronlock: skip`; remove that comment to wrap it".into());
        }
        if is_skipped || line.chosen == Chosen::No || matches!(line.remarks.directive, Some(Err(_))) {
            return Ok(Fate::Passed);
        }
        let span = Span::of(script).ok_or("it has no command")?;
        refuse_unfit(job, &handover, &span, context)?;

        let typed_key = self.choice.keys.get(&line.number).filter(|_| directed_key.is_none());
        let key = directed_key.or(typed_key).unwrap_or(&generated_key);
        let mark = if typed_key.is_some() { WRAPPED_MARK } else { b"" };
        let command = wrapped(line, &handover, &span, &prefix(job, script, &span, key, context)?, mark)?;
        if line.chosen != Chosen::ByName && directed_key.is_none() {
            if let Some(name) = known_upkeep(script) {
                return Ok(Fate::Upkeep(format!("{name} usually has to run on every host")));
            }
            if let Some(reason) = doubt(job, script, &span, context) {
                return Ok(Fate::Doubtful { reason, key: generated_key });
            }
        }
        if line.remarks.is_generated {
            notes.push(
                "a program writes this line and will undo the change; make it there too (see --diff)".into(),
            );
        }
        notes.extend(cautions(job, &span, &context.host_name));
        notes.extend(self.neighbours.cautions(line.number, &stem, script));
        Ok(Fate::Changed(command))
    }
}

fn already_wrapped(
    script: &Script,
    directed_key: Option<&String>,
    notes: &mut Vec<String>,
) -> Result<Fate, String> {
    if outside_the_lock(script).is_some() {
        return Err("it has cronlock already, but not round all of it; see `cronlock crontab check`".into());
    }
    let mut calls = script.commands().flat_map(Call::all_in);
    if directed_key.is_some_and(|key| !calls.any(|call| call.key == Some(key.as_bytes()))) {
        notes.push(
            "it is wrapped already, with another key than its comment names; edit its --key by hand".into(),
        );
    }
    Ok(Fate::Done)
}

/// Why wrapping it might cost runs that are wanted.
fn doubt(job: &Entry, script: &Script, span: &Span, context: &WrapContext) -> Option<String> {
    let search_path = job.variables.get("PATH").unwrap_or(CRON_PATH);
    let sign = match context.is_packaged {
        true => Some("its crontab belongs to a system package".into()),
        false => sign_of_upkeep(script, search_path, context.packages.as_ref()),
    };
    if let Some(sign) = sign {
        return Some(format!("{sign}, so it may have to run on every host"));
    }
    (span.sleeps() && job.times.is_every_minute()).then(|| {
        "it would sleep under the lock, and could lose every second minute (a sleep that starts a line does not)".into()
    })
}

fn refuse_unfit(
    job: &Entry,
    handover: &Handover,
    span: &Span,
    context: &WrapContext,
) -> Result<(), &'static str> {
    let (script, shell) = (&handover.script, base_name(job.shell()));
    let may_be_dash = shell == b"dash"
        || (shell == b"sh" && matches!(job.cron, Cron::Debian | Cron::Supercronic | Cron::SystemdCron));
    let redirects_both =
        script.commands().flat_map(|command| &command.redirections).any(|(sign, _)| sign.starts_with('&'));
    let first_word = script.commands().next().and_then(|command| command.words.first());
    Err(if job.times.is_reboot() {
        "@reboot fires on each host at its own time, so there is no firing to share"
    } else if first_word.is_some_and(|word| context.accounts.contains(&word.value)) {
        "its first word is a user's name; give --system if that is a user field, and --user NAME if not"
    } else if script.commands().any(|command| {
        command.program() == b"cronlock" && command.argv().get(1).is_some_and(|word| word.value == b"watch")
    }) {
        "it is cronlock's watcher, which belongs on every host"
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
    } else if job.cron == Cron::SystemdCron && handover.is_cut {
        "versions of systemd-cron differ on what a % means; move the command to a script"
    } else if job.command.ends_with(b"\r") && !span.is_one_program() {
        "its carriage return would end up in quotes; save the file with LF line ends"
    } else {
        return Ok(());
    })
}

/// All that goes before the job, up to `-- `.
fn prefix(
    job: &Entry,
    script: &Script,
    span: &Span,
    key: &str,
    context: &WrapContext,
) -> Result<Vec<u8>, &'static str> {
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
    if job.times.is_frequent() && is_dispatcher(&Invocation::all_in(&script.items)) {
        prefix.extend(b" --overlap");
    }
    if job.mails_failures_only || job.cron.reports_exit_status() {
        prefix.extend(b" --skip-code 0");
    }
    prefix.extend(b" -- ");
    Ok(prefix)
}

/// The shortest form that gives back the original when it is unwrapped.
fn wrapped(
    line: &Subject,
    handover: &Handover,
    span: &Span,
    prefix: &[u8],
    mark: &[u8],
) -> Result<Vec<u8>, String> {
    let (job, place, end) = (line.job, handover.source(span.place.clone()), handover.end());
    let (before, body) = (&job.command[..place.start], &job.command[place.clone()]);
    let after = &[&job.command[place.end..end], mark, &job.command[end..]].concat()[..];
    let bare = span.is_one_program().then(|| [before, prefix, body, after].concat());
    let quoted = || [before, prefix, job.shell(), b" -c ", &quote(body), after].concat();
    let can_be_undone = |command: &Vec<u8>| {
        unwrapped(&Subject { chosen: Chosen::AmongAll, ..*line }, command)
            .is_ok_and(|old| old.as_deref() == Some(job.command))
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
