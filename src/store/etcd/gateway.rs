//! Requests to etcd's JSON gateway: endpoints, the login, and what its errors mean.

use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Deserializer, Value, json};
use ureq::http::{Response, StatusCode, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};
use ureq::{Agent, Body};

use crate::clock::within_second;
use crate::store::tls::ClientTls;
use crate::store::transport::TlsConnector;
use crate::store::url::Secret;
use crate::store::{Fault, Result, tls};

/// Callers have deadlines of their own. This ends the threads of calls that they gave up, and
/// replaces a watch whose connection may have died in silence.
const GIVE_UP_AFTER: Option<Duration> = Some(Duration::from_secs(60));
/// Each connection fills its buffers with zeros, which at the default size takes 64 page faults.
const BUFFER_BYTES: usize = 16 << 10;

pub const LEASE_EXISTS: &str = "lease already exists";
const LOGINS_ARE_OFF: &str = "authentication is not enabled";
const NO_LEADER: &str = "no leader";
const STALE_TOKEN: [&str; 3] = ["invalid auth token", "revision of auth store is old", "user name is empty"];

/// Errors that another try will not cure, by a part of their text, and their remedies.
const REFUSALS: [(&str, &str); 9] = [
    ("authentication failed", "check the user and the password"),
    ("user name is empty", "log in, as in etcd://USER:PASSWORD@HOST"),
    ("permission denied", "grant the user's role readwrite on the URL's prefix, by default /cronlock/"),
    ("CommonName", "use a client certificate without a common name, and log in with a password"),
    ("database space exceeded", "compact and defragment etcd, then run `etcdctl alarm disarm`"),
    ("too many operations", "set --max-txn-ops to 128 or more"),
    ("too large lease TTL", "lower --ttl"),
    ("request is too large", "raise --max-request-bytes, or store less with a run"),
    ("larger than max", "raise --max-request-bytes, or store less with a run"),
];

/// What all connections to one cluster share.
pub struct EtcdCluster {
    /// Base URLs. Never empty.
    pub endpoints: Vec<String>,
    pub tls: Option<Arc<ClientTls>>,
    pub login: Option<(String, Secret)>,
    /// A login is slow by design, so its token is shared. It is empty if the server wants none.
    pub token: Mutex<Option<String>>,
}

impl EtcdCluster {
    fn token(&self) -> MutexGuard<'_, Option<String>> {
        self.token.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub enum GatewayError {
    /// etcd's own words.
    Server(String),
    /// The endpoint cannot be connected to.
    Unsent(Fault),
    Other(Fault),
}

impl GatewayError {
    pub fn says(&self, part: &str) -> bool {
        matches!(self, Self::Server(text) if text.contains(part))
    }
}

impl From<GatewayError> for Fault {
    fn from(error: GatewayError) -> Self {
        match error {
            GatewayError::Server(text) => {
                let line = text.trim().trim_start_matches("etcdserver: ").replace(char::is_control, " ");
                let line: String = line.chars().take(200).collect();
                match REFUSALS.iter().find(|(part, _)| text.contains(part)) {
                    Some((_, remedy)) => Self::refused(format!("etcd: {line}; {remedy}")),
                    None => Self::unreachable(format!("etcd: {line}")),
                }
            }
            GatewayError::Unsent(fault) | GatewayError::Other(fault) => fault,
        }
    }
}

type GatewayResult<T> = std::result::Result<T, GatewayError>;

pub struct GatewayReply {
    pub body: Value,
    /// The server's clock.
    pub now: Timestamp,
}

/// One connection.
pub struct Gateway {
    cluster: Arc<EtcdCluster>,
    agent: Agent,
    /// Counts round the endpoints.
    endpoint: usize,
}

impl Gateway {
    pub fn new(cluster: Arc<EtcdCluster>, endpoint: usize) -> Self {
        // A global timeout would cost a thread for each request's name lookup.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .http_status_as_error(false)
            .timeout_connect(GIVE_UP_AFTER)
            .timeout_send_body(GIVE_UP_AFTER)
            .timeout_recv_response(GIVE_UP_AFTER)
            .timeout_recv_body(GIVE_UP_AFTER);
        let agent = match cluster.tls.clone() {
            Some(tls) => {
                let connector = ().chain(TcpConnector::default()).chain(TlsConnector(tls));
                Agent::with_parts(config.build(), connector, DefaultResolver::default())
            }
            None => config.build().into(),
        };
        Self { cluster, agent, endpoint }
    }

    pub fn endpoints(&self) -> usize {
        self.cluster.endpoints.len()
    }

    fn base(&self) -> &str {
        &self.cluster.endpoints[self.endpoint % self.endpoints()]
    }

    /// Moves on at once from an endpoint that cannot be connected to or has no leader.
    pub fn post(&mut self, path: &str, request: &Value) -> GatewayResult<GatewayReply> {
        for _ in 1..self.endpoints() {
            match self.post_logged_in(path, request) {
                Err(error) if matches!(error, GatewayError::Unsent(_)) || error.says(NO_LEADER) => {
                    self.endpoint += 1
                }
                answer => return answer,
            }
        }
        self.post_logged_in(path, request)
    }

    fn post_logged_in(&self, path: &str, request: &Value) -> GatewayResult<GatewayReply> {
        let known = self.cluster.token().clone();
        if let Some(token) = known {
            match self.exchange(path, request, &token) {
                Err(error) if STALE_TOKEN.iter().any(|part| error.says(part)) => {}
                answer => return answer,
            }
        }
        let token = self.log_in()?;
        *self.cluster.token() = Some(token.clone());
        self.exchange(path, request, &token)
    }

