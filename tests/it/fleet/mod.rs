//! The commands that show and steer the fleet.

mod actions;
mod browser;
mod check;
mod doctor;
mod drain;
mod every_backend;
mod forget;
mod history;
mod hosts;
mod logs;
mod many_keys;
mod pages;
mod pause;
mod printing;
mod serve;
mod status;
mod stop;
mod watch;
mod watch_under_cron;
mod webhook;

use std::io::{Read, Write};
use std::net::TcpStream;

use cronlock::store::Change;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub use self::drain::report_host;
use crate::support::cli::{Running, Site};
use crate::support::{DEADLINE, store, wait_for};

/// The array that a command prints with `--json`.
#[track_caller]
fn objects(site: &Site, line: &str) -> Vec<Value> {
    serde_json::from_str(&site.call(&format!("{line} --json")).ok()).unwrap()
}

/// One field of each of them.
#[track_caller]
fn column(site: &Site, line: &str, field: &str) -> Value {
    json!(objects(site, line).iter().map(|object| &object[field]).collect::<Vec<_>>())
}

#[track_caller]
fn status(site: &Site) -> Value {
    objects(site, "status k").remove(0)
}

/// Overwrites a key's state with something that is not cronlock's.
fn damage(site: &Site, key: &str) {
    let change = Change { state: "not json".into(), ..Change::default() };
    site.look(async |link| store::write(&mut *link.store, key, change).await);
}

/// Makes a key's state say that all of it happened a year ago. Its entries stay as they are.
fn age(site: &Site, key: &str) {
    const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
    fn set_back(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(set_back),
            Value::Object(fields) => fields.values_mut().for_each(set_back),
            Value::String(text) => {
                *text = text.parse().map_or(text.clone(), |time: Timestamp| (time - YEAR).to_string())
            }
            _ => {}
        }
    }
    site.look(async |link| {
        let text = store::read(&mut *link.store, key, &[]).await.state.unwrap();
        let mut state: Value = serde_json::from_str(&text).unwrap();
        set_back(&mut state);
        state["value"]["token"] = 1.into();
        store::write(&mut *link.store, key, Change { state: state.to_string(), ..Change::default() }).await
    });
}

struct Server {
    address: String,
    _running: Running,
}

impl Server {
    #[track_caller]
    fn start(site: &Site, flags: &str) -> Self {
        let mut running = site.spawn(&mut site.command(&format!("serve --listen 127.0.0.1:0 {flags}")));
        let address = wait_for("the server to listen", || {
            assert!(!running.has_ended(), "{}", running.stderr());
            Some(running.stdout().strip_prefix("listening on http://")?.strip_suffix("/\n")?.to_string())
        });
        Self { address, _running: running }
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    /// The whole answer, which must have this status code.
    #[track_caller]
    fn send(&self, request: &str, code: u16) -> String {
        let (mut stream, mut answer) = (self.connect(), String::new());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {code} ")), "{answer}");
        answer
    }

    /// The body.
    #[track_caller]
    fn get(&self, path: &str, code: u16) -> String {
        let answer = self.send(&format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address), code);
        answer.split_once("\r\n\r\n").unwrap().1.into()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in {text}");
    }
}
