//! The dashboard, `/metrics` and `/healthz`. Nothing here changes a key.

mod gate;
mod http;
pub mod metrics;
mod pages;
mod reader;

use std::convert::Infallible;

use tokio::net::TcpListener;

pub use self::gate::Gate;
use self::http::{Code, Request, Response};
use self::reader::Reader;
use crate::lock::Link;
use crate::store::Result;
use crate::text::printable;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/live.js", "text/javascript; charset=utf-8", include_str!("assets/live.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Whose keys these are, as it may be shown.
pub struct Place {
    pub backend: String,
    pub namespace: String,
}

pub struct Dashboard {
    gate: Gate,
    place: Place,
    reader: Reader,
}

impl Dashboard {
    /// The link's own key is read to see whether the store answers.
    pub fn new(gate: Gate, place: Place, link: Link) -> Self {
        Self { gate, place, reader: Reader::new(link) }
    }

    /// Needs a [`tokio::task::LocalSet`].
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        http::serve(listener, async move |request| self.answer(request).await).await
    }

    async fn answer(&self, request: &Request) -> Response {
        if let Some(refusal) = self.gate.refusal(request) {
            return refusal;
        }
        let page = match request.path.as_str() {
            "/" => self.front_page(request).await,
            "/job" => self.job_page(request).await,
            "/metrics" => {
                let text = metrics::text(self.reader.fleet().await.ok().as_deref());
                Ok(Response::new(Code::Ok, metrics::CONTENT_TYPE, text))
            }
            "/healthz" => Ok(match self.reader.ping().await {
                Ok(()) => Response::text(Code::Ok, "ok"),
                Err(fault) => {
                    Response::text(Code::Unavailable, &printable(&format!("the backend is down: {fault}")))
                }
            }),
            path => Ok(match ASSETS.iter().find(|(name, ..)| *name == path) {
                Some((_, kind, text)) => Response::new(Code::Ok, kind, (*text).into()),
                None => Response::html(Code::NotFound, pages::not_found(&self.place, "No such page")),
            }),
        };
        page.unwrap_or_else(|fault| Response::html(Code::Unavailable, pages::down(&self.place, &fault)))
    }

    async fn front_page(&self, request: &Request) -> Result<Response> {
        let [text, group] = ["q", "show"].map(|name| request.parameter(name).unwrap_or_default());
        Ok(Response::html(
            Code::Ok,
            pages::front(&self.place, &self.reader.fleet().await?.jobs, &text, &group),
        ))
    }

    async fn job_page(&self, request: &Request) -> Result<Response> {
        let run = request.parameter("run").and_then(|number| number.parse().ok());
        let job = match request.parameter("key").and_then(|key| key.parse().ok()) {
            Some(key) => self.reader.job(key, run).await?,
            None => None,
        };
        Ok(match job {
            Some(job) => Response::html(Code::Ok, pages::job(&self.place, &job)),
            None => Response::html(Code::NotFound, pages::not_found(&self.place, "No such job")),
        })
    }
}
