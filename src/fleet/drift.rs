//! Where the hosts' crontabs have drifted apart.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::hosts::HostSummary;
use super::problem::{Problem, ProblemKind};
use super::sighting::{HostRecord, Sighting};
use super::summary::{Summary, find_job};
use crate::clock::later;

/// Hosts that all got a changed line report it within seconds of each other.
const TIME_TO_AGREE: Duration = Duration::from_secs(30);
/// Times that are written differently are compared by this many firings.
const FIRINGS_COMPARED: usize = 32;

/// A host that has reported a job.
type Carrier<'a> = (&'a str, &'a Sighting);

/// Compares the hosts' reports. It also notes in `jobs` and `hosts` who carries what, and how each
/// host differs.
pub(super) fn compare(
    records: &[HostRecord],
    jobs: &mut [Summary],
    hosts: &mut BTreeMap<String, HostSummary>,
    now: Timestamp,
) -> Vec<Problem> {
    let mut by_key = BTreeMap::<&str, Vec<(&HostRecord, &Sighting)>>::new();
    for record in records {
        for (key, sighting) in record.jobs.iter().filter(|(_, sighting)| !sighting.has_lapsed(now)) {
            by_key.entry(key).or_default().push((record, sighting));
        }
    }

    let mut problems = never_run(records, jobs, hosts, now);
    for job in jobs {
        let Some(carriers) = by_key.remove(job.key.as_str()) else { continue };
        let (mut present, mut former) = (Vec::new(), Vec::new());
        for (record, sighting) in carriers {
            let node = record.node.as_str();
            let Some(host) = hosts.get_mut(node) else { continue };
            let missed = sighting.due.and_then(|due| job.misses_host_at(due, record.grace()));
            match missed.filter(|missed| *missed < now) {
                // Its silence is a problem of its own.
                _ if host.silent => host.jobs.push(job.key.to_string()),
                Some(missed) => former.push((node, missed)),
                None => {
                    host.jobs.push(job.key.to_string());
                    present.push((node, sighting));
                }
            }
        }
        job.hosts = present.iter().map(|(node, _)| node.to_string()).collect();

        let mut note =
            |node: &str, words: String| hosts.get_mut(node).map(|host| host.differences.push(words));
        for (node, _) in &former {
            note(node, format!("no longer has {}", job.key));
        }
        problems.extend(one_host_left(job, &former));
        if let Some((problem, versions)) = disagreement(job, &present, now) {
            for (version, nodes) in versions {
                for node in nodes {
                    note(node, format!("has {} as {version}", job.key));
                }
            }
            problems.push(problem);
        }
    }
    problems
}

fn never_run(
    records: &[HostRecord],
    jobs: &[Summary],
    hosts: &BTreeMap<String, HostSummary>,
    now: Timestamp,
) -> Vec<Problem> {
    let mut by_key = BTreeMap::<&str, (Timestamp, Timestamp, BTreeSet<&str>)>::new();
    for record in records.iter().filter(|record| hosts.get(&record.node).is_some_and(|host| !host.silent)) {
        for (key, firing) in record.unrun.values().flatten() {
            let since = later(*firing, record.grace());
            if find_job(jobs, key).is_none() && since < now {
                by_key.entry(key).or_insert((*firing, since, BTreeSet::new())).2.insert(&record.node);
            }
        }
    }
    let problem = |(key, (firing, since, nodes)): (&str, (Timestamp, Timestamp, BTreeSet<&str>))| {
        let nodes = Vec::from_iter(nodes);
        Some(Problem {
            kind: ProblemKind::NeverRun,
            key: Some(key.parse().ok()?),
            node: nodes.first().map(ToString::to_string),
            since: Some(since),
            text: format!(
                "{key} has never run, though its line on {} was due at {firing:.0}",
                some_of(&nodes)
            ),
            command: "cronlock crontab check".into(),
            run: None,
        })
    };
    by_key.into_iter().filter_map(problem).collect()
}

