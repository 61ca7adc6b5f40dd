//! The commands that steer a job or a host, ready to copy, and their buttons where those are allowed.

use maud::{Markup, html};

use super::parts::encoded;
use crate::fleet::{ActionKind, Summary, command_for};
use crate::lock::Key;
use crate::text::printable;
use crate::web::place::Place;

pub fn job_commands(place: &Place, job: &Summary) -> Markup {
    let is_running = !job.holders.is_empty();
    html! {
        div.commands {
            (steering(place, ActionKind::Pause, &job.key, true))
            (steering(place, ActionKind::Resume, &job.key, job.pause.is_some()))
            (steering(place, ActionKind::Stop, &job.key, is_running))
            // It takes its backend from the crontab's line.
            (command(&command_for("rerun", &job.key), html! { small { "on a host that has its line" } }))
        }
    }
}

pub fn host_commands(place: &Place, node: &Key, is_drained: bool) -> Markup {
    let kind = if is_drained { ActionKind::Undrain } else { ActionKind::Drain };
    html! { div.commands { (steering(place, kind, node, true)) } }
}

fn steering(place: &Place, kind: ActionKind, target: &Key, applies: bool) -> Markup {
    let button = html! {
        @if place.allows_actions && applies {
            a.button.verb href={ "confirm?do=" (kind) "&target=" (encoded(target.as_str())) } { (kind) "…" }
        }
    };
    command(&command_for(&format!("{kind}{}", place.flags), target), button)
}

fn command(text: &str, beside: Markup) -> Markup {
    html! {
        div.command {
            // Left whole, a line would break after the dashes of a flag.
            code { @for word in printable(text).split_inclusive(' ') { span { (word) } } }
            (beside)
            button.button type="button" data-copy=(text) aria-label={ "Copy " (printable(text)) } { "Copy" }
        }
    }
}
