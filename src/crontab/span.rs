//! Which part of a line goes under the lock.

use std::ops::Range;

use super::bytes::is_among;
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
    /// None if the script has no command. Tests that guard it stay outside where that keeps their
    /// meaning, as a host that fails them must not win the firing.
    pub fn of(script: &'a Script) -> Option<Self> {
        let (items, is_in_background) = match &script.items[..] {
            [items @ .., last] if last.is("&") => (items, true),
            items => (items, false),
        };
        let items = inside_if(items).unwrap_or(items);
        let items = after_tests(items, "&&").or_else(|| after_tests(items, "||")).unwrap_or(items);
        Some(Self { items, place: items.first()?.span().start..items.last()?.span().end, is_in_background })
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
    let mut depth = 0_i32;
    let is_one_chain = items.iter().all(|item| {
        depth += i32::from(item.is("(") || item.is("{")) - i32::from(item.is(")") || item.is("}"));
        depth > 0 || item.command().is_some() || [joint, "|", ")", "}"].iter().any(|sign| item.is(sign))
    });
    (items.len() < length && is_one_chain).then_some(items)
}
