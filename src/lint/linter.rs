//! The walk over a crontab's lines.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::account::Account;
use super::dry_run::{CallContext, DryRun, ResolvedCall};
use super::file::{self, unfinished_line};
use super::keys::{Claimant, Claimants, KeyedCall, varying_part};
use super::order::JobOrder;
use super::schedule::{Schedules, launch_note};
use crate::config::options::Options;
use crate::crontab::call::{Call, outside_the_lock};
use crate::crontab::comments::remarked_lines;
use crate::crontab::host::{self, CRON_PATH};
use crate::crontab::key::is_generated;
use crate::crontab::programs::{Invocation, is_dispatcher};
use crate::crontab::shell::{Command, Script, Word, leave_work_behind};
use crate::crontab::source::Crontab;
use crate::crontab::upkeep::sign_of_upkeep;
use crate::crontab::{Cron, Entry, Handover, Variables, assignment, contains, lines};
use crate::exit::Exit;
use crate::firing::OwnLine;
use crate::firing::crontabs::Crontabs;

const MOST_DEBIAN_LINES: usize = 10_000;

/// Each text comes with its line's number, and may quote a URL with a login.
pub struct LintReport {
    pub findings: Vec<(usize, String)>,
    /// What may well be right, or cannot be judged here.
    pub notes: Vec<(usize, String)>,
}

/// `subcommands` are the names of cronlock's.
pub fn lint(crontab: &Crontab, subcommands: &[&str]) -> LintReport {
    let inherited = host::inherited_variables(crontab.format.cron);
    let mut check = Linter::new(crontab, subcommands, &inherited);
    check.findings.extend(file::faults(crontab).into_iter().map(|fault| (1, fault)));
    let mut has_carriage_return = false;
    for (line, remarks) in remarked_lines(&crontab.text, crontab.format) {
        check.number = line.number;
        match (remarks.directive, &line.job) {
            (Some(Err(fault)), _) => check.find(fault),
            (None, Some(Ok(job))) => wrapped_upkeep(job).into_iter().for_each(|note| check.note(note)),
            _ => {}
        }
        if line.number == MOST_DEBIAN_LINES + 1 && crontab.format.cron == Cron::Debian {
            check.find(format!("cron drops the whole file: it has over {MOST_DEBIAN_LINES} lines; split it"));
        }
        match &line.job {
            Some(Ok(job)) => check.job(job),
            Some(Err(cause)) => check.find(format!("cron {}: {cause}", file::what_cron_drops(crontab))),
            None => continue,
        }
        if line.text.ends_with(b"\r\n") && !std::mem::replace(&mut has_carriage_return, true) {
            check.find(
                "lines end in CR LF, and the CR reaches the job; save the file with LF line ends".into(),
            );
        }
    }
    check.order();
    check.findings.extend(unfinished_line(crontab));
    LintReport { findings: check.findings, notes: check.notes }
}

/// What would keep the lines with these numbers from running as they should. Faults of other lines
/// and of the file were there before the change, and are no reason to refuse it.
pub fn lint_change(crontab: &Crontab, subcommands: &[&str], numbers: &[usize]) -> LintReport {
    let inherited = host::inherited_variables(crontab.format.cron);
    let mut check = Linter::new(crontab, subcommands, &inherited);
    check.only = Some(numbers.iter().copied().collect());
    for line in lines(&crontab.text, crontab.format) {
        check.number = line.number;
        if let Some(Ok(job)) = &line.job {
            check.job(job);
        }
    }
    LintReport { findings: check.findings, notes: check.notes }
}