    fn log_in(&self) -> GatewayResult<String> {
        let Some((name, password)) = &self.cluster.login else { return Ok(String::new()) };
        match self.exchange("auth/authenticate", &json!({"name": name, "password": password.current()}), "") {
            Ok(reply) => Ok(reply.body["token"].as_str().unwrap_or_default().into()),
            Err(error) if error.says(LOGINS_ARE_OFF) => Ok(String::new()),
            Err(error) => Err(error),
        }
    }

    fn exchange(&self, path: &str, request: &Value, token: &str) -> GatewayResult<GatewayReply> {
        let mut response = self.send(path, request, token)?;
        let date = response.headers().get("date").and_then(|date| date.to_str().ok());
        let date = date.and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        let bytes = response.body_mut().with_config().read_to_vec().map_err(|error| self.broken(error))?;
        // A call that streams may have more to say after its answer.
        let body = Deserializer::from_slice(&bytes).into_iter::<Value>().next().and_then(|body| body.ok());
        match body.map(checked).transpose()?.zip(date) {
            Some((body, date)) if body["header"].is_object() => {
                Ok(GatewayReply { body, now: within_second(Timestamp::now(), date) })
            }
            _ => Err(self.not_etcd()),
        }
    }

    /// The messages of a call that does not end. It neither logs in nor moves on.
    pub fn stream(&self, path: &str, request: &Value) -> Result<impl Iterator<Item = Result<Value>>> {
        let token = self.cluster.token().clone().unwrap_or_default();
        let reader = self.send(path, request, &token)?.into_body().into_reader();
        let messages = Deserializer::from_reader(std::io::BufReader::new(reader)).into_iter();
        Ok(messages.map(|message| Ok(checked(message.map_err(Fault::unreachable)?)?)))
    }

    /// One of the server's metrics, if it shows them.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let mut response = self.agent.get(format!("{}/metrics", self.base())).call().ok()?;
        let text = response.body_mut().read_to_string().ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    fn send(&self, path: &str, request: &Value, token: &str) -> GatewayResult<Response<Body>> {
        // A member without a leader then says so, instead of keeping the request waiting.
        let mut post =
            self.agent.post(format!("{}/v3/{path}", self.base())).header("grpc-metadata-hasleader", "true");
        if !token.is_empty() {
            post = post.header("authorization", token);
        }
        let mut response = post.send(request.to_string()).map_err(|error| self.broken(error))?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let text = response.body_mut().read_to_string().map_err(|error| self.broken(error))?;
        if let Ok(body) = serde_json::from_str(&text) {
            checked(body)?;
        }
        Err(match status {
            _ if text.contains("CommonName") => GatewayError::Server(text),
            // From a proxy, or a member that is starting.
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                GatewayError::Other(Fault::unreachable(format!("etcd at {} answers {status}", self.base())))
            }
            _ => self.not_etcd(),
        })
    }

    fn not_etcd(&self) -> GatewayError {
        GatewayError::Other(Fault::refused(format!(
            "{} is not the JSON gateway of etcd 3.4 or later; check the scheme and the port, \
             and set `enable-grpc-gateway: true`",
            self.base()
        )))
    }

    /// etcd hangs up without a word on TLS where it expects plaintext, and the reverse. That is a
    /// mistake in the URL, and must not pass for an outage. No login is sent to find out.
    fn wrong_scheme(&self) -> Option<Fault> {
        let uri: Uri = self.base().parse().ok()?;
        let server = (uri.host()?.trim_matches(['[', ']']), uri.port_u16()?);
        let problem = if self.cluster.tls.is_none() {
            tls::is_spoken_at(server).then_some("speaks TLS on this port; use etcds://")?
        } else {
            let (mut socket, mut start) = (tls::connect(server, tls::DIAGNOSIS_LIMIT).ok()?, [0; 12]);
            socket
                .write_all(b"GET /version HTTP/1.0\r\n\r\n")
                .and_then(|()| socket.read_exact(&mut start))
                .ok()?;
            (start.starts_with(b"HTTP/") && start.ends_with(b" 200"))
                .then_some("has no TLS on this port; use etcd://")?
        };
        Some(Fault::refused(format!("etcd at {} {problem}", self.base())))
    }

    fn broken(&self, error: ureq::Error) -> GatewayError {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof};
        let fault = Fault::unreachable(format!("etcd at {}: {error}", self.base()));
        match error {
            ureq::Error::Rustls(error) => GatewayError::Other(tls::refusal(&error).unwrap_or(fault)),
            ureq::Error::Io(error) => match (tls::refusal(&error), error.kind()) {
                (Some(refusal), _) => GatewayError::Other(refusal),
                (_, BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof) => {
                    GatewayError::Other(self.wrong_scheme().unwrap_or(fault))
                }
                (_, TimedOut) => GatewayError::Other(fault),
                // A failed name lookup has no kind of its own.
                _ => GatewayError::Unsent(fault),
            },
            ureq::Error::HostNotFound | ureq::Error::ConnectionFailed => GatewayError::Unsent(fault),
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => self.not_etcd(),
            _ => GatewayError::Other(fault),
        }
    }
}

/// A message without the wrapping that streams give it, unless it is an error.
fn checked(mut body: Value) -> GatewayResult<Value> {
    match body["error"]["message"].as_str().or(body["message"].as_str()) {
        Some(message) => Err(GatewayError::Server(message.into())),
        None => Ok(body.get_mut("result").map(Value::take).unwrap_or(body)),
    }
}
