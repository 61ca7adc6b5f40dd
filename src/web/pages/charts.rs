//! A job's charts, as SVG in percentages, so that they fit any width and their labels stay text.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{TimeForm, host_link, legend, run_url, time};
use crate::clock::between;
use crate::fleet::Record;
use crate::lock::Outcome;
use crate::text::{printable, span};

/// Of the timeline's width, so that the shortest run still shows.
const THINNEST: f64 = 0.007;
/// Of the plot's height.
const LOWEST: f64 = 0.025;
/// A bar that is cut off pokes through the plot's top.
const CUT_HEIGHT: f64 = 1.07;
/// With few runs, bars are no wider than with this many.
const FEWEST_BARS: usize = 24;
/// A run that took this many times the median is cut off, so that it does not flatten the others.
const OUTLIER: u32 = 5;
/// The plot's top is one of these, in milliseconds, so that its half is a round figure too.
const SCALES: [u64; 27] = [
    10,
    20,
    50,
    100,
    200,
    500,
    1000,
    2000,
    4000,
    6000,
    10_000,
    20_000,
    30_000,
    60_000,
    120_000,
    240_000,
    360_000,
    600_000,
    1_200_000,
    1_800_000,
    3_600_000,
    7_200_000,
    14_400_000,
    21_600_000,
    43_200_000,
    86_400_000,
    172_800_000,
];

pub fn percent(fraction: f64) -> String {
    format!("{:.2}%", fraction * 100.0)
}

/// One run's mark: left, top, width and height. It links to the run's output.
pub fn mark(record: &Record, place: [f64; 4]) -> Markup {
    let (run, [x, y, width, height]) = (&record.run, place.map(percent));
    let node = if run.node.is_empty() { String::new() } else { format!(" on {}", run.node) };
    let elapsed = record.elapsed().map(|elapsed| format!(", {}", span(elapsed))).unwrap_or_default();
    let text = printable(&format!("{} {}{node}{elapsed}", record.key, run.outcome));
    html! {
        a href=(run_url(record)) tabindex="-1" {
            rect class=(run.outcome) x=(x) y=(y) width=(width) height=(height) rx="1.5" { (tooltip(&text, run.started)) }
        }
    }
}

/// `live.js` rewrites what follows the last comma.
pub fn tooltip(text: &str, at: Timestamp) -> Markup {
    html! { title data-at=(format!("{at:.0}")) { (text) ", " (at.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn by_host(records: &[Record], now: Timestamp) -> Markup {
    let start = records.iter().map(|record| record.run.started).min().unwrap_or(now);
    let length = between(start, now).max(Duration::from_secs(1));
    let mut lanes = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        lanes.entry(&record.run.node).or_default().push(record);
    }
    // Trouble is drawn last, so that nothing covers it.
    lanes.values_mut().for_each(|lane| lane.sort_by_key(|record| record.run.outcome.is_failure()));
    let place = |record: &Record| {
        let width = record.elapsed().unwrap_or_default().div_duration_f64(length).clamp(THINNEST, 1.0);
        [between(start, record.run.started).div_duration_f64(length).min(1.0 - width), 0.18, width, 0.64]
    };
    html! {
        div.timeline role="group" aria-label="When each host ran the job" {
            @for (node, lane) in &lanes {
                span { (host_link(node)) }
                svg { @for record in lane { (mark(record, place(record))) } }
            }
            div.axis {
                (time(start, TimeForm::Day))
                span { "now" }
            }
        }
        (legend(records.iter().map(|record| record.run.outcome)))
    }
}

pub fn durations(records: &[Record]) -> Markup {
    let records: Vec<_> = records.iter().filter(|record| record.elapsed().is_some()).cloned().collect();
    let (Some(newest), Some(oldest)) = (records.first(), records.last()) else {
        return html! { p.aside { "No run has a duration." } };
    };
    let median = median(&records);
    let limit = median.map_or(Duration::MAX, |median| median.saturating_mul(OUTLIER));
    let longest =
        records.iter().filter_map(Record::elapsed).filter(|it| *it <= limit).max().unwrap_or_default();
    let top = SCALES.into_iter().map(Duration::from_millis).find(|top| *top >= longest).unwrap_or(longest);
    let cut: Vec<_> = records.iter().filter_map(Record::elapsed).filter(|elapsed| *elapsed > top).collect();
    let slot = 1.0 / records.len() as f64;
    let width = 0.7 * slot.min(1.0 / FEWEST_BARS as f64);
    let place = |age: usize, record: &Record| {
        let height = record.elapsed().unwrap_or_default().div_duration_f64(top);
        let height = if height > 1.0 { CUT_HEIGHT } else { height.max(LOWEST) };
        [1.0 - slot * (age as f64 + 0.5) - width / 2.0, 1.0 - height, width, height]
    };
    html! {
        div.plot role="img" aria-label="How long each run took" {
            div.scale { span { (span(top)) } span { (span(top / 2)) } span { "0" } }
            svg {
                @for y in ["0%", "50%", "100%"] { line x1="0" x2="100%" y1=(y) y2=(y) {} }
                @for (age, record) in records.iter().enumerate() { (mark(record, place(age, record))) }
                @if let Some(y) = median.map(|median| percent(1.0 - median.div_duration_f64(top))) {
                    line.median x1="0" x2="100%" y1=(y) y2=(y) {}
                }
            }
            div.axis { (time(oldest.run.started, TimeForm::Day)) (time(newest.run.started, TimeForm::Day)) }
        }
        p.legend {
            @if median.is_some() { span.dashes { "median of successful runs" } }
            @if let Some(longest) = cut.iter().max() { span { (cut.len()) " cut off at the top, the longest " (span(*longest)) } }
        }
    }
}

/// Of the runs that succeeded.
pub fn median(records: &[Record]) -> Option<Duration> {
    let successes = records.iter().filter(|record| record.run.outcome == Outcome::Succeeded);
    let mut durations: Vec<_> = successes.filter_map(Record::elapsed).collect();
    durations.sort();
    durations.get(durations.len() / 2).copied()
}