struct Linter<'a> {
    crontab: &'a Crontab,
    subcommands: &'a [&'a str],
    inherited: Variables<'a>,
    /// The lines to report on, if not all.
    only: Option<HashSet<usize>>,
    /// The line at hand.
    number: usize,
    findings: Vec<(usize, String)>,
    /// What may well be right, or cannot be judged here.
    notes: Vec<(usize, String)>,
    said: HashSet<String>,
    dry_run: DryRun,
    schedules: Schedules,
    accounts: HashMap<Vec<u8>, Option<Rc<Account>>>,
    /// Each with the PATH that it was looked for in.
    programs: HashSet<Vec<u8>>,
    claimants: Claimants,
    order: JobOrder,
}

impl<'a> Linter<'a> {
    fn new(crontab: &'a Crontab, subcommands: &'a [&'a str], inherited_lines: &'a [u8]) -> Self {
        let mut inherited = Variables::default();
        let assignments = inherited_lines.split(|byte| *byte == b'\n').filter_map(assignment);
        assignments.for_each(|(name, value)| inherited.set(name, value));
        Self {
            crontab,
            subcommands,
            inherited,
            only: None,
            number: 0,
            findings: Vec::new(),
            notes: Vec::new(),
            said: HashSet::new(),
            dry_run: DryRun::new(),
            schedules: Schedules::default(),
            accounts: HashMap::new(),
            programs: HashSet::new(),
            claimants: Claimants::default(),
            order: JobOrder::default(),
        }
    }

    fn is_wanted(&self, number: usize) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&number))
    }

    fn find(&mut self, text: String) {
        if self.is_wanted(self.number) {
            self.findings.push((self.number, text));
        }
    }

    fn note(&mut self, text: String) {
        if self.is_wanted(self.number) {
            self.notes.push((self.number, text));
        }
    }

    /// For what has one cause and one fix, however many lines it touches.
    fn say_once(&mut self, is_finding: bool, text: String) {
        if self.is_wanted(self.number) && self.said.insert(text.clone()) {
            if is_finding { &mut self.findings } else { &mut self.notes }.push((self.number, text));
        }
    }

    fn job(&mut self, job: &Entry) {
        let (drops, most) = (file::what_cron_drops(self.crontab), job.cron.longest_command());
        if job.command.len() > most {
            self.find(format!("cron {drops}: the command is over {most} bytes; move it to a script"));
        }
        if let Some(ignored) = job.times.ignored() {
            self.note(format!(
                "this cron ignores the `{ignored:.20}`, and fires at `{}`",
                job.times.expression()
            ));
        }
        let user = job.user.unwrap_or(self.crontab.owner.as_bytes());
        let account =
            self.accounts.entry(user.into()).or_insert_with(|| Account::named(user).map(Rc::new)).clone();
        if account.is_none() && job.user.is_some() {
            let name = String::from_utf8_lossy(user);
            let text = format!("cron {drops}: this host has no user `{name:.40}`; correct the user field");
            self.say_once(self.crontab.is_installed, text);
        }
        let script = match Handover::new(job.command, job.cron) {
            Ok(handover) => handover.script,
            Err(cause) => return self.find(cause.into()),
        };
        let calls: Vec<_> = script.commands().flat_map(Call::all_in).collect();
        if script.commands().any(|command| lacks_subcommand(command, self.subcommands)) {
            self.find("cronlock would exit 64 and run nothing; write `cronlock run -- COMMAND`".into());
        }
        if calls.is_empty() {
            if contains(&script.text, b"cronlock run ") {
                self.note("not checked: its call of cronlock is inside quotes".into());
            }
            return;
        }
        if let Some(what) = outside_the_lock(&script) {
            self.find(format!(
                "only part of the line is locked: {what}; put all of it in quotes after `cronlock run -c`"
            ));
        }
        let (variables, is_known) = variables_in(&script, job.variables.over(self.inherited));
        for call in &calls {
            let mut context = CallContext { user, account: account.as_deref(), variables };
            let assignments =
                call.command.words.iter().take_while(|word| word.span.end <= call.program.span.start);
            assignments
                .filter_map(Word::assignment)
                .for_each(|(name, value)| context.variables.set(name, value));
            self.call(job, &script, call, &context, is_known);
        }
    }

    /// `is_known` says that the context has all the variables that the call will have.
    fn call(&mut self, job: &Entry, script: &Script, call: &Call, context: &CallContext, is_known: bool) {
        let inner = call.script();
        if inner.as_ref().is_some_and(|inner| leave_work_behind(&inner.items)) {
            self.find("what it starts with & outlives the lock; move the & outside the quotes".into());
        }
        let (program, path) = (&call.program.value[..], context.variables.get("PATH").unwrap_or(CRON_PATH));
        let is_literal = is_known && !is_expanded(call.program) && !program.starts_with(b".");
        if is_literal && self.programs.insert([program, path].join(&0)) && !host::is_program(program, path) {
            let name = String::from_utf8_lossy(program);
            let text = format!("cron will not find {name} on this host; write the absolute path of cronlock");
            self.say_once(self.crontab.is_installed, text);
        }
        match self.dry_run.of(call, context) {
            Ok((key, resolved)) => {
                self.settings(context, &resolved, is_known);
                let (options, is_key_derived) = (&resolved.options, resolved.is_key_derived);
                match self.schedules.fault(job, options) {
                    Some(fault) => self.find(fault),
                    None => launch_note(job, options).into_iter().for_each(|note| self.note(note)),
                }
                self.lost_firings(job, script, call, inner.as_ref(), options);
                let number = self.number;
                self.order.add(number, &key, &options.claim.after);
                self.key(&KeyedCall {
                    number,
                    job,
                    script,
                    call,
                    context,
                    key: &key,
                    options,
                    is_key_derived,
                });
            }
            Err(error)
                if call.flags.iter().any(|word| is_expanded(word))
                    || (!is_known && error.exit == Exit::Config) =>
            {
                self.note("not checked: its settings are known only when it runs".into());
            }
            Err(error) => self.find(format!("`run` would exit {}: {}", error.exit as u8, error.message)),
        }
    }

    fn settings(&mut self, context: &CallContext, resolved: &ResolvedCall, is_known: bool) {
        if let Some(path) = &resolved.unreadable {
            let (user, path) = (String::from_utf8_lossy(context.user), path.display());
            let fix = "give the file a group of that user's, and mode 640";
            self.say_once(true, format!("`run` would exit 78: {user} may not read {path}; {fix}"));
        }
        if !is_known {
            return;
        }
        let remedy = "name one with `cronlock init URL`, or for this host alone with `cronlock init local`";
        match (resolved.unseen, resolved.is_unchosen) {
            (Some(name), true) => {
                let cause =
                    format!("{name} is set in this shell, but cron will not see it, and no backend is named");
                self.say_once(true, format!("`run` would exit 78: {cause}; {remedy}"));
            }
            (None, true) => {
                self.say_once(true, format!("`run` would exit 78: no backend is named; {remedy}"))
            }
            (Some(name), false) => {
                let fix = "put the setting in a config file with `cronlock init URL`";
                // The line runs and is locked, so this is no reason to refuse a change.
                let is_finding = self.only.is_none();
                self.say_once(
                    is_finding,
                    format!("{name} is set in this shell, but cron will not see it; {fix}"),
                );
            }
            (None, false) => {}
        }
    }

    /// What `wrap` avoids, in a line that was written otherwise. `inner` is the call's shell text.
    fn lost_firings(
        &mut self,
        job: &Entry,
        script: &Script,
        call: &Call,
        inner: Option<&Script>,
        options: &Options,
    ) {
        if self.only.is_some() {
            return;
        }
        if job.cron.reports_exit_status() && options.reporting.skip_code != 0 {
            self.say_once(false, "this cron reports each skip as a failure; add --skip-code 0".into());
        }
        let sharing = &options.sharing;
        if options.recovery.keep_running
            || sharing.overlap
            || sharing.shared
            || sharing.slots.is_some()
            || !job.times.is_frequent()
        {
            return;
        }
        if inner.is_some_and(|inner| inner.commands().next().is_some_and(Command::is_sleep)) {
            self.note(
                "it sleeps under the lock, which can cost its next firing; move the sleep before cronlock"
                    .into(),
            );
        }
        let items = inner.map_or(&script.items, |inner| &inner.items);
        let is_under_flock = call.argv.iter().any(|word| word.value.ends_with(b"flock"));
        if !is_under_flock && is_dispatcher(&Invocation::all_in(items)) {
            self.note("a slow run of this dispatcher costs the next firing's tasks; add --overlap".into());
        }
    }

    /// A job of another host cannot be seen from here, so a comment may vouch for its key.
    fn order(&mut self) {
        self.findings.extend(self.order.cycles());
        let comments = self.crontab.text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let vouched: HashSet<_> = comments.filter_map(|line| line.strip_prefix(b"# elsewhere: ")).collect();
        let mut unknown = self.order.unknown();
        unknown.retain(|(_, key)| !vouched.contains(key.as_str().as_bytes()));
        if unknown.is_empty() {
            return;
        }
        let crontabs = Crontabs::of_host();
        for (number, key) in unknown {
            if !OwnLine::exists(&crontabs, &key) {
                let fix = format!("correct it, or if another host runs it add the line `# elsewhere: {key}`");
                self.findings
                    .push((number, format!("--after names `{key}`, which no line on this host has; {fix}")));
            }
        }
    }

    fn key(&mut self, keyed: &KeyedCall) {
        if keyed.is_key_derived
            && let Some(part) = varying_part(keyed.call)
        {
            self.find(format!(
                "its key is derived from words with {part}, so hosts can get different keys and all run it; add --key NAME"
            ));
        }
        let clash = Claimant::of(keyed).and_then(|claimant| self.claimants.add(claimant));
        if let Some((first, text)) = clash
            && (self.is_wanted(first) || self.is_wanted(self.number))
        {
            self.findings.push((self.number, text));
        }
    }
}

