//! `/api`: the JSON that the commands print.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::str::FromStr;

use hyper::StatusCode;
use serde::Serialize;
use serde_json::json;

use super::http::{HttpRequest, HttpResponse};
use super::reader::Reader;
use crate::fleet::{MOST_OF_ALL_KEYS, PRUNED, Search, choose_output, search_all};
use crate::lock::{Key, Link};
use crate::store::Fault;

const PATHS: &str = "use /api/status, /api/problems, /api/hosts, /api/history, /api/logs or /api/actions";

struct ApiError(StatusCode, String);

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, fault.to_string())
    }
}

pub async fn answer(reader: &Reader, request: &HttpRequest) -> HttpResponse {
    let (code, text) = match route(reader, request).await {
        Ok(text) => (StatusCode::OK, text),
        Err(ApiError(code, why)) => (code, json!({ "error": why }).to_string()),
    };
    HttpResponse::new(code, "application/json", text + "\n")
}

async fn route(reader: &Reader, request: &HttpRequest) -> Result<String, ApiError> {
    let key = parsed::<Key>(request, "key")?;
    match request.path() {
        "/api/status" => {
            let fleet = reader.fleet().await?;
            let mut statuses = fleet.statuses();
            if let Some(key) = key {
                statuses.retain(|status| status.summary.key == key);
                if statuses.is_empty() {
                    return Err(ApiError(StatusCode::NOT_FOUND, fleet.no_such_job(&key)));
                }
            }
            array(&statuses)
        }
        "/api/problems" => {
            let fleet = reader.fleet().await?;
            array(&Vec::from_iter(
                fleet.problems.iter().filter(|problem| key.is_none() || problem.key == key),
            ))
        }
        "/api/hosts" => array(&reader.fleet().await?.hosts),
        "/api/actions" => array(&reader.actions().await?),
        "/api/history" => history(reader, request, key).await,
        "/api/logs" => {
            let key = key.ok_or_else(|| ApiError(StatusCode::BAD_REQUEST, "give a key".into()))?;
            logs(reader, request, &key).await
        }
        _ => Err(ApiError(StatusCode::NOT_FOUND, PATHS.into())),
    }
}

async fn history(reader: &Reader, request: &HttpRequest, key: Option<Key>) -> Result<String, ApiError> {
    let default = if key.is_some() { usize::MAX } else { MOST_OF_ALL_KEYS };
    let search = Search {
        most: parsed(request, "limit")?.map_or(default, NonZeroUsize::get),
        only_failures: parsed(request, "failed")?.unwrap_or(false),
        since: parsed(request, "since")?,
        node: request.parameter("node"),
    };
    let find = async |link: &mut Link| match key {
        Some(_) => link.find_runs(&search).await,
        None => Ok(search_all(link, &search).await?.records),
    };
    array(&reader.take_turn(key.as_ref(), find).await?)
}

async fn logs(reader: &Reader, request: &HttpRequest, key: &Key) -> Result<String, ApiError> {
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

fn array(objects: &[impl Serialize]) -> Result<String, ApiError> {
    serde_json::to_string(objects).map_err(|why| ApiError(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))
}
