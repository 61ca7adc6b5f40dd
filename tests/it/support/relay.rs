//! A loopback link between cronlock and its servers that a test can break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::process::free_port;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Clear,
    /// Each way takes this long.
    Slow(Duration),
    /// Drops all traffic and closes nothing. A connection that lost bytes stays dead for good.
    Silent,
    /// Resets every connection, old and new.
    Refusing,
}

/// What happens to the answer to the first request that holds a given text.
#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Reset,
    Delay(Duration),
}

#[derive(Default)]
struct Shared {
    condition: Condition,
    trap: Option<(String, Mishap)>,
    /// Each server's port and ours.
    ports: Vec<(u16, u16)>,
    sockets: Vec<TcpStream>,
    round_trips: usize,
    closed: bool,
}

/// One connection, as its two directions know it.
#[derive(Default)]
struct Flow {
    dead: bool,
    asked: bool,
    mishap: Option<Mishap>,
}

pub struct Relay(Arc<Mutex<Shared>>);

impl Relay {
    pub fn to(server_ports: &[u16]) -> Self {
        let relay = Self(Arc::default());
        for &server_port in server_ports {
            let port = free_port();
            let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
            relay.0.lock().unwrap().ports.push((server_port, port));
            let shared = relay.0.clone();
            thread::spawn(move || accept(&listener, server_port, &shared));
        }
        relay
    }

    /// The same URL by way of this relay.
    pub fn reroute(&self, url: &str) -> String {
        let ports = &self.0.lock().unwrap().ports;
        ports.iter().fold(url.into(), |url, (from, to)| url.replace(&format!(":{from}"), &format!(":{to}")))
    }

    pub fn set(&self, condition: Condition) {
        let mut shared = self.0.lock().unwrap();
        shared.condition = condition;
        if condition == Condition::Refusing {
            shared.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        }
    }

    pub fn trap(&self, request_holding: &str, mishap: Mishap) {
        self.0.lock().unwrap().trap = Some((request_holding.into(), mishap));
    }

    pub fn trap_was_sprung(&self) -> bool {
        self.0.lock().unwrap().trap.is_none()
    }

    /// How often a server has answered.
    pub fn round_trips(&self) -> usize {
        self.0.lock().unwrap().round_trips
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(Condition::Refusing);
        let mut shared = self.0.lock().unwrap();
        shared.closed = true;
        shared.ports.iter().for_each(|(_, port)| drop(TcpStream::connect(("127.0.0.1", *port))));
    }
}

fn accept(listener: &TcpListener, server_port: u16, shared: &Arc<Mutex<Shared>>) {
    for client in listener.incoming().flatten() {
        let mut state = shared.lock().unwrap();
        if state.closed {
            return;
        }
        if state.condition == Condition::Refusing {
            continue;
        }
        let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
        let flow = Arc::new(Mutex::new(Flow::default()));
        for (from, to, is_request) in [(&client, &server, true), (&server, &client, false)] {
            from.set_nodelay(true).unwrap();
            state.sockets.push(from.try_clone().unwrap());
            let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            let (flow, shared) = (flow.clone(), shared.clone());
            thread::spawn(move || pump(from, to, is_request, &flow, &shared));
        }
    }
}

fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    is_request: bool,
    flow: &Mutex<Flow>,
    shared: &Mutex<Shared>,
) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        let bytes = &mut buffer[..length];
        let (condition, mishap) = {
            let (mut shared, mut flow) = (shared.lock().unwrap(), flow.lock().unwrap());
            flow.dead |= shared.condition == Condition::Silent;
            match (flow.dead, length) {
                (true, 0) => return,
                (true, _) => continue,
                (false, 0) => break,
                (false, _) => (shared.condition, observe(bytes, is_request, &mut flow, &mut shared)),
            }
        };
        match (mishap, condition) {
            (Some(Mishap::Reset), _) => break,
            (Some(Mishap::Delay(delay)), _) | (None, Condition::Slow(delay)) => thread::sleep(delay),
            _ => {}
        }
        if to.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

fn observe(bytes: &mut [u8], is_request: bool, flow: &mut Flow, shared: &mut Shared) -> Option<Mishap> {
    if is_request {
        flow.asked = true;
        let sprung = shared.trap.take_if(|(text, _)| find(bytes, text).is_some());
        flow.mishap = flow.mishap.or(sprung.map(|(_, mishap)| mishap));
        return None;
    }
    shared.round_trips += usize::from(std::mem::take(&mut flow.asked));
    // Sentinel and Cluster name other servers, which must not be a way round the relay.
    for (from, to) in &shared.ports {
        for before in ["127.0.0.1:", "127.0.0.1\r\n$5\r\n", "127.0.0.1\r\n:"] {
            while let Some(at) = find(bytes, &format!("{before}{from}")) {
                bytes[at + before.len()..][..5].copy_from_slice(to.to_string().as_bytes());
            }
        }
    }
    flow.mishap.take()
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}