/// Release 0.1.1 wrapped lines that `wrap` now finds doubtful.
fn wrapped_upkeep(job: &Entry) -> Option<String> {
    let script = Handover::new(job.command, job.cron).ok()?.script;
    let call = script.commands().flat_map(Call::all_in).next()?;
    let key = call.key.filter(|key| is_generated(key))?;
    let words = call.argv.first()?.span.start..call.argv.last()?.span.end;
    let work = call.script().or_else(|| Script::parse(script.text[words].into()))?;
    let sign = sign_of_upkeep(&work, CRON_PATH, None)?;
    Some(format!(
        "{sign}, but it runs on one host only; unwrap it, or if that is meant write `# cronlock: key={}` above it",
        String::from_utf8_lossy(key)
    ))
}

/// As a line for the older script of the same name does.
fn lacks_subcommand(command: &Command, subcommands: &[&str]) -> bool {
    let is_known =
        |word: &Word| is_expanded(word) || subcommands.iter().any(|known| known.as_bytes() == word.value);
    command.program() == b"cronlock" && !command.argv().get(1).is_some_and(is_known)
}

fn is_expanded(word: &Word) -> bool {
    word.has_substitution || word.value.starts_with(b"~")
}

/// The variables after those that the script exports, and whether their values can all be known.
fn variables_in<'a>(script: &'a Script, mut variables: Variables<'a>) -> (Variables<'a>, bool) {
    let mut is_known = true;
    for command in script.commands() {
        is_known &= !matches!(command.program(), b"." | b"source");
        for word in &command.words {
            let Some((name, value)) = word.assignment() else { continue };
            is_known &= !(word.has_substitution && (name == b"PATH" || name.starts_with(b"CRONLOCK_")));
            if command.program() == b"export" {
                variables.set(name, value);
            }
        }
    }
    (variables, is_known)
}
