//! Just enough of the shell's grammar to see where the commands of one line begin and end.

use std::ops::Range;

use super::bytes::{base_name, contains, is_among, skip_blanks};

/// Longer ones first.
const REDIRECTIONS: [&str; 12] = ["&>>", "<<<", "<<-", "&>", ">>", ">&", ">|", "<<", "<&", "<>", ">", "<"];
const OPERATORS: [&str; 9] = ["&&", "||", ";;", "|&", "|", "&", ";", "(", ")"];
/// Reserved words after which a command begins, or which end a group.
const KEYWORDS: [&str; 12] =
    ["if", "then", "else", "elif", "fi", "while", "until", "do", "done", "{", "}", "!"];

/// One line of shell text. A trailing comment belongs to no item.
pub struct Script {
    pub text: Vec<u8>,
    pub items: Vec<Item>,
}

pub enum Item {
    Command(Command),
    /// An operator or a keyword, with its place.
    Syntax(&'static str, Range<usize>),
}

#[derive(Default)]
pub struct Command {
    pub span: Range<usize>,
    pub words: Vec<Word>,
    pub redirections: Vec<(&'static str, Word)>,
}

#[derive(Default)]
pub struct Word {
    pub span: Range<usize>,
    /// Without its quotes. Substitutions stand as they were written.
    pub value: Vec<u8>,
    /// It has a `$` or a backquote that the shell acts on.
    pub has_substitution: bool,
    /// It has a `*`, `?` or `[` outside quotes, so the shell may put names of files in its place.
    pub has_pattern: bool,
}

impl Script {
    /// None if a quote or a substitution is left open.
    pub fn parse(text: Vec<u8>) -> Option<Self> {
        let (mut items, mut at) = (Vec::new(), 0);
        loop {
            at = after_blanks(&text, at);
            let rest = &text[at..];
            if matches!(rest, [] | [b'#', ..]) {
                return Some(Self { text, items });
            }
            let (start, digits) = (at, rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            let redirection =
                opening(&rest[digits..], &REDIRECTIONS).filter(|sign| digits == 0 || !sign.starts_with('&'));
            if let Some(sign) = redirection {
                at = after_blanks(&text, at + digits + sign.len());
            } else if let Some(sign) = opening(rest, &OPERATORS) {
                at += sign.len();
                items.push(Item::Syntax(sign, start..at));
                continue;
            }
            let word = Word::parse(&text, at)?;
            at = word.span.end;
            if !matches!(items.last(), Some(Item::Command(_))) {
                if let Some(keyword) = KEYWORDS.iter().find(|keyword| keyword.as_bytes() == &text[start..at])
                {
                    items.push(Item::Syntax(keyword, start..at));
                    continue;
                }
                items.push(Item::Command(Command { span: start..at, ..Command::default() }));
            }
            if let Some(Item::Command(command)) = items.last_mut() {
                command.span.end = at;
                match redirection {
                    Some(sign) => command.redirections.push((sign, word)),
                    None => command.words.push(word),
                }
            }
        }
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.items.iter().filter_map(Item::command)
    }
}

/// Whether they start something with `&` that they do not wait for.
pub fn leave_work_behind(items: &[Item]) -> bool {
    let waits = |item: &Item| item.command().is_some_and(|command| command.program() == b"wait");
    items.iter().rev().take_while(|item| !waits(item)).any(|item| item.is("&"))
}

impl Item {
    pub fn command(&self) -> Option<&Command> {
        match self {
            Self::Command(command) => Some(command),
            Self::Syntax(..) => None,
        }
    }

    pub fn is(&self, syntax: &str) -> bool {
        matches!(self, Self::Syntax(own, _) if *own == syntax)
    }

    pub fn span(&self) -> Range<usize> {
        match self {
            Self::Command(Command { span, .. }) | Self::Syntax(_, span) => span.clone(),
        }
    }
}

impl Command {
    /// Its words from the program's name on.
    pub fn argv(&self) -> &[Word] {
        &self.words[self.words.iter().take_while(|word| word.assignment().is_some()).count()..]
    }

    /// The program's name without its folder. It is empty if there is none.
    pub fn program(&self) -> &[u8] {
        self.argv().first().map_or(b"", |word| base_name(&word.value))
    }

    /// Whether it only asks something about this host.
    pub fn is_test(&self) -> bool {
        match self.program() {
            b"command" => self.argv().get(1).is_some_and(|word| word.value == b"-v"),
            program => matches!(program, b"test" | b"[" | b"mountpoint" | b"which"),
        }
    }

