//! Requests to the API server, and what its errors mean.

use std::sync::Arc;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode};

use super::login::ApiServer;
use crate::store::conditional::http::{GIVE_UP_AFTER, HttpClient, quote};
use crate::store::{Fault, Result};

const ITEMS_PER_REQUEST: usize = 200;
/// Spares the server sending pages' contents when only their names are wanted.
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Copy, PartialEq)]
pub enum ResourceKind {
    Leases,
    ConfigMaps,
}

pub struct ApiReply {
    /// `None` if the object is not there, is there already, or is not as the request said.
    pub object: Option<Value>,
    /// The server's clock.
    pub now: Timestamp,
}

/// One namespace of a cluster.
pub struct ApiClient {
    server: Arc<ApiServer>,
    namespace: String,
    http: HttpClient,
}

pub struct ListPart {
    pub items: Vec<Value>,
    /// The token for the next part.
    pub next: Option<String>,
    /// The server's clock.
    pub now: Timestamp,
}

impl ApiClient {
    pub fn new(server: Arc<ApiServer>, namespace: String) -> Self {
        Self { http: HttpClient::new(server.tls.clone(), GIVE_UP_AFTER), server, namespace }
    }

    /// With no `resourceVersion` in the request, the answer is not taken from a cache that may lag.
    pub fn get(&self, kind: ResourceKind, name: &str) -> Result<ApiReply> {
        self.send(Method::GET, kind, &format!("/{name}"), None)
    }

    pub fn create(&self, kind: ResourceKind, object: &Value) -> Result<ApiReply> {
        self.send(Method::POST, kind, "", Some(object))
    }

    pub fn replace(&self, kind: ResourceKind, name: &str, object: &Value) -> Result<ApiReply> {
        self.send(Method::PUT, kind, &format!("/{name}"), Some(object))
    }

    pub fn delete(&self, kind: ResourceKind, name: &str, options: Option<&Value>) -> Result<ApiReply> {
        self.send(Method::DELETE, kind, &format!("/{name}"), options)
    }

    /// The objects with this label. ConfigMaps come without their data.
    pub fn list(&self, kind: ResourceKind, label: &str, value: &str) -> Result<Vec<Value>> {
        let (mut objects, mut from) = (Vec::new(), Some(String::new()));
        while let Some(token) = from {
            let part = self.list_from(kind, label, value, &token)?;
            objects.extend(part.items);
            from = part.next;
        }
        Ok(objects)
    }

    /// One part of that list. The first has an empty token.
    pub fn list_from(&self, kind: ResourceKind, label: &str, value: &str, token: &str) -> Result<ListPart> {
        let [selector, token] = [&format!("{label}={value}"), token]
            .map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string());
        let query = format!("?labelSelector={selector}&limit={ITEMS_PER_REQUEST}&continue={token}");
        let ApiReply { object, now } = self.send(Method::GET, kind, &query, None)?;
        let mut list = object.ok_or_else(|| not_kubernetes(StatusCode::NOT_FOUND))?;
        let items = list.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
        let next = list["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
        Ok(ListPart { items: items.unwrap_or_default(), next: next.map(Into::into), now })
    }

    fn send(&self, method: Method, kind: ResourceKind, rest: &str, body: Option<&Value>) -> Result<ApiReply> {
        let (group, plural) = match kind {
            ResourceKind::Leases => ("apis/coordination.k8s.io/v1", "leases"),
            ResourceKind::ConfigMaps => ("api/v1", "configmaps"),
        };
        let lists_pages = kind == ResourceKind::ConfigMaps && rest.starts_with('?');
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}/{group}/namespaces/{}/{plural}{rest}", self.server.endpoint.0, self.namespace))
            .header("accept", if lists_pages { ONLY_METADATA } else { "application/json" })
            .header("content-type", "application/json");
        if let Some(token) = self.server.login.token()? {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = request.body(body.as_bytes());
        let reply = self
            .http
            .send(request.map_err(|_| Fault::refused("the token is not one line of text; check it"))?)?;

        let (status, answer) =
            (reply.status, serde_json::from_slice::<Value>(&reply.body).unwrap_or_default());
        let message = quote(answer["message"].as_str().unwrap_or_default());
        if reply.is_passing_trouble() || status == StatusCode::GONE {
            return Err(Fault::unreachable(format!("the API server answers {status} {message}").trim_end()));
        }
        let now = reply
            .time("date")
            .filter(|_| answer["kind"].is_string())
            .ok_or_else(|| not_kubernetes(status))?;
        let is_about = |what: &str| answer["details"]["kind"] == what;
        let remedy = match status {
            _ if status.is_success() => return Ok(ApiReply { object: Some(answer), now }),
            StatusCode::NOT_FOUND | StatusCode::CONFLICT if is_about(plural) => {
                return Ok(ApiReply { object: None, now });
            }
            // Two writers raced for the namespace's quota.
            StatusCode::CONFLICT => {
                return Err(Fault::unreachable(format!("the API server answers: {message}")));
            }
            StatusCode::NOT_FOUND if is_about("namespaces") => "create the namespace, or check its name",
            StatusCode::UNAUTHORIZED => {
                self.server.login.forget_token();
                "the token or certificate is wrong or has expired, so get a new one"
            }
            StatusCode::FORBIDDEN if message.contains("cannot ") => {
                "check the namespace, and bind this account there to a Role with get, list, create, update \
                 and delete on leases, and all of those but update on configmaps"
            }
            StatusCode::FORBIDDEN => "check the namespace's quotas and admission policies",
            _ => "check the URL, and the cluster's admission policies",
        };
        Err(Fault::refused(format!("the API server answers: {message}; {remedy}")))
    }
}

fn not_kubernetes(status: StatusCode) -> Fault {
    Fault::refused(format!(
        "the server answers {status}, and not as Kubernetes does; check its scheme and port"
    ))
}
