//! All jobs over one span of time: the runs that were, and the firings that are to come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use super::charts::{mark, median, percent, tooltip};
use super::layout::Frame;
use super::parts::{TimeForm, encoded, host_link, job_link, legend, time};
use super::window::{TimeWindow, TimelineQuery, earlier};
use crate::clock::later;
use crate::fleet::{Fleet, Record};
use crate::text::{printable, span};
use crate::web::place::Place;
use crate::web::reader::JobRuns;

/// A mark is at least one of these wide, and marks of one kind that share one are drawn once.
const COLUMNS: u32 = 288;
const MOST_TICKS: u64 = 6;
/// A tick's label would stick out if it were nearer to an edge.
const TICKED: std::ops::Range<f64> = 0.04..0.96;
/// In minutes.
const TICK_STEPS: [u64; 14] = [1, 2, 5, 10, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 20_160];
/// A label, and the hours before and after now.
const PRESETS: [(&str, u64, u64); 5] = [
    ("Last hour", 1, 0),
    ("Last 12 hours", 12, 0),
    ("Around now", 24, 12),
    ("Next 24 hours", 0, 24),
    ("Last week", 168, 0),
];

/// A firing that is to come, and how long it is likely to take.
struct ComingFiring<'a> {
    key: &'a str,
    at: Timestamp,
    length: Duration,
}

#[derive(Default)]
struct Lane<'a> {
    runs: Vec<&'a Record>,
    coming: Vec<ComingFiring<'a>>,
    /// There were runs before this time that are not shown.
    known_since: Option<Timestamp>,
}

/// `jobs` are what was found for the `count` jobs that follow the skipped ones.
pub fn timeline(
    place: &Place,
    fleet: &Fleet,
    query: &TimelineQuery,
    jobs: &[JobRuns],
    count: usize,
) -> Markup {
    let mut lanes: Vec<_> = jobs.iter().map(|job| (job, lane_of(job, query, fleet))).collect();
    lanes.retain(|(job, lane)| {
        !lane.runs.is_empty()
            || fleet.outline(job.summary.key.as_str()).is_some_and(|job| query.filter.matches(job))
    });
    let load = load_lane(query, lanes.iter().map(|(_, lane)| lane));
    let legend = legend(lanes.iter().flat_map(|(_, lane)| &lane.runs).map(|record| record.run.outcome));
    let cut_short = lanes.iter().filter(|(_, lane)| lane.known_since.is_some()).count();
    let lanes: Vec<_> = match query.by_host {
        true => by_host(lanes.into_iter().map(|(_, lane)| lane)),
        false => lanes.into_iter().map(|(job, lane)| (job.summary.key.as_str(), lane)).collect(),
    };
    let (shown_until, window) = (query.skip.saturating_add(count), query.window);
    let main = html! {
        (controls(query))
        @if count < fleet.outlines.len() {
            p.card.notice #partial {
                "This covers " (count) " of " (fleet.outlines.len()) " jobs. Those that match the filter or need attention come first. "
                @if query.skip > 0 { a href=(query.url(window, query.by_host, 0)) { "First jobs" } " " }
                @if shown_until < fleet.outlines.len() { a href=(query.url(window, query.by_host, shown_until)) { "Next jobs" } }
            }
        }
        section.card #timeline {
            h2 { span { (time(query.from, TimeForm::Day)) " to " (time(query.until, TimeForm::Day)) } }
            @if lanes.is_empty() { p.aside { "There is nothing to show for this span." } }
            div.lanes data-sorted {
                div.lane.ticks #ticks { span {} (ticks(query)) }
                (load)
                @for (name, lane) in &lanes {
                    div.lane id={ "lane-" (encoded(name)) } {
                        span title=(printable(name)) {
                            @if !query.by_host { (job_link(name)) } @else if name.is_empty() { "any host" } @else { (host_link(name)) }
                        }
                        (drawn(lane, query, fleet.now))
                    }
                }
            }
            div.legends { (legend) p.legend { span.outcome.coming { "to come, as long as its median run" } } }
            @if cut_short > 0 {
                p.aside { "The runs shown for " (cut_short) " of the jobs do not reach back to the start of this span. By job, that part is shaded." }
            }
        }
    };
    Frame { title: "Timeline", tab: "timeline", filter: Some(&query.filter.text), ..Frame::default() }
        .around(place, main)
}

