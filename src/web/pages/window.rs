//! Which part of time, and which jobs, the timeline is asked for.

use std::time::Duration;

use jiff::Timestamp;

use super::filter::JobFilter;
use super::parts::encoded;
use crate::clock::{between, later};
use crate::fleet::{Fleet, Since};
use crate::text::parse_span;
use crate::web::http::HttpRequest;

const DEFAULT_PAST: Duration = Duration::from_hours(24);
const DEFAULT_NEXT: Duration = Duration::from_hours(12);
const LENGTHS: std::ops::RangeInclusive<Duration> = Duration::from_mins(1)..=Duration::from_hours(62 * 24);

/// From `past` before an instant until `next` after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TimeWindow {
    /// `None` is now, so that the window moves on.
    pub at: Option<Timestamp>,
    pub past: Duration,
    pub next: Duration,
}

pub struct TimelineQuery {
    pub window: TimeWindow,
    pub from: Timestamp,
    pub until: Timestamp,
    pub by_host: bool,
    pub filter: JobFilter,
    /// How many jobs the pages before this one have.
    pub skip: usize,
}

impl TimelineQuery {
    pub fn of(request: &HttpRequest, fleet: &Fleet) -> Result<Self, String> {
        let span = |name, default| match request.parameter(name) {
            Some(text) => parse_span(&text).map_err(|why| format!("{name}: {why}")),
            None => Ok(default),
        };
        let (past, next) = (span("past", DEFAULT_PAST)?, span("next", DEFAULT_NEXT)?);
        if !LENGTHS.contains(&(past + next)) {
            return Err("The timeline spans from a minute to 62 days. Change past or next.".into());
        }
        let at = match request.parameter("at").map(|text| text.parse()).transpose() {
            Ok(None) => None,
            Ok(Some(Since::Time(time))) => Some(time),
            Ok(Some(Since::Ago(span))) => Some(earlier(fleet.now, span)),
            Err(why) => return Err(format!("at: {why}")),
        };
        let centre = at.unwrap_or(fleet.now);
        Ok(Self {
            window: TimeWindow { at, past, next },
            from: earlier(centre, past),
            until: later(centre, next),
            by_host: request.parameter("by").is_some_and(|by| by == "host"),
            filter: JobFilter::new(request.parameter("q"), fleet),
            skip: request.parameter("skip").and_then(|skip| skip.parse().ok()).unwrap_or(0),
        })
    }

    pub fn length(&self) -> Duration {
        self.window.past + self.window.next
    }

    /// Where a time is, from 0 at the left edge to 1 at the right.
    pub fn fraction(&self, time: Timestamp) -> f64 {
        between(self.from, time).div_duration_f64(self.length()).min(1.0)
    }

    /// The window of the same length that begins at `from`.
    pub fn starting(&self, from: Timestamp) -> TimeWindow {
        TimeWindow { at: Some(later(from, self.window.past)), ..self.window }
    }

    pub fn url(&self, window: TimeWindow, by_host: bool, skip: usize) -> String {
        let (past, next) = (window.past.as_secs(), window.next.as_secs());
        let mut url = format!("timeline?past={past}&next={next}");
        url.extend(window.at.map(|at| format!("&at={at:.0}")));
        url.extend(by_host.then_some("&by=host"));
        url.extend((skip > 0).then(|| format!("&skip={skip}")));
        url.extend((!self.filter.text.is_empty()).then(|| format!("&q={}", encoded(&self.filter.text))));
        url
    }
}

pub fn earlier(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}
