//! `/api`: the JSON that the commands print.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::str::FromStr;

use hyper::StatusCode;
use serde::Serialize;
use serde_json::json;

use super::chunks;
use super::http::{HttpRequest, HttpResponse};
use super::reader::Reader;
use crate::fleet::{MOST_OF_ALL_KEYS, PRUNED, Search, choose_output, search_all};
use crate::lock::{Key, Link};
use crate::store::Fault;
use crate::text::JsonArray;

const JSON: &str = "application/json";
const PATHS: &str = "use /api/status, /api/problems, /api/hosts, /api/history, /api/logs or /api/actions";

struct ApiError(StatusCode, String);

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, fault.to_string())
    }
}

pub async fn answer(reader: &Rc<Reader>, request: &HttpRequest) -> HttpResponse {
    route(reader, request).await.unwrap_or_else(|ApiError(code, why)| {
        HttpResponse::new(code, JSON, json!({ "error": why }).to_string() + "\n")
    })
}

async fn route(reader: &Rc<Reader>, request: &HttpRequest) -> Result<HttpResponse, ApiError> {
    match (request.path(), parsed::<Key>(request, "key")?) {
        ("/api/status", None) => Ok(statuses(reader.clone()).await?),
        ("/api/status", Some(key)) => {
            let fleet = reader.fleet_about(&key, &[]).await?;
            let job = fleet.outline(key.as_str());
            let job = job.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, fleet.no_such_job(&key)))?;
            array(&reader.take_turn(None, async |link| fleet.statuses(link, &[job]).await).await?)
        }
        ("/api/problems", None) => Ok(problems(reader.clone()).await?),
        ("/api/problems", Some(key)) => {
            array(&Vec::from_iter(reader.fleet_about(&key, &[]).await?.problems_of(&key)))
        }
        ("/api/hosts", _) => array(&reader.fleet().await?.hosts),
        ("/api/actions", _) => array(&reader.actions().await?),
        ("/api/history", key) => history(reader, request, key).await,
        ("/api/logs", Some(key)) => logs(reader, request, &key).await,
        ("/api/logs", None) => Err(ApiError(StatusCode::BAD_REQUEST, "give a key".into())),
        _ => Err(ApiError(StatusCode::NOT_FOUND, PATHS.into())),
    }
}

async fn statuses(reader: Rc<Reader>) -> Result<HttpResponse, Fault> {
    chunks::respond(JSON, async move |out| {
        let (fleet, mut array) = (reader.fleet().await?, JsonArray::default());
        for jobs in fleet.job_pages() {
            let statuses = reader.take_turn(None, async |link| fleet.statuses(link, &jobs).await).await?;
            out.write(&array.more(&statuses).map_err(Fault::refused)?).await?;
        }
        out.write(array.end()).await
    })
    .await
}

async fn problems(reader: Rc<Reader>) -> Result<HttpResponse, Fault> {
    chunks::respond(JSON, async move |out| {
        let (fleet, mut array) = (reader.fleet().await?, JsonArray::default());
        for page in fleet.problem_pages() {
            let problems = reader.take_turn(None, async |link| fleet.problems_on(link, &page).await).await?;
            out.write(&array.more(&problems).map_err(Fault::refused)?).await?;
        }
        out.write(array.end()).await
    })
    .await
}

async fn history(reader: &Reader, request: &HttpRequest, key: Option<Key>) -> Result<HttpResponse, ApiError> {
    let default = if key.is_some() { usize::MAX } else { MOST_OF_ALL_KEYS };
    let search = Search {
        most: parsed(request, "limit")?.map_or(default, NonZeroUsize::get),
        only_failures: parsed(request, "failed")?.unwrap_or(false),
        since: parsed(request, "since")?,
        node: request.parameter("node"),
        only_recorded: false,
    };
    let find = async |link: &mut Link| match key {
        Some(_) => link.find_runs(&search).await,
        None => Ok(search_all(link, &search).await?.records),
    };
    array(&reader.take_turn(key.as_ref(), find).await?)
}

async fn logs(reader: &Reader, request: &HttpRequest, key: &Key) -> Result<HttpResponse, ApiError> {
    let nothing = |why: &str| ApiError(StatusCode::NOT_FOUND, format!("{key}: {why}"));
    let (run_id, attempt) = (request.parameter("run"), parsed(request, "attempt")?);
    let records = reader.take_turn(Some(key), async |link| link.find_runs(&Search::latest(usize::MAX)).await);
    let record = choose_output(records.await?, run_id.as_deref(), attempt, false).map_err(nothing)?;
    let piece = reader.output(&record).await?.filter(|piece| piece.is_stored);
    array(&[piece.ok_or_else(|| nothing(PRUNED))?])
}

fn parsed<T: FromStr<Err: Display>>(request: &HttpRequest, name: &str) -> Result<Option<T>, ApiError> {
    let value = request.parameter(name).map(|text| text.parse()).transpose();
    value.map_err(|why| ApiError(StatusCode::BAD_REQUEST, format!("{name}: {why}")))
}

fn array(objects: &[impl Serialize]) -> Result<HttpResponse, ApiError> {
    let text = serde_json::to_string(objects)
        .map_err(|why| ApiError(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?;
    Ok(HttpResponse::new(StatusCode::OK, JSON, text + "\n"))
}
