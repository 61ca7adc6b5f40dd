//! A job's output as a terminal would leave it: with colours, and with progress lines overwritten.
//!
//! A line can change only itself. Backgrounds, links and moves between lines are dropped, so no
//! sequence can hide another line, and only our own class names reach the page.

use anstyle_parse::{DefaultCharAccumulator, Params, Parser, Perform};
use maud::{Markup, html};

use crate::text::readable_output;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Pen {
    /// One of the six hues: 1 has red, 2 green and 4 blue. Black, white and greys are the page's own ink.
    hue: Option<u16>,
    is_bold: bool,
}

#[derive(Default)]
struct TerminalLine {
    cells: Vec<(char, Pen)>,
    column: usize,
    pen: Pen,
}

/// `start` is the place of `text` in the run's whole output. Each line is named by its own place,
/// so it keeps its name as the output grows.
pub fn lines(text: &str, start: u64) -> Markup {
    let (mut line, mut place, mut rendered) = (TerminalLine::default(), start, Vec::new());
    for raw in text.split_terminator('\n') {
        // A new parser, so that a sequence that never ends swallows one line at most.
        let mut parser = Parser::<DefaultCharAccumulator>::new();
        raw.bytes().for_each(|byte| parser.advance(&mut line, byte));
        rendered.push(html! { span.line id={ "at-" (place) } { (line.markup()) "\n" } });
        line = TerminalLine { pen: line.pen, ..TerminalLine::default() };
        place = place.saturating_add(raw.len() as u64 + 1);
    }
    html! { @for line in rendered { (line) } }
}

impl TerminalLine {
    fn markup(&self) -> Markup {
        html! {
            @for stretch in self.cells.chunk_by(|a, b| a.1 == b.1) {
                @let text = readable_output(&stretch.iter().map(|(c, _)| c).collect::<String>());
                @let pen = stretch[0].1;
                @let text = html! { @if let Some(hue) = pen.hue { span class={ "hue" (hue) } { (text) } } @else { (text) } };
                @if pen.is_bold { b { (text) } } @else { (text) }
            }
        }
    }

    fn set_pen(&mut self, params: &Params) {
        let mut params = params.iter();
        while let Some(param) = params.next() {
            match *param {
                [0] => self.pen = Pen::default(),
                [1] => self.pen.is_bold = true,
                [22] => self.pen.is_bold = false,
                [code @ (30..=37 | 90..=97)] => self.pen.hue = hue(code % 10),
                [39] => self.pen.hue = None,
                // The colour follows, after colons or as further parameters.
                [code @ (38 | 48 | 58), ref joined @ ..] => {
                    let colour = match joined {
                        [] => extended(&mut params.by_ref().flatten().copied()),
                        [2, _space, red, green, blue] => nearest([*red, *green, *blue]),
                        _ => extended(&mut joined.iter().copied()),
                    };
                    if code == 38 {
                        self.pen.hue = colour;
                    }
                }
                _ => {}
            }
        }
    }
}

fn hue(colour: u16) -> Option<u16> {
    (1..=6).contains(&colour).then_some(colour)
}

/// From `5;N` or `2;R;G;B`.
fn extended(numbers: &mut dyn Iterator<Item = u16>) -> Option<u16> {
    match (numbers.next()?, numbers.next()?) {
        (5, index @ ..16) => hue(index % 8),
        (5, index @ ..232) => nearest([(index - 16) / 36, (index - 16) / 6 % 6, (index - 16) % 6]),
        (2, red) => nearest([red, numbers.next()?, numbers.next()?]),
        _ => None,
    }
}

fn nearest([red, green, blue]: [u16; 3]) -> Option<u16> {
    let is_lit = |channel: u16| u16::from(channel > red.max(green).max(blue) / 2);
    hue(is_lit(red) + 2 * is_lit(green) + 4 * is_lit(blue))
}

impl Perform for TerminalLine {
    fn print(&mut self, c: char) {
        match self.cells.get_mut(self.column) {
            Some(cell) => *cell = (c, self.pen),
            None => self.cells.push((c, self.pen)),
        }
        self.column = self.cells.len().min(self.column + 1);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\r' => self.column = 0,
            0x08 => self.column = self.column.saturating_sub(1),
            0x07 => {}
            _ => self.print(byte.into()),
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_too_long: bool, action: u8) {
        let first = params.iter().flatten().next().map_or(0, |number| usize::from(*number));
        match (action, first) {
            _ if is_too_long || !intermediates.is_empty() => {}
            (b'm', _) => self.set_pen(params),
            (b'K', 0) => self.cells.truncate(self.column),
            (b'K', 2) => (self.cells, self.column) = (Vec::new(), 0),
            (b'G', _) => self.column = first.saturating_sub(1).min(self.cells.len()),
            (b'D', _) => self.column = self.column.saturating_sub(first.max(1)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ends_as_a_terminal_would_leave_it() {
        for (raw, shown) in [
            ("\x1b[31mred\x1b[0m plain", r#"<span class="hue1">red</span> plain"#),
            ("\x1b[1;92mé\x1b[m.", r#"<b><span class="hue2">é</span></b>."#),
            ("\x1b[38;5;196mx", r#"<span class="hue1">x</span>"#),
            ("\x1b[38;2;0;90;255mx", r#"<span class="hue4">x</span>"#),
            ("\x1b[38:2::0:200:0mx", r#"<span class="hue2">x</span>"#),
            ("\x1b[48;2;31;1;31;8;30mseen", "seen"),
            ("10%\r50%\r100%\r", "100%"),
            ("working\r\x1b[Kdone", "done"),
            ("ab\x08c\t\0", "ac\t\\u{0}"),
            ("\x1b]8;;http://other.test\x07<a>\x1b[2J\x1b[9A", "&lt;a&gt;"),
            ("a\x1b[60000Gb\u{202e}", "ab\\u{202e}"),
        ] {
            let expected = format!("<span class=\"line\" id=\"at-7\">{shown}\n</span>");
            assert_eq!(lines(raw, 7).into_string(), expected, "{raw:?}");
        }
    }

    #[test]
    fn a_sequence_that_never_ends_hides_no_later_line() {
        assert!(lines("\x1b]0;title\nerror\n", 0).into_string().contains("id=\"at-10\">error"));
    }
}
