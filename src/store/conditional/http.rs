//! HTTP, as a bucket and the Kubernetes API are both spoken to.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::Agent;
use ureq::http::{HeaderMap, Request, StatusCode, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use crate::store::tls::{self, ClientTls};
use crate::store::transport::TlsConnector;
use crate::store::{Fault, Result};
use crate::text::printable;

/// Callers have deadlines of their own. This ends the threads of calls that they gave up.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
/// The most requests that one client has under way.
const MAX_PARALLEL_REQUESTS: usize = 16;
const FEW_REQUESTS: usize = 3;
const MAX_REPLY_BYTES: u64 = 64 << 20;
const QUOTED_CHARS: usize = 300;

/// `http://HOST[:PORT][/PATH]` or the same with `https`, with no `/` at its end.
#[derive(Clone)]
pub struct Endpoint(pub String);

impl Endpoint {
    /// `option` is what the user knows it as.
    pub fn parse(text: &str, option: &str) -> anyhow::Result<Self> {
        let problem = || format!("{option} must be https://HOST or http://HOST, with a port if it needs one");
        let uri: Uri = text.parse().ok().with_context(problem)?;
        let (host, authority) = uri.host().zip(uri.authority()).with_context(problem)?;
        let has_good_port = authority.as_str() == host || uri.port_u16().is_some_and(|port| port != 0);
        let has_good_scheme = text.starts_with("http://") || text.starts_with("https://");
        ensure!(
            has_good_scheme && has_good_port && !host.is_empty() && !text.contains(['@', '?', '#']),
            problem()
        );
        Ok(Self(text.trim_end_matches('/').into()))
    }

    pub fn is_encrypted(&self) -> bool {
        self.0.starts_with("https://")
    }
}

/// It follows no redirect and uses no proxy, so a login goes only where the URL says.
pub struct HttpClient(Agent);

pub struct HttpReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl HttpClient {
    /// It speaks TLS if it is given settings. No step of a request takes longer than `limit`.
    pub fn new(tls: Option<Arc<ClientTls>>, limit: Duration) -> Self {
        // A global timeout would cost a thread for each request's name lookup.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("cronlock/", env!("CARGO_PKG_VERSION")))
            .max_idle_connections(MAX_PARALLEL_REQUESTS)
            .max_idle_connections_per_host(MAX_PARALLEL_REQUESTS)
            .timeout_connect(Some(limit))
            .timeout_send_body(Some(limit))
            .timeout_recv_response(Some(limit))
            .timeout_recv_body(Some(limit))
            .build();
        Self(match tls {
            Some(tls) => {
                let connector = ().chain(TcpConnector::default()).chain(TlsConnector(tls));
                Agent::with_parts(config, connector, DefaultResolver::default())
            }
            None => config.into(),
        })
    }

    pub fn send(&self, request: Request<&[u8]>) -> Result<HttpReply> {
        let server = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let broken = |error: ureq::Error| {
            let refusal = match &error {
                ureq::Error::Rustls(error) => tls::refusal(error),
                ureq::Error::Io(error) => tls::refusal(error),
                ureq::Error::Http(_) | ureq::Error::BadUri(_) | ureq::Error::BodyExceedsLimit(_) => {
                    Some(Fault::refused(format!("{server}: {error}; check the URL")))
                }
                _ => None,
            };
            refusal.unwrap_or_else(|| Fault::unreachable(format!("{server}: {error}")))
        };
        let has_body = !request.body().is_empty() || request.method() == "PUT" || request.method() == "POST";
        let response = if has_body { self.0.run(request) } else { self.0.run(request.map(drop)) };
        let (parts, body) = response.map_err(broken)?.into_parts();
        let body = body.into_with_config().limit(MAX_REPLY_BYTES).read_to_vec().map_err(broken)?;
        Ok(HttpReply { status: parts.status, headers: parts.headers, body })
    }
}

impl HttpReply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A header such as `Date`.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        DateTimeParser::new().parse_timestamp(self.header(name)?).ok()
    }

    /// The server, or a proxy before it, asks us to come back later.
    pub fn is_passing_trouble(&self) -> bool {
        (self.status.is_server_error() && self.status != StatusCode::NOT_IMPLEMENTED)
            || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&self.status)
    }
}

/// Makes a request for each item, several at once. The answers are in the order of the items.
pub fn in_parallel<T: Sync, A: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<A> + Sync,
) -> Result<Vec<A>> {
    let in_turn = |share: &[T]| share.iter().map(&request).collect::<Result<Vec<_>>>();
    // Another connection costs about as much as a few requests on the one that is open.
    if items.len() <= FEW_REQUESTS {
        return in_turn(items);
    }
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for share in items.chunks(items.len().div_ceil(MAX_PARALLEL_REQUESTS).max(FEW_REQUESTS)) {
            let thread = thread::Builder::new().spawn_scoped(scope, || in_turn(share));
            threads.push(thread.map_err(Fault::unreachable)?);
        }
        let mut answers = Vec::new();
        for thread in threads {
            answers.extend(thread.join().map_err(|_| Fault::unreachable("the driver stopped"))??);
        }
        Ok(answers)
    })
}

/// A server's own words, fit for one line of a message.
pub fn quote(text: &str) -> String {
    let short: String = text.trim().chars().take(QUOTED_CHARS).collect();
    printable(short.replace(char::is_control, " ").trim_end_matches('.')).to_string()
}