    /// Whether it only waits. Packages do that in Perl or Python, as sh has no random numbers.
    pub fn is_sleep(&self) -> bool {
        const WORDS: &[&str] = &[
            "",
            "from",
            "import",
            "int",
            "rand",
            "randint",
            "random",
            "randrange",
            "sleep",
            "time",
            "uniform",
        ];
        match (self.program(), self.argv()) {
            (b"sleep", _) => true,
            (b"perl" | b"python" | b"python3", [_, _, code]) => {
                let mut words = code.value.split(|byte| !byte.is_ascii_alphabetic());
                contains(&code.value, b"sleep") && words.all(|word| is_among(WORDS, word))
            }
            _ => false,
        }
    }

    /// Whether the shell empties a file for it, before it starts.
    pub fn empties_file(&self) -> bool {
        self.redirections.iter().any(|(sign, target)| {
            let is_stream = target.value.starts_with(b"/dev/") || target.value.starts_with(b"/proc/");
            matches!(*sign, ">" | ">|" | "&>") && !is_stream
        })
    }
}

impl Word {
    fn parse(text: &[u8], start: usize) -> Option<Self> {
        let (mut word, mut at, mut is_quoted) = (Self::default(), start, false);
        loop {
            let rest = &text[at..];
            let (kept, length) = match rest {
                [] if is_quoted => return None,
                [] => break,
                [b' ' | b'\t' | b'&' | b'|' | b';' | b'(' | b')' | b'<' | b'>', ..] if !is_quoted => break,
                [b'"', ..] => {
                    is_quoted = !is_quoted;
                    (0..0, 1)
                }
                [b'\'', inner @ ..] if !is_quoted => {
                    let length = inner.iter().position(|byte| *byte == b'\'')?;
                    (1..length + 1, length + 2)
                }
                [b'\\'] => return None,
                [b'\\', next, ..] if !is_quoted || b"$`\"\\".contains(next) => (1..2, 2),
                [b'$' | b'`', ..] => {
                    word.has_substitution = true;
                    let length = substitution_length(rest)?;
                    (0..length, length)
                }
                [first, more @ ..] => {
                    word.has_pattern |= !is_quoted && matches!(first, b'*' | b'?' | b'[');
                    let length = 1 + more.iter().take_while(|byte| is_plain_byte(byte)).count();
                    (0..length, length)
                }
            };
            word.value.extend_from_slice(&rest[kept]);
            at += length;
        }
        Some(Self { span: start..at, ..word })
    }

    /// The name and value of `NAME=value`.
    pub fn assignment(&self) -> Option<(&[u8], &[u8])> {
        let length =
            self.value.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
        let (name, rest) = self.value.split_at(length);
        Some((name, rest.strip_prefix(b"=").filter(|_| length > 0)?))
    }
}

/// The length of the `$( )`, `${ }` or backquotes that `text` starts with, or 1 for another `$`.
fn substitution_length(text: &[u8]) -> Option<usize> {
    let (mut closers, mut at) = (Vec::new(), 0);
    loop {
        match (text.get(at..)?, closers.last().copied()) {
            ([], _) => return None,
            ([byte, ..], Some(closer)) if *byte == closer => drop(closers.pop()),
            (_, Some(b'\'')) => {}
            ([b'\\', ..], _) => at += 1,
            (_, Some(b'`')) => {}
            ([b'$', opener @ (b'(' | b'{'), ..], _) => {
                closers.push(if *opener == b'(' { b')' } else { b'}' });
                at += 1;
            }
            ([quote @ (b'`' | b'"'), ..], _) | ([quote @ b'\'', ..], Some(b')' | b'}')) => {
                closers.push(*quote)
            }
            ([b'(', ..], Some(b')')) => closers.push(b')'),
            _ => {}
        }
        at += 1;
        if closers.is_empty() {
            return Some(at);
        }
    }
}

fn after_blanks(text: &[u8], at: usize) -> usize {
    text.len() - skip_blanks(&text[at..]).len()
}

fn opening(text: &[u8], signs: &[&'static str]) -> Option<&'static str> {
    text.first().filter(|byte| matches!(byte, b'&' | b'|' | b';' | b'(' | b')' | b'<' | b'>'))?;
    signs.iter().copied().find(|sign| text.starts_with(sign.as_bytes()))
}

/// In single quotes. It adds no `%` and no pair of backslashes, so cron's own escapes keep their meaning.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = text.split(|byte| *byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

/// The text that [`quote`] was given, if it wrote this.
pub fn unquote(quoted: &[u8]) -> Option<Vec<u8>> {
    let mut rest = quoted.strip_prefix(b"'")?.strip_suffix(b"'")?;
    let mut text = Vec::with_capacity(rest.len());
    while let [byte, after @ ..] = rest {
        text.push(*byte);
        rest = if *byte == b'\'' { after.strip_prefix(br"\''")? } else { after };
    }
    Some(text)
}

/// Whether the shell and every cron take it as it stands.
pub fn is_plain(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(is_plain_byte)
}

fn is_plain_byte(byte: &u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'.' | b'_' | b'-' | b'+')
}
