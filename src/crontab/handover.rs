//! What cron does to a command before the shell sees it.

use std::ops::Range;

use super::format::Cron;
use super::shell::Script;

/// A command as the shell gets it from cron, and the way back to the bytes in the file.
pub struct Handover {
    pub script: Script,
    /// The places in the script of the bytes that cron took a backslash from.
    unescaped: Vec<usize>,
    /// cron kept the rest of the line from the shell.
    pub is_cut: bool,
}

impl Handover {
    /// An error says why the shell cannot read it.
    pub fn new(command: &[u8], cron: Cron) -> Result<Self, &'static str> {
        // Its versions differ. Reading it as Debian's cron gives a line the same key under both.
        let cron = if cron == Cron::SystemdCron { Cron::Debian } else { cron };
        let (mut text, mut unescaped, mut rest) = (Vec::with_capacity(command.len()), Vec::new(), command);
        loop {
            let plain = rest.iter().position(|byte| b"%#\\".contains(byte)).unwrap_or(rest.len());
            let (kept, dropped) = match (&rest[plain..], cron) {
                ([b'%', ..], Cron::Debian | Cron::Cronie) | ([b'#', ..], Cron::Busybox) | ([], _) => (0, 0),
                ([b'\\', b'%', ..], Cron::Debian | Cron::Cronie) | ([b'\\', b'\\', ..], Cron::Debian) => {
                    (1, 1)
                }
                ([b'\\', b'\\', ..], Cron::Cronie) => (2, 0),
                _ => (1, 0),
            };
            text.extend_from_slice(&rest[..plain]);
            unescaped.extend((dropped > 0).then_some(text.len()));
            text.extend_from_slice(&rest[plain + dropped..][..kept]);
            rest = &rest[plain + dropped + kept..];
            if kept == 0 {
                break;
            }
        }
        let is_cut = !rest.is_empty();
        let script = Script::parse(text).ok_or(match cron {
            Cron::Busybox if is_cut => {
                "busybox cuts the command at its first #, inside quotes; move it to a script"
            }
            _ if is_cut => "cron cuts the command at its first %, inside quotes or $( ); write \\% for it",
            _ => "a quote or $( is not closed, or the line ends in a backslash; correct the command",
        })?;
        Ok(Self { script, unescaped, is_cut })
    }

    /// The job's standard input: what follows the first `%`, with each further `%` as a newline.
    pub fn input(command: &[u8], cron: Cron) -> Vec<u8> {
        let mut bytes = command.iter().copied().filter(|_| cron.is_vixie()).peekable();
        // In the command a backslash escapes any byte, itself included. In the input it escapes only a `%`.
        while let Some(byte) = bytes.next().filter(|byte| *byte != b'%') {
            bytes.next_if(|_| byte == b'\\');
        }
        let mut input = Vec::new();
        while let Some(byte) = bytes.next() {
            input.push(match byte {
                b'%' => b'\n',
                b'\\' => bytes.next_if_eq(&b'%').unwrap_or(byte),
                _ => byte,
            });
        }
        if input.last().is_some_and(|last| *last != b'\n') {
            input.push(b'\n');
        }
        input
    }

    /// Where the script's last item ends in the command. A comment or the job's input may follow.
    pub fn end(&self) -> usize {
        self.script.items.last().map_or(0, |last| self.source(last.span()).end)
    }

    /// Where a part of the script stands in the command.
    pub fn source(&self, part: Range<usize>) -> Range<usize> {
        let source = |place| place + self.unescaped.partition_point(|unescaped| *unescaped < place);
        source(part.start)..source(part.end)
    }
}
