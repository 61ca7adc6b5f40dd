//! Just enough HTTP/1.1: one GET or HEAD on each connection, within limits of size, time and count.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use maud::Markup;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::{sleep, timeout};

const MAX_CONNECTIONS: usize = 256;
/// Cookies that other programs on localhost have set are sent to us too.
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const TIME_TO_READ: Duration = Duration::from_secs(5);
const TIME_TO_WRITE: Duration = Duration::from_secs(15);
const TIME_TO_PART: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(5);

const COMMON_HEADERS: &str = "Connection: close\r\n\
    Cache-Control: no-store\r\n\
    Content-Security-Policy: default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\n";

#[derive(Clone, Copy)]
pub enum Code {
    Ok,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    BadMethod,
    TooLarge,
    Unavailable,
}

impl Code {
    /// The status, with any header that must go with it.
    fn lines(self) -> &'static str {
        match self {
            Self::Ok => "200 OK",
            Self::BadRequest => "400 Bad Request",
            Self::Unauthorized => {
                "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"cronlock\", charset=\"UTF-8\""
            }
            Self::Forbidden => "403 Forbidden",
            Self::NotFound => "404 Not Found",
            Self::BadMethod => "405 Method Not Allowed\r\nAllow: GET, HEAD",
            Self::TooLarge => "431 Request Header Fields Too Large",
            Self::Unavailable => "503 Service Unavailable",
        }
    }
}

pub struct Request {
    pub path: String,
    query: String,
    headers: Vec<(String, String)>,
    wants_body: bool,
}

impl Request {
    /// `None` also if it is given twice.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut found = self.headers.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name));
        found.next().filter(|_| found.next().is_none()).map(|(_, value)| value.as_str())
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let value = self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into())
    }

    /// `None` while there is more to come.
    fn parse(bytes: &[u8]) -> Option<Result<Self, Response>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let refuse = |code, why| Some(Err(Response::text(code, why)));
        match head.parse(bytes) {
            Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => None,
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                refuse(Code::TooLarge, "the request is over 16 KiB or 100 headers")
            }
            Err(_) => refuse(Code::BadRequest, "that is not plain HTTP/1.1"),
            Ok(_) if !matches!(head.method, Some("GET" | "HEAD")) => {
                refuse(Code::BadMethod, "this is read-only")
            }
            Ok(_) => {
                let target = head.path.unwrap_or_default();
                let (path, query) = target.split_once('?').unwrap_or((target, ""));
                let owned = |header: &httparse::Header| {
                    (header.name.into(), String::from_utf8_lossy(header.value).into())
                };
                Some(Ok(Self {
                    path: path.into(),
                    query: query.into(),
                    headers: head.headers.iter().map(owned).collect(),
                    wants_body: head.method == Some("GET"),
                }))
            }
        }
    }
}

pub struct Response {
    code: Code,
    kind: &'static str,
    body: String,
}

impl Response {
    pub fn new(code: Code, kind: &'static str, body: String) -> Self {
        Self { code, kind, body }
    }

    pub fn text(code: Code, line: &str) -> Self {
        Self::new(code, "text/plain; charset=utf-8", format!("{line}\n"))
    }

    pub fn html(code: Code, page: Markup) -> Self {
        Self::new(code, "text/html; charset=utf-8", page.into_string())
    }
}

struct Connection {
    task: JoinHandle<io::Result<()>>,
    /// We are working on its answer, rather than waiting for it to read or write.
    awaits_us: Rc<Cell<bool>>,
}

pub async fn serve(
    listener: TcpListener,
    answer: impl AsyncFn(&Request) -> Response + 'static,
) -> Infallible {
    let (answer, mut open) = (Rc::new(answer), VecDeque::<Connection>::new());
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.task.is_finished());
        // An error is most likely a lack of descriptors. Either way a newcomer must get in.
        if open.len() >= MAX_CONNECTIONS || accepted.is_err() {
            let oldest_idler = open.iter().position(|connection| !connection.awaits_us.get());
            open.remove(oldest_idler.unwrap_or(0)).inspect(|connection| connection.task.abort());
        }
        let Ok((stream, _)) = accepted else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let (answer, awaits_us) = (answer.clone(), Rc::new(Cell::new(false)));
        let flag = awaits_us.clone();
        let task = spawn_local(async move { converse(stream, &*answer, &flag).await });
        open.push_back(Connection { task, awaits_us });
        // So that a flood of connections cannot push one out before it has been read.
        yield_now().await;
    }
}

async fn converse(
    mut stream: TcpStream,
    answer: &impl AsyncFn(&Request) -> Response,
    awaits_us: &Cell<bool>,
) -> io::Result<()> {
    let request = timeout(TIME_TO_READ, read_request(&mut stream)).await??;
    awaits_us.set(true);
    let (Response { code, kind, body }, wants_body) = match request {
        Ok(request) => (answer(&request).await, request.wants_body),
        Err(refusal) => (refusal, true),
    };
    awaits_us.set(false);

    let head = format!(
        "HTTP/1.1 {}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n{COMMON_HEADERS}\r\n",
        code.lines(),
        body.len()
    );
    stream.set_nodelay(true)?;
    let write = async {
        stream.write_all(head.as_bytes()).await?;
        stream.write_all(if wants_body { body.as_bytes() } else { &[] }).await?;
        stream.shutdown().await
    };
    timeout(TIME_TO_WRITE, write).await??;
    // Closing with bytes unread would reset the connection, and could take the answer with it.
    timeout(TIME_TO_PART, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

async fn read_request(stream: &mut TcpStream) -> io::Result<Result<Request, Response>> {
    let (mut stream, mut bytes) = (stream.take(MAX_HEAD_BYTES as u64), Vec::with_capacity(1024));
    while stream.read_buf(&mut bytes).await? > 0 {
        if let Some(request) = Request::parse(&bytes) {
            return Ok(request);
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
