//! Pages that have only one thing to say.

use maud::{Markup, html};

use super::layout::Frame;
use crate::store::Fault;
use crate::text::printable;
use crate::web::place::Place;

pub fn empty(place: &Place) -> Markup {
    let flags = printable(&place.flags);
    html! {
        section.card.message #empty {
            img src="icon.svg" alt="" width="56" height="56";
            h1 { "No jobs yet" }
            p { "A job appears here when it first runs. Try one now:" }
            pre { "cronlock run" (flags) " --key hello --capture -- echo hello" }
            p { "Then put one like this in the crontab of every host:" }
            // To cron a bare % ends the command.
            pre { "0 2 * * *  cronlock run" (flags.replace('%', r"\%")) " --key report -- ./job.sh" }
            p {
                "Expected to see jobs? This is the namespace " code { (place.namespace) } " on "
                code { (printable(&place.backend)) } ". Run " code { "cronlock doctor" } " on a host to see what it uses."
            }
        }
    }
}

pub fn down(place: &Place, fault: &Fault) -> Markup {
    let main = html! {
        section.card.message.bad #down {
            span.sign aria-hidden="true" { "!" }
            h1 { "The backend is down" }
            p { "Nothing is known about your jobs while this host cannot use " code { (printable(&place.backend)) } "." }
            pre { (printable(&fault.to_string())) }
            p {
                "By default, a host that cannot use it starts no job. Run " code { "cronlock doctor" }
                " to find out more. This page keeps trying."
            }
        }
    };
    Frame { title: "Backend down", ..Frame::default() }.around(place, main)
}

pub fn not_found(place: &Place, path: &str, title: &str, hint: &str) -> Markup {
    let depth = path.matches('/').count().saturating_sub(1);
    Frame { title, depth, ..Frame::default() }.around(place, message("?", title, hint))
}

pub fn refused(place: &Place, why: &str) -> Markup {
    let title = "That did not work";
    Frame { title, is_still: true, ..Frame::default() }.around(place, message("!", title, why))
}

fn message(sign: &str, title: &str, text: &str) -> Markup {
    html! {
        section.card.message #message {
            span.sign aria-hidden="true" { (sign) }
            h1 { (title) }
            @if !text.is_empty() { p { (printable(text)) } }
            p { a href="./" { "See all jobs" } }
        }
    }
}
