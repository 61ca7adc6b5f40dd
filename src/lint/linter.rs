//! The walk over a crontab's lines.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::account::Account;
use super::dry_run::{CallContext, DryRun, ResolvedCall};
use super::file::{self, unfinished_line};
use super::schedule::Schedules;
use crate::crontab::call::{Call, outside_the_lock};
use crate::crontab::host::{self, CRON_PATH};
use crate::crontab::shell::{Command, Script, Word};
use crate::crontab::source::Crontab;
use crate::crontab::{Cron, Entry, Handover, Variables, assignment, contains, lines};
use crate::exit::Exit;
use crate::lock::Key;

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
    for line in lines(&crontab.text, crontab.format) {
        check.number = line.number;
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
    check.findings.extend(unfinished_line(crontab));
    LintReport { findings: check.findings, notes: check.notes }
}

struct Linter<'a> {
    crontab: &'a Crontab,
    subcommands: &'a [&'a str],
    inherited: Variables<'a>,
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
    /// For each key where firings are claimed, the first line that uses it, and that line's job.
    claimants: HashMap<String, (usize, Vec<u8>)>,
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
            number: 0,
            findings: Vec::new(),
            notes: Vec::new(),
            said: HashSet::new(),
            dry_run: DryRun::new(),
            schedules: Schedules::default(),
            accounts: HashMap::new(),
            programs: HashSet::new(),
            claimants: HashMap::new(),
        }
    }

    fn find(&mut self, text: String) {
        self.findings.push((self.number, text));
    }

    /// For what has one cause and one fix, however many lines it touches.
    fn say_once(&mut self, is_finding: bool, text: String) {
        if self.said.insert(text.clone()) {
            if is_finding { &mut self.findings } else { &mut self.notes }.push((self.number, text));
        }
    }

    fn job(&mut self, job: &Entry) {
        let (drops, most) = (file::what_cron_drops(self.crontab), job.cron.longest_command());
        if job.command.len() > most {
            self.find(format!("cron {drops}: the command is over {most} bytes; move it to a script"));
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
                self.notes.push((self.number, "not checked: its call of cronlock is inside quotes".into()));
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
            self.call(job, call, &context, is_known);
        }
    }

    /// `is_known` says that the context has all the variables that the call will have.
    fn call(&mut self, job: &Entry, call: &Call, context: &CallContext, is_known: bool) {
        if call.frees_lock_early() {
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
                let finding = self.schedules.fault(job, &resolved.options);
                self.findings.extend(finding.map(|text| (self.number, text)));
                self.key(call, context, &key, &resolved);
            }
            Err(error)
                if call.flags.iter().any(|word| is_expanded(word))
                    || (!is_known && error.exit == Exit::Config) =>
            {
                self.notes
                    .push((self.number, "not checked: its settings are known only when it runs".into()));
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
        match resolved.unseen {
            _ if !is_known => {}
            Some(name) => {
                let fix = "put the setting in a config file with `cronlock init URL`";
                self.say_once(true, format!("{name} is set in this shell, but cron will not see it; {fix}"));
            }
            None if resolved.is_unchosen => {
                self.say_once(
                    false,
                    "no backend is named, so it locks this host only; see `cronlock init`".into(),
                );
            }
            None => {}
        }
    }

    fn key(&mut self, call: &Call, context: &CallContext, key: &Key, resolved: &ResolvedCall) {
        let options = &resolved.options;
        let takes_turns =
            options.claim.lock_only || options.sharing.shared || options.sharing.slots.is_some();
        if takes_turns || key.as_str().contains(['$', '`']) {
            return;
        }
        let id = options.claim.id.as_deref().unwrap_or_default();
        let claim =
            [key.as_str(), id, &options.backend.namespace, &options.backend.backend.join(" ")].join("\0");
        let words = call.text.into_iter().chain(call.argv).map(|word| &word.value[..]);
        let work = [context.user].into_iter().chain(words).collect::<Vec<_>>().join(&0);
        let (first, first_work) = self.claimants.entry(claim).or_insert_with(|| (self.number, work.clone()));
        if *first_work != work {
            let text = format!(
                "the key `{key}` is also that of another job on line {first}, so one can be skipped for the other; \
                 give each its own, and to make them take turns nest `cronlock run --key SHARED --lock-only --wait`"
            );
            self.find(text);
        }
    }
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
