//! The page of all hosts, and each host's own.

use std::cmp::Reverse;
use std::time::Duration;

use maud::{Markup, html};

use super::actions::action_list;
use super::commands::host_commands;
use super::layout::Frame;
use super::parts::{attention, dash, dated, encoded, host_link, job_link, listed, or_dash, relative};
use super::runs::{RunsOf, runs};
use crate::fleet::{ActionRecord, Fleet, HostSummary};
use crate::lock::Key;
use crate::text::{printable, span};
use crate::web::place::Place;
use crate::web::reader::{JobRuns, RUNS_SHOWN};

const MAX_HOSTS: usize = 1000;
const MAX_PROBLEMS: usize = 20;
const MAX_NAMES_IN_ROW: usize = 3;
const MAX_NAMES: usize = 100;

pub fn hosts(place: &Place, fleet: &Fleet) -> Markup {
    let mut hosts = Vec::from_iter(&fleet.hosts);
    hosts.sort_by_key(|host| (!host.silent, host.differences.is_empty()));
    let main = html! {
        (attention(fleet.problems.iter().filter(|problem| problem.kind.is_about_hosts()), MAX_PROBLEMS))
        section.card #hosts {
            h2 { "Hosts" small { @if hosts.len() > MAX_HOSTS { "the first " (MAX_HOSTS) " of " } (hosts.len()) } }
            @if hosts.is_empty() {
                p.aside { "No host has come yet. One is listed once its cron has called cronlock." }
            } @else {
                table.hosts {
                    thead { tr {
                        @for heading in ["Host", "State", "Last seen", "Jobs", "Version", "Zone", "Clock", "How it differs"] { th { (heading) } }
                    } }
                    tbody data-sorted { @for host in hosts.iter().take(MAX_HOSTS) { (row(host, fleet)) } }
                }
            }
        }
    };
    Frame { title: "Hosts", tab: "hosts", ..Frame::default() }.around(place, main)
}

fn row(host: &HostSummary, fleet: &Fleet) -> Markup {
    html! {
        tr id={ "host-" (encoded(&host.node)) } {
            td.key { (host_link(&host.node)) }
            td { (state(host)) }
            td.whole data-label="Last seen" { (relative(host.last_seen, fleet.now)) }
            td data-label="Jobs" { (host.jobs.len()) }
            td data-label="Version" { (or_dash(host.version.as_ref())) }
            td data-label="Zone" { (or_dash(host.zone.as_ref())) }
            td.whole data-label="Clock" { (clock(host)) }
            td.details { (differences(host, MAX_NAMES_IN_ROW)) }
        }
    }
}

/// `jobs` are those whose runs were read, which leaves out `unsearched` others.
pub fn host(
    place: &Place,
    fleet: &Fleet,
    node: &Key,
    jobs: &[JobRuns],
    unsearched: usize,
    actions: &[ActionRecord],
) -> Markup {
    let name = node.as_str();
    let (host, drain) = (fleet.host(name), fleet.orders.drained.get(name));
    let mut records: Vec<_> =
        jobs.iter().flat_map(|job| &job.records).filter(|it| it.run.node == name).collect();
    records.sort_by_key(|record| Reverse(record.run.started));
    records.truncate(RUNS_SHOWN);
    // Of a host that does not report itself, the fleet knows only the runs that are their job's last.
    let last_run = records.first().map(|record| record.run.started).unwrap_or_default();
    let keys = |keys: &[String]| some_of(keys.iter().map(|key| job_link(key)), MAX_NAMES);
    let main = html! {
        div.title #title {
            a href="hosts" { "Hosts" } span.faint { "/" } h1 { (printable(name)) }
            @if let Some(host) = host { span { (state(host)) } }
        }
        (attention(fleet.problems.iter().filter(|problem| problem.node.as_deref() == Some(name)), MAX_PROBLEMS))
        div.pair #about {
            section.card {
                h2 { "Now" }
                dl {
                    @if let Some(drain) = drain { dt { "Drained" } dd { "by " (printable(&drain.by)) ", " (dated(drain.since, fleet.now)) } }
                    @if let Some(host) = host {
                        dt { "Last seen" } dd { (dated(host.last_seen.max(last_run), fleet.now)) }
                        dt { "Version" } dd { (or_dash(host.version.as_ref())) }
                        dt { "Zone" } dd { (or_dash(host.zone.as_ref())) }
                        dt { "Clock" } dd { (clock(host)) }
                        dt { "Running" } dd { (keys(&host.running)) }
                        dt { "Jobs" } dd { (keys(&host.jobs)) }
                        dt { "Differs" } dd { (differences(host, MAX_NAMES)) }
                    } @else {
                        dt { "Last seen" } dd { "No scheduler on a host of this name has lately called cronlock." }
                    }
                }
            }
            section.card { h2 { "Commands" } (host_commands(place, node, drain.is_some())) }
        }
        section.card #runs {
            h2 { "Runs" small { "the latest " (records.len()) ", or " a href={ "timeline?q=" (encoded(name)) } { "as a timeline" } } }
            @if unsearched > 0 {
                p.aside #partial { "The runs of " (unsearched) " jobs were not searched. " code { "cronlock history --node NAME" } " searches all." }
            }
            @if !records.is_empty() { (runs(&records, RunsOf::Host, None)) }
        }
        (action_list(actions.iter().filter(|action| action.node.as_deref() == Some(name))))
    };
    Frame { title: name, tab: "hosts", ..Frame::default() }.around(place, main)
}

fn state(host: &HostSummary) -> Markup {
    html! {
        @if host.silent { span.badge.failed { "stopped coming" } }
        @if host.drained.is_some() { span.badge.paused { "drained" } }
        @if !host.running.is_empty() { span.badge.running { "running " (host.running.len()) } }
        @else if !host.silent && host.drained.is_none() { span.badge.idle { "idle" } }
    }
}

/// How far it is ahead of the store's.
fn clock(host: &HostSummary) -> Markup {
    or_dash(host.clock_offset_ms.map(|millis| {
        format!(
            "{}{}",
            if millis < 0 { '−' } else { '+' },
            span(Duration::from_millis(millis.unsigned_abs()))
        )
    }))
}

fn differences(host: &HostSummary, most: usize) -> Markup {
    let never_run = host.never_run.iter().map(|key| format!("{key} has never run"));
    some_of(host.differences.iter().cloned().chain(never_run).map(|text| html! { (printable(&text)) }), most)
}

fn some_of(mut items: impl Iterator<Item = Markup>, most: usize) -> Markup {
    let (first, more) = (Vec::from_iter(items.by_ref().take(most)), items.count());
    html! { @if first.is_empty() { (dash()) } @else { (listed(first)) } @if more > 0 { " and " (more) " more" } }
}
