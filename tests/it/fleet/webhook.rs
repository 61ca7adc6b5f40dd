//! A web server on the loopback address that keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub struct Webhook {
    pub url: String,
    status: Arc<AtomicU16>,
    /// A request with no body is null.
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/sesame", listener.local_addr().unwrap());
        let hook = Self { url, status: Arc::new(200.into()), bodies: Arc::default() };
        let (status, bodies) = (hook.status.clone(), hook.bodies.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let body = read_body(&stream);
                bodies.lock().unwrap().push(body);
                let status = status.load(Ordering::SeqCst);
                let _ =
                    write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            }
        });
        hook
    }

    pub fn answer_with(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    /// What has come since the last call.
    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.bodies.lock().unwrap())
    }
}

fn read_body(stream: &TcpStream) -> Value {
    let (mut reader, mut length) = (BufReader::new(stream), 0);
    for line in reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        if let Some(value) = line.to_lowercase().strip_prefix("content-length: ") {
            length = value.parse().unwrap();
        }
    }
    let mut body = vec![0; length];
    reader.read_exact(&mut body).unwrap();
    serde_json::from_slice(&body).unwrap_or_default()
}

/// Each event of a message, as its kind and its key or else its node.
pub fn events(list: &Value) -> Vec<String> {
    let name = |event: &Value| event["key"].as_str().or(event["node"].as_str()).unwrap().to_string();
    list.as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["event"].as_str().unwrap(), name(it)))
        .collect()
}
