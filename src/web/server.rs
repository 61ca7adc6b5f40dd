//! Connections: one request on each, within limits of size, time and count.

use std::cell::Cell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::HeaderName;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local, yield_now};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::http::{HttpRequest, HttpResponse};

const MAX_CONNECTIONS: usize = 256;
/// Cookies that other programs on localhost have set are sent to us too.
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const MAX_BODY_BYTES: usize = 16 << 10;
const TIME_TO_READ: Duration = Duration::from_secs(5);
const TIME_TO_WRITE: Duration = Duration::from_secs(15);
/// An answer in parts is still being read from the store.
const TIME_TO_WRITE_PARTS: Duration = Duration::from_mins(2);
const TIME_TO_PART: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(5);

const COMMON_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

struct HttpConnection {
    task: JoinHandle<io::Result<()>>,
    /// We are working on its answer, rather than waiting for it to read or write.
    awaits_us: Rc<Cell<bool>>,
}

pub async fn serve(
    listener: TcpListener,
    answer: impl AsyncFn(&HttpRequest) -> HttpResponse + 'static,
) -> Infallible {
    let (answer, mut open) = (Rc::new(answer), VecDeque::<HttpConnection>::new());
    loop {
        let accepted = listener.accept().await;
        open.retain(|connection| !connection.task.is_finished());
        // An error is most likely a lack of descriptors. Either way a newcomer must get in.
        if open.len() >= MAX_CONNECTIONS || accepted.is_err() {
            let oldest_idler = open.iter().position(|connection| !connection.awaits_us.get());
            open.remove(oldest_idler.unwrap_or(0)).inspect(|connection| connection.task.abort());
        }
        let Ok((stream, peer)) = accepted else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let (answer, awaits_us) = (answer.clone(), Rc::new(Cell::new(false)));
        let flag = awaits_us.clone();
        let task = spawn_local(async move { converse(stream, peer.ip(), &*answer, &flag).await });
        open.push_back(HttpConnection { task, awaits_us });
        // So that a flood of connections cannot push one out before it has been read.
        yield_now().await;
    }
}

async fn converse(
    mut stream: TcpStream,
    peer: IpAddr,
    answer: &impl AsyncFn(&HttpRequest) -> HttpResponse,
    awaits_us: &Cell<bool>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (read_by, answered) = (Instant::now() + TIME_TO_READ, &Notify::new());
    let time_to_write = &Cell::new(TIME_TO_WRITE);
    let service = service_fn(|request| async move {
        let mut response = match read_body(request, peer, read_by).await {
            Ok(request) => {
                awaits_us.set(true);
                answer(&request).await
            }
            Err((code, why)) => HttpResponse::text(code, why),
        };
        awaits_us.set(false);
        if response.is_in_parts() {
            time_to_write.set(TIME_TO_WRITE_PARTS);
        }
        answered.notify_one();
        for (name, value) in COMMON_HEADERS {
            response = response.with(HeaderName::from_static(name), value);
        }
        Ok::<_, Infallible>(response.0)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        // Otherwise a visitor who leaves would cut an action off halfway.
        .half_close(true)
        .title_case_headers(true)
        .max_header_size(MAX_HEAD_BYTES)
        .max_headers(MAX_HEADERS)
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_READ)
        .serve_connection(TokioIo::new(&mut stream), service);
    tokio::select! {
        // hyper has itself answered a request that it could not parse.
        _ = connection => {}
        () = async { answered.notified().await; sleep(time_to_write.get()).await } => return Ok(()),
    }
    stream.shutdown().await?;
    // Closing with bytes unread would reset the connection, and could take the answer with it.
    timeout(TIME_TO_PART, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

async fn read_body(
    request: hyper::Request<Incoming>,
    peer: IpAddr,
    deadline: Instant,
) -> Result<HttpRequest, (StatusCode, &'static str)> {
    let (head, body) = request.into_parts();
    match timeout_at(deadline, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => {
            Ok(HttpRequest { head, body: String::from_utf8_lossy(&body.to_bytes()).into(), peer })
        }
        Ok(Err(_)) => Err((StatusCode::PAYLOAD_TOO_LARGE, "the body is over 16 KiB, or was cut short")),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, "the request took over 5 seconds to arrive")),
    }
}