fn controls(query: &TimelineQuery) -> Markup {
    let link = |label: &str, window: TimeWindow, by_host: bool| {
        let is_current = (window, by_host) == (query.window, query.by_host);
        html! { a.button href=(query.url(window, by_host, query.skip)) aria-current=[is_current.then_some("true")] { (label) } }
    };
    html! {
        nav.controls #controls aria-label="Span" {
            div {
                @for (label, past, next) in PRESETS {
                    (link(label, TimeWindow { at: None, past: Duration::from_hours(past), next: Duration::from_hours(next) }, query.by_host))
                }
            }
            div {
                (link("Earlier", query.starting(earlier(query.from, query.length())), query.by_host))
                (link("Later", query.starting(query.until), query.by_host))
            }
            div { (link("By job", query.window, false)) (link("By host", query.window, true)) }
        }
    }
}

fn lane_of<'a>(job: &'a JobRuns, query: &TimelineQuery, fleet: &Fleet) -> Lane<'a> {
    let (summary, key) = (&job.summary, job.summary.key.as_str());
    let is_wanted = |record: &&Record| {
        let (start, end) = extent(record);
        start <= query.until
            && end >= query.from
            && (query.filter.is_in(key) || query.filter.is_in(&record.run.node))
    };
    // A failed shard or a long run can be much older than the stretch that is known without a gap.
    let numbers = &job.view.state.tally.numbers;
    let kept = job.records.iter().filter(|record| numbers.contains(&record.run.number));
    let oldest = kept.map(|record| record.run.started).min();
    let mut lane = Lane {
        runs: job.records.iter().filter(is_wanted).collect(),
        known_since: oldest.filter(|oldest| job.is_partial() && *oldest > query.from),
        coming: Vec::new(),
    };

    let Some(calendar) = job
        .view
        .state
        .calendar
        .as_ref()
        .filter(|_| fleet.outline(key).is_some_and(|job| query.filter.matches(job)))
    else {
        return lane;
    };
    let (timetable, length) = (calendar.timetable(), median(&job.records).unwrap_or_default());
    let mut after = fleet.now.max(earlier(query.from, length.max(Duration::from_secs(1))));
    if let Some(pause) = &summary.pause {
        after = after.max(pause.until.unwrap_or(query.until));
    }
    while let Some(at) = timetable.after(after).filter(|at| *at <= query.until) {
        lane.coming.push(ComingFiring { key, at, length });
        // Any firing before then would be drawn in the same place.
        after = earlier(later(at, query.length() / COLUMNS), Duration::from_secs(1)).max(at);
    }
    lane
}

/// A record of firings that were missed in a row reaches from the first to the last.
fn extent(record: &Record) -> (Timestamp, Timestamp) {
    let run = &record.run;
    (
        run.series.map_or(run.started, |series| series.first),
        later(run.started, record.elapsed().unwrap_or_default()),
    )
}

/// Nobody knows which host will get a coming firing, so those have the lane with no name.
fn by_host<'a>(lanes: impl Iterator<Item = Lane<'a>>) -> Vec<(&'a str, Lane<'a>)> {
    let mut hosts = BTreeMap::<&str, Lane>::new();
    for lane in lanes {
        for record in lane.runs {
            hosts.entry(&record.run.node).or_default().runs.push(record);
        }
        for firing in lane.coming {
            hosts.entry("").or_default().coming.push(firing);
        }
    }
    hosts.into_iter().collect()
}

/// The first and the last column that a stretch of time touches.
fn columns(query: &TimelineQuery, (start, end): (Timestamp, Timestamp)) -> (u32, u32) {
    let column = |time| ((query.fraction(time) * f64::from(COLUMNS)) as u32).min(COLUMNS - 1);
    (column(start), column(end).max(column(start)))
}

fn share(columns: u32) -> f64 {
    f64::from(columns) / f64::from(COLUMNS)
}

