//! The page that asks before an action, and the record of those that were asked for.

use maud::{Markup, html};

use super::layout::Frame;
use super::parts::{TimeForm, host_link, host_url, job_link, job_url, prose, time};
use crate::fleet::{ACTIONS_KEPT, ActionKind, ActionRecord, Record};
use crate::lock::Key;
use crate::text::printable;
use crate::web::place::Place;

const MOST_HOLDERS: usize = 10;

pub struct Confirmation {
    pub kind: ActionKind,
    pub target: Key,
    /// What the job or the host is running.
    pub holders: Vec<Record>,
    /// What a stop is for.
    pub work: Option<String>,
    pub user: String,
    pub token: String,
}

/// The page of what an action is about.
pub fn target_url(kind: ActionKind, target: &str) -> String {
    if kind.is_about_a_host() { host_url(target) } else { job_url(target) }
}

pub fn confirm(place: &Place, form: &Confirmation) -> Markup {
    let Confirmation { kind, target, holders, .. } = form;
    let (verb, effect) = match kind {
        ActionKind::Pause => {
            ("Pause", "Every host skips this job until the pause ends. A run in progress goes on.")
        }
        ActionKind::Resume => {
            ("Resume", "The job runs again from its next firing, unless all jobs are paused.")
        }
        ActionKind::Stop => {
            ("Stop", "The job gets TERM, and later KILL. A run that is waiting takes the key next.")
        }
        ActionKind::Drain => {
            ("Drain", "The host takes no new work. A job that no other host has does not run.")
        }
        ActionKind::Undrain => ("Undrain", "The host takes work again."),
    };
    let title = format!("{verb} {target}?");
    let main = html! {
        form.card.message method="post" action="act" {
            h1 { (printable(&title)) }
            p { (effect) }
            @for holder in holders.iter().take(MOST_HOLDERS) { p { (prose(&holder.sentence())) "." } }
            @if holders.len() > MOST_HOLDERS { p { (holders.len() - MOST_HOLDERS) " more are running." } }
            @if holders.is_empty() { p { "Nothing is running." } }
            input type="hidden" name="do" value=(kind);
            input type="hidden" name="target" value=(target);
            input type="hidden" name="work" value=[&form.work];
            input type="hidden" name="token" value=(form.token);
            @if *kind == ActionKind::Pause {
                label { "Reason" input name="reason" maxlength="250" autocomplete="off"; }
                label { "For how long, such as 2h. Empty is until it is resumed" input name="for" autocomplete="off"; }
            }
            p { "This goes on record as asked for by " b { (printable(&form.user)) } "." }
            p.choices {
                a.button href=(target_url(*kind, target.as_str())) { "Cancel" }
                button.button.primary type="submit" { (verb) }
            }
        }
    };
    Frame { title: &title, is_still: true, ..Frame::default() }.around(place, main)
}

pub fn actions(place: &Place, records: &[ActionRecord]) -> Markup {
    let main = html! {
        p.card.notice #about {
            "The latest " (ACTIONS_KEPT) " actions that were asked for on a dashboard are kept. "
            @if records.is_empty() { "There are none." }
        }
        (action_list(records.iter()))
    };
    Frame { title: "Actions", ..Frame::default() }.around(place, main)
}

/// Nothing, if there are none.
pub fn action_list<'a>(records: impl Iterator<Item = &'a ActionRecord>) -> Markup {
    let records = Vec::from_iter(records);
    html! {
        @if !records.is_empty() {
            section.card #actions {
                h2 { "Actions" small { "asked for on the dashboard" } }
                table {
                    thead { tr { th { "When" } th { "What" } th { "Who" } } }
                    tbody {
                        @for record in records {
                            tr id={ "action-" (record.id) } {
                                td.whole { (time(record.time, TimeForm::Full)) }
                                td {
                                    (printable(&record.action)) " "
                                    @if let Some(key) = &record.key { (job_link(key)) }
                                    @if let Some(node) = &record.node { (host_link(node)) }
                                }
                                td { (printable(&record.user)) " " span.faint { "from " (record.address) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
