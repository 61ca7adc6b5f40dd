//! Requests and responses, as the handlers see them.

use std::net::IpAddr;

use futures_util::stream::{LocalBoxStream, StreamExt, TryStreamExt};
use http_body_util::{Either, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use maud::Markup;
use percent_encoding::percent_decode_str;

use crate::store::Result;

/// A request that has arrived whole.
pub struct HttpRequest {
    pub head: Parts,
    pub body: String,
    pub peer: IpAddr,
}

impl HttpRequest {
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    /// `None` also if it is given twice.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut found = self.head.headers.get_all(name).iter();
        found.next().filter(|_| found.next().is_none())?.to_str().ok()
    }

    /// From the URL. An empty one counts as absent, since a form sends those too.
    pub fn parameter(&self, name: &str) -> Option<String> {
        decode(self.head.uri.query()?, name)
    }

    /// From the form in the body.
    pub fn field(&self, name: &str) -> Option<String> {
        decode(&self.body, name)
    }
}

fn decode(pairs: &str, name: &str) -> Option<String> {
    let value = pairs.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    (!value.is_empty()).then(|| percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into())
}

pub type HttpBody = Either<String, StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>>>>>;

pub struct HttpResponse(pub Response<HttpBody>);

impl HttpResponse {
    pub fn new(code: StatusCode, kind: &str, body: String) -> Self {
        let mut response = Response::new(Either::Left(body));
        *response.status_mut() = code;
        Self(response).with(CONTENT_TYPE, kind)
    }

    pub fn in_parts(kind: &str, parts: LocalBoxStream<'static, Result<String>>) -> Self {
        let frames = parts.map_ok(|text| Frame::data(text.into())).boxed_local();
        Self(Response::new(Either::Right(StreamBody::new(frames)))).with(CONTENT_TYPE, kind)
    }

    pub fn is_in_parts(&self) -> bool {
        matches!(self.0.body(), Either::Right(_))
    }

    pub fn text(code: StatusCode, line: &str) -> Self {
        Self::new(code, "text/plain; charset=utf-8", format!("{line}\n"))
    }

    pub fn html(code: StatusCode, page: Markup) -> Self {
        Self::new(code, "text/html; charset=utf-8", page.into_string())
    }

    /// A value that no header can hold is left out.
    pub fn with(mut self, name: HeaderName, value: &str) -> Self {
        self.0.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
        self
    }
}