fn drawn(lane: &Lane, query: &TimelineQuery, now: Timestamp) -> Markup {
    let mut runs: Vec<_> = lane.runs.iter().map(|record| (columns(query, extent(record)), *record)).collect();
    let mut seen = BTreeSet::new();
    runs.retain(|(place, record)| seen.insert((*place, record.run.outcome)));
    // Trouble is drawn last, so that nothing covers it.
    runs.sort_by_key(|(_, record)| record.run.outcome.is_failure());
    let coming: BTreeMap<_, _> =
        lane.coming.iter().map(|it| (columns(query, (it.at, later(it.at, it.length))), it)).collect();
    let failures = lane.runs.iter().filter(|record| record.run.outcome.is_failure()).count();
    html! {
        svg role="img" aria-label={ (lane.runs.len()) " runs, of which " (failures) " went wrong" } {
            @if let Some(since) = lane.known_since {
                rect.unknown width=(percent(query.fraction(since))) height="100%" { (tooltip("no runs are shown before", since)) }
            }
            @for ((first, last), firing) in coming {
                rect.coming x=(percent(share(first))) y="30%" width=(percent(share(last - first + 1))) height="40%" {
                    (tooltip(&printable(firing.key), firing.at))
                }
            }
            @for ((first, last), record) in runs {
                @let height = if record.run.outcome.is_failure() { 0.9 } else { 0.6 };
                (mark(record, [share(first), (1.0 - height) / 2.0, share(last - first + 1), height]))
            }
            @if (query.from..query.until).contains(&now) {
                @let x = percent(query.fraction(now));
                line.now x1=(x) x2=(x) y1="0" y2="100%" {}
            }
        }
    }
}

/// How many jobs ran, or are likely to, in each column. A click on one zooms in on it.
fn load_lane<'a>(query: &TimelineQuery, lanes: impl Iterator<Item = &'a Lane<'a>>) -> Markup {
    let mut load = [0_u32; COLUMNS as usize];
    for lane in lanes {
        let runs =
            lane.runs.iter().filter(|record| !record.run.outcome.is_miss()).map(|record| extent(record));
        let mut is_busy = [false; COLUMNS as usize];
        for stretch in runs.chain(lane.coming.iter().map(|it| (it.at, later(it.at, it.length)))) {
            let (first, last) = columns(query, stretch);
            is_busy[first as usize..=last as usize].fill(true);
        }
        load.iter_mut().zip(is_busy).for_each(|(count, is_busy)| *count += u32::from(is_busy));
    }
    let (peak, width) = (load.into_iter().max().unwrap_or(0), query.length() / COLUMNS);
    let around = (width * 6).max(Duration::from_secs(30));
    html! {
        div.lane.load #load {
            span.faint { "up to " (peak) " jobs in " (span(width)) }
            svg role="img" aria-label="How many jobs run at each time" {
                @for (column, count) in (0..).zip(load).filter(|(_, count)| *count > 0) {
                    @let (at, height) = (later(query.from, width * column), f64::from(count) / f64::from(peak));
                    a href=(query.url(TimeWindow { at: Some(at), past: around, next: around }, query.by_host, query.skip)) tabindex="-1" {
                        rect x=(percent(share(column))) y=(percent(1.0 - height)) width=(percent(share(1))) height=(percent(height)) {
                            (tooltip(&format!("{count} jobs"), at))
                        }
                    }
                }
            }
        }
    }
}

/// At round times in UTC. They are SVG text, since a page may not place anything by a style of its own.
fn ticks(query: &TimelineQuery) -> Markup {
    let seconds = query.length().as_secs();
    let step = TICK_STEPS.into_iter().map(|minutes| minutes * 60).find(|step| seconds / step <= MOST_TICKS);
    let step = step.unwrap_or(seconds).cast_signed();
    let first = query.from.as_second().div_euclid(step) + 1;
    let times =
        (first..).map_while(|count| Timestamp::from_second(count * step).ok().filter(|at| *at < query.until));
    html! {
        svg aria-hidden="true" {
            @for at in times.filter(|at| TICKED.contains(&query.fraction(*at))) {
                @let x = percent(query.fraction(at));
                g {
                    line x1=(x) x2=(x) y1="75%" y2="100%" {}
                    text x=(x) y="55%" data-tick=(at) { (at.strftime("%b %-d %H:%M")) }
                }
            }
        }
    }
}
