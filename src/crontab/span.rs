//! Which part of a line goes under the lock.

use std::ops::Range;

use super::bytes::is_among;
use super::programs::Invocation;
use super::shell::{Command, Item, Script};

/// What a shell runs by itself. Where there is a program of the same name, it behaves otherwise.
#[rustfmt::skip]
const BUILT_IN: &[&str] = &[
    ".", ":", "[", "[[", "alias", "builtin", "case", "cd", "command", "declare", "echo", "eval", "exec",
    "exit", "export", "for", "function", "hash", "kill", "let", "printf", "pushd", "pwd", "read",
    "readonly", "select", "set", "shopt", "source", "test", "time", "trap", "type", "ulimit", "umask",
    "unset", "wait",
];

pub struct Span<'a> {
    /// The items that go under the lock. There is at least one.
    pub items: &'a [Item],
    pub place: Range<usize>,
    /// The line ends in `&`, which stays outside.
    pub is_in_background: bool,
}

impl<'a> Span<'a> {
    /// None if the script has no command. Where that keeps their meaning, two things stay outside:
    /// tests that guard it, as a host that fails them must not win the firing; and sleeps, as the
    /// next firing is skipped if the lock is still held.
    pub fn of(script: &'a Script) -> Option<Self> {
        let Self { mut items, is_in_background, .. } = Self::with_sleeps(script)?;
        while let Some(rest) = without_sleep(items) {
            items = without_tests(rest);
        }
        Self::new(items, is_in_background)
    }

    /// With only the tests left outside.
    pub fn with_sleeps(script: &'a Script) -> Option<Self> {
        match &script.items[..] {
            [items @ .., last] if last.is("&") => Self::new(without_tests(items), true),
            items => Self::new(without_tests(items), false),
        }
    }

    fn new(items: &'a [Item], is_in_background: bool) -> Option<Self> {
        Some(Self { items, place: items.first()?.span().start..items.last()?.span().end, is_in_background })
    }

    /// Whether there is a sleep under the lock, also inside `sh -c`.
    pub fn sleeps(&self) -> bool {
        self.commands().any(Command::is_sleep)
            || Invocation::all_in(self.items).iter().any(|invocation| invocation.name() == b"sleep")
    }

    pub fn commands(&self) -> impl Iterator<Item = &'a Command> + use<'a> {
        self.items.iter().filter_map(Item::command)
    }

    /// Whether cronlock can start it without a shell, and nothing happens before the lock is taken.
    pub fn is_one_program(&self) -> bool {
        let [Item::Command(Command { words, redirections, .. })] = self.items else { return false };
        let is_program = words
            .first()
            .is_some_and(|first| !first.value.contains(&b'=') && !is_among(BUILT_IN, &first.value));
        is_program && redirections.is_empty() && !words.iter().any(|word| word.has_substitution)
    }
}

fn is_test(item: &Item) -> bool {
    item.command().is_some_and(Command::is_test)
}

fn without_tests(items: &[Item]) -> &[Item] {
    let items = inside_if(items).unwrap_or(items);
    after_tests(items, "&&").or_else(|| after_tests(items, "||")).unwrap_or(items)
}

/// What is left once a sleep at its start or end is taken off, if that has a command.
fn without_sleep(items: &[Item]) -> Option<&[Item]> {
    let items = inside_group(items).unwrap_or(items);
    let rest = match items {
        [rest @ .., joint, Item::Command(last)] if joint.is(";") && can_trail(last, rest) => rest,
        _ => after_sleep(items)?,
    };
    rest.iter().any(|item| item.command().is_some()).then_some(rest)
}

/// Whether `last` is a sleep that does the same when `rest` runs in a shell of its own.
fn can_trail(last: &Command, rest: &[Item]) -> bool {
    let ends_shell = |command: &Command| matches!(command.program(), b"exit" | b"exec" | b"set");
    last.is_sleep()
        && !last.empties_file()
        && last.words.iter().all(|word| !word.has_substitution)
        && !rest.iter().filter_map(Item::command).any(ends_shell)
}

/// The REST of `sleep N; REST` or `sleep N && REST`, also after commands such as `cd`, whose
/// effect a new shell inherits.
fn after_sleep(mut items: &[Item]) -> Option<&[Item]> {
    let mut starts_chain = true;
    while let [Item::Command(command), joint, rest @ ..] = items
        && !command.empties_file()
    {
        if command.is_sleep() {
            // In `sleep 5 && a || b`, b also runs if the sleep fails, which one of a plain number cannot.
            let cannot_fail = starts_chain && command.words.iter().all(|word| !word.has_substitution);
            let keeps_meaning =
                joint.is(";") || (joint.is("&&") && (cannot_fail || is_one_chain(rest, "&&")));
            return keeps_meaning.then_some(rest);
        }
        let is_preamble = command.is_test() || matches!(command.program(), b"cd" | b":" | b"exit");
        if !is_preamble || !(joint.is(";") || joint.is("&&") || joint.is("||")) {
            return None;
        }
        (items, starts_chain) = (rest, joint.is(";"));
    }
    None
}

/// The BODY of `( BODY )` or `{ BODY; }`, with any redirections after it that empty no file.
fn inside_group(items: &[Item]) -> Option<&[Item]> {
    let items = match items {
        [items @ .., Item::Command(last)] if last.words.is_empty() && !last.empties_file() => items,
        _ => items,
    };
    let [open, body @ .., close] = items else { return None };
    let mut depth = 0;
    let is_one_group = body.iter().all(|item| {
        depth += depth_change(item);
        depth >= 0
    });
    let body = match body {
        [body @ .., last] if last.is(";") => body,
        _ => body,
    };
    (depth_change(open) == 1 && depth_change(close) == -1 && is_one_group).then_some(body)
}

fn depth_change(item: &Item) -> i32 {
    i32::from(item.is("(") || item.is("{")) - i32::from(item.is(")") || item.is("}"))
}

/// The BODY of `if TESTS; then BODY; fi`.
fn inside_if(items: &[Item]) -> Option<&[Item]> {
    let [first, inner @ .., semicolon, last] = items else { return None };
    let (tests, body) = inner.split_at(inner.iter().position(|item| item.is("then"))?);
    let has_branch = body.iter().any(|item| ["if", "elif", "else", "fi"].iter().any(|word| item.is(word)));
    let only_tests = tests.iter().all(|item| is_test(item) || item.command().is_none());
    (first.is("if") && semicolon.is(";") && last.is("fi") && only_tests && !has_branch).then(|| &body[1..])
}

/// The REST of `TEST && TEST && REST`, if the tests decide over all of it.
fn after_tests<'a>(mut items: &'a [Item], joint: &str) -> Option<&'a [Item]> {
    let length = items.len();
    while let [test, operator, rest @ ..] = items
        && is_test(test)
        && operator.is(joint)
    {
        items = rest;
    }
    (items.len() < length && is_one_chain(items, joint)).then_some(items)
}

/// Whether only `joint` and pipes stand between its commands and groups.
fn is_one_chain(items: &[Item], joint: &str) -> bool {
    let mut depth = 0;
    items.iter().all(|item| {
        depth += depth_change(item);
        depth > 0 || item.command().is_some() || [joint, "|", ")", "}"].iter().any(|sign| item.is(sign))
    })
}
