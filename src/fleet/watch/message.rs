//! The events of one pass, as one message.

use serde_json::{Value, json};

use super::notice::Notice;
use crate::text::{printable, readable_output};

/// Chat services cut or refuse a text of over 4,000 characters.
const MOST_CHAT_BYTES: usize = 3500;
const LINES_OF_OUTPUT: usize = 10;
const MOST_OUTPUT_CHARS: usize = 600;

pub struct Bulletin<'a> {
    pub namespace: &'a str,
    pub notices: &'a [&'a Notice],
}

impl Bulletin<'_> {
    /// For mail and terminals.
    pub fn plain_text(&self) -> String {
        let mut text = String::new();
        for notice in self.notices {
            let command = notice.command.as_ref().map(|it| format!(" See `{it}`.")).unwrap_or_default();
            text += &printable(&format!("{}{}.{command}", self.label(notice), notice.text));
            text.push('\n');
            text.extend(notice.output.iter().flat_map(|it| it.lines()).map(|line| format!("    {line}\n")));
        }
        text
    }

    /// In the markup that Slack, Mattermost and Google Chat have in common.
    pub fn chat_text(&self) -> String {
        let mut text = String::new();
        for (place, notice) in self.notices.iter().enumerate() {
            let mut item = inert(&printable(&format!("{}{}.", self.label(notice), notice.text)));
            item.extend(notice.command.as_ref().map(|it| format!(" See `{}`.", inert(&printable(it)))));
            item.extend(notice.output.as_ref().map(|output| format!("\n```\n{}\n```", inert(output))));
            if place > 0 && text.len() + item.len() > MOST_CHAT_BYTES {
                return text + &format!("And {} more. See `cronlock status`.", self.notices.len() - place);
            }
            text += &(item + "\n");
        }
        text.trim_end().into()
    }

    pub fn json(&self) -> Value {
        json!({ "text": self.chat_text(), "namespace": self.namespace, "events": self.notices })
    }

    fn label(&self, notice: &Notice) -> String {
        let place =
            if self.namespace == "default" { String::new() } else { format!(" ({})", self.namespace) };
        let state = match (notice.reminder, notice.event.as_str()) {
            (true, _) => "still so: ",
            (_, "recovered" | "store_back") => "recovered: ",
            _ => "",
        };
        format!("cronlock{place}: {state}")
    }
}

/// Swaps for look-alikes the characters that mention people, hide a link or end a code block. The
/// services share no way to escape them.
fn inert(text: &str) -> String {
    text.replace('<', "\u{ff1c}").replace('@', "\u{ff20}").replace('`', "'").replace("](", "] (")
}

/// The end of a job's output, made safe to show.
pub fn last_lines(output: &str) -> Option<String> {
    let lines: Vec<_> = output.trim_end().lines().collect();
    let text = readable_output(&lines[lines.len().saturating_sub(LINES_OF_OUTPUT)..].join("\n"));
    let excess = text.chars().count().saturating_sub(MOST_OUTPUT_CHARS);
    (!text.is_empty()).then(|| text.chars().skip(excess).collect())
}
