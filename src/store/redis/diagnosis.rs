//! Why a new connection was hung up on or got no answer, where the URL is to blame.
//!
//! Each verdict rests on an answer from the server, so an outage gives none. No login is sent.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use redis::cmd;

use super::address::NodeAddress;
use crate::store::{Fault, tls};

/// A server that is restarting may hang up once between two answers, but not in this rhythm.
const HANG_UPS_TO_BE_SURE: usize = 3;

pub fn mismatch(address: &NodeAddress, is_encrypted: bool) -> Option<Fault> {
    let NodeAddress::Tcp(host, port) = address else { return None };
    let server = (&**host, *port);
    let problem = match (is_encrypted, answers_ping(server)) {
        (true, true) => "does not speak TLS on this port; name its TLS port, or use redis://",
        (false, false) if tls::is_spoken_at(server) => "speaks TLS on this port; use rediss://",
        (false, true)
            if (0..HANG_UPS_TO_BE_SURE).all(|_| hangs_up_on_time(server) && answers_ping(server)) =>
        {
            "hangs up on the TIME command, as twemproxy does; name the Redis server behind the proxy"
        }
        _ => return None,
    };
    Some(Fault::refused(format!("{address} {problem}")))
}

fn send(server: (&str, u16), command: &str) -> Option<TcpStream> {
    let mut socket = tls::connect(server, tls::DIAGNOSIS_LIMIT).ok()?;
    socket.write_all(&cmd(command).get_packed_command()).ok()?;
    Some(socket)
}

fn answers_ping(server: (&str, u16)) -> bool {
    let mut start = [0; 5];
    send(server, "PING").is_some_and(|mut socket| socket.read_exact(&mut start).is_ok())
        && matches!(&start, b"+PONG" | b"-NOAU")
}

fn hangs_up_on_time(server: (&str, u16)) -> bool {
    send(server, "TIME").is_some_and(|mut socket| match socket.read(&mut [0]) {
        Ok(length) => length == 0,
        Err(error) => error.kind() == ErrorKind::ConnectionReset,
    })
}
