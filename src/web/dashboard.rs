//! Which path gets which answer, and what each page reads.

use std::convert::Infallible;
use std::rc::Rc;

use hyper::header::ALLOW;
use hyper::{Method, StatusCode};
use maud::Markup;
use tokio::net::TcpListener;

use super::actions::{ActionError, Actions};
use super::gate::Gate;
use super::http::{HttpRequest, HttpResponse};
use super::pages::{self, JobFilter, ShownOutput, TimelineQuery};
use super::place::Place;
use super::reader::{JobRuns, RUNS_SHOWN, Reader};
use super::{api, chunks, metrics, server};
use crate::fleet::Outline;
use crate::lock::{Key, Link};
use crate::store::Result;
use crate::text::printable;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub struct Dashboard {
    gate: Gate,
    place: Place,
    reader: Rc<Reader>,
}

impl Dashboard {
    /// The link's own key is read to see whether the store answers.
    pub fn new(gate: Gate, place: Place, link: Link) -> Self {
        Self { gate, place, reader: Reader::new(link).into() }
    }

    /// Needs a [`tokio::task::LocalSet`].
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        server::serve(listener, async move |request| self.answer(request).await).await
    }

    async fn answer(&self, request: &HttpRequest) -> HttpResponse {
        if let Some(refusal) = self.gate.refusal(request) {
            return refusal;
        }
        let (path, method) = (request.path(), &request.head.method);
        let (is_allowed, allowed) = match path {
            "/act" => (method == Method::POST, "POST"),
            _ => (method == Method::GET || method == Method::HEAD, "GET, HEAD"),
        };
        if !is_allowed {
            let why = format!("this path takes only {allowed}");
            return HttpResponse::text(StatusCode::METHOD_NOT_ALLOWED, &why).with(ALLOW, allowed);
        }
        let actions = Actions { gate: &self.gate, place: &self.place, reader: &self.reader };
        let refused = |ActionError(code, why)| HttpResponse::html(code, pages::refused(&self.place, &why));
        let page = match path {
            "/" => self.front(request).await,
            "/job" => self.job(request).await,
            "/output" => self.output(request).await,
            "/timeline" => self.timeline(request).await,
            "/hosts" => self.reader.fleet().await.map(|fleet| found(pages::hosts(&self.place, &fleet))),
            "/host" => self.host(request).await,
            "/actions" => self.reader.actions().await.map(|all| found(pages::actions(&self.place, &all))),
            "/confirm" => Ok(actions.confirm(request).await.unwrap_or_else(refused)),
            "/act" => Ok(actions.act(request).await.unwrap_or_else(refused)),
            "/metrics" => self.metrics().await,
            "/healthz" => Ok(match self.reader.ping().await {
                Ok(()) => HttpResponse::text(StatusCode::OK, "ok"),
                Err(fault) => {
                    let why = printable(&format!("the backend is down: {fault}"));
                    HttpResponse::text(StatusCode::SERVICE_UNAVAILABLE, &why)
                }
            }),
            _ if path == "/api" || path.starts_with("/api/") => Ok(api::answer(&self.reader, request).await),
            _ => Ok(match ASSETS.iter().find(|(name, ..)| *name == path) {
                Some((_, kind, text)) => HttpResponse::new(StatusCode::OK, kind, (*text).into()),
                None => self.not_found(request, "No such page", ""),
            }),
        };
        page.unwrap_or_else(|fault| {
            HttpResponse::html(StatusCode::SERVICE_UNAVAILABLE, pages::down(&self.place, &fault))
        })
    }

    fn not_found(&self, request: &HttpRequest, title: &str, hint: &str) -> HttpResponse {
        HttpResponse::html(StatusCode::NOT_FOUND, pages::not_found(&self.place, request.path(), title, hint))
    }

    async fn metrics(&self) -> Result<HttpResponse> {
        let fleet = self.reader.fleet().await.ok();
        chunks::respond(metrics::CONTENT_TYPE, async move |out| {
            for text in metrics::text(fleet.as_deref()) {
                out.write(&text).await?;
            }
            Ok(())
        })
        .await
    }

    async fn front(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let fleet = self.reader.fleet().await?;
        let filter = JobFilter::new(request.parameter("q"), &fleet);
        // A host that ran a job by hand, or long ago, is named only in that job's runs.
        let (mut jobs, others): (Vec<_>, Vec<_>) = fleet.outlines.iter().partition(|job| filter.matches(job));
        let (searched, count) = self.reader.some_jobs(&others).await?;
        let has_run_there = |job: &&JobRuns| job.records.iter().any(|it| filter.is_in(&it.run.node));
        jobs.extend(
            searched.iter().filter(has_run_there).filter_map(|job| fleet.outline(job.summary.key.as_str())),
        );
        let group = request.parameter("show").unwrap_or_default();
        let rows = self.reader.summaries(&fleet, &pages::front_rows(&jobs, &group)).await?;
        Ok(found(pages::front(&self.place, &fleet, &jobs, &rows, &filter, &group, others.len() - count)))
    }

    async fn job(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let Some(key) = key_in(request, "key") else { return Ok(self.not_found(request, "No such job", "")) };
        let job = self.reader.job(&key, RUNS_SHOWN).await?;
        let fleet = self.reader.fleet_about(&key, job.as_ref().map_or(&[], |job| &job.summary.after)).await?;
        let Some(job) = job else {
            return Ok(self.not_found(request, "No such job", &fleet.no_such_job(&key)));
        };
        let output = self.shown_output(request, &job).await?;
        let actions = self.reader.actions().await?;
        Ok(found(pages::job(&self.place, &fleet, &job, &output, &actions)))
    }

    /// The output card alone, which the page of a running job asks for every second.
    async fn output(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let job = match key_in(request, "key") {
            Some(key) => self.reader.job(&key, 1).await?,
            None => None,
        };
        Ok(match job {
            Some(job) => found(pages::output(&job, &self.shown_output(request, &job).await?)),
            None => self.not_found(request, "No such job", ""),
        })
    }

    async fn shown_output(&self, request: &HttpRequest, job: &JobRuns) -> Result<ShownOutput> {
        let asked_for = request.parameter("run");
        let record = match &asked_for {
            Some(name) => self.reader.named_run(job, name).await?,
            None => job.foremost().cloned(),
        };
        let piece = match &record {
            Some(record) => self.reader.output(record).await?,
            None => None,
        };
        Ok(ShownOutput { asked_for, record, piece })
    }

    async fn timeline(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let fleet = self.reader.fleet().await?;
        let query = match TimelineQuery::of(request, &fleet) {
            Ok(query) => query,
            Err(why) => {
                return Ok(HttpResponse::html(StatusCode::BAD_REQUEST, pages::refused(&self.place, &why)));
            }
        };
        let mut jobs: Vec<&Outline> = fleet.outlines.iter().collect();
        jobs.sort_by_cached_key(|job| (!query.filter.matches(job), pages::urgency(job)));
        let (runs, count) = self.reader.some_jobs(jobs.get(query.skip..).unwrap_or_default()).await?;
        Ok(found(pages::timeline(&self.place, &fleet, &query, &runs, count)))
    }

    async fn host(&self, request: &HttpRequest) -> Result<HttpResponse> {
        let Some(node) = key_in(request, "node") else {
            return Ok(self.not_found(request, "No such host", ""));
        };
        let fleet = self.reader.fleet().await?;
        let filter = JobFilter::new(Some(node.to_string()), &fleet);
        let mut jobs: Vec<&Outline> = fleet.outlines.iter().collect();
        jobs.sort_by_cached_key(|job| (!filter.matches(job), pages::urgency(job)));
        let (runs, count) = self.reader.some_jobs(&jobs).await?;
        let actions = self.reader.actions().await?;
        Ok(found(pages::host(&self.place, &fleet, &node, &runs, jobs.len() - count, &actions)))
    }
}

fn found(page: Markup) -> HttpResponse {
    HttpResponse::html(StatusCode::OK, page)
}

fn key_in(request: &HttpRequest, name: &str) -> Option<Key> {
    request.parameter(name)?.parse().ok()
}