/// `former` are the hosts that have stopped coming for the job, each with when that could be known.
fn one_host_left(job: &Summary, former: &[(&str, Timestamp)]) -> Option<Problem> {
    let [only] = &job.hosts[..] else { return None };
    let since = former.iter().map(|(_, missed)| *missed).max()?;
    // A host of release 0.1.1 reports nothing, and shows only when it runs the job.
    let has_other = job.holders.iter().chain(&job.last).any(|record| record.run.node != *only);
    let nodes: Vec<_> = former.iter().map(|(node, _)| *node).collect();
    (!has_other && !job.overdue).then(|| Problem {
        kind: ProblemKind::OneHostLeft,
        key: Some(job.key.clone()),
        node: Some(only.clone()),
        since: Some(since),
        text: format!("only {only} still comes for {}; it is gone from {}", job.key, some_of(&nodes)),
        command: "cronlock hosts".into(),
        run: None,
    })
}

/// With the problem come the versions of the line, each with the hosts that have it.
fn disagreement<'a>(
    job: &Summary,
    carriers: &[Carrier<'a>],
    now: Timestamp,
) -> Option<(Problem, BTreeMap<String, Vec<&'a str>>)> {
    let sightings = || carriers.iter().map(|(_, sighting)| *sighting);
    let latest_programs: BTreeSet<_> = sightings().filter_map(|sighting| sighting.programs.last()).collect();
    let programs_differ =
        sightings().any(|sighting| latest_programs.iter().any(|name| !sighting.programs.contains(name)));
    let times_differ = times_differ(sightings(), now);
    if !programs_differ && !times_differ {
        return None;
    }
    // A host that joins a disagreement does not make it new.
    let mut versions = BTreeMap::<String, (Timestamp, Vec<&str>)>::new();
    for (node, sighting) in carriers {
        let program = sighting.programs.last().filter(|_| programs_differ).cloned();
        let zone = sighting.zone.as_ref().filter(|_| times_differ);
        let times = zone.map(|zone| format!("{} ({zone})", sighting.schedules.join(", ")));
        let words: Vec<_> = program.into_iter().chain(times).collect();
        if !words.is_empty() {
            let (first, nodes) = versions.entry(words.join(" at ")).or_insert((sighting.changed, Vec::new()));
            *first = sighting.changed.min(*first);
            nodes.push(node);
        }
    }
    let since = later(versions.values().map(|(first, _)| *first).max()?, TIME_TO_AGREE);
    if now < since {
        return None;
    }
    let versions: BTreeMap<_, _> = versions.into_iter().map(|(words, (_, nodes))| (words, nodes)).collect();
    let sides: Vec<_> =
        versions.iter().take(4).map(|(version, nodes)| format!("{version} on {}", some_of(nodes))).collect();
    let problem = Problem {
        kind: ProblemKind::Drift,
        key: Some(job.key.clone()),
        node: None,
        since: Some(since),
        text: format!("hosts disagree about {}: it is {}", job.key, sides.join(", and ")),
        command: "cronlock hosts".into(),
        run: None,
    };
    Some((problem, versions))
}

/// An hourly job fires at the same instants in most zones, and `@daily` is `0 0 * * *`.
fn times_differ<'a>(sightings: impl Iterator<Item = &'a Sighting>, now: Timestamp) -> bool {
    let known = sightings.filter(|sighting| sighting.zone.is_some());
    let wordings: BTreeMap<_, _> = known.map(|it| ((&it.schedules, &it.zone), it)).collect();
    if wordings.len() < 2 {
        return false;
    }
    let timetables = wordings.values().filter_map(|sighting| sighting.timetable());
    let firings: BTreeSet<Vec<_>> =
        timetables.map(|timetable| timetable.firings_after(now).take(FIRINGS_COMPARED).collect()).collect();
    firings.len() > 1
}

fn some_of(nodes: &[&str]) -> String {
    match nodes {
        [a, b, c, rest @ ..] if !rest.is_empty() => format!("{a}, {b}, {c} and {} more", rest.len()),
        _ => nodes.join(", "),
    }
}
